//! One plugin in the child, which is kept running through restarts.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use super::back_off::BackOff;
use super::channel::Channel;
use super::connection::{RequestError, TICK};
use super::process::Process;
use super::protocol::{Created, Definition, Exception, ExceptionKind, Id, Request, Stage};
use super::routes::Routes;
use super::supervisor::{STARTUP_TIMEOUT, Supervisor};
use crate::metrics::{Meter, spawn_thread, warn_throttled};
use crate::plugin::Gate;

/// How long a call waits for the plugin to run again.
const RESTART_WAIT: Duration = Duration::from_secs(30);
/// The same during a shutdown.
const RESTART_WAIT_AT_SHUTDOWN: Duration = Duration::from_secs(3);
pub struct Instance {
    pub definition: Arc<Definition>,
    pub supervisor: Arc<Supervisor>,
    pub routes: Routes,
    pub meter: Arc<Meter>,
    /// Shared by all plugins of the child. A batch that was in it when it died is tried again while no other is.
    pub isolation: Arc<RwLock<()>>,
    is_retired: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_started: bool,
    /// The process that has been asked to start it.
    started_in: Option<Arc<Process>>,
    is_running: bool,
    /// Why its last start has failed.
    problem: Option<String>,
    has_ever_run: bool,
    wakers: Vec<Waker>,
}

impl State {
    fn running_in(&self) -> Option<Arc<Process>> {
        self.started_in.clone().filter(|process| self.is_running && !process.has_ended())
    }
}

impl Instance {
    pub fn new(
        definition: Definition,
        supervisor: Arc<Supervisor>,
        isolation: Arc<RwLock<()>>,
        routes: Routes,
        meter: Arc<Meter>,
    ) -> Arc<Self> {
        let definition = Arc::new(definition);
        supervisor.add_plugin(&definition, &meter);
        let state = Mutex::default();
        let is_retired = false.into();
        Arc::new(Self { definition, supervisor, routes, meter, isolation, is_retired, state, changed: Condvar::new() })
    }

    pub fn id(&self) -> Id {
        self.definition.id
    }

    fn is_input(&self) -> bool {
        self.definition.kind == "input"
    }

    /// Why a plugin that has been started does not run.
    pub fn problem(&self) -> Option<String> {
        let state = self.state.lock();
        let is_down = state.is_started && state.running_in().is_none();
        let own = state.problem.clone();
        drop(state);
        is_down.then(|| self.supervisor.problem().or(own).unwrap_or_else(|| "the Ruby plugin is starting".into()))
    }

    /// Does not wait for the plugin. Later calls have no effect.
    pub fn start(self: &Arc<Self>) {
        if std::mem::replace(&mut self.state.lock().is_started, true) {
            return;
        }
        let instance = self.clone();
        let _entered = self.meter.enter();
        if let Err(error) = spawn_thread("fluentd-plugin", move || instance.keep_running()) {
            self.change(|state| state.problem = Some(format!("cannot start a thread: {error}")));
        }
    }

    /// Waits until the first start has an outcome, and returns its error. The plugin may still be starting at `deadline`.
    pub fn wait_for_start(&self, deadline: Instant) -> Result<(), String> {
        let mut state = self.state.lock();
        self.changed.wait_while_until(&mut state, |state| !state.has_ever_run && state.problem.is_none(), deadline);
        state.problem.clone().filter(|_| !state.has_ever_run).map_or(Ok(()), Err)
    }

    /// The plugin is not started again, and no longer gets backpressure.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
        self.change(|_| {});
    }

    /// Returns once the plugin has reached `stage` and its events are routed, or after `timeout`. A slow plugin is not
    /// killed, since the others have yet to shut down.
    pub fn stop(&self, stage: Stage, timeout: Duration) {
        let request = Request::Stop { id: self.id(), stage };
        if let Some(error) = self.request_if_started(&request, timeout) {
            let _entered = self.meter.enter();
            let plugin = self.meter.about.lock().title();
            warn_throttled!((); plugin, %error, "a Ruby plugin has not stopped in time, and may lose the events that it holds");
        }
    }

    pub fn flush(&self) {
        self.request_if_started(&Request::Flush { id: self.id() }, self.supervisor.settings.limits.write_timeout);
    }

    /// Returns the error if the plugin is alive and did not finish.
    fn request_if_started(&self, request: &Request<'_>, timeout: Duration) -> Option<io::Error> {
        let process = self.state.lock().started_in.clone().filter(|process| !process.has_ended())?;
        match process.request(timeout, |connection| connection.call::<()>(request, &[])) {
            Ok(Err(RequestError::Io(error))) if error.kind() == io::ErrorKind::TimedOut => Some(error),
            _ => None,
        }
    }

    pub fn running_in(&self) -> Option<Arc<Process>> {
        self.state.lock().running_in()
    }

    /// `None` if the plugin does not run again in time.
    pub fn wait_until_running(&self) -> Option<Arc<Process>> {
        let begun = Instant::now();
        let mut state = self.state.lock();
        loop {
            if let Some(process) = state.running_in() {
                return Some(process);
            }
            let limit = if self.supervisor.is_stopping.load(Relaxed) { RESTART_WAIT_AT_SHUTDOWN } else { RESTART_WAIT };
            // The buffer of an output that cannot start has its own retries.
            let cannot_start = self.definition.kind == "output" && state.problem.is_some();
            if begun.elapsed() >= limit || cannot_start || !state.is_started || self.is_retired.load(Relaxed) {
                return None;
            }
            self.changed.wait_for(&mut state, TICK);
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        self.changed.notify_all();
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Each process gets a thread of its own, since the events of the last one may be waiting for this very plugin.
    fn keep_running(self: Arc<Self>) {
        let mut last = Weak::new();
        while let Some(process) = self.supervisor.process_after(&last).filter(|_| !self.is_retired.load(Relaxed)) {
            last = Arc::downgrade(&process);
            let instance = self.clone();
            if let Err(error) = spawn_thread("fluentd-plugin", move || instance.keep_running_in(&process)) {
                last.upgrade().iter().for_each(|process| process.kill(Some(format!("cannot start a thread: {error}"))));
            }
        }
        self.retire();
    }

    fn keep_running_in(&self, process: &Arc<Process>) {
        let mut back_off = BackOff::default();
        while !process.has_ended() && !self.is_retired.load(Relaxed) {
            let exception = match self.run_in(process) {
                Ok(exception) => exception,
                Err(error) => return process.kill_after(&error),
            };
            let problem = format!("the Ruby plugin cannot start: {exception}");
            warn_throttled!(problem; "{problem}");
            self.change(|state| {
                state.started_in.take_if(|own| Arc::ptr_eq(own, process));
                state.problem = Some(problem);
            });
            self.supervisor.sleep(back_off.next());
        }
    }

    /// Returns only if the plugin cannot start, or if the process has ended.
    fn run_in(&self, process: &Arc<Process>) -> io::Result<Exception> {
        let mut connection = process.connect()?;
        connection.set_timeout(STARTUP_TIMEOUT);
        if !process.take_configured(self.id()) {
            match connection.call::<Created>(&Request::Create(&self.definition), &[]).map(|answer| answer.value.error) {
                Ok(None) => {}
                Ok(Some(message)) => return Ok(Exception { message, kind: ExceptionKind::Other }),
                Err(RequestError::Raised(exception, _)) => return Ok(exception),
                Err(RequestError::Io(error)) => return Err(error),
            }
        }
        self.change(|state| {
            state.started_in = Some(process.clone());
            state.is_running = false;
        });
        connection.send(&Request::Run { id: self.id() }, &[])?;
        let may_wait = || self.state.lock().is_running && !self.is_retired.load(Relaxed);
        let on_started = || {
            self.change(|state| {
                state.is_running |= !process.has_ended();
                state.has_ever_run = true;
                state.problem = None;
            });
        };
        Channel::new(connection, &self.routes, self.is_input(), &may_wait).run(on_started, || process.note_work())
    }
}

/// While the plugin does not run, the sources that feed it wait, and other routes go on.
impl Gate for Instance {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.state.lock();
        if state.running_in().is_some() || !state.is_started || self.is_retired.load(Relaxed) {
            return Poll::Ready(());
        }
        if !state.wakers.iter().any(|known| known.will_wake(waker)) {
            state.wakers.push(waker.clone());
        }
        Poll::Pending
    }

    fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.is_started && state.running_in().is_none() && !self.is_retired.load(Relaxed)
    }
}
