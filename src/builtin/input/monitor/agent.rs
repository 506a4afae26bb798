//! The `monitor_agent` input.

use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use smart_default::SmartDefault;

use super::fields::{self, Fields};
use super::ports::{self, Coverage};
use super::{UNHEALTHY_AFTER, health};
use crate::config::{self, Seconds, TagPattern};
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag};
use crate::metrics::MeterRegistry;
use crate::metrics::report::{About, Category, Report};
use crate::net::Listen;
use crate::net::http::server::{Response, response};
use crate::net::tls::Acceptor;
use crate::plugin::{Emitter, Input, Plugin, Service, Setup};
use crate::resources::blocking;

/// The command-line options, as `/api/config` shows them. They reach the input through `Setup::shared`.
#[derive(Default)]
pub struct Options(pub Vec<(&'static str, Json)>);

/// Serves `/api/plugins.json`, `/api/config.json` and `/api/health` over HTTP. See `docs/monitoring.md`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The address to listen on.
    #[default("0.0.0.0")]
    bind: String,
    /// The port to listen on. With `workers` in `<system>`, the next ports answer too, one for each worker.
    #[default(24220)]
    port: u16,
    /// If set, each plugin's metrics are also emitted as an event with this tag.
    tag: Option<String>,
    /// How often those events are emitted.
    #[default(Seconds::new(60))]
    emit_interval: Seconds,
    /// Include each plugin's parameters, without secrets.
    #[default(true)]
    include_config: bool,
    /// Include each output's retry state.
    #[default(true)]
    include_retry: bool,
    /// Has no effect: there are no Ruby objects whose variables could be shown.
    #[serde(rename = "include_debug_info")]
    _include_debug_info: bool,
    /// `/api/health` fails if an output with a chunk to send has delivered nothing for longer than this.
    #[default(UNHEALTHY_AFTER)]
    unhealthy_after: Seconds,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "monitor_agent";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let emitter = setup.emitter()?;
        let meters: Arc<MeterRegistry> = setup.shared("", Arc::default);
        let options = setup.shared("", Arc::default);
        if let Some(tag) = self.tag.as_deref().map(Tag::from) {
            let interval = self.emit_interval.0.max(Duration::from_millis(10));
            setup.add_service(Arc::new(Reporter { tag, interval, emitter, meters: meters.clone() }));
        }
        let tls = Acceptor::from_section(setup.section())?;
        let listen = Listen::for_operators(&self.bind, self.port, tls, setup.sockets());
        Ok(ports::input(setup, Self::NAME, listen, move |uri, coverage| self.answer(uri, coverage, &meters, &options)))
    }
}

impl Params {
    fn answer(&self, uri: &Uri, coverage: Coverage, meters: &MeterRegistry, options: &Options) -> Option<Response> {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let parameter =
            |names: &[&str]| query.clone().find(|(name, _)| names.contains(&&**name)).map(|(_, value)| value);
        let is_on = |name, default| parameter(&[name]).map_or(default, |value| matches!(&*value, "true" | "yes" | ""));
        let (route, is_json) = uri.path().strip_suffix(".json").map_or((uri.path(), false), |route| (route, true));
        let (rows, document) = match route {
            "/api/health" => return Some(health(meters, self.unhealthy_after.0)),
            "/api/config" => {
                let mut row =
                    json!({"pid": std::process::id(), "ppid": parent_id(), "version": env!("CARGO_PKG_VERSION")});
                options.0.iter().for_each(|(name, value)| row[name] = value.clone());
                (Vec::from_iter(row.as_object().cloned()), row)
            }
            "/api/plugins" => {
                let mut reports = meters.reports();
                if coverage == Coverage::NoEvents {
                    reports = reports.into_iter().map(Report::without_events).collect();
                }
                let mut listed = fields::listed(&reports);
                if let Some(tag) = parameter(&["tag"]) {
                    listed = Vec::from_iter(listed.into_iter().find(|report| is_match_for(&report.about, &tag)));
                } else if let Some(id) = parameter(&["@id", "id"]) {
                    listed.retain(|report| report.about.id == id);
                } else if let Some(kind) = parameter(&["@type", "type"]) {
                    listed.retain(|report| report.about.kind == kind);
                }
                let with_config = is_on("with_config", self.include_config);
                let with_retry = is_on("with_retry", self.include_retry);
                let with_memory = is_on("with_memory", false);
                let row = |report: &Report| {
                    let mut row = fields::of(report, with_config, with_retry);
                    row.extend(
                        report.memory_bytes.filter(|_| with_memory).map(|bytes| ("memory_bytes".into(), json!(bytes))),
                    );
                    row
                };
                let rows = Vec::from_iter(listed.into_iter().map(row));
                (rows.clone(), json!({"plugins": rows}))
            }
            _ => return None,
        };
        Some(match (is_json, parameter(&["debug"])) {
            (false, _) => response(StatusCode::OK, "text/plain", String::from_iter(rows.iter().map(ltsv))),
            (true, Some(_)) => response(StatusCode::OK, "application/json", format!("{document:#}")),
            (true, None) => super::json_response(StatusCode::OK, &document),
        })
    }
}

/// Whether the plugin is a top-level `<match>` whose pattern matches this tag.
fn is_match_for(about: &About, tag: &str) -> bool {
    let pattern = about.section.strip_prefix("<match").map(|rest| rest.trim_end_matches('>').trim());
    let matches = |text: &str| text.is_empty() || TagPattern::new(text).is_ok_and(|pattern| pattern.matches(tag));
    about.category == Category::Output && about.label == "@ROOT" && pattern.is_some_and(matches)
}

fn ltsv(row: &Fields) -> String {
    fn plain(value: &Json) -> String {
        match value {
            Json::Null => String::new(),
            Json::String(text) => text.clone(),
            Json::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
            other => other.to_string(),
        }
    }
    let cells =
        row.iter().filter(|(_, value)| !value.is_object()).map(|(name, value)| format!("{name}:{}", plain(value)));
    Vec::from_iter(cells).join("\t") + "\n"
}

/// Emits each plugin's metrics as an event, at an interval.
struct Reporter {
    tag: Tag,
    interval: Duration,
    emitter: Emitter,
    meters: Arc<MeterRegistry>,
}

#[async_trait]
impl Service for Reporter {
    async fn run(&self) {
        loop {
            tokio::time::sleep(self.interval).await;
            let reports = self.meters.gather().await;
            let now = EventTime::now();
            let mut entries = Entries::default();
            for report in fields::listed(&reports) {
                // A map of JSON values is always a valid record.
                let _ = entries.add(now, &fields::of(report, false, false));
            }
            let receipt = Receipt::issue(Guarantee::Buffered).0;
            blocking(|| self.emitter.emit(Batch { tag: self.tag.clone(), entries, receipt })).wait().await;
        }
    }
}
