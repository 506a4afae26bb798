//! The flags of init scripts and units, the agent's own log, and `--once`.

use std::fs;
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::support::{Agent, Signal, Sink, TIMEOUT, files_in, forward, free_port, tail, wait_until};
use rustix::process::{Pid, geteuid, kill_process};

const STDOUT: &str = "<match **>\n@type stdout\n</match>";

/// Kills the daemon if the test fails.
struct Daemon(Pid);

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

#[test]
fn a_daemon_starts_as_td_agents_init_script_starts_it() {
    let agent = Agent::new(&(tail("format none") + STDOUT));
    fs::set_permissions(agent.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    agent.write("in.log", "a\n");
    let user = if geteuid().is_root() { 65534 } else { geteuid().as_raw() };
    let flags = format!(
        "--user {user} --umask 077 --log log/agent.log --use-v1-config --daemon run/agent.pid --no-supervisor -r x"
    );
    let (flags, text) = (Vec::from_iter(flags.split(' ')), |name| String::from_utf8(agent.read(name)).unwrap());
    assert_eq!(agent.command(&flags), (true, String::new()));
    let daemon = Daemon(Pid::from_raw(text("run/agent.pid").trim().parse().unwrap()).unwrap());
    assert!(text("log/agent.log").contains("--no-supervisor has no effect"));
    let positions = agent.path("in.pos").metadata().unwrap();
    assert_eq!((positions.uid(), positions.mode() & 0o077), (user, 0));
    let (succeeded, printed) = agent.command(&flags);
    assert!(!succeeded && printed.contains("still running"), "{printed}");

    wait_until("the event is in the log", || text("log/agent.log").contains(r#"app: {"message":"a"}"#));
    fs::rename(agent.path("log/agent.log"), agent.path("log/agent.log.1")).unwrap();
    kill_process(daemon.0, Signal::USR1).unwrap();
    wait_until("the log is reopened", || text("log/agent.log").contains("flushing"));
    kill_process(daemon.0, Signal::TERM).unwrap();
    wait_until("the pid is gone", || text("run/agent.pid").is_empty());

    agent.configure("<match **>\n@type stdot\n</match>");
    let (succeeded, printed) = agent.command(&flags);
    assert!(!succeeded && printed.contains("did you mean `stdout`?"), "{printed}");
}

#[test]
fn the_log_has_levels_for_each_plugin_and_rotates() {
    let log = "<system>\nlog_level error\n<log>\nformat json\nrotate_age 3\nrotate_size 2k\n</log>\n</system>\n";
    let mut agent = Agent::new(&format!("{log}{}{STDOUT}", tail("format none\n@log_level info")));
    agent.args = vec!["-o".into(), "log/a.log".into()];
    agent.write("in.log", "");
    agent.try_start(std::time::Duration::ZERO);
    wait_until("the source logs", || !agent.read("log/a.log").is_empty());
    let line: serde_json::Value = serde_json::from_slice(&agent.read("log/a.log")).unwrap();
    assert_eq!([&line["level"], &line["message"]], ["info", "[in] following tail of in.log"]);
    wait_until("the start is over", || agent.command(&["status", "--ping"]).0);
    for _ in 0..4 {
        agent.append("in.log", "x".repeat(3000) + "\n");
        wait_until("the line is printed", || agent.report("in")["files"][0]["lag_bytes"] == 0);
        // It makes the source log a line.
        fs::rename(agent.path("in.log"), agent.path("old")).unwrap();
        agent.write("in.log", "");
        let inode = agent.path("in.log").metadata().unwrap().ino();
        wait_until("the new file is followed", || agent.report("in")["files"][0]["inode"] == inode);
    }
    assert_eq!(files_in(&agent.path("log")), ["a.log", "a.log.0", "a.log.1"]);
}

#[test]
fn a_daily_log_is_named_after_its_day() {
    let mut agent = Agent::new(STDOUT);
    agent.args = ["-o", "a.log", "--log-rotate-age", "daily"].map(String::from).into();
    agent.write("a.log", "old\n");
    fs::File::open(agent.path("a.log")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    agent.try_start(std::time::Duration::ZERO);
    wait_until("it is rotated", || agent.read("a.log.19700101") == b"old\n");
}

#[test]
fn systemd_hears_of_the_start_the_watchdog_a_reload_and_the_stop() {
    let agent = Agent::new(STDOUT);
    let path = agent.path("notify").display().to_string();
    hear_all_notices(agent, UnixDatagram::bind(&path).unwrap(), path);
}

#[test]
fn systemd_hears_the_same_on_an_abstract_socket() {
    let agent = Agent::new(STDOUT);
    let name = agent.path("notify").display().to_string();
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    hear_all_notices(agent, systemd, format!("@{name}"));
}

#[test]
fn a_program_does_not_inherit_the_variables_of_the_service() {
    let mut agent = Agent::new(&format!(
        "<source>\n@type exec\ntag app\nkeys seen\ncommand echo x$NOTIFY_SOCKET$WATCHDOG_USEC$OTHER > seen\n</source>\n{STDOUT}"
    ));
    let _systemd = UnixDatagram::bind(agent.path("notify")).unwrap();
    agent.env = vec![
        ("NOTIFY_SOCKET".into(), agent.path("notify").display().to_string()),
        ("WATCHDOG_USEC".into(), "300000000".into()),
        ("OTHER".into(), "y".into()),
    ];
    agent.start();
    wait_until("the program has run", || agent.read("seen").ends_with(b"\n"));
    assert_eq!(agent.read("seen"), b"xy\n");
}

fn hear_all_notices(mut agent: Agent, systemd: UnixDatagram, address: String) {
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    agent.env = vec![("NOTIFY_SOCKET".into(), address), ("WATCHDOG_USEC".into(), "300000".into())];
    agent.start();
    let hear = |notice: &str| {
        let mut datagram = [0; 256];
        wait_until(notice, || systemd.recv(&mut datagram).map(|_| datagram.starts_with(notice.as_bytes())).unwrap());
    };
    ["READY=1", "WATCHDOG=1"].into_iter().for_each(hear);
    agent.signal(Signal::USR2);
    ["RELOADING=1\nMONOTONIC_USEC=", "READY=1"].into_iter().for_each(hear);
    agent.signal(Signal::TERM);
    hear("STOPPING=1");
}

fn backfill(port: u16) -> Agent {
    let source =
        tail("format /^(?<message>\\d+)$/").replace("path in.log", "path logs/*").replace("read_from_head true", "");
    let agent = Agent::new(&(source + &forward("**", port, "").replace("flush_interval 0.05", "")));
    agent
        .write("logs/a.log.1.gz", gzip(String::from_iter((0..100_000).map(|number| format!("{number}\n"))).as_bytes()));
    agent.write("logs/a.log", "100000\n100001");
    agent.write("logs/empty.log", "");
    agent
}

#[test]
fn once_reads_all_to_its_end_and_a_second_run_only_what_is_new() {
    let sink = Sink::start();
    let agent = backfill(sink.port);
    assert_eq!(agent.command(&["--once"]), (true, "100002 events read, 100002 delivered\n".into()));
    assert_eq!(agent.command(&["--once"]), (true, "0 events read, 0 delivered\n".into()));
    agent.append("logs/empty.log", "100002\nbad\n");
    let (succeeded, printed) = agent.command(&["--once"]);
    assert!(
        !succeeded && printed.contains("2 events read, 1 delivered, but:") && printed.contains("1 unparsed"),
        "{printed}"
    );
    let mut numbers = Vec::from_iter(
        sink.events().iter().map(|event| event.record["message"].as_str().unwrap().parse::<u32>().unwrap()),
    );
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..100_003));
}

#[test]
fn once_fails_in_an_outage_and_the_next_run_delivers() {
    let port = free_port();
    let agent = backfill(port);
    let (succeeded, printed) = agent.command(&["--once", "--once-timeout", "1"]);
    assert!(!succeeded && printed.contains("0 delivered, but:") && printed.contains("Connection refused"), "{printed}");
    let sink = Sink::start_on(port);
    assert!(agent.command(&["--once"]).0);
    assert_eq!(sink.count(), 100_002);
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(text).and_then(|()| packed.finish()).unwrap()
}

#[test]
fn once_knows_a_file_again_under_each_name_that_logrotate_gives_it() {
    let agent =
        Agent::new(&(tail("format none").replace("path in.log", "path a.log*") + "<match **>\n@type null\n</match>"));
    let name = |age: u32| format!("a.log.{age}.gz");
    for day in 0..5 {
        for age in (2..4).rev() {
            let _ = fs::rename(agent.path(&name(age)), agent.path(&name(age + 1)));
        }
        if day > 1 {
            agent.write(&name(2), gzip(&agent.read("a.log.1")));
        }
        if day > 0 {
            agent.append("a.log", "late\n");
            fs::rename(agent.path("a.log"), agent.path("a.log.1")).unwrap();
        }
        agent.write("a.log", format!("day {day}\n").repeat(100));
        for count in [if day > 0 { 101 } else { 100 }, 0] {
            assert_eq!(
                agent.command(&["--once"]),
                (true, format!("{count} events read, {count} delivered\n")),
                "{day}"
            );
        }
    }
}

#[test]
fn once_fails_on_a_file_that_it_cannot_unpack() {
    let lz4 = b"\x04\x22\x4d\x18 and more";
    for (name, bytes, cause) in [("a.gz", &gzip(b"a\nb\n")[..14], "is damaged"), ("a.lz4", lz4, "only gzip")] {
        let agent = Agent::new(&(tail("format none").replace("in.log", name) + STDOUT));
        agent.write(name, bytes);
        let (succeeded, printed) = agent.command(&["--once"]);
        assert!(!succeeded && printed.split_once("but:").unwrap().1.contains(cause), "{printed}");
    }
}

#[test]
fn a_start_waits_for_an_agent_that_is_being_killed() {
    let port = free_port();
    let listener = format!("<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n");
    let agent = Agent::new(&(tail("format none") + &listener + STDOUT));
    let text = |name: &str| String::from_utf8(agent.read(name)).unwrap();
    let daemon = |name: &str| Daemon(Pid::from_raw(text(name).trim().parse().unwrap()).unwrap());
    assert!(agent.command(&["-d", "a.pid", "-o", "first.log"]).0);
    let mut running = daemon("a.pid");
    // With another pid file, the lock that it waits for is the state folder's.
    for (pid_file, log) in [("a.pid", "second.log"), ("b.pid", "third.log")] {
        let mut start = agent.program(&["-d", pid_file, "-o", log]).spawn().unwrap();
        wait_until("the new agent waits", || text(log).contains("waiting for another process"));
        if pid_file == "b.pid" {
            // The pid file is written, so logrotate or a reload may come at any time.
            for signal in [Signal::HUP, Signal::USR1, Signal::USR2] {
                kill_process(Pid::from_raw(text(pid_file).trim().parse().unwrap()).unwrap(), signal).unwrap();
            }
        }
        kill_process(running.0, Signal::KILL).unwrap();
        assert!(start.wait().unwrap().success(), "{}", text(log));
        running = daemon(pid_file);
        assert!(!text(log).contains("another agent"), "{}", text(log));
    }
    kill_process(running.0, Signal::KILL).unwrap();
}
