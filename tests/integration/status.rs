//! `tailfwd status`: its exit status, its names, held records, and `--watch` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, kill_process};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::{Value as Json, json};

use crate::support::{Agent, Signal, Sink, forward, free_port, tail, wait_until};

fn started(config: &str, log: &str) -> Agent {
    let mut agent = Agent::new(config);
    agent.write("in.log", log);
    agent.start();
    agent
}

/// The exit status and the standard output.
fn status(agent: &Agent, flags: &[&str]) -> (i32, String) {
    let output = agent.program(&[&["status"], flags].concat()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// Each poll also checks that the exit status agrees with the marks.
#[track_caller]
fn wait_for_text(agent: &Agent, wanted: &str) -> (i32, String) {
    let mut last = (0, String::new());
    wait_until(&format!("the status has {wanted:?}"), || {
        last = status(agent, &[]);
        assert_eq!(last.0, i32::from(last.1.lines().any(|line| line.trim_start().starts_with('!'))), "{}", last.1);
        last.1.contains(wanted)
    });
    last
}

#[test]
fn the_exit_status_follows_an_outage_and_ping_does_not() {
    let port = free_port();
    let mut agent = started(&(tail("format none") + &forward("app", port, "retry_forever true")), "a\n");
    assert_eq!(wait_for_text(&agent, "  ! blocked for ").0, 1);
    let (code, text) = status(&agent, &["--json"]);
    let problems = serde_json::from_str::<Json>(&text).unwrap()["problems"].take();
    let is_outage =
        |problem: &Json| problem["plugin_id"] == "out" && problem["text"].as_str().unwrap().contains("refused");
    assert!(code == 1 && problems.as_array().unwrap().iter().any(is_outage), "{text}");
    assert_eq!(status(&agent, &["--ping"]).0, 0);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(agent.program(&["status"]).stdout(writer).status().unwrap().code(), Some(1), "with a closed pipe");

    let _sink = Sink::start_on(port);
    wait_for_text(&agent, "1 delivered");
    wait_until("no problem is left", || status(&agent, &[]).0 == 0);
    let (code, text) = status(&agent, &["--json"]);
    assert_eq!((code, &serde_json::from_str::<Json>(&text).unwrap()["problems"]), (0, &json!([])));

    agent.kill();
    for flags in [&[][..], &["--json"], &["--ping"], &["--watch"]] {
        assert_eq!(status(&agent, flags), (3, String::new()));
    }
}

#[test]
fn a_wait_for_a_flush_is_no_problem_and_a_full_buffer_is_one() {
    let waiting =
        forward("app", free_port(), "<buffer>\nflush_interval 1h\n</buffer>").replace("flush_interval 0.05", "");
    assert_eq!(wait_for_text(&started(&(tail("format none") + &waiting), "a\n"), "waiting: flush_interval ends").0, 0);
    let small = waiting.replace("<buffer>", "<buffer>\nchunk_limit_size 100\ntotal_limit_size 200");
    let agent = started(&(tail("format none") + &small), &"a line\n".repeat(100));
    assert_eq!(wait_for_text(&agent, "  ! the buffer is full").0, 1);
}

#[test]
fn a_section_is_named_by_its_id_first() {
    let stores = "<store>\n@type null\n@id first\n</store>\n<store>\n@type null\n</store>";
    let agent = started(&format!("{}<match app>\n@type copy\n@id both\n{stores}\n</match>", tail("format none")), "");
    let text = status(&agent, &[]).1;
    for heading in [
        "in: <source> tail (agent.conf:1)",
        "both: <match app> copy (agent.conf:10)",
        "first: <store> null (agent.conf:13)",
        "<store> null (agent.conf:17)",
    ] {
        assert!(text.lines().any(|line| line == heading), "{heading} in {text}");
    }
}

#[test]
fn a_held_multiline_record_is_shown_with_what_releases_it() {
    let discard = "<match app>\n@type null\n</match>";
    let first_line = "format multiline\nformat_firstline /^\\d/\nformat1 /(?<message>.*)/";
    let concat = "<filter app>\n@type concat\nkey message\nmultiline_end_regexp /^end/\nflush_interval 1h\n</filter>\n";
    let cases = [
        (tail(first_line), "in.log", "8 B", "the next record starts, since multiline_flush_interval is not set"),
        (
            tail(&format!("{first_line}\nmultiline_flush_interval 1h")),
            "in.log",
            "8 B",
            "the next record starts or multiline_flush_interval ends in ",
        ),
        (tail("format multiline\nformat1 /(?<message>.*end)/"), "in.log", "8 B", "a further line makes it match"),
        (tail("format none") + concat, "app", "6 B", "its last line arrives or its timeout ends in "),
    ];
    for (index, (config, origin, size, until)) in cases.into_iter().enumerate() {
        let agent = started(&(config + discard), "1\n more\n");
        let (code, text) =
            wait_for_text(&agent, &format!("  {origin}: a multiline record (2 lines, {size}) is held for "));
        assert!(code == 0 && text.contains(&format!("s, until {until}")), "{text}");
        if index == 0 {
            let idle_seconds = || agent.report("in")["held_records"][0]["idle_seconds"].as_u64().unwrap();
            wait_until("the record has aged", || idle_seconds() >= 1);
            agent.append("in.log", "2\n");
            wait_for_text(&agent, "(1 line, 2 B)");
        } else if index >= 2 {
            agent.append("in.log", "end\n");
            wait_until("nothing is held", || !status(&agent, &[]).1.contains("is held"));
        }
    }
}

/// `status --watch` on a pseudoterminal.
struct Watch {
    process: Child,
    keyboard: File,
    terminal: File,
    modes_before: LocalModes,
    printed: Arc<Mutex<Vec<u8>>>,
}

impl Watch {
    fn start(agent: &Agent, columns: u16, rows: u16) -> Self {
        let keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        unlockpt(&keyboard).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = File::from(rustix::fs::open(ptsname(&keyboard, []).unwrap(), flags, Mode::empty()).unwrap());
        tcsetwinsize(&terminal, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let modes_before = tcgetattr(&terminal).unwrap().local_modes;
        let mut command = agent.program(&["status", "--watch"]);
        command.stdin(terminal.try_clone().unwrap()).stdout(terminal.try_clone().unwrap());
        let process = command.stderr(terminal.try_clone().unwrap()).spawn().unwrap();
        let printed = Arc::<Mutex<Vec<u8>>>::default();
        let collected = printed.clone();
        let mut screen = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut block = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut block) {
                collected.lock().unwrap().extend(&block[..length]);
            }
        });
        Self { process, keyboard, terminal, modes_before, printed }
    }

    fn printed(&self) -> String {
        String::from_utf8_lossy(&self.printed.lock().unwrap()).into_owned()
    }

    /// Waits for a complete frame that has this text, and returns the rows of the last such frame.
    #[track_caller]
    fn frame_with(&self, text: &str) -> Vec<String> {
        let find = || {
            let printed = self.printed();
            let frame = printed.rsplit("\x1b[H").skip(1).find(|frame| frame.contains(text))?;
            Some(Vec::from_iter(frame.replace("\x1b[2K", "").split("\r\n").map(String::from)))
        };
        wait_until(&format!("a frame has {text:?}"), || find().is_some());
        find().unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for the end, checks that the terminal is restored, and returns the exit status.
    #[track_caller]
    fn end(&mut self) -> i32 {
        wait_until("it has ended", || self.process.try_wait().unwrap().is_some());
        wait_until("the screen is restored", || self.printed().contains("\x1b[?25h\x1b[?1049l"));
        assert_eq!(tcgetattr(&self.terminal).unwrap().local_modes, self.modes_before);
        self.process.wait().unwrap().code().unwrap()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn watch_fits_the_terminal_and_outlives_a_reload() {
    let config = tail("format none") + &forward("app", free_port(), "retry_forever true");
    let mut agent = started(&config, "a\n");
    wait_for_text(&agent, "! blocked");
    let mut watch = Watch::start(&agent, 40, 6);
    let rows = watch.frame_with("more lines; q quits");
    assert!(rows.len() == 6 && rows.iter().all(|row| row.chars().count() <= 40), "{rows:#?}");
    assert!(rows[0].starts_with("! out: "), "{rows:#?}");

    tcsetwinsize(&watch.terminal, Winsize { ws_col: 200, ws_row: 50, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    watch.signal(Signal::WINCH);
    let rows = watch.frame_with("out: <match app> forward");
    assert!(rows.len() == 50 && rows[0].starts_with("tailfwd ") && rows.contains(&"q quits".into()), "{rows:#?}");
    watch.frame_with(" a second");

    agent.configure(&config.replace("@id in", "@id renamed"));
    assert!(agent.reload());
    watch.frame_with("renamed: <source> tail");
    watch.keyboard.write_all(b"xq").unwrap();
    assert_eq!(watch.end(), 1);
}

#[test]
fn watch_restores_the_terminal_however_it_ends() {
    let mut agent = started(&(tail("format none") + "<match app>\n@type null\n</match>"), "");
    let running = |agent: &Agent| {
        let watch = Watch::start(agent, 80, 24);
        wait_until("it has drawn", || watch.printed().contains("q quits"));
        assert_ne!(tcgetattr(&watch.terminal).unwrap().local_modes, watch.modes_before);
        watch
    };
    for (key, code) in [(b"q", 0), (b"\x03", 130)] {
        let mut watch = running(&agent);
        watch.keyboard.write_all(key).unwrap();
        assert_eq!(watch.end(), code);
    }
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut watch = running(&agent);
        watch.signal(signal);
        assert_eq!(watch.end(), code);
    }
    let mut watch = running(&agent);
    agent.kill();
    assert_eq!(watch.end(), 3);
}
