//! Container logs that are laid out, rotated and deleted as kubelet does it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Agent, Sink, forward, free_port, wait_until};

const LINK: &str = "containers/web_shop_app-0123.log";
const FILE: &str = "pods/shop_web_uid/app/0.log";
/// Runtimes split lines into pieces of this size.
const PIECE: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Runtime {
    Cri,
    Docker,
}

impl Runtime {
    /// `concat` has these further lines.
    fn config(self, more: &str, output: &str) -> String {
        let (parser, mode) = match self {
            Self::Cri => {
                (r"format /^\S+ (?<stream>\S+) (?<logtag>.) (?<message>.*)$/", "partial_key logtag\npartial_value P")
            }
            Self::Docker => ("format json", r"multiline_end_regexp /\n\z/"),
        };
        let key = self.key();
        format!(
            "<source>\n@type tail\n@id in\npath {{DIR}}/containers/*.log\npos_file in.pos\nread_from_head true\n\
             tag kubernetes.*\n{parser}\n</source>\n\
             <filter **>\n@type concat\nkey {key}\n{mode}\nstream_identity_key stream\nseparator \"\"\n{more}\n</filter>\n\
             {output}"
        )
    }

    fn key(self) -> &'static str {
        if self == Self::Cri { "message" } else { "log" }
    }

    fn piece(self, stream: &str, text: &str, is_last: bool) -> String {
        match (self, is_last) {
            (Self::Cri, _) => format!("2024-03-01T09:15:00.1Z {stream} {} {text}\n", if is_last { 'F' } else { 'P' }),
            (Self::Docker, true) => format!("{}\n", json!({"log": format!("{text}\n"), "stream": stream})),
            (Self::Docker, false) => format!("{}\n", json!({"log": text, "stream": stream})),
        }
    }

    /// Writes pieces to stdout, or to stderr if they are in upper case. A line's last piece ends in a dot.
    fn write(self, agent: &Agent, pieces: &[&str]) {
        let stream = |text: &str| if text.starts_with(char::is_uppercase) { "stderr" } else { "stdout" };
        agent.append(
            FILE,
            String::from_iter(pieces.iter().map(|text| self.piece(stream(text), text, text.ends_with('.')))),
        );
    }

    /// The lines that have arrived, sorted.
    fn lines(self, sink: &Sink) -> Vec<String> {
        let line = |event: &crate::support::Event| event.record[self.key()].as_str().unwrap().trim_end().to_owned();
        let mut lines = Vec::from_iter(sink.events().iter().map(line));
        lines.sort();
        lines
    }

    fn wait_for(self, sink: &Sink, line: &str) {
        wait_until(&format!("{line} has arrived"), || self.lines(sink).iter().any(|seen| seen.ends_with(line)));
    }
}

const RUNTIMES: [Runtime; 2] = [Runtime::Cri, Runtime::Docker];

fn node(runtime: Runtime, config: &str) -> Agent {
    let agent = Agent::new(config);
    for folder in ["containers", "pods/shop_web_uid/app", "docker"] {
        fs::create_dir_all(agent.path(folder)).unwrap();
    }
    if runtime == Runtime::Docker {
        symlink(agent.path("docker/0123-json.log"), agent.path(FILE)).unwrap();
    }
    agent.append(FILE, "");
    symlink(agent.path(FILE), agent.path(LINK)).unwrap();
    agent
}

/// Compresses the earlier rotated file and renames the log. The link dangles until the next write.
fn rotate(runtime: Runtime, agent: &Agent, number: usize) {
    let (log, older, compressed, newer) = match runtime {
        Runtime::Cri => {
            let [older, newer] = [number - 1, number].map(|minute| format!("{FILE}.20240301-09{minute:02}00"));
            (FILE, older.clone(), format!("{older}.gz"), newer)
        }
        Runtime::Docker => {
            let log = "docker/0123-json.log";
            (log, format!("{log}.1"), format!("{log}.2.gz"), format!("{log}.1"))
        }
    };
    if agent.path(&older).exists() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&agent.read(&older)).unwrap();
        agent.write(&format!("{older}.tmp"), encoder.finish().unwrap());
        fs::rename(agent.path(&format!("{older}.tmp")), agent.path(&compressed)).unwrap();
        fs::remove_file(agent.path(&older)).unwrap();
    }
    fs::rename(agent.path(log), agent.path(&newer)).unwrap();
}

/// The offset that the pos file has for the newest file.
fn position(agent: &Agent) -> Option<usize> {
    let text = String::from_utf8(agent.read("in.pos")).unwrap();
    let line = text.lines().rfind(|line| line.contains(LINK))?;
    usize::from_str_radix(line.split('\t').nth(1)?, 16).ok()
}

#[test]
fn split_lines_arrive_whole_across_rotations_a_reload_and_a_restart() {
    for runtime in RUNTIMES {
        let sink = Sink::start();
        let mut agent = node(runtime, &runtime.config("", &forward("**", sink.port, "")));
        agent.start();
        runtime.write(&agent, &["a", "A"]);
        agent.wait_for_events("in", 2);
        assert!(agent.reload());
        runtime.write(&agent, &["b", "B"]);
        agent.wait_for_events("in", 4);
        assert_eq!(agent.stop(), Some(0));
        runtime.write(&agent, &["c", "C"]);
        rotate(runtime, &agent, 1);
        runtime.write(&agent, &["D.", "d"]);
        rotate(runtime, &agent, 2);
        agent.start();
        runtime.wait_for(&sink, "D.");
        runtime.write(&agent, &["e."]);
        runtime.wait_for(&sink, "e.");
        assert_eq!(runtime.lines(&sink), ["ABCD.", "abcde."]);
    }
}

#[test]
fn a_kill_sends_no_piece_of_a_line_on_its_own() {
    for runtime in RUNTIMES {
        let sink = Sink::start();
        let mut agent = node(runtime, &runtime.config("", &forward("**", sink.port, "")));
        agent.start();
        runtime.write(&agent, &["a"]);
        agent.wait_for_events("in", 1);
        runtime.write(&agent, &["b.", "c"]);
        runtime.wait_for(&sink, "ab.");
        // The position of another log shows that the pos file was saved after that delivery.
        let other = runtime.piece("stdout", "other.", true);
        agent.write("containers/other.log", &other);
        let saved = format!("other.log\t{:016x}", other.len());
        wait_until("the positions are saved", || String::from_utf8_lossy(&agent.read("in.pos")).contains(&saved));
        agent.kill();
        runtime.write(&agent, &["d."]);
        agent.start();
        runtime.wait_for(&sink, "d.");
        let mut lines = runtime.lines(&sink);
        lines.dedup();
        assert_eq!(lines, ["ab.", "cd.", "other."]);
    }
}

#[test]
fn a_split_line_does_not_time_out_while_an_outage_pauses_its_log() {
    for runtime in RUNTIMES {
        let port = free_port();
        let clock = Sink::start();
        let output = forward("kubernetes.**", port, "buffer_chunk_limit 100k\nbuffer_queue_limit 1");
        let clock_route = forward("clock", clock.port, "").replace("@id out", "");
        let clock_source = "<source>\n@type tail\npath clock.log\ntag clock\nformat json\n</source>\n";
        let config = runtime.config("flush_interval 0.5", &[clock_source, &clock_route, &output].concat());
        let mut agent = node(runtime, &config);
        // Each read ends inside a line of stdout or of stderr.
        let [lower, upper] = ["a", "A"].map(|letter| letter.repeat(PIECE));
        runtime.write(&agent, &[&upper]);
        (0..30).for_each(|_| runtime.write(&agent, &[&lower, "Z.", &upper, "z."]));
        runtime.write(&agent, &["Z.", "last."]);
        agent.start();
        agent.wait_for_log("backpressure");
        // A later line of a log that is not paused times out.
        for count in 1..=2 {
            if count == 2 {
                assert!(agent.reload());
            }
            agent.append("clock.log", format!("{}\n", json!({runtime.key(): "unfinished", "logtag": "P"})));
            clock.wait_for(count);
        }
        let sink = Sink::start_on(port);
        runtime.wait_for(&sink, "last.");
        let lengths = Vec::from_iter(runtime.lines(&sink).iter().map(String::len));
        assert_eq!(lengths, [vec![PIECE + 2; 61], vec![5]].concat());
    }
}

#[test]
fn the_lines_of_a_pod_that_is_deleted_in_an_outage_survive_a_kill() {
    for is_link_first in [false, true] {
        let port = free_port();
        let mut agent = node(Runtime::Cri, &Runtime::Cri.config("", &forward("**", port, "")));
        agent.start();
        Runtime::Cri.write(&agent, &["a", "b."]);
        agent.wait_for_events("in", 2);
        assert_eq!(position(&agent), Some(0));
        if is_link_first {
            fs::remove_file(agent.path(LINK)).unwrap();
            agent.wait_for_log("detected rotation");
        }
        fs::remove_dir_all(agent.path("pods/shop_web_uid")).unwrap();
        wait_until("the lines are saved", || position(&agent) != Some(0));
        agent.kill();
        let sink = Sink::start_on(port);
        agent.start();
        Runtime::Cri.wait_for(&sink, "ab.");
    }
}
