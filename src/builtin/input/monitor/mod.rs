//! The inputs that tell of the agent itself, and the web server that two of them share.

pub mod agent;
mod fields;
pub mod gauges;
pub mod prometheus;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::{StatusCode, Uri};
use serde_json::{Value as Json, json};

use super::socket::cannot_listen;
use crate::config::Seconds;
use crate::metrics::report::{Report, span};
use crate::metrics::{MeterRegistry, spawn_blocking};
use crate::net::http::server::{self, Response};
use crate::net::{Listen, Server};
use crate::plugin::{Input, StartError};

fn five_minutes() -> Seconds {
    Seconds::new(300)
}

/// `None` for a route that it does not have. It may block.
type Routes = Arc<dyn Fn(&Uri) -> Option<Response> + Send + Sync>;

struct Site {
    listen: Listen,
    routes: Routes,
    server: Server,
}

#[async_trait]
impl Input for Site {
    async fn check_free(&mut self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let (routes, timeout) = (self.routes.clone(), self.listen.timeout);
        let serve = move |connection| {
            let routes = routes.clone();
            server::serve(connection, timeout, move |request| {
                let (routes, uri) = (routes.clone(), request.uri().clone());
                let not_found = || json_response(StatusCode::NOT_FOUND, &json!({"message": "Not found"}));
                async move { spawn_blocking(move || routes(&uri)).await.ok().flatten().unwrap_or_else(not_found) }
            })
        };
        let listening = self.server.listen_tcp(&self.listen, serve).await;
        listening.map(drop).map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        std::mem::take(&mut self.server).stop().await;
    }
}

fn json_response(status: StatusCode, body: &Json) -> Response {
    server::response(status, "application/json", body.to_string())
}

fn health(meters: &MeterRegistry, limit: Duration) -> Response {
    let complaint = |report: Report| {
        let stuck =
            Some(report.buffer.as_ref()?.stuck_seconds).filter(|&seconds| Duration::from_secs(seconds) > limit)?;
        let cause = report.troubles.first().or(report.buffer.as_ref()?.waiting.as_ref())?;
        Some(format!("{} has delivered nothing for {}: {cause}", report.about.title(), span(stuck)))
    };
    let stuck = Vec::from_iter(meters.reports().into_iter().filter_map(complaint));
    let status = if stuck.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    json_response(status, &json!({"healthy": stuck.is_empty(), "stuck": stuck}))
}
