//! The inputs that report on the agent itself, and the HTTP server that `monitor_agent` and `prometheus` share.

pub mod agent;
mod fields;
pub mod gauges;
pub mod prometheus;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::{StatusCode, Uri};
use serde_json::{Value as Json, json};

use super::socket::{Listener, cannot_listen};
use crate::config::Seconds;
use crate::metrics::report::{Report, span};
use crate::metrics::{MeterRegistry, spawn_blocking};
use crate::net::http::server::{self, Request, Response};
use crate::net::{Listen, Server};
use crate::plugin::StartError;

const UNHEALTHY_AFTER: Seconds = Seconds::new(300);

struct MonitorServer<F> {
    listen: Listen,
    /// Returns `None` for an unknown path. It may block.
    answer: F,
}

#[async_trait]
impl<F: Fn(&Uri) -> Option<Response> + Send + Sync + 'static> Listener for MonitorServer<F> {
    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        let monitor = Arc::clone(&self);
        let answer = move |request: Request| {
            let monitor = Arc::clone(&monitor);
            let uri = request.uri().clone();
            let not_found = || json_response(StatusCode::NOT_FOUND, &json!({"message": "Not found"}));
            async move { spawn_blocking(move || (monitor.answer)(&uri)).await.ok().flatten().unwrap_or_else(not_found) }
        };
        let timeout = self.listen.timeout;
        let serve = move |connection| server::serve(connection, timeout, answer.clone());
        let listening = server.listen_tcp(&self.listen, serve).await;
        listening.map(drop).map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }
}

fn json_response(status: StatusCode, body: &Json) -> Response {
    server::response(status, "application/json", body.to_string())
}

/// Responds with 503 if any output has been stuck for longer than `limit`.
fn health(meters: &MeterRegistry, limit: Duration) -> Response {
    let problem = |report: Report| {
        let buffer = report.buffer.as_ref().filter(|buffer| Duration::from_secs(buffer.stuck_seconds) > limit)?;
        let cause = report.troubles.first().or(buffer.waiting.as_ref())?;
        Some(format!("{} has delivered nothing for {}: {cause}", report.about.title(), span(buffer.stuck_seconds)))
    };
    let stuck = Vec::from_iter(meters.reports().into_iter().filter_map(problem));
    let status = if stuck.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    json_response(status, &json!({"healthy": stuck.is_empty(), "stuck": stuck}))
}
