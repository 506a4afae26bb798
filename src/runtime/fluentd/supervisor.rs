//! Keeps one Fluentd process running: starts it, watches it for hangs and memory, and starts it again with back-off.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::back_off::BackOff;
use super::command::Launch;
use super::connection::{Connection, RequestError, TICK};
use super::events::invalid;
use super::process::Process;
use super::protocol::{Created, Definition, Evaluated, Exception, Hello, Id, Reply, Request};
use super::settings::Settings;
use crate::config::{Size, Snippet};
use crate::disk;
use crate::metrics::report::RubyReport;
use crate::metrics::{Meter, spawn_thread};

/// How long Fluentd may take to start, to evaluate a snippet or to configure a plugin.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

/// A process that does not respond at all is replaced early in a shutdown, so that the last batches can get through.
const SILENCE_AT_SHUTDOWN: Duration = Duration::from_secs(5);

pub struct Supervisor {
    pub launch: Launch,
    pub settings: Settings,
    /// Set once the pipeline has begun to shut down.
    pub is_stopping: Arc<AtomicBool>,
    /// Some plugin keeps events in a buffer of Fluentd's.
    pub has_buffers: AtomicBool,
    /// The plugins in the order of their sections, each with the meter for its log lines.
    plugins: Mutex<Vec<(Weak<Definition>, Weak<Meter>)>>,
    resident_bytes: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// The newest process, which may still be starting.
    process: Option<Arc<Process>>,
    is_ready: bool,
    hello: Option<Hello>,
    restarts: u64,
    /// Why no process is ready.
    problem: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Unused,
    Running,
    Closing,
    /// Also if the first process did not start.
    Closed,
}

impl State {
    fn ready(&self) -> Option<Arc<Process>> {
        self.process.clone().filter(|process| self.is_ready && !process.has_ended())
    }
}

impl Supervisor {
    pub fn new(launch: Launch, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            launch,
            settings,
            is_stopping: Arc::default(),
            has_buffers: false.into(),
            plugins: Mutex::default(),
            resident_bytes: 0.into(),
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Runs a request while a configuration is loaded. The first one starts Fluentd.
    pub fn request_at_load<T>(
        self: &Arc<Self>,
        exchange: impl FnOnce(&mut Connection) -> Result<T, RequestError>,
    ) -> Result<Result<T, Exception>, String> {
        let mut state = self.state.lock();
        if state.phase == Phase::Unused {
            let supervisor = self.clone();
            spawn_thread("fluentd", move || supervisor.run()).map_err(|error| self.cannot_start(error))?;
            state.phase = Phase::Running;
        }
        let is_starting = |state: &mut State| state.phase == Phase::Running && state.ready().is_none();
        self.changed.wait_while_for(&mut state, is_starting, 2 * STARTUP_TIMEOUT);
        let process = state.ready().ok_or_else(|| state.problem.clone().unwrap_or_default())?;
        drop(state);
        match process.request(STARTUP_TIMEOUT, exchange).unwrap_or_else(|error| Err(error.into())) {
            Ok(value) => Ok(Ok(value)),
            Err(RequestError::Raised(exception, _)) => Ok(Err(exception)),
            Err(RequestError::Io(error)) => {
                process.kill_after(&error);
                let mut state = self.state.lock();
                self.changed.wait_while_for(&mut state, |state| state.problem.is_none(), 10 * TICK);
                Err(state.problem.clone().unwrap_or_else(|| format!("Fluentd has ended: {error}")))
            }
        }
    }

    /// Adds a plugin that the present process has configured.
    pub fn add_plugin(&self, definition: &Arc<Definition>, meter: &Arc<Meter>) {
        self.plugins.lock().push((Arc::downgrade(definition), Arc::downgrade(meter)));
        self.process().iter().for_each(|process| process.note_configured(definition.id));
    }

    /// The process, if it is ready.
    pub fn process(&self) -> Option<Arc<Process>> {
        self.state.lock().ready()
    }

    /// Waits until a process other than `last` is ready. `None` once the supervisor is closed.
    pub fn process_after(&self, last: &Weak<Process>) -> Option<Arc<Process>> {
        let next = |state: &State| state.ready().filter(|process| Arc::as_ptr(process) != last.as_ptr());
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.phase == Phase::Running && next(state).is_none());
        next(&state).filter(|_| state.phase == Phase::Running)
    }

    /// Returns early if the supervisor is closed.
    pub fn sleep(&self, time: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| state.phase == Phase::Running, time);
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Closing | Phase::Closed)
    }

    pub fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }

    pub fn report(&self) -> RubyReport {
        let state = self.state.lock();
        let hello = state.hello.as_ref();
        RubyReport {
            pid: hello.filter(|_| state.ready().is_some()).map(|hello| hello.pid),
            fluentd_version: hello.map(|hello| hello.version.clone()).unwrap_or_default(),
            ruby_version: hello.map(|hello| hello.ruby.clone()).unwrap_or_default(),
            restarts: state.restarts,
            memory_bytes: self.resident_bytes.load(Relaxed),
        }
    }

    /// Kills the process, and returns once it is gone and all that it has printed is passed on.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.phase = if matches!(state.phase, Phase::Unused | Phase::Closed) { Phase::Closed } else { Phase::Closing };
        state.process.iter().for_each(|process| process.kill(None));
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, |state| state.phase != Phase::Closed, 10 * TICK);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn run(&self) {
        let _entered = Meter::agent().enter();
        let mut back_off = BackOff::default();
        while !self.is_closed() {
            let begun = Instant::now();
            let (problem, has_worked) = self.run_once();
            self.resident_bytes.store(0, Relaxed);
            self.change(|state| {
                state.is_ready = false;
                state.problem = Some(problem.clone());
            });
            if self.is_closed() || self.state.lock().hello.is_none() {
                break;
            }
            if has_worked || begun.elapsed() > 6 * BackOff::LONGEST {
                back_off = BackOff::default();
            }
            let wait = back_off.next();
            tracing::warn!("{problem}; it is started again in {wait:?}");
            self.state.lock().restarts += 1;
            self.sleep(wait);
        }
        self.change(|state| state.phase = Phase::Closed);
    }

    /// Returns why the process has ended, and whether it had dealt with events.
    fn run_once(&self) -> (String, bool) {
        let process = match Process::spawn(&self.launch, &self.settings.system) {
            Ok(process) => Arc::new(process),
            Err(error) => return (self.cannot_start(error), false),
        };
        self.change(|state| state.process = Some(process.clone()));
        if self.is_closed() {
            process.kill(None);
        }
        let started = self.greet(&process).map(|(connection, hello)| {
            let pid = hello.pid;
            tracing::info!(pid, "Fluentd {} on Ruby {} runs the Ruby plugins", hello.version, hello.ruby);
            self.check_memory(&process, pid);
            self.change(|state| {
                state.is_ready = true;
                state.hello = Some(hello);
                state.problem = None;
            });
            self.watch(&process, connection, pid)
        });
        let has_started = started.is_ok();
        if started.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::TimedOut) {
            // Ruby closes its sockets a moment before it exits, and its own exit status says more than a kill.
            for _ in (0..20).take_while(|_| !process.has_exited()) {
                self.sleep(TICK / 10);
            }
        }
        started.flatten().err().iter().for_each(|error| process.kill_after(error));
        let reason = process.reap();
        if has_started {
            return (format!("Fluentd has ended ({reason})"), process.has_worked());
        }
        (self.cannot_start([vec![reason], process.last_lines()].concat().join("; ")), false)
    }

    fn cannot_start(&self, cause: impl std::fmt::Display) -> String {
        format!("cannot start Fluentd as `{}`: {cause}", self.launch.name())
    }

    fn greet(&self, process: &Process) -> io::Result<(Connection, Hello)> {
        let is_verbose = [tracing::enabled!(tracing::Level::TRACE), tracing::enabled!(tracing::Level::DEBUG)];
        let log_level = ["trace", "debug", "info"][is_verbose.iter().position(|&is| is).unwrap_or(2)];
        let request =
            Request::Supervise { labels: &self.settings.labels, log_level, may_write: self.launch.is_for_agent };
        let mut connection = process.connect()?;
        connection.set_timeout(STARTUP_TIMEOUT);
        let hello = connection.call(&request, &[]).map_err(|error| match error {
            RequestError::Io(error) => error,
            RequestError::Raised(exception, _) => invalid(exception),
        })?;
        for Snippet { code, worker, command_output, place } in &self.settings.snippets {
            let request = Request::Evaluate { code, worker: *worker, command_output: *command_output };
            match process.request(STARTUP_TIMEOUT, |connection| connection.call::<Evaluated>(&request, &[]))? {
                Ok(_) => {}
                Err(RequestError::Raised(..)) => tracing::warn!("the embedded Ruby at {place} now fails"),
                Err(RequestError::Io(error)) => return Err(error),
            }
        }
        // As in Fluentd, all plugins are configured in order before any starts. Each reports its own error at its start.
        let definitions = Vec::from_iter(self.plugins.lock().iter().filter_map(|(definition, _)| definition.upgrade()));
        for definition in definitions {
            let create = |connection: &mut Connection| connection.call::<Created>(&Request::Create(&definition), &[]);
            match process.request(STARTUP_TIMEOUT, create)? {
                Ok(answer) if answer.value.error.is_none() => process.note_configured(definition.id),
                Err(RequestError::Io(error)) => return Err(error),
                _ => {}
            }
        }
        connection.set_timeout(self.settings.limits.timeout);
        Ok((connection, hello.value))
    }

    /// Passes on the process's log until it ends or must be killed.
    fn watch(&self, process: &Process, mut connection: Connection, pid: u32) -> io::Result<()> {
        let mut silence = Duration::ZERO;
        let mut checked: Option<Instant> = None;
        loop {
            if !connection.is_readable() {
                silence += TICK;
            } else if let (Reply::Log { id, level, message }, _) = connection.receive::<()>()? {
                self.log(id, &level, &message);
            } else {
                silence = Duration::ZERO;
            }
            // Ruby's threads take turns, so a heartbeat can be late by a second or two.
            let limit = self.settings.limits.timeout.max(6 * TICK);
            if silence >= if self.is_stopping.load(Relaxed) { limit.min(SILENCE_AT_SHUTDOWN) } else { limit } {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("no heartbeat for {} s", silence.as_secs()),
                ));
            }
            if checked.is_none_or(|checked| checked.elapsed() >= TICK / 2) {
                checked = Some(Instant::now());
                self.check_memory(process, pid);
                if process.has_exited() {
                    // What it has logged last may say why.
                    process.kill(None);
                }
            }
        }
    }

    fn check_memory(&self, process: &Process, pid: u32) {
        let default = Size::gib(if self.has_buffers.load(Relaxed) { 4 } else { 1 });
        let limit = self.settings.limits.memory.unwrap_or(default);
        let statm = disk::read_to_string(format!("/proc/{pid}/statm").as_ref()).unwrap_or_default();
        let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
        let bytes = pages.unwrap_or(0) * rustix::param::page_size() as u64;
        self.resident_bytes.store(bytes, Relaxed);
        if bytes > limit.0 {
            process.kill(Some(format!("it used more memory than the `ruby_memory_limit` of {limit}")));
        }
    }

    fn log(&self, id: Option<Id>, level: &str, message: &str) {
        let is_it = |definition: &Weak<Definition>| definition.upgrade().is_some_and(|plugin| Some(plugin.id) == id);
        let meter =
            self.plugins.lock().iter().find(|(definition, _)| is_it(definition)).and_then(|(_, meter)| meter.upgrade());
        let _entered = meter.as_ref().map(Meter::enter);
        match level {
            "trace" => tracing::trace!("{message}"),
            "debug" => tracing::debug!("{message}"),
            "info" => tracing::info!("{message}"),
            "warn" => tracing::warn!("{message}"),
            _ => tracing::error!("{message}"),
        }
    }
}
