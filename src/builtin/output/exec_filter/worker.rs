//! Runs one of `exec_filter`'s programs, and respawns it if that is configured.
//!
//! A program's output cannot be matched to its input, so a chunk is delivered once the program has read its
//! last byte. Writing to the pipe is not enough: unread data is lost if the program exits.

use std::io::{self, Read};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::metrics::warn_throttled;
use crate::plugin::{Chunk, WriteError};
use crate::resources::blocking;
use crate::runtime::program::{self, Child, GRACE_PERIOD, OutputReader, ShutdownSignal};

const RESPAWN_WAIT: Duration = Duration::from_millis(200);
/// How long a program has to print its remaining output and exit once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The kernel gives no signal when a pipe becomes empty, so it is polled at intervals that grow between these limits.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(50)];

pub struct Program {
    pub line: String,
    pub respawns: bool,
    /// Names the output in the log. The command line may contain a password.
    pub output: String,
}

pub struct Job {
    pub chunk: Chunk,
    pub outcome: oneshot::Sender<Result<(), WriteError>>,
}

pub struct Worker {
    pub program: Arc<Program>,
    /// Its lock is fair, so idle workers take turns.
    pub queue: Arc<Mutex<mpsc::UnboundedReceiver<Job>>>,
    pub shutdown: ShutdownSignal,
}

impl Worker {
    pub async fn run(self, reader: Arc<Mutex<OutputReader>>) {
        let mut reader = reader.lock().await;
        let output = self.program.output.as_str();
        loop {
            let ended = self.run_child(&mut reader).await;
            // A shell reports a signal as 128 plus its number. Backpressure is left to the next child.
            let _ = reader.finish(!ended.as_ref().is_ok_and(|status| status.code().is_some_and(|code| code <= 128)));
            let respawns = self.program.respawns;
            match ended {
                Ok(status) if status.success() && self.shutdown.is_set() => {}
                Ok(status) => warn_throttled!(output; output, respawns, "the command ended with {status}"),
                Err(error) => warn_throttled!(output; output, respawns, %error, "the command failed"),
            }
            if !respawns || timeout(RESPAWN_WAIT, self.shutdown.wait()).await.is_ok() {
                return;
            }
        }
    }

    async fn run_child(&self, reader: &mut OutputReader) -> io::Result<ExitStatus> {
        let mut child = Child::spawn(program::shell(&self.program.line).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let input = child.stdin()?;
        let output = child.stdout()?;
        let mut reading = std::pin::pin!(reader.read(output, &self.shutdown));
        let mut feeding = std::pin::pin!(self.feed(&mut child, input));
        tokio::select! {
            read = &mut reading => {
                read?;
                feeding.await
            }
            status = &mut feeding => {
                // A process that has left the group can keep the pipe open, and must not delay a shutdown.
                let given_up = async {
                    self.shutdown.wait().await;
                    sleep(GRACE_PERIOD).await;
                };
                tokio::select! {
                    read = reading => read.and(status),
                    () = given_up => status,
                }
            }
        }
    }

    /// Writes chunks until the child exits or shutdown begins, and returns once the child has exited.
    async fn feed(&self, child: &mut Child, mut input: ChildStdin) -> io::Result<ExitStatus> {
        loop {
            let job = tokio::select! {
                biased;
                () = self.exit_or_shutdown(child) => None,
                job = async { self.queue.lock().await.recv().await } => job,
            };
            let Some(Job { chunk, outcome }) = job else { break };
            let written = tokio::select! {
                biased;
                written = write(&chunk, &mut input) => written,
                () = self.exit_or_shutdown(child) => Err(io::ErrorKind::BrokenPipe.into()),
            };
            if let Err(error) = written {
                let _ = outcome.send(Err(WriteError::Failed(format!("the command did not take the chunk: {error}"))));
                // Its input stays open, since it would otherwise treat a partial record as the last one.
                return child.terminate().await;
            }
            tokio::select! {
                () = until_empty(&input) => {}
                () = self.exit_or_shutdown(child) => {}
            }
            let unread = || WriteError::Failed("the command has not read all of the chunk".into());
            let _ = outcome.send(is_empty(&input).then_some(()).ok_or_else(unread));
        }
        drop(input);
        match timeout(EXIT_TIMEOUT, child.wait_and_kill_group()).await {
            Ok(status) => status,
            Err(_) => child.terminate().await,
        }
    }

    async fn exit_or_shutdown(&self, child: &mut Child) {
        tokio::select! {
            _ = child.wait_and_kill_group() => {}
            () = self.shutdown.wait() => {}
        }
    }
}

async fn write(chunk: &Chunk, input: &mut ChildStdin) -> io::Result<()> {
    let mut source = chunk.reader();
    let mut piece = vec![0; 256 << 10];
    loop {
        match blocking(|| source.read(&mut piece))? {
            0 => return Ok(()),
            length => input.write_all(&piece[..length]).await?,
        }
    }
}

fn is_empty(pipe: &ChildStdin) -> bool {
    rustix::io::ioctl_fionread(pipe) == Ok(0)
}

async fn until_empty(pipe: &ChildStdin) {
    let [mut wait, longest] = POLL_INTERVALS;
    while !is_empty(pipe) {
        sleep(wait).await;
        wait = longest.min(wait * 2);
    }
}
