//! `tailfwd shadow`. The other agent is this binary, or in the ignored tests the Fluentd that `TAILFWD_FLUENTD` names.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::{Value as Json, json};

use crate::support::{Agent, Fluentd, Signal, Sink, files_in, forward, free_port, holds_within, tail, wait_until};

const TAILFWD: &str = env!("CARGO_BIN_EXE_tailfwd");
const LOGS: [&str; 3] = ["access.log", "app.log", "messages"];
const LINES: usize = 40;

/// Three logs, with a label, a copy, flat parameters, a filter that copies the time of reading, and four formats.
const HOST: &str = r#"
<source>
  @type tail
  path {DIR}/logs/access.log
  pos_file {DIR}/live/access.pos
  tag nginx
  rotate_wait 1
  <parse>
    @type nginx
    types size:integer
  </parse>
</source>
<source>
  @type tail
  @label @APP
  path {DIR}/logs/app.log
  pos_file {DIR}/live/app.pos
  tag app
  rotate_wait 1
  format multiline
  format_firstline /^\d{4}-/
  format1 /^(?<time>\S+ \S+) (?<message>.*)/
  time_format %Y-%m-%d %H:%M:%S.%L
</source>
<source>
  @type tail
  path {DIR}/logs/messages
  pos_file {DIR}/live/messages.pos
  tag syslog
  rotate_wait 1
  format syslog
</source>
<filter syslog>
  @type record_transformer
  <record>
    site tokyo
  </record>
</filter>
<match nginx>
  @type copy
  <store>
    @type file
    path {DIR}/live/nginx
    append true
    <format>
      @type csv
      fields remote,code,path
      force_quotes true
    </format>
    <buffer []>
      path {DIR}/live/nginx-buffer
      flush_interval 1
      flush_at_shutdown true
    </buffer>
  </store>
  <store>
    @type forward
    flush_interval 1
    heartbeat_type none
    <server>
      host 127.0.0.1
      port {SINK}
    </server>
  </store>
</match>
<match syslog>
  @type file
  path {DIR}/live/syslog
  append true
  format ltsv
  include_time_key true
  flush_at_shutdown true
</match>
<label @APP>
  <match **>
    @type file
    path {DIR}/live/app
    append true
    flush_at_shutdown true
  </match>
</label>
"#;

/// Kills the process when the test ends.
struct Running(Child);

impl Running {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn wait(&mut self) -> Option<i32> {
        assert!(holds_within(Duration::from_secs(120), || self.0.try_wait().unwrap().is_some()));
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn text(host: &Agent, name: &str) -> String {
    String::from_utf8_lossy(&host.read(name)).into_owned()
}

fn spawn(host: &Agent, arguments: &[&str]) -> Running {
    fs::create_dir_all(host.path("tmp")).unwrap();
    let [out, errors] = ["shadow.out", "shadow.err"].map(|name| File::create(host.path(name)).unwrap());
    let mut command = host.program(&[&["shadow"], arguments].concat());
    Running(command.env("TMPDIR", host.path("tmp")).stdin(Stdio::null()).stdout(out).stderr(errors).spawn().unwrap())
}

fn start(host: &Agent, arguments: &[&str]) -> Running {
    let mut shadow = spawn(host, arguments);
    let is_following = || text(host, "shadow.err").contains("following the logs");
    holds_within(Duration::from_secs(120), || is_following() || shadow.0.try_wait().unwrap().is_some());
    assert!(is_following(), "{}{}", text(host, "shadow.out"), text(host, "shadow.err"));
    shadow
}

fn finish(host: &Agent, mut shadow: Running) -> (Option<i32>, Json) {
    shadow.signal(Signal::INT);
    let status = shadow.wait();
    assert_eq!(fs::read_dir(host.path("tmp")).unwrap().count(), 0);
    (status, serde_json::from_slice(&host.read("shadow.out")).unwrap())
}

/// A command that runs `agent` after this `sed` script has edited its private configuration.
fn planted(host: &Agent, agent: &str, edit: &str) -> String {
    host.write("plant.sed", edit);
    host.write("plant.sh", format!("sed -i -f plant.sed \"$3\" && exec {agent} \"$@\""));
    "sh plant.sh".into()
}

/// The equal, missing, extra and different events of each output.
fn counts(report: &Json) -> Vec<[u64; 4]> {
    let of_output = |output: &Json| ["equal", "missing", "extra", "different"].map(|key| output[key].as_u64().unwrap());
    report["outputs"].as_array().unwrap().iter().map(of_output).collect()
}

fn host(sink: &Sink, more: &str) -> Agent {
    let host = Agent::new(&(HOST.replace("{SINK}", &sink.port.to_string()) + more));
    LOGS.iter().for_each(|log| host.write(&format!("logs/{log}"), ""));
    host.write("logs/access.log", "a line from before the start\n");
    host
}

fn write_lines(host: &Agent, round: usize) {
    for n in round * LINES..(round + 1) * LINES {
        let request = format!(r#"[05/Mar/2024:10:00:{:02} +0900] "GET /café/{n} HTTP/1.1" 200 {n} "-" "curl""#, n % 60);
        host.append("logs/access.log", format!("192.0.2.1 - - {request}\n"));
        host.append("logs/app.log", format!("2024-03-05 10:00:00.{n:03} failure {n}\n  at first\n  at second\n"));
        host.append("logs/messages", format!("Jan  1 00:00:{:02} web1 cron[{n}]: job {n}\n", n % 60));
    }
    host.append("logs/access.log", "not a request\n");
}

/// Writes to each log before, between and after two rotations. `agents` is how many agents follow the logs.
fn write_and_rotate(host: &Agent, agents: usize) {
    for round in 0..3 {
        for log in LOGS.iter().filter(|_| round > 0) {
            fs::rename(host.path(&format!("logs/{log}")), host.path(&format!("logs/{log}.{round}"))).unwrap();
        }
        write_lines(host, round);
        // Fluentd loses a file that is rotated before it has seen it.
        for log in LOGS {
            let inode = format!("\t{:016x}", host.path(&format!("logs/{log}")).metadata().unwrap().ino());
            let is_begun = |line: &str| line.contains(&inode) && !line.contains("\t0000000000000000\t");
            wait_until("all agents have read from the new file", || {
                let pos_files = files_in(host.dir()).into_iter().filter(|name| name.ends_with(".pos"));
                pos_files.filter(|name| text(host, name).lines().any(is_begun)).count() == agents
            });
        }
    }
}

fn assert_passes(status: Option<i32>, report: &Json) {
    let all = 3 * LINES as u64;
    // The last multiline record may still go on.
    assert_eq!(counts(report), [[all, 0, 0, 0], [all, 0, 0, 0], [all, 0, 0, 0], [all - 1, 0, 0, 0]], "{report}");
    assert_eq!((status, &report["verdict"]), (Some(0), &json!("same")), "{report}");
    assert_eq!(report["unparsed_lines"], json!({"both": 3, "only_fluentd": 0, "only_tailfwd": 0}));
    for agent in ["fluentd", "tailfwd"] {
        assert!(report[agent]["peak_memory_bytes"].as_u64() > Some(1 << 20), "{report}");
        assert!(report[agent]["cpu_seconds"].as_f64() > Some(0.0), "{report}");
    }
}

fn planted_differences_are_named(agent: &str) {
    let all = LINES as u64;
    let plants = [
        ("s/size:integer/size:float/", vec![(0, "record.size", all), (1, "record.size", all)]),
        ("s/tokyo/osaka/", vec![(2, "record.site", all)]),
        ("s/force_quotes \"true\"/force_quotes false/", vec![(0, "formatted text of remote", all)]),
        // This drops the milliseconds, which the first record lacks anyway. The last record is unfinished.
        (r"s/(?<time>\\\\S+ \\\\S+) /(?<time>\\\\S+ [^.]+)\\\\S+ /; s/%S.%L/%S/", vec![(3, "time", all - 2)]),
    ];
    for (edit, expected) in plants {
        let host = host(&Sink::start(), "");
        let shadow = start(&host, &["--json", "--against", &planted(&host, agent, edit)]);
        write_lines(&host, 0);
        let (status, report) = finish(&host, shadow);
        let outputs = report["outputs"].as_array().unwrap().iter().enumerate();
        let fields = outputs.flat_map(|(number, output)| {
            let fields = output["fields"].as_object().unwrap().iter();
            fields.map(move |(field, count)| (number, field.as_str(), count.as_u64().unwrap()))
        });
        assert_eq!((status, Vec::from_iter(fields)), (Some(1), expected), "{report}");
        assert!(counts(&report).iter().all(|[_, missing, extra, _]| missing + extra == 0), "{report}");
        assert!(
            ["192.0.2.1", "cron", "osaka", "request"].iter().all(|text| !report.to_string().contains(text)),
            "{report}"
        );
    }
}

/// Also covers workers, `@ERROR`, the time of reading, values that differ by nature, and improvements.
fn only_real_differences_count(agent: &str) -> Json {
    let source =
        |name: &str, parse: &str| format!("<source>\n@type tail\npath {name}.log\ntag {name}\n{parse}\n</source>\n");
    let filters = "<filter plain>\n@type record_transformer\nenable_ruby true\n<record>\nread ${time.to_f}\n\
                   stamp ${Time.now.to_f}\n</record>\n</filter>\n\
                   <filter inner>\n@type parser\nkey_name message\n<parse>\n@type json\n</parse>\n</filter>\n";
    let outputs = "<match plain inner>\n@type stdout\n<inject>\ntime_key at\ntime_type string\ntime_format %s.%N\n</inject>\n\
                   </match>\n<label @ERROR>\n<match **>\n@type file\npath errors\n</match>\n</label>\n";
    let csv = "<match sheet>\n@type file\npath sheet\nformat csv\nfields a,n\n</match>\n";
    let host = Agent::new(&format!(
        "<system>\nworkers 3\n</system>\n<worker 0>\n{}{}{}</worker>\n<worker 2>\n{}{csv}</worker>\n{filters}{outputs}",
        source("plain", "format none"),
        source("inner", "format none"),
        source("lost", "format none"),
        source("sheet", "format ltsv\ntypes n:integer"),
    ));
    let shadow = start(&host, &["--json", "--examples", "--against", agent]);
    host.write("plain.log", b"caf\xc3\xa9\nbad \xff byte\nunfinished");
    host.write("inner.log", "{\"n\":1.0,\"m\":{\"a\":[1,null]}}\nnot json\n");
    host.write("lost.log", "no match takes it\n");
    host.write("sheet.log", "a:x\tn:1\na:=1+1\tn:2\na:y\tn:1,500\n");
    let (status, report) = finish(&host, shadow);
    let same = |output: &Json| output["equal"].as_u64().unwrap() + output["improved"].as_u64().unwrap();
    let same = Vec::from_iter(report["outputs"].as_array().unwrap().iter().map(same));
    assert_eq!((status, same), (Some(0), vec![3, 3, 1]), "{report}");
    assert!(report["not_compared"].to_string().contains("`stamp` differs by nature"), "{report}");
    assert!(report["improvements"].to_string().contains("becomes a dead letter"), "{report}");
    report
}

/// The log is written throughout, so events are in flight at the start and at the end.
fn a_busy_log_passes_unless_an_event_is_missing(agent: &str) {
    for (edit, expected) in [("", [0, 0]), ("s/nothing/^lost/", [0, 1]), ("/pattern/s/^/pattern x{9}\\n#/", [1, 0])] {
        let filter =
            "<filter app>\n@type grep\n<exclude>\nkey message\npattern /nothing|^dropped/\n</exclude>\n</filter>\n";
        let host = Agent::new(&(tail("format none") + filter + "<match app>\n@type stdout\n</match>"));
        let (status, report) = std::thread::scope(|scope| {
            let comparing = scope.spawn(|| {
                let shadow = start(&host, &["--json", "--against", &planted(&host, agent, edit)]);
                host.append("in.log", if expected[0] == 1 { "dropped\nkept\n" } else { "lost\nkept\n" });
                finish(&host, shadow)
            });
            for n in (0..).take_while(|_| !comparing.is_finished()) {
                host.append("in.log", format!("line {n}\n"));
                // This only sets the rate of the log.
                std::thread::sleep(Duration::from_millis(2));
            }
            comparing.join().unwrap()
        });
        let [equal, missing, extra, different] = counts(&report)[0];
        assert_eq!(([missing, extra], different), (expected, 0), "{report}");
        assert!(equal > 0 && status == Some(i32::from(!edit.is_empty())), "{report}");
    }
}

#[test]
fn it_passes_through_rotations_and_opens_sends_and_stores_nothing() {
    let sink = Sink::start();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let more = format!(
        "<system>\nroot_dir {{DIR}}/live\nrpc_endpoint 127.0.0.1:{port}\n<log>\npath {{DIR}}/live/log\n</log>\n</system>\n\
         <source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n\
         <label @OTHER>\n<filter>\n@type lookup\n</filter>\n\
         <match>\n@type exec_filter\ncommand touch live\n<secondary>\n@type secondary_file\n</secondary>\n</match>\n</label>"
    );
    let host = host(&sink, &more);
    let shadow = start(&host, &["--json", "--against", TAILFWD]);
    write_and_rotate(&host, 2);
    let (status, mut report) = finish(&host, shadow);
    assert_eq!(report["outputs"].as_array_mut().unwrap().pop().unwrap()["equal"], 0);
    assert_passes(status, &report);
    let notes = report["not_compared"].as_array().unwrap().iter();
    let sections = Vec::from_iter(notes.map(|note| note["section"].as_str().unwrap().split(" (").next().unwrap()));
    assert_eq!(sections, ["<source> forward", "<filter> lookup", "<match> exec_filter", "<secondary> secondary_file"]);
    assert_eq!((host.path("live").exists(), host.path(".state").exists(), sink.count()), (false, false, 0));
}

#[test]
fn differences_in_a_parser_a_filter_a_formatter_and_a_time_are_named() {
    planted_differences_are_named(TAILFWD);
}

#[test]
fn the_time_of_reading_and_varying_values_are_no_difference() {
    only_real_differences_count(TAILFWD);
}

#[test]
fn events_in_flight_are_not_missing() {
    a_busy_log_passes_unless_an_event_is_missing(TAILFWD);
}

#[test]
fn a_run_that_compared_nothing_or_could_not_start_is_no_pass() {
    let host = Agent::new(&(tail("format none") + &forward("app", free_port(), "")));
    host.write("in.log", "written before the start\n");
    let problem = |arguments: &[&str]| {
        let status = spawn(&host, &[&["--json", "--for", "0.2s"], arguments].concat()).wait();
        let report: Json = serde_json::from_slice(&host.read("shadow.out")).unwrap();
        assert_eq!((status, &report["verdict"]), (Some(3), &json!("inconclusive")), "{report}");
        report["problem"].as_str().unwrap().to_owned()
    };
    assert!(problem(&["--against", TAILFWD]).contains("proves nothing"));
    assert!(problem(&["--against", "false"]).contains("Fluentd did not start"));
    assert!(problem(&[]).contains("there is no Fluentd"));
    host.configure("<source>\n@type forward\n</source>");
    assert!(problem(&["--against", TAILFWD]).contains("no `tail` source"));
}

#[test]
fn the_agents_have_a_low_priority_and_do_not_outlive_a_kill() {
    let host = Agent::new(&(tail("format none") + "<match app>\n@type stdout\n</match>"));
    // This program takes no notice of its socket.
    host.write("other.sh", format!("sleep 600 &\necho $! >sleep.pid\nexec {TAILFWD} \"$@\""));
    let shadow = start(&host, &["--against", "sh other.sh"]);
    let stat = || fs::read_to_string(format!("/proc/{}/stat", text(&host, "sleep.pid").trim())).unwrap_or_default();
    let agent = fs::read_to_string(format!("/proc/{}/stat", stat().split(' ').nth(3).unwrap())).unwrap();
    assert!(agent.split(' ').nth(18).unwrap().parse::<i32>().unwrap() >= 15, "{agent}");
    shadow.signal(Signal::KILL);
    wait_until("the program has ended", || stat().split(' ').nth(2).is_none_or(|state| state == "Z"));
    wait_until("the scratch folder is gone", || fs::read_dir(host.path("tmp")).unwrap().count() == 0);
}

fn fluentd() -> Option<Fluentd> {
    Fluentd::from_env().filter(Fluentd::has_v1_api)
}

/// Runs a live Fluentd through two rotations. Returns its files with their sorted lines, and what it has forwarded.
fn live_run(fluentd: &Fluentd, is_shadowed: bool) -> (Vec<(String, Vec<String>)>, Vec<String>) {
    let sink = Sink::start();
    let ports = [(); 2].map(|()| free_port());
    let more = format!(
        "<system>\nrpc_endpoint 127.0.0.1:{}\n</system>\n<source>\n@type monitor_agent\nbind 127.0.0.1\nport {}\n</source>",
        ports[0], ports[1]
    );
    let host = host(&sink, &more);
    let log = File::create(host.path("fluentd.out")).unwrap();
    let mut command = fluentd.program();
    command
        .args(["--no-supervisor", "-c", "agent.conf"])
        .current_dir(host.dir())
        .env("TZ", "UTC")
        .env("TMPDIR", host.dir());
    let mut live = Running(command.env("RUBYOPT", "-Eascii-8bit:ascii-8bit").stdout(log).spawn().unwrap());
    wait_until("Fluentd runs", || text(&host, "fluentd.out").contains("is now running"));
    let shadow = is_shadowed.then(|| start(&host, &["--json", "--fluentd", &fluentd.command]));
    write_and_rotate(&host, if is_shadowed { 3 } else { 1 });
    shadow.map(|shadow| finish(&host, shadow)).inspect(|(status, report)| assert_passes(*status, report));
    wait_until("all is forwarded", || sink.count() >= 3 * LINES);
    live.signal(Signal::TERM);
    assert_eq!(live.wait(), Some(0));
    let files = files_in(&host.path("live")).into_iter().map(|name| {
        let content = text(&host, &format!("live/{name}")).replace(host.dir().to_str().unwrap(), "");
        // A pos file's lines end in inodes.
        let lines =
            content.lines().map(|line| if name.ends_with(".pos") { line.rsplit_once('\t').unwrap().0 } else { line });
        let mut lines = Vec::from_iter(lines.map(str::to_owned));
        lines.sort();
        (name, lines)
    });
    (files.collect(), sink.events().iter().map(|event| format!("{event:?}")).collect())
}

#[test]
#[ignore = "needs TAILFWD_FLUENTD"]
fn beside_a_live_fluentd_it_passes_and_changes_nothing() {
    let fluentd = fluentd().expect("TAILFWD_FLUENTD must name a Fluentd 1.x");
    let (files, forwarded) = live_run(&fluentd, true);
    let delivered = files.iter().filter(|(name, _)| name.ends_with(".log")).map(|(_, lines)| lines.len());
    assert_eq!((Vec::from_iter(delivered), forwarded.len()), (vec![3 * LINES; 3], 3 * LINES));
    assert_eq!((files, forwarded), live_run(&fluentd, false));
}

#[test]
#[ignore = "needs TAILFWD_FLUENTD"]
fn differences_from_a_real_fluentd_are_named() {
    let fluentd = fluentd().expect("TAILFWD_FLUENTD must name a Fluentd 1.x");
    planted_differences_are_named(&fluentd.command);
    a_busy_log_passes_unless_an_event_is_missing(&fluentd.command);
}

#[test]
#[ignore = "needs TAILFWD_FLUENTD"]
fn improvements_on_a_real_fluentd_are_named_and_pass() {
    let fluentd = fluentd().expect("TAILFWD_FLUENTD must name a Fluentd 1.x");
    let improvements = only_real_differences_count(&fluentd.command)["improvements"].to_string();
    assert!(
        ["as a formula", "gives null", "not valid UTF-8"].iter().all(|row| improvements.contains(row)),
        "{improvements}"
    );
}

#[test]
#[ignore = "needs TAILFWD_FLUENTD"]
fn a_sample_is_compared_with_a_real_fluentd_up_to_its_last_record() {
    let fluentd = fluentd().expect("TAILFWD_FLUENTD must name a Fluentd 1.x");
    let host = host(&Sink::start(), "");
    write_lines(&host, 0);
    let (is_same, printed) = host.command(&["try", "logs/app.log", "--against", &fluentd.command]);
    assert!(is_same && printed.ends_with(&format!("\n{LINES} events are the same\n")), "{printed}");
}
