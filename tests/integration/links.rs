//! Symbolic links and pipes that another user has planted. Only root can make a link that is another user's, so
//! without root these tests show that the agent follows its own links.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::{Agent, Signal, files_in, tail, wait_until};

const OTHER: u32 = 65_534;
const STDOUT: &str = "<match **>\n@type stdout\n</match>\n";

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn give_away(agent: &Agent, name: &str) {
    lchown(agent.path(name), is_root().then_some(OTHER), None).unwrap();
}

fn plant(agent: &Agent, name: &str, target: &str) {
    symlink(agent.path(target), agent.path(name)).unwrap();
    give_away(agent, name);
}

fn refusal(name: &str) -> String {
    format!("{name} is not followed: it belongs to user {OTHER}")
}

#[test]
fn a_log_is_read_only_through_trusted_links() {
    let agent = Agent::new(&(tail("format none").replace("in.log", "logs/*.log,logs/*/a.log") + STDOUT));
    for name in ["logs/plain.log", "private/a.log", "private/b.log", "pods/0.log", "theirs.log"] {
        agent.write(name, format!("line of {name}\n"));
    }
    symlink("../pods/0.log", agent.path("logs/container.log")).unwrap();
    give_away(&agent, "theirs.log");
    plant(&agent, "logs/own.log", "theirs.log");
    plant(&agent, "logs/file.log", "private/b.log");
    plant(&agent, "logs/folder", "private");
    let log = agent.command(&["--once"]).1;
    for name in ["logs/plain.log", "pods/0.log", "theirs.log"] {
        assert!(log.contains(&format!("line of {name}")), "{name}");
    }
    assert_eq!(log.contains("line of private"), !is_root());
    assert_eq!(["file.log", "folder"].map(|name| log.contains(&refusal(name))), [is_root(); 2]);
}

#[test]
fn planted_siblings_cost_no_line_of_a_rotated_log() {
    let mut agent = Agent::new(&(tail("format none") + STDOUT));
    agent.write("in.log", "first\n");
    agent.start();
    agent.wait_for_log("first");
    agent.stop();
    agent.append("in.log", "the rest\n");
    fs::rename(agent.path("in.log"), agent.path("in.log.3")).unwrap();
    agent.write("private", "private line\n");
    plant(&agent, "in.log.1", "private");
    plant(&agent, "in.log.2", "in.log.3");
    plant(&agent, "in.log.4", "in.log.3");
    plant(&agent, "in.log.5", "in.log.5");
    mkfifoat(CWD, agent.path("in.log.6"), Mode::from_raw_mode(0o666)).unwrap();
    agent.write("in.log", "last\n");
    agent.start();
    agent.wait_for_log("\"last\"");
    agent.wait_for_log("the rest");
    assert!(!is_root() || (!agent.log().contains("private line") && agent.log().contains(&refusal("in.log.1"))));
}

#[test]
fn nothing_is_written_through_a_planted_link() {
    let output = |more: &str| format!("{}<match **>\n@type file\n{more}\n</match>\n", tail("format none"));
    let buffered =
        |more: &str| output(&format!("{more}\n<buffer []>\n@type file\npath buffer\nflush_interval 0\n</buffer>"));
    let usual = buffered("path out/a\nappend true");
    let socket = format!("<source>\n@type unix\npath run/socket\n</source>\n{STDOUT}");
    for (config, flags, link, target) in [
        (&usual, "", "in.pos", "private/new"),
        (&usual, "", ".in.pos.tailfwd", "private"),
        (&usual, "", "buffer", "private"),
        (&usual, "", "out", "private"),
        (&buffered("path a\nappend true"), "", "a.log", "private/new"),
        (&output("path a\nsymlink_path links/newest"), "", "links", "private"),
        (&socket, "", "run", "private"),
        (&usual, "-o own.log", "own.log", "private/new"),
    ] {
        let mut agent = Agent::new(config);
        agent.write("in.log", "line\n");
        fs::create_dir(agent.path("private")).unwrap();
        plant(&agent, link, target);
        agent.args.extend(flags.split_whitespace().map(String::from));
        let is_written = |agent: &Agent| agent.path("private").read_dir().unwrap().next().is_some();
        agent.try_start(std::time::Duration::ZERO);
        if is_root() {
            agent.wait_for_log(&refusal(link));
            agent.signal(Signal::KILL);
            assert!(!is_written(&agent), "{link}: {:?}", files_in(&agent.path("private")));
        } else if link != "buffer" {
            wait_until(&format!("{link} is followed"), || is_written(&agent));
        }
    }
}

#[test]
fn nothing_is_loaded_through_a_planted_link() {
    let filter = |body: &str| format!("<filter **>\n{body}\n</filter>\n{STDOUT}");
    for (config, content) in [
        ("@include link\n".to_owned(), STDOUT),
        (filter("@type record_transformer\n<record>\nx \"#{File.read('link')}\"\n</record>"), "text"),
        (
            filter(
                "@type parser\nkey_name x\n<parse>\n@type grok\ncustom_pattern_path link\ngrok_pattern %{A:a}\n</parse>",
            ),
            "A a",
        ),
    ] {
        let agent = Agent::new(&config);
        agent.write("private", content);
        plant(&agent, "link", "private");
        let (is_valid, said) = agent.command(&["check"]);
        assert_eq!((is_valid, said.contains("symbolic link")), (!is_root(), is_root()), "{said}");
    }
}

#[test]
fn pipes_in_the_place_of_state_files_hang_nothing() {
    let mut agent = Agent::new(&(tail("format none") + STDOUT));
    agent.write("in.log", "line\n");
    fs::create_dir(agent.path(".in.pos.tailfwd")).unwrap();
    let pipe = |agent: &Agent, name| mkfifoat(CWD, agent.path(name), Mode::from_raw_mode(0o666)).unwrap();
    for name in ["in.pos.new", ".in.pos.tailfwd/lock", ".in.pos.tailfwd/manifest.json"] {
        pipe(&agent, name);
    }
    agent.start();
    agent.wait_for_log("\"line\"");
    assert_eq!(agent.stop(), Some(0));

    fs::remove_file(agent.path("in.pos")).unwrap();
    pipe(&agent, "in.pos");
    let (has_run, said) = agent.command(&["--once"]);
    assert!(!has_run && said.contains("in.pos is not a regular file"), "{said}");
}
