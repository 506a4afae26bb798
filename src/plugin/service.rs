//! A plugin's work that no batch prompts.

use async_trait::async_trait;

/// A plugin hands it to `Host::add_service` while it is built.
#[async_trait]
pub trait Service: Send + Sync {
    /// The sources start when this has returned, which must take no more than a few seconds.
    async fn start(&self) {}

    /// Runs beside the sources, until a stop cancels it.
    async fn run(&self) {}

    /// Precedes each flush of a stop. Emits the events that the plugin holds, and returns whether there were any.
    fn emit_held(&self) -> bool {
        false
    }

    /// Ends a stop. No plugin is called after this.
    async fn close(&self) {}
}
