//! The `splunk_hec` output: events and metrics for Splunk's HTTP Event Collector.

#[cfg(test)]
mod tests;

use std::path::PathBuf;

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::{self, Pairs, Seconds, Secret, TagPattern, same_name};
use crate::event::{Accessor, Event, Raw, Record, Value, json, repair_utf8};
use crate::net::http::client::ProxyVariables;
use crate::plugin::http::{Api, Items, Options, Reply, Request, Sender, TlsOptions, Verdict, Verdicts, Verify};
use crate::plugin::{Chunk, Destination, Flat, Formatter, Output, Plugin, Profile, Setup, WriteError, host_name};

/// Splunk Cloud's limit for a request, which is also the default of older versions of Splunk Enterprise.
const REQUEST_SIZE: usize = 1_000_000;
const INCORRECT_INDEX: u32 = 7;
/// The codes for an invalid format, a missing event, a blank event and invalid `fields`.
const INVALID_EVENT: [u32; 4] = [6, 12, 13, 15];

/// Sends events or metrics to Splunk's HTTP Event Collector. Takes a `<format>`, by default `json`, or one
/// `<format PATTERN>` for each group of tags. In the parameters named `*_key`, a dot leads into a nested field.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The scheme of the collector's URL.
    protocol: Protocol,
    /// The collector's host.
    hec_host: String,
    /// The collector's port.
    #[default(8088)]
    hec_port: u16,
    /// The URL up to `hec_endpoint`, in place of `protocol`, `hec_host` and `hec_port`.
    full_url: String,
    /// The path of the API.
    #[default("services/collector")]
    hec_endpoint: String,
    /// The token. It is required.
    hec_token: Option<Secret<String>>,
    /// Whether records are events or metrics.
    data_type: DataType,
    /// The index, by default the token's. `${tag}` stands for the tag here, and in `host`, `source` and `sourcetype`.
    index: Option<String>,
    /// The field with the index.
    index_key: Option<String>,
    /// The events' host, by default this one.
    host: Option<String>,
    /// The field with the host.
    host_key: Option<String>,
    /// The events' source, by default the token's.
    source: Option<String>,
    /// The field with the source.
    source_key: Option<String>,
    /// The events' source type, by default the token's.
    sourcetype: Option<String>,
    /// The field with the source type.
    sourcetype_key: Option<String>,
    /// A field with seconds since 1970, to use in place of the event's time.
    time_key: Option<String>,
    /// Leave the fields of the `*_key` parameters in the record.
    keep_keys: bool,
    /// The section `<fields>`: indexed fields, or the dimensions of a metric, each with the field that is moved into it.
    /// The field's name defaults to its own.
    fields: Option<Pairs<String>>,
    /// Make a metric of each field. `metric_name_key` turns this off.
    #[default(true)]
    metrics_from_event: bool,
    /// The field with a metric's name. Without `<fields>`, the other fields are its dimensions.
    metric_name_key: Option<String>,
    /// The field with that metric's value.
    metric_value_key: Option<String>,
    /// Replace the bytes of a formatted event that are not UTF-8. With `false` such an event goes to `@ERROR`.
    #[default(true)]
    coerce_to_utf8: bool,
    /// What replaces them.
    #[default(" ")]
    non_utf8_replacement_string: String,
    /// Compress the requests.
    gzip_compression: bool,
    /// Further headers.
    custom_headers: Option<Secret<Pairs<String>>>,
    /// The header `__splunk_app_name`.
    #[default("hec_plugin_gem")]
    app_name: String,
    /// The header `__splunk_app_version`, by default the agent's version.
    app_version: Option<String>,
    /// The timeout for connecting.
    #[default(Seconds::new(60))]
    open_timeout: Seconds,
    /// The timeout for the server to accept more of a request, and then for its whole response.
    #[default(Seconds::new(60))]
    read_timeout: Seconds,
    /// Certificates that are trusted besides the system's.
    ca_file: Option<PathBuf>,
    /// The client's certificate.
    client_cert: Option<PathBuf>,
    /// The private key of `client_cert`.
    client_key: Option<PathBuf>,
    /// Accept any certificate.
    insecure_ssl: bool,
    /// The ciphers for TLS 1.2, by their names in OpenSSL.
    ssl_ciphers: Option<Vec<String>>,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Http,
    #[default]
    Https,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DataType {
    #[default]
    Event,
    Metric,
}

struct SplunkHec {
    sender: Sender,
    request: Request,
    /// The members of an event's JSON that come from the configuration, and those that come from fields.
    texts: Vec<(&'static str, String)>,
    keys: Vec<(&'static str, Accessor)>,
    /// The fields with a metric's name and value.
    metric: Option<(Accessor, Accessor)>,
    fields: Vec<(String, Accessor)>,
    removed: Vec<Accessor>,
    formatters: Formatters,
    params: Params,
}

/// One write. `sent` has the numbers of the item and of the Splunk index for each JSON object of the last request.
struct Post<'a> {
    output: &'a SplunkHec,
    sent: Mutex<Vec<(usize, usize)>>,
}

#[derive(Deserialize)]
struct Status {
    code: u32,
    #[serde(rename = "invalid-event-number")]
    number: Option<usize>,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "splunk_hec";
    const FLAT: &'static [Flat] = &[Flat::Buffer("")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        section.refuse(&["ca_path"], "put the certificates into one file, and name it in `ca_file`")?;
        section.ignore(&["consume_chunk_on_4xx_errors", "idle_timeout", "require_ssl_min_version"]);
        let path = |key: &Option<String>| key.as_deref().map(Accessor::of_dotted);
        let own_host = (self.host.is_none() && self.host_key.is_none()).then(|| host_name(section)).transpose()?;
        let mut texts = Vec::new();
        let mut keys = Vec::new();
        for (name, text, key) in [
            ("host", self.host.clone().or(own_host), &self.host_key),
            ("time", None, &self.time_key),
            ("index", self.index.clone(), &self.index_key),
            ("source", self.source.clone(), &self.source_key),
            ("sourcetype", self.sourcetype.clone(), &self.sourcetype_key),
        ] {
            if text.is_some() && key.is_some() {
                return Err(section.error_at(name, format!("`{name}` and `{name}_key` exclude each other")));
            }
            if text.as_ref().is_some_and(|text| text.replace("${tag}", "").contains("${")) {
                setup.warn(section.error_at(name, format!("as in the gem, only `${{tag}}` is replaced in `{name}`")));
            }
            texts.extend(text.map(|text| (name, text)));
            keys.extend(path(key).map(|path| (name, path)));
        }
        let is_named =
            self.data_type == DataType::Metric && (self.metric_name_key.is_some() || !self.metrics_from_event);
        let metric = path(&self.metric_name_key).zip(path(&self.metric_value_key)).filter(|_| is_named);
        if is_named && metric.is_none() {
            return Err(section.error("a named metric needs both `metric_name_key` and `metric_value_key`"));
        }
        let field =
            |(name, key): &(String, String)| (name.clone(), Accessor::of_name(if key.is_empty() { name } else { key }));
        let fields = Vec::from_iter(self.fields.iter().flat_map(|fields| fields.iter().map(field)));
        let taken = keys.iter().map(|(_, key)| key).chain(metric.iter().flat_map(|(name, value)| [name, value]));
        let indexed = fields.iter().map(|(_, field)| field).filter(|_| self.data_type == DataType::Event);
        let removed = taken.filter(|_| !self.keep_keys).chain(indexed).cloned().collect();

        let profile = Profile { chunk_keys: &["tag"], is_a_stream: true, ..Profile::default() };
        let (formatters, formats_need_tag) = formatters(setup)?;
        if (formats_need_tag || texts.iter().any(|(_, text)| text.contains("${tag}")))
            && !setup.chunking(&profile)?.by_tag
        {
            return Err(section.error("`${tag}` or a <format> needs the tag, so `tag` must be a chunk key"));
        }
        let sender =
            Sender::new(setup, self.options())?.with_gzip(self.gzip_compression).with_request_size(REQUEST_SIZE);
        let request = self.request().map_err(|why| section.error(why))?;
        let output = SplunkHec { sender, request, texts, keys, metric, fields, removed, formatters, params: self };
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

type Formatters = Vec<(TagPattern, Mutex<Box<dyn Formatter>>)>;

/// The formatters, and whether their results may depend on the tag.
fn formatters(setup: &Setup<'_>) -> Result<(Formatters, bool), config::Error> {
    let mut formats = Vec::from_iter(setup.section().children_named("format").map(|format| format.raw.clone()));
    formats.extend(formats.is_empty().then(|| setup.child_or_empty("format")));
    let mut formatters = Vec::new();
    let mut needs_tag = false;
    for mut format in formats {
        if !format.has("add_newline") {
            format.set("add_newline", "false");
        }
        let reader = setup.section().reading(&format);
        reader.ignore(&["add_newline"]);
        let pattern = Some(reader.argument()).filter(|pattern| !pattern.is_empty()).unwrap_or("**");
        let is_plain = |name| ["json", "single_value", "ltsv", "hash"].iter().any(|plain| same_name(plain, name));
        needs_tag |= pattern != "**" || !format.written_type().is_none_or(is_plain);
        let pattern = TagPattern::new(pattern).map_err(|why| format.error(why))?;
        formatters.push((pattern, Mutex::new(setup.plugin_of(&format, Some("json"))?)));
    }
    Ok((formatters, needs_tag))
}

impl Params {
    fn options(&self) -> Options {
        let tls = TlsOptions {
            ca_paths: Vec::from_iter(self.ca_file.clone()),
            cert_path: self.client_cert.clone(),
            private_key_path: self.client_key.clone(),
            verify: if self.insecure_ssl { Verify::Nothing } else { Verify::ChainAndName },
            ciphers: self.ssl_ciphers.as_ref().map(|ciphers| ciphers.join(":")),
            ..TlsOptions::default()
        };
        Options {
            connect_timeout: self.open_timeout.0,
            read_timeout: self.read_timeout.0,
            proxy_variables: ProxyVariables::HttpAsFallback,
            tls,
            ..Options::default()
        }
    }

    fn request(&self) -> Result<Request, String> {
        let scheme = if self.protocol == Protocol::Http { "http" } else { "https" };
        let base = match (self.full_url.trim_end_matches('/'), self.hec_host.as_str()) {
            ("", "") => return Err("`hec_host` or `full_url` is required".into()),
            ("", host) if host.contains('/') => return Err("`hec_host` is a host; a URL goes into `full_url`".into()),
            ("", host) => format!("{scheme}://{host}:{}", self.hec_port),
            (url, _) => url.into(),
        };
        let token = self.hec_token.as_ref().map(Secret::expose).filter(|token| !token.is_empty());
        let own = [
            ("Authorization", format!("Splunk {}", token.ok_or("`hec_token` is required")?)),
            ("__splunk_app_name", self.app_name.clone()),
            ("__splunk_app_version", self.app_version.clone().unwrap_or(env!("CARGO_PKG_VERSION").into())),
        ];
        let custom = self.custom_headers.iter().flat_map(|headers| headers.expose().0.clone());
        let headers = own.into_iter().map(|(name, value)| (name.into(), value)).chain(custom);
        Request::json_post(&format!("{base}/{}", self.hec_endpoint.trim_start_matches('/')), headers)
    }
}

#[async_trait]
impl Output for SplunkHec {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let tag = chunk.key.tag.as_deref().unwrap_or_default();
        let formatter = self.formatters.iter().find(|(pattern, _)| tag.is_empty() || pattern.matches(tag));
        let formatter = formatter.map(|(_, formatter)| formatter);
        let mut constants = Vec::new();
        for (name, text) in &self.texts {
            json::write_string(text.replace("${tag}", tag).as_bytes(), member(name, &mut constants));
        }
        let mut scratch = Default::default();
        let mut head = Vec::new();
        let mut entry = Vec::new();
        let mut text = Vec::new();
        let encode = |_, event: Event<'_>, item: &mut Vec<u8>, index: &mut Vec<u8>| {
            self.write_head(event, &constants, &mut head, index);
            let rest = Accessor::without_all(&self.removed, event.record, &mut scratch);
            if self.params.data_type == DataType::Metric {
                return self.write_metrics(event.record, rest, &head, item);
            }
            item.extend_from_slice(&head);
            if self.params.fields.is_some() {
                write_fields(self.indexed_fields(event.record), item);
            }
            text.clear();
            match formatter {
                Some(formatter) => formatter.lock().format(tag, event.with_record(rest, &mut entry), &mut text)?,
                None => json::write(rest.raw(), &mut text),
            }
            match &text[..] {
                b"" | b"{}" => return Err("the event is blank, which Splunk refuses".into()),
                object if formatter.is_none() => member("event", item).extend_from_slice(object),
                text if simdutf8::basic::from_utf8(text).is_ok() => json::write_string(text, member("event", item)),
                _ if !self.params.coerce_to_utf8 => return Err("the event is not UTF-8".into()),
                text => {
                    let repaired = String::from_iter(repair_utf8(text, |_| &*self.params.non_utf8_replacement_string));
                    json::write_string(repaired.as_bytes(), member("event", item));
                }
            }
            item.extend_from_slice(b"}\n");
            Ok(())
        };
        self.sender.send_events(chunk, &mut Post { output: self, sent: Mutex::default() }, encode).await
    }
}

impl SplunkHec {
    /// The open JSON object with the event's time, host, index, source and source type.
    fn write_head(&self, event: Event<'_>, constants: &[u8], head: &mut Vec<u8>, index: &mut Vec<u8>) {
        let mut found = self.keys.iter().filter_map(|(name, key)| Some((*name, present(key, event.record)?)));
        head.clear();
        head.extend_from_slice(b"{\"time\":");
        match found.clone().find(|(name, _)| *name == "time") {
            Some((_, time)) => json::write(time, head),
            None => {
                head.push(b'"');
                json::write_float(event.time.seconds() as f64 + f64::from(event.time.nanos()) / 1e9, head);
                head.push(b'"');
            }
        }
        head.extend_from_slice(constants);
        found
            .clone()
            .filter(|(name, _)| *name != "time")
            .for_each(|(name, value)| json::write(value, member(name, head)));
        index.extend(found.find(|(name, _)| *name == "index").map_or(&[][..], |(_, value)| value.bytes()));
    }

    fn indexed_fields<'a>(&'a self, record: Record<'a>) -> impl Iterator<Item = (&'a [u8], Raw<'a>)> {
        self.fields.iter().filter_map(move |(name, field)| Some((name.as_bytes(), field.get(record)?)))
    }

    /// Splunk answers with success for a metric without a number, and then discards it.
    fn write_metrics(
        &self,
        record: Record<'_>,
        rest: Record<'_>,
        head: &[u8],
        item: &mut Vec<u8>,
    ) -> Result<(), String> {
        let mut dimensions = Vec::new();
        let mut metrics = Vec::new();
        match &self.metric {
            None => metrics.extend(rest.fields()),
            Some((name, value)) => {
                metrics.extend(present(name, record).zip(value.get(record)));
                let others = rest.fields().filter_map(|(name, value)| Some((name.as_text()?, value)));
                dimensions.extend(self.indexed_fields(record).chain(others.filter(|_| self.params.fields.is_none())));
            }
        }
        if !metrics.iter().any(|(_, value)| is_number(*value)) {
            return Err("the record has no metric with a name and a number".into());
        }
        for (name, value) in metrics {
            item.extend_from_slice(head);
            write_fields([(&b"metric_name"[..], name), (b"_value", value)].iter().chain(&dimensions).copied(), item);
            item.extend_from_slice(b",\"event\":\"metric\"}\n");
        }
        Ok(())
    }
}

fn present<'a>(key: &Accessor, record: Record<'a>) -> Option<Raw<'a>> {
    key.get(record).filter(|value| value.value() != Value::Nil)
}

fn is_number(value: Raw<'_>) -> bool {
    match value.value() {
        Value::Text(text) => str::from_utf8(text).is_ok_and(|text| text.parse().is_ok_and(f64::is_finite)),
        other => matches!(other, Value::Int(_) | Value::BigInt(_) | Value::Float(_)),
    }
}

/// Begins a further member of a JSON object.
fn member<'a>(name: &str, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    [",\"", name, "\":"].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    out
}

fn write_fields<'a>(fields: impl Iterator<Item = (&'a [u8], Raw<'a>)>, out: &mut Vec<u8>) {
    member("fields", out).push(b'{');
    for (index, (name, value)) in fields.filter(|(_, value)| value.value() != Value::Nil).enumerate() {
        out.extend((index > 0).then_some(b','));
        json::write_string(name, out);
        out.push(b':');
        json::write(value, out);
    }
    out.push(b'}');
}

impl Api for Post<'_> {
    fn request(&self, items: Items<'_>) -> Request {
        let by_index =
            items.groups().enumerate().flat_map(|(index, (_, items))| items.iter().map(move |item| (index, item)));
        let objects = by_index
            .enumerate()
            .flat_map(|(at, (index, item))| memchr::memchr_iter(b'\n', item).map(move |_| (at, index)));
        *self.sent.lock() = objects.collect();
        self.output.request.with_body(items.joined().into())
    }

    /// Splunk stores the events before an invalid one, and reads none after it. Any other refusal, such as that of the
    /// token or of the one configured index, says nothing against the events, so they wait.
    fn judge(&mut self, reply: &Reply, count: usize) -> Result<Verdicts, WriteError> {
        reply.check_is_from_api()?;
        let params = &self.output.params;
        let varies = params.index_key.is_some() || params.index.as_ref().is_some_and(|index| index.contains("${tag}"));
        let is_invalid = |code| INVALID_EVENT.contains(&code) || code == INCORRECT_INDEX && varies;
        let Status { code, number } = match reply.json::<Status>() {
            // The codes 24 and 25 warn of a queue that fills.
            None | Some(Status { code: 0 | 24 | 25, .. }) if reply.is_success() => {
                return Ok(Verdicts::All(Verdict::Delivered));
            }
            Some(status) if is_invalid(status.code) => status,
            _ if reply.status() == 403 => return Err(WriteError::Unreachable(reply.summary())),
            _ => return Err(reply.failure()),
        };
        // For an index, Splunk counts from 1 although its manual says 0. It stops at the index's first event.
        let sent = self.sent.get_mut();
        let begins_index = |at: &usize| *at < sent.len() && (*at == 0 || sent[at - 1].1 != sent[*at].1);
        let earlier =
            number.and_then(|number| number.checked_sub(1)).filter(|at| code == INCORRECT_INDEX && begins_index(at));
        let Some(&(first, index)) = earlier.or(number).and_then(|number| sent.get(number)) else {
            return Ok(Verdicts::SomeInvalid(reply.summary()));
        };
        let last =
            sent.iter().rfind(|(_, other)| code == INCORRECT_INDEX && *other == index).map_or(first, |(at, _)| *at);
        let mut verdicts = vec![Verdict::Delivered; first];
        verdicts.resize(last + 1, Verdict::Rejected(reply.summary()));
        verdicts.resize(count, Verdict::Unread);
        Ok(Verdicts::Each(verdicts))
    }
}
