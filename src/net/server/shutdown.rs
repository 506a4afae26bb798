//! Tells a listener's tasks that the shutdown has begun, and sets how long each of its steps may take.
//!
//! A sender that gets no acks counts everything as delivered that this host's kernel has accepted. So a listener does
//! not just close: it continues to accept and read for a moment, and then reads what the kernel still holds.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// During shutdown, a listener, or a connection that is between messages, closes once it has been idle for this long.
pub const SHUTDOWN_IDLE_TIMEOUT: Duration = Duration::from_millis(20);
pub const SHUTDOWN_ACCEPTING: Duration = Duration::from_millis(500);
pub const SHUTDOWN_READ_TIMEOUT: Duration = Duration::from_secs(1);
/// The most bytes that are read from a connection within `SHUTDOWN_READ_TIMEOUT`.
pub const SHUTDOWN_BYTES: usize = 8 << 20;
/// Leaves time after `SHUTDOWN_READ_TIMEOUT` to drain the kernel's queue and send the last replies.
pub const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(5);
/// The deadline is extended up to this, for as long as connections are emitting what they have received.
pub const SHUTDOWN_EXTENDED_DEADLINE: Duration = Duration::from_secs(14);
pub const SHUTDOWN_PROGRESS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ShutdownSignal(pub watch::Receiver<Option<Instant>>);

impl ShutdownSignal {
    pub fn has_begun(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        self.0.borrow().is_some_and(|stopped_at| stopped_at.elapsed() > age)
    }

    pub async fn wait(&mut self) {
        // An error means that the server was dropped, which is a shutdown too.
        let _ = self.0.wait_for(Option::is_some).await;
    }

    pub async fn wait_and_linger(&mut self, delay: Duration) {
        self.wait().await;
        sleep(delay).await;
    }

    pub async fn unless_stopped<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = step => Some(done),
            () = self.wait() => None,
        }
    }
}
