//! The real binary, run on a configuration in a temporary folder.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{FLUENTD, TIMEOUT, holds_within};

const LOG: &str = ".agent.log";

/// An agent that can be started, stopped and started again in the same folder.
///
/// Dropping it kills the process. If the test is failing, that also prints the log and keeps the folder.
pub struct Agent {
    /// The configuration's file name, within the folder.
    pub config_name: String,
    pub executable: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    folder: TempDir,
    process: Option<Child>,
    log_start: usize,
}

impl Agent {
    /// Makes the folder and writes `config` into it, with the folder's path for `{DIR}`. Starts nothing.
    pub fn new(config: &str) -> Self {
        let temp = std::env::temp_dir().canonicalize().unwrap();
        let folder = tempfile::Builder::new().prefix("tailfwd-").tempdir_in(temp).unwrap();
        let agent = Self {
            config_name: "agent.conf".into(),
            executable: env!("CARGO_BIN_EXE_tailfwd").into(),
            args: vec![],
            env: vec![],
            folder,
            process: None,
            log_start: 0,
        };
        agent.configure(config);
        agent
    }

    /// Replaces the configuration, for the next start.
    pub fn configure(&self, config: &str) {
        self.write(&self.config_name, config.replace("{DIR}", self.dir().to_str().unwrap()));
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Keeps the folder after the test.
    pub fn keep(&mut self) {
        self.folder.disable_cleanup(true);
    }

    /// Creates or truncates a file, making its folders.
    pub fn write(&self, name: &str, data: impl AsRef<[u8]>) {
        self.open(name, File::options().write(true).truncate(true)).write_all(data.as_ref()).unwrap();
    }

    pub fn append(&self, name: &str, data: impl AsRef<[u8]>) {
        self.open(name, File::options().append(true)).write_all(data.as_ref()).unwrap();
    }

    /// A file's content, or nothing while it does not exist.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_default()
    }

    fn open(&self, name: &str, options: &mut OpenOptions) -> File {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        options.create(true).open(path).unwrap()
    }

    /// Starts the agent and waits until it says that it is running.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.try_start(TIMEOUT), "the agent did not start");
    }

    /// Starts the agent. Returns whether it said that it is running, before it ended and within `limit`.
    pub fn try_start(&mut self, limit: Duration) -> bool {
        self.kill();
        self.log_start = self.read(LOG).len();
        let log = self.open(LOG, File::options().append(true));
        let process = self
            .program(&[])
            .args(&self.args)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.process = Some(process.unwrap());
        let is_ready = |agent: &Self| agent.log().contains("is now running");
        holds_within(limit, || is_ready(self) || self.exit_status().is_some());
        is_ready(self)
    }

    /// All that the agent has printed since its last start.
    pub fn output(&self) -> Vec<u8> {
        self.read(LOG).split_off(self.log_start)
    }

    /// [`Self::output`] as text.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.output()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        super::wait_until(&format!("the log holds {text:?}"), || self.log().contains(text));
    }

    /// Waits until `in.pos` has the end of `in.log` as its position.
    pub fn wait_for_position(&self) {
        let end = format!("in.log\t{:016x}", self.read("in.log").len());
        super::wait_until("the position is saved", || self.read("in.pos").starts_with(end.as_bytes()));
    }

    /// Runs a subcommand on the agent's configuration. Returns whether it succeeded, and all that it printed.
    pub fn command(&self, arguments: &[&str]) -> (bool, String) {
        let output = self.program(arguments).stdin(Stdio::null()).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    /// The binary with these arguments and then the configuration, in the agent's folder. It has no Fluentd, unless
    /// `env` names one.
    pub fn program(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.executable);
        command.args(arguments).arg("-c").arg(self.path(&self.config_name)).current_dir(self.dir());
        command.env("TZ", "UTC").env("XDG_STATE_HOME", self.path(".state")).env_remove("STATE_DIRECTORY");
        command.env(FLUENTD, "").envs(self.env.iter().cloned());
        command
    }

    /// What `tailfwd status --json` says of the plugin with this `@id`.
    pub fn report(&self, id: &str) -> serde_json::Value {
        let status: serde_json::Value = serde_json::from_str(&self.command(&["status", "--json"]).1).unwrap();
        status["plugins"].as_array().unwrap().iter().find(|plugin| plugin["id"] == id).unwrap().clone()
    }

    /// Waits until the plugin with this `@id` has counted so many events.
    #[track_caller]
    pub fn wait_for_events(&self, id: &str, count: u64) {
        super::wait_until(&format!("{id} has had {count} events"), || self.report(id)["events"]["received"] == count);
    }

    /// Sends HUP, and returns whether the configuration was taken up.
    #[track_caller]
    pub fn reload(&mut self) -> bool {
        let outcomes = |agent: &Self| ["reloaded the", "stays in use"].map(|text| agent.log().matches(text).count());
        let before = outcomes(self);
        self.signal(Signal::HUP);
        super::wait_until("the reload is over", || outcomes(self) != before);
        outcomes(self)[0] > before[0]
    }

    /// Its own memory, without the binary's pages.
    pub fn resident_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the agent was never started").id()
    }

    /// How the agent ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.try_wait().unwrap()
    }

    /// Signals the agent, unless it has ended: its pid may be another's by then.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
        }
    }

    /// Waits for the agent to end and returns its exit code, or `None` if a signal ended it or it had to be killed.
    pub fn wait(&mut self) -> Option<i32> {
        holds_within(TIMEOUT, || self.exit_status().is_some());
        self.kill();
        self.exit_status()?.code()
    }

    /// Sends TERM, and then does as [`Self::wait`].
    pub fn stop(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            self.keep();
            eprintln!("the agent in {} said:\n{}", self.dir().display(), self.log());
        }
    }
}
