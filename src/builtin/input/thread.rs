//! Runs a source on its own thread, for inputs that read through blocking calls.

use std::sync::mpsc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

use crate::metrics::spawn_thread;
use crate::plugin::{Input, StartError};

/// Saving the last position may hang on a dead disk or broker, which must not block the shutdown.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub trait BlockingSource: 'static {
    /// Reads some input, or waits for a fraction of a second.
    fn step(&mut self);

    /// Saves the last position. Every receipt has its outcome by the time this is called.
    fn close(self);
}

/// The thread also ends when this input is dropped.
pub struct ThreadInput<F> {
    name: &'static str,
    /// Opens the source, on the new thread. `None` after the start.
    open: Option<F>,
    commands: Option<mpsc::Sender<ThreadCommand>>,
}

/// The thread drops the sender inside a command when it has carried that command out.
enum ThreadCommand {
    Stop(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
}

impl<F> ThreadInput<F> {
    pub fn new(name: &'static str, open: F) -> Self {
        Self { name, open: Some(open), commands: None }
    }

    async fn execute(&mut self, command: fn(oneshot::Sender<()>) -> ThreadCommand) {
        let (done, is_done) = oneshot::channel();
        if self.commands.as_ref().is_some_and(|commands| commands.send(command(done)).is_ok()) {
            let _ = is_done.await;
        }
    }
}

#[async_trait]
impl<S: BlockingSource, F: FnOnce() -> Result<S, StartError> + Send + 'static> Input for ThreadInput<F> {
    async fn start(&mut self) -> Result<(), StartError> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let (commands, inbox) = mpsc::channel();
        let (started, has_started) = oneshot::channel();
        let thread = spawn_thread(self.name, move || match open() {
            Ok(source) => drop(started.send(Ok(())).map(|()| run(source, &inbox))),
            Err(error) => drop(started.send(Err(error))),
        });
        thread.map_err(|error| StartError::cannot("start a thread", error))?;
        self.commands = Some(commands);
        has_started.await.map_err(|error| StartError::cannot(format_args!("start {}", self.name), error))?
    }

    async fn stop(&mut self) {
        self.execute(ThreadCommand::Stop).await;
    }

    async fn close(&mut self) {
        if tokio::time::timeout(CLOSE_TIMEOUT, self.execute(ThreadCommand::Close)).await.is_err() {
            tracing::warn!("timed out saving the source's last position, so some events may be read again");
        }
    }
}

fn run(mut source: impl BlockingSource, commands: &mpsc::Receiver<ThreadCommand>) {
    let mut command = loop {
        match commands.try_recv() {
            Err(mpsc::TryRecvError::Empty) => source.step(),
            command => break command.ok(),
        }
    };
    while let Some(ThreadCommand::Stop(done)) = command {
        drop(done);
        command = commands.recv().ok();
    }
    source.close();
    if let Some(ThreadCommand::Close(done)) = command {
        drop(done);
    }
}
