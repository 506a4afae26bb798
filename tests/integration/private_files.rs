//! The modes and owners of the files that hold copies of log lines.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::{Agent, files_in, forward, free_port, tail};

fn mode(agent: &Agent, name: &str) -> u32 {
    agent.path(name).metadata().unwrap().mode() & 0o777
}

fn set_mode(agent: &Agent, name: &str, mode: u32) {
    fs::set_permissions(agent.path(name), Permissions::from_mode(mode)).unwrap();
}

/// The distinct modes of the files in and below a folder.
fn modes_in(agent: &Agent, folder: &str) -> Vec<u32> {
    let mut modes =
        Vec::from_iter(files_in(&agent.path(folder)).iter().map(|name| mode(agent, &format!("{folder}/{name}"))));
    modes.sort_unstable();
    modes.dedup();
    modes
}

/// Its server is down, so a stop leaves its line in a buffer.
fn in_an_outage(system: &str, buffer: &str) -> Agent {
    let output = forward("**", free_port(), buffer);
    let agent = Agent::new(&format!("<system>\numask 022\n{system}\n</system>\n{}{output}", tail("format none")));
    agent.write("in.log", "line\n");
    agent
}

fn run(agent: &mut Agent) {
    agent.start();
    agent.wait_for_log("failed to flush");
    agent.stop();
}

#[test]
fn the_state_folder_is_private_also_if_it_was_there() {
    let mut agent = in_an_outage("", "");
    run(&mut agent);
    let folders = [".in.pos.tailfwd", ".in.pos.tailfwd/spill", ".in.pos.tailfwd/plugins"];
    assert_eq!(folders.map(|folder| mode(&agent, folder)), [0o700; 3]);
    assert_eq!((modes_in(&agent, folders[0]), mode(&agent, "in.pos")), (vec![0o600], 0o644));

    folders.iter().for_each(|folder| set_mode(&agent, folder, 0o755));
    run(&mut agent);
    assert_eq!(folders.map(|folder| mode(&agent, folder)), [0o700; 3]);
}

#[test]
fn a_root_dir_that_was_there_keeps_its_mode() {
    let mut agent = in_an_outage("root_dir shared", "");
    agent.write("shared/spill/other", "");
    ["shared", "shared/spill"].iter().for_each(|folder| set_mode(&agent, folder, 0o755));
    run(&mut agent);
    assert_eq!(["shared", "shared/spill"].map(|folder| mode(&agent, folder)), [0o755, 0o700]);
}

#[test]
fn modes_that_are_written_stay() {
    let mut agent = in_an_outage("file_permission 0644\ndir_permission 0755", "");
    (0..2).for_each(|_| run(&mut agent));
    assert_eq!((mode(&agent, ".in.pos.tailfwd"), modes_in(&agent, ".in.pos.tailfwd/spill")), (0o755, vec![0o644]));
}

#[test]
fn the_chunks_of_a_file_buffer_are_private_also_if_they_were_there() {
    let buffer = |more: &str| format!("<buffer>\n@type file\npath buffer\nflush_interval 0.05\n{more}\n</buffer>");
    let mut agent = in_an_outage("", &buffer("file_permission 0644"));
    run(&mut agent);
    assert_eq!(modes_in(&agent, "buffer"), [0o644]);
    agent.configure(&String::from_utf8(agent.read("agent.conf")).unwrap().replace("file_permission 0644", ""));
    agent.append("in.log", "another\n");
    run(&mut agent);
    assert_eq!(modes_in(&agent, "buffer"), [0o600]);
}

#[test]
fn the_own_log_is_private_and_output_files_are_not() {
    let agent = Agent::new(&format!("{}<match **>\n@type file\npath new/out.*.log\n</match>", tail("format none")));
    agent.write("in.log", "line\n");
    let once = || assert!(agent.command(&["--once", "--umask", "022", "-o", "own/log"]).0);
    once();
    assert_eq!((mode(&agent, "own/log"), mode(&agent, "new"), modes_in(&agent, "new")), (0o600, 0o755, vec![0o644]));

    let names = ["own/log", "own/log.0", "own/log.2.gz", "own/log.other"];
    for name in names {
        agent.append(name, "");
        set_mode(&agent, name, 0o644);
    }
    once();
    assert_eq!(names.map(|name| mode(&agent, name)), [0o600, 0o600, 0o600, 0o644]);
}

/// Without root, the agent's user is the test's own.
#[test]
fn a_replay_leaves_files_of_the_agents_user() {
    let output = "<match **>\n@type file\npath out/a\n<buffer []>\n@type memory\nflush_mode immediate\nretry_max_times 0\n</buffer>\n</match>";
    let mut agent = Agent::new(&(tail("format none") + output));
    let own = rustix::process::geteuid();
    let user = if own.is_root() { 65_534 } else { own.as_raw() };
    agent.args = vec!["--user".into(), user.to_string()];
    set_mode(&agent, "", 0o777);
    agent.write("in.log", "line\n");
    agent.write("out", "a file in the folder's place");
    agent.start();
    agent.wait_for_log("stored as dead letters");
    agent.stop();
    fs::remove_file(agent.path("out")).unwrap();
    set_mode(&agent, "agent.conf", 0o600);

    let (is_delivered, said) = agent.command(&["buffer", "replay"]);
    assert!(is_delivered && said.contains("delivered 1 event"), "{said}");
    let state = files_in(&agent.path(".in.pos.tailfwd")).into_iter().map(|name| format!(".in.pos.tailfwd/{name}"));
    for name in state.chain(["out".into(), "out/a_0.log".into()]) {
        assert_eq!(agent.path(&name).metadata().unwrap().uid(), user, "{name}");
    }
}

#[test]
fn the_scratch_folder_of_a_comparison_is_private() {
    let agent = Agent::new(&format!("{}<match **>\n@type stdout\n</match>", tail("format none")));
    agent.write("in.log", "line\n");
    agent.write("fluentd.sh", "stat -c 'mode %a' \"$(dirname \"$3\")\"");
    let said = agent.command(&["try", "--against", "sh fluentd.sh"]).1;
    assert!(said.contains("mode 700"), "{said}");
}
