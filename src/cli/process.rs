//! The life of the process: its limits, its runtime and its signals.

use std::error::Error;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::engine::Pipeline;

/// Runs a pipeline until a signal stops it. It fails only if the pipeline cannot start.
pub fn run(pipeline: Pipeline) -> Result<(), Box<dyn Error>> {
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let result = runtime.block_on(serve(pipeline));
    // The pipeline's stop has a deadline. A call that is still stuck on a dead disk must not outlast it.
    runtime.shutdown_background();
    result
}

/// Every tailed file, chunk and connection takes a descriptor, and the usual soft limit is only 1,024.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!("cannot raise the limit of open files: {error}");
    }
}

async fn serve(pipeline: Pipeline) -> Result<(), Box<dyn Error>> {
    // Caught before the start, so that an early signal waits its turn and does not kill the process.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut flush = signal(SignalKind::user_defined1())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut reload = signal(SignalKind::user_defined2())?;

    let running = pipeline.start().await?;
    info!(pid = std::process::id(), "tailfwd {} is now running", env!("CARGO_PKG_VERSION"));
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = flush.recv() => {
                info!("flushing all buffers");
                running.flush();
            }
            _ = hangup.recv() => warn!("HUP is ignored; restart tailfwd to apply a new configuration"),
            _ = reload.recv() => warn!("USR2 is ignored; restart tailfwd to apply a new configuration"),
        }
    }
    info!("stopping");
    running.stop().await;
    info!("stopped");
    Ok(())
}
