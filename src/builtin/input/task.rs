//! Runs a source as one task on the runtime, for inputs that read on a timer or from a child process.

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::metrics::inherit;
use crate::plugin::{Input, StartError};
use crate::runtime::program::ShutdownSignal;

/// `start` is called at startup. The future that it returns must end soon after the signal.
pub fn input<T>(start: impl FnOnce(ShutdownSignal) -> Result<T, StartError> + Send + 'static) -> Box<dyn Input>
where
    T: Future<Output = ()> + Send + 'static,
{
    Box::new(TaskInput { start: Some(start), stop: None, task: JoinSet::new() })
}

struct TaskInput<F> {
    start: Option<F>,
    stop: Option<watch::Sender<()>>,
    task: JoinSet<()>,
}

#[async_trait]
impl<F, T> Input for TaskInput<F>
where
    F: FnOnce(ShutdownSignal) -> Result<T, StartError> + Send,
    T: Future<Output = ()> + Send + 'static,
{
    async fn start(&mut self) -> Result<(), StartError> {
        let Some(start) = self.start.take() else { return Ok(()) };
        let (stop, shutdown) = ShutdownSignal::new();
        self.task.spawn(inherit(start(shutdown)?));
        self.stop = Some(stop);
        Ok(())
    }

    async fn stop(&mut self) {
        self.stop = None;
        self.task.join_next().await;
    }
}
