//! Hosts and comparisons for `tailfwd shadow`. `tests/ruby` runs them too, against a real Fluentd.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::{Value as Json, json};

use crate::support::{Agent, Signal, Sink, files_in, holds_within, tail, wait_until};

const LOGS: [&str; 3] = ["access.log", "app.log", "messages"];
pub const LINES: usize = 40;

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

/// The plugin API of the agent that tailfwd is compared with.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    V1,
    V012,
}

impl Api {
    pub fn choose<T>(self, v1: T, v012: T) -> T {
        if self == Self::V012 { v012 } else { v1 }
    }

    /// For 0.12, turns `<parse>`, `<format>` and `<buffer>` into flat parameters.
    fn configuration(self, text: &str) -> String {
        let mut is_inside = false;
        let flat = text.lines().map(str::trim).filter_map(|line| match line.split_once(' ') {
            _ if ["<parse>", "<format>", "<buffer []>", "</parse>", "</format>", "</buffer>"].contains(&line) => {
                is_inside = !is_inside;
                None
            }
            Some(("@type", kind)) if is_inside => Some(format!("format {kind}\n")),
            Some(("path", path)) if is_inside => Some(format!("buffer_path {path}\n")),
            _ => Some(format!("{line}\n")),
        });
        self.choose(text.into(), flat.collect())
    }
}

/// Kills the process when the test ends.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> Option<i32> {
        assert!(holds_within(Duration::from_secs(120), || self.0.try_wait().unwrap().is_some()));
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn text(host: &Agent, name: &str) -> String {
    String::from_utf8_lossy(&host.read(name)).into_owned()
}

pub fn spawn(host: &Agent, arguments: &[&str]) -> Running {
    fs::create_dir_all(host.path("tmp")).unwrap();
    let [out, errors] = ["shadow.out", "shadow.err"].map(|name| File::create(host.path(name)).unwrap());
    let mut command = host.program(&[&["shadow"], arguments].concat());
    Running(command.env("TMPDIR", host.path("tmp")).stdin(Stdio::null()).stdout(out).stderr(errors).spawn().unwrap())
}

pub fn start(host: &Agent, arguments: &[&str]) -> Running {
    let mut shadow = spawn(host, arguments);
    let is_following = || text(host, "shadow.err").contains("following the logs");
    holds_within(Duration::from_secs(120), || is_following() || shadow.0.try_wait().unwrap().is_some());
    assert!(is_following(), "{}{}", text(host, "shadow.out"), text(host, "shadow.err"));
    shadow
}

pub fn finish(host: &Agent, mut shadow: Running) -> (Option<i32>, Json) {
    shadow.signal(Signal::INT);
    let status = shadow.wait();
    assert_eq!(fs::read_dir(host.path("tmp")).unwrap().count(), 0);
    (status, serde_json::from_slice(&host.read("shadow.out")).unwrap())
}

/// A command that runs `agent` after this `sed` script has edited its private configuration.
pub fn planted(host: &Agent, agent: &str, edit: &str) -> String {
    host.write("plant.sed", edit);
    host.write("plant.sh", format!("sed -i -f plant.sed \"$3\" && exec {agent} \"$@\""));
    "sh plant.sh".into()
}

/// The equal, missing, extra and different events of each output.
fn counts(report: &Json) -> Vec<[u64; 4]> {
    let of_output = |output: &Json| ["equal", "missing", "extra", "different"].map(|key| output[key].as_u64().unwrap());
    report["outputs"].as_array().unwrap().iter().map(of_output).collect()
}

pub fn host(api: Api, sink: &Sink, more: &str) -> Agent {
    let host = Agent::new(&(api.configuration(HOST).replace("{SINK}", &sink.port.to_string()) + more));
    LOGS.iter().for_each(|log| host.write(&format!("logs/{log}"), ""));
    host.write("logs/access.log", "a line from before the start\n");
    host
}

pub fn write_lines(host: &Agent, round: usize) {
    for n in round * LINES..(round + 1) * LINES {
        let request = format!(r#"[05/Mar/2024:10:00:{:02} +0900] "GET /café/{n} HTTP/1.1" 200 {n} "-" "curl""#, n % 60);
        host.append("logs/access.log", format!("192.0.2.1 - - {request}\n"));
        host.append("logs/app.log", format!("2024-03-05 10:00:00.{n:03} failure {n}\n  at first\n  at second\n"));
        host.append("logs/messages", format!("Jan  1 00:00:{:02} web1 cron[{n}]: job {n}\n", n % 60));
    }
    host.append("logs/access.log", "not a request\n");
}

/// Writes to each log before, between and after two rotations. `agents` is how many agents follow the logs.
pub fn write_and_rotate(host: &Agent, agents: usize) {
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

pub fn assert_passes(status: Option<i32>, report: &Json) {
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

pub fn planted_differences_are_named(api: Api, agent: &str) {
    let all = LINES as u64;
    let plants = [
        ("s/size:integer/size:float/", vec![(0, "record.size", all), (1, "record.size", all)]),
        ("s/tokyo/osaka/", vec![(2, "record.site", all)]),
        ("s/force_quotes \"true\"/force_quotes false/", vec![(0, "formatted text of remote", all)]),
        // The last record is unfinished.
        ("s/%H:%M/%M:%H/", vec![(3, "time", all - 1)]),
        // This drops the milliseconds, which the first record lacks anyway, and which 0.12 never has.
        (
            r"s/(?<time>\\\\S+ \\\\S+) /(?<time>\\\\S+ [^.]+)\\\\S+ /; s/%S.%L/%S/",
            api.choose(vec![(3, "time", all - 2)], vec![]),
        ),
    ];
    for (edit, expected) in plants {
        let host = host(api, &Sink::start(), "");
        let shadow = start(&host, &["--json", "--against", &planted(&host, agent, edit)]);
        write_lines(&host, 0);
        let (status, report) = finish(&host, shadow);
        let outputs = report["outputs"].as_array().unwrap().iter().enumerate();
        let fields = outputs.flat_map(|(number, output)| {
            let fields = output["fields"].as_object().unwrap().iter();
            fields.map(move |(field, count)| (number, field.as_str(), count.as_u64().unwrap()))
        });
        assert_eq!((status, Vec::from_iter(fields)), (Some(i32::from(!expected.is_empty())), expected), "{report}");
        assert!(counts(&report).iter().all(|[_, missing, extra, _]| missing + extra == 0), "{report}");
        assert!(
            ["192.0.2.1", "cron", "osaka", "request"].iter().all(|text| !report.to_string().contains(text)),
            "{report}"
        );
    }
}

/// Also covers workers, `@ERROR`, the time of reading, values that differ by nature, and improvements.
pub fn only_real_differences_count(api: Api, agent: &str) -> Json {
    let source =
        |name: &str, parse: &str| format!("<source>\n@type tail\npath {name}.log\ntag {name}\n{parse}\n</source>\n");
    let filters = "<filter plain>\n@type record_transformer\nenable_ruby true\nauto_typecast true\n\
                   <record>\nread ${time.to_f}\n\
                   stamp ${Time.now.to_f}\n</record>\n</filter>\n\
                   <filter inner>\n@type parser\nkey_name message\nemit_invalid_record_to_error true\n\
                   <parse>\n@type json\n</parse>\n</filter>\n";
    let inject = api.choose(
        "<inject>\ntime_key at\ntime_type string\ntime_format %s.%N\n</inject>",
        "include_time_key true\ntime_key at\ntime_format %s.%N",
    );
    let outputs = format!(
        "<match plain inner>\n@type stdout\n{inject}\n</match>\n\
         <label @ERROR>\n<match **>\n@type file\npath errors\n</match>\n</label>\n"
    );
    let csv = "<match sheet>\n@type file\npath sheet\nformat csv\nfields a,n\n</match>\n";
    let first = ["plain", "inner", "lost"].map(|name| source(name, "format none")).concat();
    let second = source("sheet", "format ltsv\ntypes n:integer") + csv;
    let workers =
        format!("<system>\nworkers 3\n</system>\n<worker 0>\n{first}</worker>\n<worker 2>\n{second}</worker>\n");
    let host = Agent::new(&api.configuration(&(api.choose(workers, first + &second) + filters + &outputs)));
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
pub fn a_busy_log_passes_unless_an_event_is_missing(agent: &str) {
    for (edit, expected) in [("", [0, 0]), ("s/nothing/^lost/", [0, 1]), ("/pattern/s/^/pattern x{9}\\n#/", [1, 0])] {
        let filter =
            "<filter app>\n@type grep\n<exclude>\nkey message\npattern nothing|^dropped\n</exclude>\n</filter>\n";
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
