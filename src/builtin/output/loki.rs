//! The `loki` output: each event becomes a line in the stream of its labels.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{self, Pairs, Secret};
use crate::event::{Accessor, Event, Record, Value, json, repair_utf8};
use crate::net::http::client::{ProxyVariables, basic_authorization};
use crate::net::tls::Version;
use crate::plugin::http::{Api, Items, Options, Reply, Request, Sender, TlsOptions, Verdict, Verdicts, Verify};
use crate::plugin::{Chunk, Destination, Flat, Output, Plugin, Profile, Setup, Template, WriteError};
use crate::{disk, metrics, ruby};

/// A request above Loki's limit for a burst would get 429 for ever.
const REQUEST_SIZE: usize = 1 << 20;
/// Loki answers with this status, and stores nothing, while a tenant's ingestion is blocked.
const BLOCKED: u16 = 260;

/// Pushes events to Grafana Loki, or to a service with its API.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The URL without `/loki/api/v1/push`. With a `username`, the default is Grafana Cloud's, as in the gem.
    url: Option<String>,
    /// The user for basic authentication.
    username: String,
    /// The user's password.
    password: Option<Secret<String>>,
    /// A file with a bearer token, for use without `username`. It is read at a start or reload.
    bearer_token_file: Option<PathBuf>,
    /// The header `X-Scope-OrgID`. It may hold placeholders for the chunk keys.
    tenant: String,
    /// Further headers.
    custom_headers: Option<Secret<Pairs<String>>>,
    /// The section `<label>`: labels, each with the field that is moved into it. The field's name defaults to the label's.
    label: Pairs<String>,
    /// Labels for all events. They replace those of the same name from a record.
    extra_labels: Pairs<String>,
    /// Make a label of each entry of `$.kubernetes.labels`.
    extract_kubernetes_labels: bool,
    /// Fields that are left out of the line.
    remove_keys: Vec<Accessor>,
    /// How the remaining fields become the line.
    line_format: LineFormat,
    /// If only one field remains, its value is the line.
    drop_single_key: bool,
    /// How requests are compressed. By default they are not.
    compress: Option<Compress>,
    /// Certificates that are trusted besides the system's.
    ca_cert: Option<PathBuf>,
    /// The client's certificate.
    cert: Option<PathBuf>,
    /// The private key of `cert`.
    key: Option<PathBuf>,
    /// Accept any certificate.
    insecure_tls: bool,
    /// The oldest version of TLS to use, by default 1.2.
    min_version: Option<Version>,
    /// An OpenSSL cipher list.
    ciphers: Option<String>,
    /// Has no effect: no label `fluentd_thread` is added.
    #[serde(rename = "include_thread_label")]
    _include_thread_label: Option<bool>,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum LineFormat {
    #[default]
    KeyValue,
    Json,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compress {
    Gzip,
}

struct Loki {
    sender: Sender,
    request: Request,
    tenant: Template,
    labels: Vec<(String, Accessor)>,
    /// The fields of the labels, and `remove_keys`.
    removed: Vec<Accessor>,
    params: Arc<Params>,
}

/// The request for one chunk's tenant.
struct Push(Request);

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "loki";
    const FLAT: &'static [Flat] = &[Flat::Buffer("")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let cloud = (!self.username.is_empty()).then_some("https://logs-prod-us-central1.grafana.net");
        let url = self.url.as_deref().or(cloud).ok_or_else(|| setup.section().error("`url` is required"))?;
        let authorization = self.authorization().map_err(|why| setup.error_at("bearer_token_file", why))?;
        let headers = self.custom_headers.iter().flat_map(|headers| headers.expose().0.clone());
        let headers = headers.chain(authorization.map(|value| ("Authorization".into(), value)));
        let request = Request::json_post(&format!("{}/loki/api/v1/push", url.trim_end_matches('/')), headers);
        let label =
            |(name, path): &(String, String)| Ok((name.clone(), if path.is_empty() { name } else { path }.parse()?));
        let labels: Result<Vec<(_, Accessor)>, String> = self.label.iter().map(label).collect();
        let labels = labels.map_err(|why| setup.section().error(why))?;
        if self.extra_labels.iter().any(|(_, value)| value.contains("${")) {
            setup
                .warn(setup.error_at("extra_labels", "as in the gem, placeholders in `extra_labels` are not replaced"));
        }
        let tls = TlsOptions {
            ca_paths: Vec::from_iter(self.ca_cert.clone()),
            cert_path: self.cert.clone(),
            private_key_path: self.key.clone(),
            passphrase: None,
            verify: if self.insecure_tls { Verify::Nothing } else { Verify::ChainAndName },
            versions: self.min_version.unwrap_or(Version::Tls12)..=Version::Tls13,
            ciphers: self.ciphers.clone(),
        };
        let options = Options { tls, proxy_variables: ProxyVariables::HttpAsFallback, ..Options::default() };
        // The search for equal events takes memory for each event of a chunk.
        let profile = Profile { chunk_limit_size: Some(8 << 20), is_a_stream: true, ..Profile::default() };
        let output = Loki {
            sender: Sender::new(setup, options)?.with_gzip(self.compress.is_some()).with_request_size(REQUEST_SIZE),
            request: request.map_err(|why| setup.section().error(why))?,
            tenant: setup.template("tenant", &self.tenant, &profile)?,
            removed: labels.iter().map(|(_, field)| field).chain(&self.remove_keys).cloned().collect(),
            labels,
            params: self.into(),
        };
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

impl Params {
    fn authorization(&self) -> Result<Option<String>, String> {
        if !self.username.is_empty() {
            let password = self.password.as_ref().map_or("", |password| password.expose());
            let header = basic_authorization(self.username.as_bytes(), password.as_bytes());
            return Ok(header.to_str().ok().map(String::from));
        }
        let Some(path) = &self.bearer_token_file else { return Ok(None) };
        let token = disk::read_to_string(path).map_err(|error| format!("cannot read the token: {error}"))?;
        let token = Some(token.trim()).filter(|token| !token.is_empty()).ok_or("the token's file is empty")?;
        metrics::add_secret(token, metrics::HIDDEN);
        Ok(Some(format!("Bearer {token}")))
    }

    /// Loki keeps only one of the lines of a stream that have the same time and text. So the nth repeat of an event is
    /// sent n nanoseconds later, in every attempt. Returns these delays by the events' indexes. Blocks.
    fn delays(&self, chunk: &Chunk) -> io::Result<HashMap<usize, u32>> {
        let hasher = foldhash::quality::RandomState::default();
        let mut counts = foldhash::HashMap::default();
        let mut delays = HashMap::new();
        let mut scratch = Default::default();
        chunk.each_event(|index, event| {
            let rest = Accessor::without_all(&self.remove_keys, event.record, &mut scratch).raw().bytes();
            let count = counts.entry(hasher.hash_one((event.time.seconds(), event.time.nanos(), rest))).or_insert(0);
            delays.extend((*count > 0).then_some((index, *count)));
            *count += 1;
            true
        })?;
        Ok(delays)
    }

    fn write_line(&self, record: Record<'_>, line: &mut Vec<u8>) {
        let single = record.fields().next().filter(|_| self.drop_single_key && record.fields().count() == 1);
        match single.map(|(_, value)| value) {
            Some(value) => match value.as_text() {
                Some(text) => line.extend_from_slice(text),
                None => json::write(value, line),
            },
            None if self.line_format == LineFormat::Json => json::write(record.raw(), line),
            None => write_pairs(record, line),
        }
    }
}

fn write_pairs(record: Record<'_>, line: &mut Vec<u8>) {
    let mut scratch = Vec::new();
    for (index, (key, value)) in record.fields().enumerate() {
        line.extend((index > 0).then_some(b' '));
        ruby::write_to_s(key.value(), line);
        line.push(b'=');
        let text = ruby::to_s(value.value(), &mut scratch);
        let quote = memchr::memchr2(b' ', b'=', text).map(|_| b'"');
        line.extend(quote);
        for byte in repair_utf8(text, |_| "?").flat_map(str::bytes) {
            line.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            line.push(byte);
        }
        line.extend(quote);
    }
}

#[async_trait]
impl Output for Loki {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let mut push = Push(self.request_for(chunk).map_err(WriteError::Rejected)?);
        let params = self.params.clone();
        let delays = chunk.read_with(move |chunk| params.delays(chunk)).await?;
        let mut scratch = Default::default();
        let mut line = Vec::new();
        let encode = |index, event: Event<'_>, item: &mut Vec<u8>, stream: &mut Vec<u8>| {
            let nanos = i64::from(event.time.nanos()) + i64::from(delays.get(&index).copied().unwrap_or(0));
            let time = event.time.seconds().checked_mul(1_000_000_000).and_then(|whole| whole.checked_add(nanos));
            let _ =
                write!(item, "[\"{}\",", time.filter(|time| *time >= 0).ok_or("Loki cannot hold the event's time")?);
            line.clear();
            self.params.write_line(Accessor::without_all(&self.removed, event.record, &mut scratch), &mut line);
            json::write_string(&line, item);
            item.push(b']');
            self.write_labels(event.record, stream);
            Ok(())
        };
        match self.sender.send_events(chunk, &mut push, encode).await {
            // One tenant's limits must not delay the others.
            Err(WriteError::Unreachable(why)) if self.params.tenant.contains("${") => Err(WriteError::Blocked(why)),
            result => result,
        }
    }
}

impl Loki {
    fn request_for(&self, chunk: &Chunk) -> Result<Request, String> {
        let request = self.request.with_body(Vec::new());
        let tenant = self.tenant.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
        if self.params.tenant.is_empty() {
            Ok(request)
        } else if tenant.is_empty() || tenant.iter().any(|byte| !byte.is_ascii_graphic() || *byte == b'|') {
            Err(format!("{:?} is not the name of one tenant", metrics::excerpt(&tenant)))
        } else {
            request.with_header("X-Scope-OrgID", tenant).map_err(|error| error.to_string())
        }
    }

    /// The labels are sorted, so that equal sets are one stream. Of those with one name, the last counts.
    fn write_labels(&self, record: Record<'_>, out: &mut Vec<u8>) {
        let own = self.labels.iter().filter_map(|(name, field)| Some((name.as_bytes(), field.get(record)?.value())));
        let pod = self.params.extract_kubernetes_labels.then(|| map_at(map_at(record, b"kubernetes")?, b"labels"));
        let pod = pod.flatten().into_iter().flat_map(Record::fields);
        let pod = pod.filter_map(|(name, value)| Some((name.as_text()?, value.value())));
        let extra =
            self.params.extra_labels.iter().map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes())));
        let labels = own.chain(pod).chain(extra).filter(|(_, value)| *value != Value::Nil);
        let mut scratch = Vec::new();
        for (name, value) in BTreeMap::from_iter(labels.map(|(name, value)| (label_name(name), value))) {
            out.extend((!out.is_empty()).then_some(b','));
            json::write_string(&name, out);
            out.push(b':');
            json::write_string(ruby::to_s(value, &mut scratch), out);
        }
    }
}

fn map_at<'a>(record: Record<'a>, key: &[u8]) -> Option<Record<'a>> {
    if let Value::Map(map) = record.get(key)?.value() { Some(map) } else { None }
}

/// Loki refuses a stream unless each name is `[a-zA-Z_][a-zA-Z0-9_]*`.
fn label_name(name: &[u8]) -> Vec<u8> {
    let start = name.first().is_none_or(u8::is_ascii_digit).then_some(b'_');
    start.into_iter().chain(name.iter().map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' })).collect()
}

impl Api for Push {
    fn request(&self, items: Items<'_>) -> Request {
        let streams = items.groups().map(|(labels, items)| {
            // Loki refuses a line that is far behind the newest one of its stream. An item begins with its time.
            let mut values = Vec::from_iter(items.iter());
            values.sort_by_key(|item| memchr::memchr(b',', item).map(|end| (end, &item[..end])));
            [b"{\"stream\":{", labels, b"},\"values\":[", &values.join(&b','), b"]}"].concat()
        });
        self.0.with_body([b"{\"streams\":[", &Vec::from_iter(streams).join(&b',')[..], b"]}"].concat())
    }

    fn judge(&mut self, reply: &Reply, _: usize) -> Result<Verdicts, WriteError> {
        reply.check_is_from_api()?;
        match reply.status() {
            BLOCKED => Err(WriteError::Unreachable(reply.summary())),
            200..300 => Ok(Verdicts::All(Verdict::Delivered)),
            // Loki stores the valid lines of such a request, and ignores them when they come again.
            400 | 422 => Ok(Verdicts::SomeInvalid(reply.summary())),
            _ => Err(reply.failure()),
        }
    }
}
