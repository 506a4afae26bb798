//! The HTTP server of `monitor_agent` and `prometheus`, on the written port and on the ports of Fluentd's workers.
//!
//! Fluentd's worker N listens on `port` + N, and reports only its own events. Here the port of the first worker reports
//! all events and the others report none, so that a sum over the scrape targets counts each event once.

use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use hyper::{StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::json;

use super::json_response;
use crate::builtin::input::socket::{Listener, cannot_listen};
use crate::metrics::{Meter, MeterRegistry, spawn_blocking};
use crate::net::http::server::{self, Request, Response};
use crate::net::{Listen, Server};
use crate::plugin::{Input, Need, Service, Setup, StartError};

/// Each port takes descriptors.
const MAX_WORKER_PORTS: usize = 128;

/// The events that a port reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    AllEvents,
    NoEvents,
}

/// Returns `None` for an unknown path. It may block.
type Answer = dyn Fn(&Uri, Coverage) -> Option<Response> + Send + Sync;

/// The workers of every source of one type.
#[derive(Default)]
struct SourceWorkers(Mutex<Vec<Weak<Range<u32>>>>);

struct Ports {
    listen: Listen,
    answer: Box<Answer>,
    workers: Arc<Range<u32>>,
    sources: Arc<SourceWorkers>,
    meter: Arc<Meter>,
    meters: Arc<MeterRegistry>,
}

/// `kind` is the input's type.
pub fn input(
    setup: &Setup<'_>,
    kind: &str,
    listen: Listen,
    answer: impl Fn(&Uri, Coverage) -> Option<Response> + Send + Sync + 'static,
) -> Box<dyn Input> {
    setup.describe(|plugin| plugin.needs.push(Need::Port(listen.port)));
    let numbers = setup.worker_numbers();
    let workers = Arc::new(if numbers.is_empty() || listen.port == 0 { 0..1 } else { numbers });
    let sources: Arc<SourceWorkers> = setup.shared(kind, Arc::default);
    sources.0.lock().retain(|workers| workers.strong_count() > 0);
    sources.0.lock().push(Arc::downgrade(&workers));
    let meters = setup.shared("", Arc::default);
    let ports = Arc::new(Ports { listen, answer: Box::new(answer), workers, sources, meter: setup.meter(), meters });
    if *ports.workers != (0..1) {
        setup.add_service(Arc::new(FurtherPorts(ports.clone())));
    }
    RequiredPort(ports).into_input()
}

impl Ports {
    /// The written port reports everything. The next ports do so only for the lowest worker that has such a source.
    fn coverage(&self, worker: u32) -> Coverage {
        let lowest = self.sources.0.lock().iter().filter_map(Weak::upgrade).map(|workers| workers.start).min();
        if worker == 0 || Some(worker) == lowest { Coverage::AllEvents } else { Coverage::NoEvents }
    }

    async fn listen(self: &Arc<Self>, worker: u32, server: &mut Server) -> Result<(), StartError> {
        let port = u16::try_from(u32::from(self.listen.port) + worker);
        let port = port.map_err(|_| StartError::cannot("listen", "the port would be over 65535"))?;
        let ports = Arc::clone(self);
        let answer = move |request: Request| {
            let ports = Arc::clone(&ports);
            let uri = request.uri().clone();
            let answer = spawn_blocking(move || (ports.answer)(&uri, ports.coverage(worker)));
            let not_found = || json_response(StatusCode::NOT_FOUND, &json!({"message": "Not found"}));
            async move { answer.await.ok().flatten().unwrap_or_else(not_found) }
        };
        let timeout = self.listen.timeout;
        let serve = move |connection| server::serve(connection, timeout, answer.clone());
        let listening = server.listen_tcp(&Listen { port, ..self.listen.clone() }, serve).await;
        listening.map(drop).map_err(cannot_listen(&self.listen.bind, port))
    }
}

/// The written port, without which the agent does not start. A source outside worker 0 does not require it, since
/// Fluentd lets a source of worker 0 have the same `port`.
struct RequiredPort(Arc<Ports>);

#[async_trait]
impl Listener for RequiredPort {
    async fn check_free(&self) -> Result<(), StartError> {
        let Ports { listen, workers, .. } = &*self.0;
        if workers.start > 0 {
            return Ok(());
        }
        listen.check_free().await.map_err(cannot_listen(&listen.bind, listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        if self.0.workers.start > 0 { Ok(()) } else { self.0.listen(0, server).await }
    }
}

/// The other ports. They are opened after all sources have started, so that they never take a port from one.
struct FurtherPorts(Arc<Ports>);

#[async_trait]
impl Service for FurtherPorts {
    async fn run(&self) {
        let Ports { workers, meter, meters, .. } = &*self.0;
        let mut server = Server::default();
        meters.wait_for(meter).await;
        for worker in (workers.start.max(1)..workers.end).take(MAX_WORKER_PORTS) {
            if let Err(error) = self.0.listen(worker, &mut server).await {
                tracing::warn!("the port of worker {worker} is not served: {error}");
            }
        }
        if workers.start > 0
            && let Err(error) = self.0.listen(0, &mut server).await
        {
            tracing::info!("only the ports of this source's workers are served: {error}");
        }
        std::future::pending().await
    }
}
