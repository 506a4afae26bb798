//! Requests to a plugin in the child, and what becomes of a batch when the child dies on it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::connection::{Connection, RequestError, Timeout};
use super::events::Emitted;
use super::instance::Instance;
use super::process::Process;
use super::protocol::Exception;
use crate::resources::blocking;

/// A batch is given up once the child has died this often while working on it.
const MAX_DEATHS: u32 = 3;
/// How long calls wait for each other, so that a death can be attributed to one.
const ISOLATION_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Raised(Exception, Vec<Emitted>),
    /// The plugin does not run, which says nothing about the batch.
    #[error("{0}")]
    Unavailable(String),
    #[error("Fluentd has ended while it worked on the events")]
    Died,
    #[error("the plugin has hung: {0}")]
    Hung(io::Error),
    #[error("Fluentd has ended {MAX_DEATHS} times while it worked on these events")]
    Fatal,
}

impl CallError {
    /// What the plugin has emitted before it raised.
    pub fn take_emitted(&mut self) -> Vec<Emitted> {
        if let Self::Raised(_, emitted) = self { std::mem::take(emitted) } else { Vec::new() }
    }
}

impl Instance {
    /// The timeout for a call that a source waits for.
    pub fn timeout(&self, limit: Duration) -> Timeout {
        Timeout { limit, is_stopping: Some(self.supervisor.is_stopping.clone()) }
    }

    /// Runs a request for a parser, filter or formatter.
    pub fn call<T>(&self, exchange: impl FnMut(&mut Connection) -> Result<T, RequestError>) -> Result<T, CallError> {
        self.call_with(&[], &self.timeout(self.supervisor.settings.limits.timeout), 0, exchange)
    }

    /// Runs a request, and repeats it in a new process if the child dies. It also needs the plugins in `others`.
    /// `deaths` is how often the child has died on these events before.
    pub fn call_with<T>(
        &self,
        others: &[Arc<Self>],
        timeout: &Timeout,
        mut deaths: u32,
        mut exchange: impl FnMut(&mut Connection) -> Result<T, RequestError>,
    ) -> Result<T, CallError> {
        blocking(|| {
            while deaths < MAX_DEATHS {
                let process = self.wait_until_running().ok_or_else(|| self.unavailable())?;
                for other in others {
                    other.wait_until_running().ok_or_else(|| other.unavailable())?;
                }
                match self.attempt(&process, timeout, deaths > 0, &mut exchange) {
                    Err(CallError::Unavailable(_)) if process.has_ended() => {}
                    // An output may hang because its destination does.
                    Err(error @ CallError::Hung(_)) if self.definition.kind == "output" => return Err(error),
                    Err(CallError::Hung(error)) if self.supervisor.is_stopping.load(Relaxed) => {
                        return Err(CallError::Unavailable(error.to_string()));
                    }
                    Err(CallError::Died | CallError::Hung(_)) => deaths += 1,
                    result => return result,
                }
            }
            Err(CallError::Fatal)
        })
    }

    /// Runs a request once, if the plugin is running.
    pub fn call_once<T>(
        &self,
        timeout: &Timeout,
        mut exchange: impl FnMut(&mut Connection) -> Result<T, RequestError>,
    ) -> Result<T, CallError> {
        let process = self.running_in();
        let process = process.ok_or_else(|| self.unavailable())?;
        blocking(|| self.attempt(&process, timeout, false, &mut exchange))
    }

    /// Runs a request in a plugin that is only configured, for `tailfwd try`.
    pub fn call_unstarted<T>(
        &self,
        mut exchange: impl FnMut(&mut Connection) -> Result<T, RequestError>,
    ) -> Result<T, CallError> {
        let process = self.supervisor.process();
        let timeout = self.supervisor.settings.limits.timeout.into();
        self.attempt(&*process.ok_or_else(|| self.unavailable())?, &timeout, false, &mut exchange)
    }

    fn attempt<T>(
        &self,
        process: &Process,
        timeout: &Timeout,
        is_suspect: bool,
        exchange: &mut impl FnMut(&mut Connection) -> Result<T, RequestError>,
    ) -> Result<T, CallError> {
        let _alone = is_suspect.then(|| self.isolation.try_write_for(ISOLATION_WAIT));
        let _shared = (!is_suspect).then(|| self.isolation.try_read_for(ISOLATION_WAIT));
        if process.has_ended() {
            return Err(self.unavailable());
        }
        match process.request(timeout.clone(), exchange) {
            Ok(Ok(value)) => {
                process.note_work();
                Ok(value)
            }
            Ok(Err(RequestError::Raised(exception, emitted))) => Err(CallError::Raised(exception, emitted)),
            Ok(Err(RequestError::Io(error))) => {
                let is_hung = error.kind() == io::ErrorKind::TimedOut;
                // At a shutdown, the other plugins must still get to emit what they hold.
                if !is_hung || !self.supervisor.is_stopping.load(Relaxed) {
                    process.kill_after(&error);
                }
                Err(if is_hung { CallError::Hung(error) } else { CallError::Died })
            }
            Err(error) => {
                if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
                    process.kill(None);
                }
                Err(CallError::Unavailable(format!("cannot connect to Fluentd: {error}")))
            }
        }
    }

    fn unavailable(&self) -> CallError {
        CallError::Unavailable(self.problem().unwrap_or_else(|| "the Ruby plugin does not run".into()))
    }
}
