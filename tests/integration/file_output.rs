//! What the file output leaves on disk, beyond the names and contents that the conformance cases check.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Agent, wait_until};

/// Tails JSON lines into a file output with these parameters.
fn agent(system: &str, output: &str, lines: &str) -> Agent {
    let agent = Agent::new(&format!(
        "<system>\nroot_dir {{DIR}}/state\n{system}\n</system>
         <source>\n@type tail\npath {{DIR}}/in.log\nread_from_head true\ntag app\n<parse>\n@type json\n</parse>\n</source>
         <match app>\n@type file\n{output}\n<format>\n@type single_value\n</format>\n</match>"
    ));
    agent.write("in.log", lines);
    agent
}

fn wait_for_file(agent: &Agent, name: &str, text: &str) {
    wait_until(name, || fs::read(agent.path(name)).is_ok_and(|bytes| bytes == text.as_bytes()));
}

#[test]
fn days_of_23_and_25_hours_break_at_local_midnight() {
    // In Berlin, the seconds around both ends of 31 March and of 27 October 2024.
    let ends = [1_711_839_600, 1_711_922_400, 1_729_980_000, 1_730_070_000];
    let times = ends.iter().flat_map(|end| [end - 1, *end]);
    let lines: String =
        times.zip('a'..).map(|(time, text)| format!("{{\"time\":{time},\"message\":\"{text}\"}}\n")).collect();
    let mut agent = agent("", "path {DIR}/out\n<buffer time>\n@type memory\nflush_mode immediate\n</buffer>", &lines);
    agent.env.push(("TZ".into(), "Europe/Berlin".into()));
    agent.start();
    for (day, text) in
        [("0330", "a\n"), ("0331", "b\nc\n"), ("0401", "d\n"), ("1026", "e\n"), ("1027", "f\ng\n"), ("1028", "h\n")]
    {
        wait_for_file(&agent, &format!("out.2024{day}_0.log"), text);
    }
}

#[test]
fn a_field_that_would_leave_the_folder_is_set_aside_and_its_neighbours_are_written() {
    let output = "path {DIR}/out/${to}/x\n<buffer to>\n@type memory\nflush_mode immediate\n</buffer>";
    let mut agent =
        agent("", output, "{\"to\":\"../escaped\",\"message\":\"bad\"}\n{\"to\":\"in\",\"message\":\"good\"}\n");
    agent.start();
    wait_for_file(&agent, "out/in/x_0.log", "good\n");
    agent.wait_for_log("unsafe path");
    assert!(!agent.path("escaped").exists());
    let kept = fs::read_dir(agent.path("state/aside")).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
    assert_eq!(kept.filter(|bytes| bytes == b"bad\n").count(), 1);
}

#[test]
fn files_and_folders_get_the_modes_of_system() {
    let output = "path {DIR}/out/x\n<buffer []>\n@type memory\nflush_mode immediate\n</buffer>";
    let mut agent = agent("file_permission 0600\ndir_permission 0700", output, "{\"message\":\"a\"}\n");
    agent.start();
    wait_for_file(&agent, "out/x_0.log", "a\n");
    let mode = |name| fs::metadata(agent.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("out/x_0.log"), mode("out")), (0o600, 0o700));
}

#[test]
fn the_link_shows_events_before_they_are_flushed() {
    for is_relative in [false, true] {
        let output =
            format!("path {{DIR}}/out/x\nsymlink_path {{DIR}}/links/current\nsymlink_path_use_relative {is_relative}");
        let mut agent = agent("", &output, "{\"message\":\"a\"}\n");
        agent.start();
        wait_for_file(&agent, "links/current", "a\n");
        assert_eq!(fs::read_link(agent.path("links/current")).unwrap().is_relative(), is_relative);
    }
}
