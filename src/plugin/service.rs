//! A plugin's background task.

use async_trait::async_trait;

/// Work that a plugin does between batches, such as a timer. Register it with
/// [`Setup::add_service`](super::Setup::add_service). The agent starts and stops it.
#[async_trait]
pub trait Service: Send + Sync {
    /// Called before the sources start. They wait for it, so it must return within a few seconds.
    async fn start(&self) {}

    /// Runs while the sources run. A shutdown or a reload cancels it.
    async fn run(&self) {}

    /// Emits the events that the plugin holds, and returns whether there were any. Called at a shutdown or a reload,
    /// and possibly several times, since more batches may arrive in between. It must return within a few seconds. For
    /// an input, it is called once, after [`Input::stop`](super::Input::stop).
    async fn emit_held(&self) -> bool {
        false
    }

    /// Whether `emit_held` is called after the buffers are flushed, instead of before. That suits an output which turns
    /// its chunks into new events.
    fn emits_after_flush(&self) -> bool {
        false
    }

    /// Called when the operator asks for a flush of all buffers. It must not block.
    #[doc(hidden)]
    fn flush(&self) {}

    /// Called once, when the sources have stopped and the buffers are flushed. If it returns true, it may have emitted
    /// events, and they are flushed too.
    #[doc(hidden)]
    async fn finish(&self) -> bool {
        false
    }

    /// The last call of a shutdown or a reload. The buffers are closed by now.
    async fn close(&self) {}
}
