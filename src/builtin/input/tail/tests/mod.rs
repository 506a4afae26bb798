//! Drives a `Tailer` over a simulated disk and clock.

mod byte_order_marks;
mod first_run;
mod kubelet;
mod lines;
mod paths;
mod positions;
mod prefetch;
mod remembered;
mod rotation;
mod scale;
mod short_lived;
mod thread;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::wakeups::Watcher;
use super::{Descriptors, Now, Params, Tailer};
use crate::config;
use crate::disk::{Disk, SimulatedDisk};
use crate::plugin::{Handover, Parser, Setup, StartError};
use crate::testing::Rig;

const LOG: &str = "/log/app.log";
const POS_FILE: &str = "/state/pos";
const ONE_LOG: &str = "path /log/app.log\nread_from_head true";
const ALL_LOGS: &str = "path /log/*.log\nread_from_head true";

type Rotation = fn(&mut Agent) -> &mut Agent;

struct Agent {
    disk: SimulatedDisk,
    rig: Rig,
    section: String,
    descriptors: usize,
    /// Takes the place of the section's parser.
    parser: Option<fn() -> Box<dyn Parser>>,
    tailer: Option<Tailer>,
    /// How many of the recorded events `take` has returned.
    taken: usize,
}

impl Agent {
    /// Adds a tag, a pos file and the `none` parser where `params` has none.
    fn new(params: &str) -> Self {
        let (disk, mut rig) = (SimulatedDisk::default(), Rig::new());
        rig.environment.disk = Arc::new(disk.clone());
        disk.create_folder("/log".as_ref(), 0o755).unwrap();
        let tag = if params.contains("tag ") { "" } else { "tag app" };
        let parse = if params.contains("<parse>") { "" } else { "<parse>\n@type none\n</parse>" };
        let section = format!("<source>\npos_file {POS_FILE}\n{tag}\n{params}\n{parse}\n</source>");
        Self { disk, rig, section, descriptors: 1000, parser: None, tailer: None, taken: 0 }
    }

    /// An agent that has delivered and saved `history`, the contents of `LOG`.
    fn after(params: &str, history: &str) -> Self {
        let mut agent = Self::new(params);
        agent.disk.write(LOG, history);
        agent.start().run(3.0).take();
        agent
    }

    fn now(&self) -> Now {
        Now { uptime: self.disk.now().duration_since(UNIX_EPOCH).unwrap(), wall: self.disk.now() }
    }

    fn launch(&self, watcher: Option<Box<dyn Watcher>>) -> Result<Tailer, StartError> {
        let root = config::parse(&self.section, "test.conf").unwrap();
        let setup = Setup::new(root.children[0].untracked(), &self.rig);
        let parser = self.parser.map_or_else(|| setup.parser(None).unwrap(), |build| build());
        let params: Params = setup.section().parse().unwrap();
        let patterns = params.patterns(setup.section()).unwrap();
        let mut tailer = params.tailer(&setup, patterns, parser, Descriptors::new(self.descriptors)).unwrap();
        tailer.start(self.now(), watcher).map(|()| tailer)
    }

    fn start(&mut self) -> &mut Self {
        self.tailer = Some(self.launch(None).unwrap());
        self
    }

    fn tailer(&mut self) -> &mut Tailer {
        self.tailer.as_mut().unwrap()
    }

    fn step(&mut self) -> Duration {
        let now = self.now();
        self.tailer().step(now).saturating_sub(now.uptime)
    }

    /// Lets time pass, with each step when it is asked for.
    fn run(&mut self, seconds: f64) -> &mut Self {
        let (mut left, mut steps_at_once) = (Duration::from_secs_f64(seconds), 0);
        while !left.is_zero() {
            let pause = self.step().min(left);
            steps_at_once = if pause.is_zero() { steps_at_once + 1 } else { 0 };
            assert!(steps_at_once < 20_000, "the tailer spins");
            self.disk.advance(pause);
            left -= pause;
        }
        self
    }

    fn stop(&mut self) -> &mut Self {
        let (now, mut tailer) = (self.now(), self.tailer.take().unwrap());
        tailer.stop(now);
        tailer.close();
        self.rig.handover = Handover::default();
        self.tick()
    }

    /// Replaces text in the section, and goes on as after a reload.
    fn reload(&mut self, from: &str, to: &str) -> &mut Self {
        let handover = self.rig.handover.successor();
        self.stop().rig.handover = handover;
        self.section = self.section.replace(from, to);
        self.start()
    }

    fn kill(&mut self) -> &mut Self {
        self.tailer = None;
        self.tick()
    }

    /// Time passes without a step, so that what follows has a later time.
    fn tick(&mut self) -> &mut Self {
        self.disk.advance(Duration::from_millis(5));
        self
    }

    fn append(&mut self, path: &str, text: impl AsRef<[u8]>) -> &mut Self {
        self.disk.append(path, text);
        self.tick()
    }

    fn write(&mut self, path: &str, text: impl AsRef<[u8]>) -> &mut Self {
        self.disk.write(path, text);
        self.tick()
    }

    fn rename(&mut self, from: &str, to: &str) -> &mut Self {
        self.disk.outsider().rename(from.as_ref(), to.as_ref()).unwrap();
        self.tick()
    }

    fn remove(&mut self, path: &str) -> &mut Self {
        self.disk.outsider().remove(path.as_ref()).unwrap();
        self.tick()
    }

    fn read(&self, path: &str) -> Vec<u8> {
        self.disk.outsider().read(path.as_ref()).unwrap()
    }

    fn inode(&self, path: &str) -> u64 {
        self.disk.outsider().stat(path.as_ref()).unwrap().inode
    }

    fn exists(&self, path: &str) -> bool {
        self.disk.outsider().stat(path.as_ref()).is_ok()
    }

    /// Makes room for a new `app.log.1`.
    fn shift(&mut self) {
        let name = |number: usize, extension: &str| format!("{LOG}.{number}{extension}");
        let count = (1..).take_while(|&n| self.exists(&name(n, "")) || self.exists(&name(n, ".gz"))).count();
        for (number, extension) in (1..=count).rev().flat_map(|number| [(number, ""), (number, ".gz")]) {
            if self.exists(&name(number, extension)) {
                self.rename(&name(number, extension), &name(number + 1, extension));
            }
        }
    }

    fn rotate(&mut self) -> &mut Self {
        self.shift();
        self.rename(LOG, "/log/app.log.1").write(LOG, "")
    }

    fn copy(&mut self) -> &mut Self {
        self.shift();
        let contents = self.read(LOG);
        self.write("/log/app.log.1", contents)
    }

    fn copytruncate(&mut self) -> &mut Self {
        self.copy().write(LOG, "")
    }

    fn compress(&mut self, path: &str) -> &mut Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.read(path)).unwrap();
        self.write(&format!("{path}.gz"), encoder.finish().unwrap()).remove(path)
    }

    /// The messages that came since the last call.
    fn take(&mut self) -> Vec<String> {
        let records = self.rig.events.records().split_off(self.taken);
        self.taken += records.len();
        records.iter().map(|record| record["message"].as_str().map_or_else(|| record.to_string(), Into::into)).collect()
    }

    fn sorted(&mut self) -> Vec<String> {
        let mut messages = self.take();
        messages.sort();
        messages
    }

    /// Gives the agent ample time, after which exactly these messages must have come.
    #[track_caller]
    fn expect(&mut self, messages: &[&str]) -> &mut Self {
        assert_eq!(self.run(12.0).take(), messages);
        self
    }

    /// The path and offset of each file in the pos file that is still being read.
    fn saved(&self) -> Vec<(String, u64)> {
        let columns = |line: &str| {
            let columns: Vec<&str> = line.split('\t').collect();
            (columns[0].to_owned(), u64::from_str_radix(columns[1], 16).unwrap())
        };
        let is_read = |line: &&str| !["pattern:", "\tf:", "\te:"].iter().any(|mark| line.contains(mark));
        String::from_utf8(self.read(POS_FILE)).unwrap().lines().filter(is_read).map(columns).collect()
    }

    fn lost_bytes(&mut self) -> u64 {
        self.tailer().problems.lost_bytes
    }

    fn set_broken(&mut self, path: &str, error: Option<std::io::ErrorKind>) -> &mut Self {
        self.disk.set_broken(Path::new(path), error);
        self
    }
}

/// Lines of 100 bytes that are all different.
fn numbered(label: &str, count: usize) -> String {
    (0..count).map(|number| format!("{:<99}\n", format!("{label} {number}"))).collect()
}

fn lines_of(text: &str) -> Vec<&str> {
    text.lines().collect()
}
