//! The parameters of the `opentelemetry` output.

use std::path::PathBuf;

use hyper::header::{AUTHORIZATION, HeaderMap};
use hyper::{Method, Uri};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::OpenTelemetry;
use super::log_record::{FieldNames, Part};
use super::resource::{Attribute, Resource};
use crate::config::{self, Pairs, Seconds, Secret, SectionReader};
use crate::net::http::client::{Origin, ProxyVariables, basic_authorization};
use crate::net::otlp::{Encoding, Signal};
use crate::net::tls::Version;
use crate::plugin::http::{Options, Request, Sender, StatusRules, TlsOptions, Verify, insert_header};
use crate::plugin::{Destination, Plugin, Profile, Setup, host_name};

/// Of protobuf. As JSON it is about three times as much, which is still within the 4 MiB that some receivers take.
const REQUEST_BYTES: usize = 1 << 20;

/// Sends events with the OpenTelemetry protocol over HTTP. A record from the `opentelemetry` input is passed on as the
/// request that it holds, and any other record becomes a log record. The default chunk key is `tag`. See
/// `docs/opentelemetry.md`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The server. This section is required.
    http: Option<Http>,
    /// The certificates for an `https` endpoint.
    transport: Transport,
    /// The first of these fields is the body, and the other fields are attributes. A record that has none of them is
    /// the body as a whole.
    #[default(names("message log msg"))]
    body_keys: Vec<String>,
    /// The fields that may hold the name of the severity, such as `warn`.
    #[default(names("severity_text severity level"))]
    severity_keys: Vec<String>,
    /// The fields that may hold the trace id, as 32 hex digits.
    #[default(names("trace_id traceId"))]
    trace_id_keys: Vec<String>,
    /// The fields that may hold the span id, as 16 hex digits.
    #[default(names("span_id spanId"))]
    span_id_keys: Vec<String>,
    /// Attributes of the resource, with placeholders for the chunk keys. Unless they are named here, `service.name` is
    /// the tag and `host.name` is this host. An empty value leaves an attribute out.
    resource_attributes: Pairs<String>,
    /// Attributes of the resource that are copied from each record, such as `{"k8s.pod.name": "$.kubernetes.pod_name"}`.
    resource_fields: Pairs<String>,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
struct Http {
    /// The URL to which `/v1/logs`, `/v1/metrics` or `/v1/traces` is added, by default `http://127.0.0.1:4318`. It may
    /// hold a user and a password.
    endpoint: Option<String>,
    /// How requests are encoded.
    #[default(ContentType::Protobuf)]
    content_type: ContentType,
    /// How requests are compressed.
    #[default(Compress::Text)]
    compress: Compress,
    /// Further headers, such as a token.
    headers: Option<Secret<Pairs<String>>>,
    /// The proxy, as for the `http` output.
    proxy: Option<Secret<String>>,
    /// The statuses after which a chunk is retried. The retry waits for at least the time in a `Retry-After` header.
    #[default(vec![408, 429, 502, 503, 504])]
    retryable_response_codes: Vec<u16>,
    /// Keep the events that the server refuses. With `false` they are dropped, except after the status 400.
    #[default(true)]
    error_response_as_unrecoverable: bool,
    /// The timeout for connecting.
    #[default(Seconds::new(60))]
    connect_timeout: Seconds,
    /// The timeout for the server to accept more of a request, and then for its whole response.
    #[default(Seconds::new(60))]
    read_timeout: Seconds,
    /// Replaces `read_timeout` if it is longer.
    write_timeout: Option<Seconds>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Transport {
    /// Certificates that are trusted besides the system's.
    ca_path: Option<PathBuf>,
    /// The client's certificate, followed by any intermediate ones.
    cert_path: Option<PathBuf>,
    /// Its private key.
    private_key_path: Option<PathBuf>,
    /// The passphrase of that key.
    private_key_passphrase: Option<Secret<String>>,
    /// Accept any certificate from the server.
    insecure: bool,
    /// The oldest version of TLS to use, by default 1.2.
    min_version: Option<Version>,
    /// The newest version of TLS to use, by default 1.3.
    max_version: Option<Version>,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ContentType {
    Protobuf,
    Json,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compress {
    Text,
    Gzip,
}

fn names(list: &str) -> Vec<String> {
    list.split(' ').map(Into::into).collect()
}

/// Chunks are smaller than the gem's, since a backlog keeps three of them in memory, and a request is smaller still.
fn profile() -> Profile {
    Profile { chunk_keys: &["tag"], chunk_limit_size: Some(2 << 20), is_a_stream: true, ..Profile::default() }
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "opentelemetry";

    fn build(mut self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        section.refuse(&["grpc"], "use <http>, which a collector takes on port 4318")?;
        let Some((http, http_section)) = self.http.take().zip(section.child("http")) else {
            return Err(section.error("`opentelemetry` needs an <http> section with the `endpoint`"));
        };
        let requests = http.requests(http_section)?;
        if let Some(transport) = section.child("transport").filter(|_| requests[0].0.uri().scheme_str() == Some("http"))
        {
            let error = transport.error("<transport> is set, but nothing would be encrypted");
            return Err(error.with_help("start `endpoint` with `https://`, or remove <transport>").unsafe_in_fluentd());
        }
        let options = Options {
            connect_timeout: http.connect_timeout.0,
            read_timeout: http
                .read_timeout
                .0
                .max(http.write_timeout.map_or_else(Default::default, |timeout| timeout.0)),
            proxy: http.proxy.map(|url| url.expose().clone()),
            proxy_variables: ProxyVariables::HttpAsFallback,
            tls: self.transport.options(),
            ..Options::default()
        };
        let output = OpenTelemetry {
            sender: Sender::new(setup, options)?
                .with_request_size(REQUEST_BYTES)
                .with_gzip(http.compress == Compress::Gzip),
            requests,
            encoding: if http.content_type == ContentType::Json { Encoding::Json } else { Encoding::Protobuf },
            rules: StatusRules {
                retryable: http.retryable_response_codes,
                drops_refused: !http.error_response_as_unrecoverable,
            },
            resource: self.resource(setup)?,
            names: self.field_names(),
        };
        Ok(Destination::Buffered(profile(), Box::new(output)))
    }
}

impl Params {
    fn field_names(self) -> FieldNames {
        let parts = [
            (self.body_keys, Part::Body),
            (self.severity_keys, Part::SeverityText),
            (names("severity_number"), Part::SeverityNumber),
            (self.trace_id_keys, Part::TraceId),
            (self.span_id_keys, Part::SpanId),
            (names("trace_flags"), Part::TraceFlags),
            (names("type"), Part::RelayedType),
        ];
        FieldNames::new(
            parts.into_iter().flat_map(|(names, part)| names.into_iter().map(move |name| (name, part))).collect(),
        )
    }

    fn resource(&self, setup: &Setup<'_>) -> Result<Resource, config::Error> {
        let service = if setup.chunking(&profile())?.by_tag { "${tag}" } else { "" };
        let defaults = [("service.name".into(), service.into()), ("host.name".into(), host_name(setup.section())?)];
        let mut sources = IndexMap::<_, (Option<_>, Option<_>)>::new();
        for (name, text) in defaults.iter().chain(self.resource_attributes.iter()) {
            sources.entry(name).or_default().0 = Some(setup.template("resource_attributes", text, &profile())?);
        }
        for (name, path) in self.resource_fields.iter() {
            sources.entry(name).or_default().1 =
                Some(path.parse().map_err(|why| setup.error_at("resource_fields", why))?);
        }
        Ok(Resource(
            sources.into_iter().map(|(name, (text, field))| Attribute { name: name.clone(), field, text }).collect(),
        ))
    }
}

impl Http {
    fn requests(&self, section: SectionReader<'_>) -> Result<Vec<Request>, config::Error> {
        let invalid = |why: &str| section.error_at("endpoint", format!("invalid `endpoint`: {why}"));
        let written = self.endpoint.as_deref().unwrap_or("http://127.0.0.1:4318");
        if written.contains("${") {
            return Err(invalid("placeholders are not supported"));
        }
        let url: Uri = written.parse().map_err(|_| invalid("it is not a URL"))?;
        let origin = Origin::of(&url).map_err(invalid)?;
        let mut headers = HeaderMap::new();
        if let Some((credentials, _)) = url.authority().and_then(|authority| authority.as_str().rsplit_once('@')) {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let plain = |text| Vec::from_iter(percent_decode_str(text));
            headers.insert(AUTHORIZATION, basic_authorization(&plain(user), &plain(password)));
        }
        for (name, value) in self.headers.iter().flat_map(|headers| headers.expose().iter()) {
            insert_header(&mut headers, name, value).map_err(|why| section.error_at("headers", why))?;
        }
        // Vendors give the URL both with and without the signal's path.
        let path = url.path().trim_end_matches('/');
        let path = Signal::ALL.iter().find_map(|signal| path.strip_suffix(signal.path())).unwrap_or(path);
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let request = |signal: Signal| {
            let url =
                format!("{origin}{path}{}{query}", signal.path()).parse().map_err(|_| invalid("it is too long"))?;
            Ok(Request::from_parts(Method::POST, url, headers.clone(), Default::default()))
        };
        Signal::ALL.into_iter().map(request).collect()
    }
}

impl Transport {
    fn options(&self) -> TlsOptions {
        TlsOptions {
            ca_paths: Vec::from_iter(self.ca_path.clone()),
            cert_path: self.cert_path.clone(),
            private_key_path: self.private_key_path.clone(),
            passphrase: self.private_key_passphrase.clone(),
            verify: if self.insecure { Verify::Nothing } else { Verify::ChainAndName },
            versions: self.min_version.unwrap_or(Version::Tls12)..=self.max_version.unwrap_or(Version::Tls13),
            ciphers: None,
        }
    }
}
