//! `tailfwd check --as`. Root checks as `nobody`, and any other user as itself, so the modes treat all users alike.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::geteuid;
use serde_json::Value;

use crate::support::{Agent, files_in, tail};

const NULL: &str = "<match **>\n@type null\n</match>\n";

fn user() -> String {
    if geteuid().is_root() { "nobody".into() } else { geteuid().as_raw().to_string() }
}

fn set_mode(agent: &Agent, name: &str, mode: u32) {
    fs::set_permissions(agent.path(name), Permissions::from_mode(mode)).unwrap();
}

fn add_file(agent: &Agent, name: &str, mode: u32) {
    agent.write(name, "");
    set_mode(agent, name, mode);
}

fn add_folder(agent: &Agent, name: &str, mode: u32) {
    fs::create_dir(agent.path(name)).unwrap();
    set_mode(agent, name, mode);
}

fn open_to_all(config: &str) -> Agent {
    let agent = Agent::new(config);
    set_mode(&agent, "", 0o777);
    set_mode(&agent, "agent.conf", 0o644);
    agent
}

/// The kind and the name of each problem.
fn problems(agent: &Agent, flags: &[&str]) -> Vec<String> {
    let output = agent.program(&[&["check", "--json"], flags].concat()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let problems = report["access"]["problems"].as_array().unwrap_or_else(|| panic!("{report}"));
    assert_eq!(output.status.code(), Some(i32::from(!problems.is_empty())), "{report}");
    let line = |problem: &Value| format!("{} {}", problem["kind"].as_str().unwrap(), problem["name"].as_str().unwrap());
    problems.iter().map(line).collect()
}

#[test]
fn what_does_not_exist_yet_needs_a_writable_folder_and_is_not_created() {
    let agent = open_to_all(&(tail("format none") + "<match **>\n@type file\npath new/folder/out\n</match>\n"));
    let before = files_in(agent.dir());
    let (succeeded, printed) = agent.command(&["check", "--as", &user()]);
    assert!(succeeded && printed.contains("can open the logs"), "{printed}");
    assert_eq!((files_in(agent.dir()), agent.path("new").exists()), (before, false));

    set_mode(&agent, "", 0o555);
    let found = problems(&agent, &["--as", &user()]);
    set_mode(&agent, "", 0o777);
    assert_eq!(
        found,
        ["pos_file in.pos", "output new/folder", "state_folder ./.in.pos.tailfwd", "buffer new/folder/out"]
    );
}

#[test]
fn each_kind_of_problem_is_named() {
    let agent = open_to_all(
        "<source>\n@type tail\npath *.log,closed/*.log,closed/a.log\nexclude_path [\"left.log\"]\npos_file in.pos\ntag a
         format none\n</source>\n<source>\n@type unix\npath fixed/in.sock\n</source>
         <match a>\n@type null\n<buffer>\n@type file\npath chunks\n</buffer>\n</match>
         <match b>\n@type null\n<buffer>\n@type file\npath fixed\n</buffer>\n</match>",
    );
    for (name, mode) in [("closed", 0), ("fixed", 0o555), ("chunks", 0o777), (".in.pos.tailfwd", 0o777)] {
        add_folder(&agent, name, mode);
    }
    let chunk = format!("chunks/buffer.b{:032x}.log", 1);
    for (name, mode) in [
        ("open.log", 0o444),
        ("secret.log", 0),
        ("left.log", 0),
        ("in.pos", 0o444),
        (&chunk, 0),
        (".in.pos.tailfwd/lock", 0),
    ] {
        add_file(&agent, name, mode);
    }
    let found = problems(&agent, &["--as", &user()]);
    let printed = agent.command(&["check", "--as", &user()]).1;
    let of_root = geteuid().is_root().then(|| problems(&agent, &["--as", "root"]));
    set_mode(&agent, "closed", 0o777);
    let expected = [
        "log_folder closed",
        "log secret.log",
        "log closed/a.log",
        "pos_file in.pos",
        "socket fixed/in.sock",
        "state_folder ./.in.pos.tailfwd",
        "buffer chunks",
        "buffer fixed",
    ];
    assert_eq!(found, expected);
    assert!(printed.contains("agent.conf:1: cannot read the log secret.log: Permission denied"), "{printed}");
    assert_eq!(of_root.unwrap_or_default(), [""; 0]);
}

#[test]
fn a_low_port_needs_a_capability_and_a_port_in_use_is_no_problem() {
    let setting = fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap();
    let first: u16 = setting.trim().parse().unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source =
        |kind: &str, port: u16| format!("<source>\n@type {kind}\nbind 127.0.0.1\nport {port}\ntag a\n</source>\n");
    let sources =
        [source("syslog", 514), source("monitor_agent", 80), source("forward", listener.local_addr().unwrap().port())];
    let agent = open_to_all(&(tail("format none") + &sources.concat() + NULL));
    let low = [514, 80].into_iter().filter(|port| *port < first);
    assert_eq!(problems(&agent, &["--as", &user()]), Vec::from_iter(low.map(|port| format!("port {port}"))));
}

#[test]
fn further_groups_count_and_need_root() {
    let agent = open_to_all(&(tail("format none") + NULL));
    if !geteuid().is_root() {
        assert!(agent.command(&["check", "--as", &user(), "--groups", "4242"]).1.contains("only root"));
        return assert!(agent.command(&["check", "--as", "root"]).1.contains("only root"));
    }
    add_file(&agent, "in.log", 0o640);
    assert_eq!(problems(&agent, &["--as", "nobody"]), ["log in.log"]);
    std::os::unix::fs::chown(agent.path("in.log"), None, Some(4242)).unwrap();
    assert_eq!(problems(&agent, &["--as", "nobody", "--groups", "4242"]), [""; 0]);
}

#[test]
fn the_user_must_exist_and_reads_the_configuration_and_its_keys() {
    let tls =
        "<source>\n@type forward\n<transport tls>\ncert_path a.pem\nprivate_key_path a.pem\n</transport>\n</source>";
    let agent = open_to_all(tls);
    assert_eq!(agent.command(&["check", "--as", "no-such-user"]), (false, "there is no user `no-such-user`\n".into()));
    for name in ["a.pem", "agent.conf"] {
        add_file(&agent, name, 0);
        let (succeeded, printed) = agent.command(&["check", "--as", &user()]);
        assert!(!succeeded && printed.contains(name) && printed.contains("denied"), "{printed}");
    }
}
