//! A `<source>` in a pipeline. It calls the input plugin, and survives if that panics or hangs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::JoinSet;

use super::source_routes::SourceRoutes;
use crate::metrics::Meter;
use crate::plugin::{Input, SampleReader, Service, StartError};

/// A source that hangs, for example on a dead disk, must not prevent the buffers from being saved.
pub const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Source {
    /// Describes everything that the source was built from. If a reload leaves it unchanged, the source keeps running.
    pub fingerprint: String,
    pub identity: String,
    /// The label and the worker that its events go to.
    pub route: (String, Option<u32>),
    pub meter: Arc<Meter>,
    pub input: Box<dyn Input>,
    pub services: Vec<Arc<dyn Service>>,
    pub routes: Arc<SourceRoutes>,
    /// Only for `tailfwd try`, and only if the input has no way of its own to read sample lines.
    pub sample_reader: Option<Box<dyn SampleReader>>,
    pub timers: JoinSet<()>,
}

impl Source {
    pub async fn check_free(&mut self) -> Result<(), StartError> {
        catch_panic(self.input.check_free()).await.unwrap_or_else(|| Err(panicked()))
    }

    pub async fn start(&mut self) -> Result<(), StartError> {
        for service in self.services.clone() {
            self.timers.spawn(async move { service.run().await });
        }
        self.meter.over(catch_panic(self.input.start())).await.unwrap_or_else(|| Err(panicked()))
    }

    /// Returns whether it has stopped in time.
    pub async fn stop(&mut self) -> bool {
        self.timers.shutdown().await;
        let stop = async {
            self.input.stop().await;
            for service in &self.services {
                service.emit_held().await;
            }
        };
        self.meter.over(with_timeout(stop, "stopped reading")).await
    }

    pub async fn close(mut self) {
        self.meter.over(with_timeout(self.input.close(), "closed")).await;
        for service in &self.services {
            service.close().await;
        }
    }

    /// Keeps running in place of `new`, which has the same fingerprint and was never started.
    pub fn continue_as(self, new: Self) -> Self {
        *self.meter.about.lock() = new.meter.about.lock().clone();
        let _entered = self.meter.enter();
        self.routes.resume_with(&new.routes);
        self
    }
}

async fn with_timeout(call: impl Future<Output = ()>, done: &str) -> bool {
    let outcome = tokio::time::timeout(TIMEOUT, catch_panic(call)).await;
    outcome
        .inspect_err(|_| {
            tracing::warn!("the source has not {done} within {TIMEOUT:?}, so the shutdown continues without it")
        })
        .is_ok()
}

fn panicked() -> StartError {
    StartError::cannot("start a source", "it panicked")
}

/// Returns `None` if `call` panics. A panic must not prevent the buffers from being saved.
pub async fn catch_panic<T>(call: impl Future<Output = T>) -> Option<T> {
    let mut call = std::pin::pin!(call);
    std::future::poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(context))) {
        Ok(progress) => progress.map(Some),
        Err(_) => Poll::Ready(None),
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    /// Panics after a wait, and never stops.
    struct Faulty;

    #[async_trait::async_trait]
    impl Input for Faulty {
        async fn check_free(&mut self) -> Result<(), StartError> {
            self.start().await
        }

        async fn start(&mut self) -> Result<(), StartError> {
            tokio::task::yield_now().await;
            panic!("in a plugin")
        }

        async fn stop(&mut self) {
            std::future::pending().await
        }

        async fn close(&mut self) {
            self.stop().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_panics_or_hangs_ends_only_its_own_call() {
        let (fingerprint, identity, route, services, routes, sample_reader, timers) = Default::default();
        let mut source = Source {
            fingerprint,
            identity,
            route,
            meter: Meter::current(),
            input: Box::new(Faulty),
            services,
            routes,
            sample_reader,
            timers,
        };
        for outcome in [source.check_free().await, source.start().await] {
            assert_eq!(outcome.unwrap_err().to_string(), panicked().to_string());
        }
        assert_eq!(tokio::time::timeout(2 * TIMEOUT, source.stop()).await, Ok(false));
        assert!(tokio::time::timeout(2 * TIMEOUT, source.close()).await.is_ok());
    }

    struct Idle;

    #[async_trait::async_trait]
    impl Input for Idle {
        async fn start(&mut self) -> Result<(), StartError> {
            Ok(())
        }

        async fn stop(&mut self) {}
    }

    struct Holding(AtomicBool);

    #[async_trait::async_trait]
    impl Service for Holding {
        async fn emit_held(&self) -> bool {
            self.0.swap(false, Ordering::Relaxed)
        }
    }

    #[tokio::test]
    async fn the_service_of_a_source_emits_what_it_holds_when_the_source_stops() {
        let holding = Arc::new(Holding(true.into()));
        let (fingerprint, identity, route, routes, sample_reader, timers) = Default::default();
        let services: Vec<Arc<dyn Service>> = vec![holding.clone()];
        let mut source = Source {
            fingerprint,
            identity,
            route,
            meter: Meter::current(),
            input: Box::new(Idle),
            services,
            routes,
            sample_reader,
            timers,
        };
        assert!(source.stop().await);
        assert!(!holding.0.load(Ordering::Relaxed));
    }
}
