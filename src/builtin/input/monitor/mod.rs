//! The inputs that report on the agent itself, and the health check that `monitor_agent` and `prometheus` share.

pub mod agent;
mod fields;
pub mod gauges;
mod ports;
pub mod prometheus;

use std::time::Duration;

use hyper::StatusCode;
use serde_json::{Value as Json, json};

use crate::config::Seconds;
use crate::metrics::MeterRegistry;
use crate::metrics::report::{Report, span};
use crate::net::http::server::{Response, response};

const UNHEALTHY_AFTER: Seconds = Seconds::new(300);

fn json_response(status: StatusCode, body: &Json) -> Response {
    response(status, "application/json", body.to_string())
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
