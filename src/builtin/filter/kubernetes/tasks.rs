//! The filter's background tasks, which run from before the first source starts until the buffers are closed.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::metrics::Meter;

/// Unlike `Service::run`, they keep running through a shutdown, since its last lines need lookups too.
pub struct Tasks {
    meter: Arc<Meter>,
    running: Mutex<Option<(Handle, JoinSet<()>)>>,
}

impl Tasks {
    pub fn new(meter: Arc<Meter>) -> Self {
        Self { meter, running: Mutex::default() }
    }

    pub fn start(&self) {
        *self.running.lock() = Some((Handle::current(), JoinSet::new()));
    }

    /// May be called from any thread. Does nothing before `start` or after `stop`.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Some((runtime, tasks)) = &mut *self.running.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn_on(self.meter.over(work), runtime);
        }
    }

    pub async fn stop(&self) {
        let running = self.running.lock().take();
        if let Some((_, mut tasks)) = running {
            tasks.shutdown().await;
        }
    }
}
