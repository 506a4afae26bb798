//! The parts that plugins which run a command share: the child process, and the parsing of its output.
//!
//! A command line comes from the configuration alone. Events reach a program through a pipe or a file.

mod child;
mod lines;
mod reader;
mod records;

use tokio::sync::watch;

pub use child::{Child, GRACE_PERIOD, SERVICE_VARIABLES, shell};
pub use lines::formatter;
pub use reader::{OutputReader, Tagging};

/// Signals shutdown to the tasks of a plugin.
#[derive(Clone)]
pub struct ShutdownSignal(watch::Receiver<()>);

impl ShutdownSignal {
    /// Dropping the returned sender gives the signal.
    pub fn new() -> (watch::Sender<()>, Self) {
        let (sender, receiver) = watch::channel(());
        (sender, Self(receiver))
    }

    pub fn is_set(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub async fn wait(&self) {
        let _ = self.0.clone().changed().await;
    }
}

/// For tests: waits until a process has ended. One that is not our child may stay a zombie.
#[cfg(test)]
pub async fn wait_until_gone(pid: &str) {
    let gone = async {
        while std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z ")) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), gone).await.expect("the process still runs");
}
