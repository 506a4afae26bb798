//! The parameters of the `splunk_hec` output.

use std::path::PathBuf;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Formatters, SplunkHec};
use crate::config::{self, Pairs, Seconds, Secret, TagPattern, same_name};
use crate::event::Accessor;
use crate::net::http::client::ProxyVariables;
use crate::plugin::http::{Options, Request, Sender, TlsOptions, Verify};
use crate::plugin::{Destination, Flat, Plugin, Profile, Setup, host_name};

/// Splunk Cloud's limit for a request, which is also the default of older versions of Splunk Enterprise.
const REQUEST_SIZE: usize = 1_000_000;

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
        let output = SplunkHec {
            sender,
            request,
            texts,
            keys,
            metric,
            fields,
            removed,
            formatters,
            sends_metrics: self.data_type == DataType::Metric,
            has_fields_section: self.fields.is_some(),
            replacement: self.coerce_to_utf8.then_some(self.non_utf8_replacement_string),
            index_varies: self.index_key.is_some() || self.index.is_some_and(|index| index.contains("${tag}")),
        };
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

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
