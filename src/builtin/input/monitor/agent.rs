//! The `monitor_agent` input.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::fields::{self, Fields};
use super::{Site, five_minutes, health};
use crate::config::TagPattern;
use crate::config::{self, Seconds};
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag};
use crate::metrics::MeterRegistry;
use crate::metrics::report::{About, Category};
use crate::net::http::server::{Response, response};
use crate::net::tls::Acceptor;
use crate::net::{Listen, Server};
use crate::plugin::{Emitter, Input, Plugin, Service, Setup};

/// The command-line options, as `/api/config` shows them. The command line puts them into the handover.
#[derive(Default)]
pub struct Options(pub Vec<(&'static str, Json)>);

/// Answers `/api/plugins.json`, `/api/config.json` and `/api/health` over HTTP. `docs/monitoring.md` is the guide.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The address to listen on.
    bind: String,
    /// The port.
    port: u16,
    /// With one, each plugin's figures are also emitted as an event.
    tag: Option<String>,
    /// How often they are.
    emit_interval: Seconds,
    /// Show each plugin's parameters, without secrets.
    include_config: bool,
    /// Show the state of each output's retries.
    include_retry: bool,
    /// `/api/health` fails once an output has had a chunk due, and delivered none, for longer.
    unhealthy_after: Seconds,
}

impl Default for Params {
    fn default() -> Self {
        let (bind, emit_interval, unhealthy_after) = ("0.0.0.0".into(), Seconds::new(60), five_minutes());
        Self { bind, port: 24220, tag: None, emit_interval, include_config: true, include_retry: true, unhealthy_after }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "monitor_agent";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let emitter = setup.emitter()?;
        let meters: Arc<MeterRegistry> = setup.shared("", Arc::default);
        let options = setup.shared("", Arc::default);
        if let Some(tag) = &self.tag {
            let interval = self.emit_interval.0.max(Duration::from_millis(10));
            setup.add_service(Arc::new(Reporter {
                tag: tag.as_str().into(),
                interval,
                emitter,
                meters: meters.clone(),
            }));
        }
        let listen =
            Listen::for_operators(&self.bind, self.port, Acceptor::from_section(setup.section())?, setup.sockets());
        Ok(Box::new(Site {
            listen,
            routes: Arc::new(move |uri| self.answer(uri, &meters, &options)),
            server: Server::default(),
        }))
    }
}

impl Params {
    fn answer(&self, uri: &Uri, meters: &MeterRegistry, options: &Options) -> Option<Response> {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let asked = |names: &[&str]| {
            query.clone().find(|(name, _)| names.contains(&&**name)).map(|(_, value)| value.into_owned())
        };
        let is_on = |name, default| asked(&[name]).map_or(default, |value| matches!(&*value, "true" | "yes" | ""));
        let (route, is_json) = uri.path().strip_suffix(".json").map_or((uri.path(), false), |route| (route, true));
        let (rows, whole) = match route {
            "/api/health" => return Some(health(meters, self.unhealthy_after.0)),
            "/api/config" => {
                let (pid, ppid) = (std::process::id(), std::os::unix::process::parent_id());
                let mut row = json!({"pid": pid, "ppid": ppid, "version": env!("CARGO_PKG_VERSION")});
                options.0.iter().for_each(|(name, value)| row[name] = value.clone());
                (Vec::from_iter(row.as_object().cloned()), row)
            }
            "/api/plugins" => {
                let (reports, tag) = (meters.reports(), asked(&["tag"]));
                let (id, kind) = (asked(&["@id", "id"]), asked(&["@type", "type"]));
                let mut listed = fields::listed(&reports);
                listed.retain(|report| match (&tag, &id, &kind) {
                    (Some(tag), ..) => takes(&report.about, tag),
                    (_, Some(id), _) => report.about.id == *id,
                    (.., kind) => kind.as_ref().is_none_or(|kind| report.about.kind == *kind),
                });
                listed.truncate(if tag.is_some() { 1 } else { usize::MAX });
                let (with_config, with_retry) =
                    (is_on("with_config", self.include_config), is_on("with_retry", self.include_retry));
                let rows = Vec::from_iter(listed.into_iter().map(|report| fields::of(report, with_config, with_retry)));
                (rows.clone(), json!({"plugins": rows}))
            }
            _ => return None,
        };
        Some(match (is_json, asked(&["debug"])) {
            (false, _) => response(StatusCode::OK, "text/plain", String::from_iter(rows.iter().map(ltsv))),
            (true, Some(_)) => response(StatusCode::OK, "application/json", format!("{whole:#}")),
            (true, None) => super::json_response(StatusCode::OK, &whole),
        })
    }
}

/// Whether it is a `<match>` of the top level for this tag.
fn takes(about: &About, tag: &str) -> bool {
    let pattern = about.section.strip_prefix("<match").map(|rest| rest.trim_end_matches('>').trim());
    let pattern = pattern.filter(|_| about.category == Category::Output && about.label == "@ROOT");
    pattern
        .is_some_and(|pattern| pattern.is_empty() || TagPattern::new(pattern).is_ok_and(|pattern| pattern.matches(tag)))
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
            for record in fields::listed(&reports)
                .into_iter()
                .flat_map(|report| rmp_serde::to_vec(&fields::of(report, false, false)))
            {
                entries.push(now, |out| out.extend(record));
            }
            let receipt = Receipt::issue(Guarantee::Buffered).0;
            self.emitter.emit(Batch { tag: self.tag.clone(), entries, receipt }).wait().await;
        }
    }
}
