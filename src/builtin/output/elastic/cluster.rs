//! Sends requests to a cluster: its hosts and credentials, and the failover to the next host when one is down.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Uri};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::endpoint::{self, non_empty};
use crate::config::{self, Pairs, Seconds, Secret};
use crate::event::Effort;
use crate::net::http::client::{self, Origin, Request, basic_authorization};
use crate::net::tls::{ClientOptions, Verify, Version};
use crate::plugin::http::{Reply, Sender, insert_header};
use crate::plugin::{Setup, WriteError};

const MAX_RESPONSE: usize = 32 << 20;

/// How the outputs for Elasticsearch and OpenSearch reach their cluster. These go into the output's own section.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The host, by default `localhost`.
    host: Option<Secret<String>>,
    /// The port for hosts that do not specify one.
    #[default(9200)]
    port: u16,
    /// A comma-separated list to use instead of `host`: `HOST`, `HOST:PORT`, or URLs with their own credentials and
    /// path. They are used round-robin, and a host that is down is skipped.
    hosts: Option<Secret<String>>,
    /// For how long a host that has failed is tried only after the others.
    #[default(Seconds::new(60))]
    resurrect_after: Seconds,
    /// The scheme for hosts that do not specify one.
    #[default(Scheme::Http)]
    scheme: Scheme,
    /// A prefix for the API's paths.
    path: Option<String>,
    /// The id of an Elastic Cloud deployment, to use instead of `host`.
    cloud_id: Option<String>,
    /// The credentials for `cloud_id`, as `USER:PASSWORD`.
    cloud_auth: Option<Secret<String>>,
    /// The user for basic authentication.
    user: Option<String>,
    /// The user's password.
    password: Option<Secret<String>>,
    /// An API key, as `ID:KEY` or in its encoded form.
    api_key: Option<Secret<String>>,
    /// Further headers.
    custom_headers: Option<Secret<Pairs<String>>>,
    /// The timeout for each step of a request.
    #[default(Seconds::new(30))]
    request_timeout: Seconds,
    /// Whether the server's certificate and name are checked.
    #[default(true)]
    ssl_verify: bool,
    /// Certificates that are trusted besides the system's.
    ca_file: Option<PathBuf>,
    /// The client's certificate.
    client_cert: Option<PathBuf>,
    /// The private key of `client_cert`.
    client_key: Option<PathBuf>,
    /// The passphrase of that key.
    client_key_pass: Option<Secret<String>>,
    /// The oldest version of TLS to use, by default 1.2.
    ssl_min_version: Option<Version>,
    /// The newest version of TLS to use, by default 1.3.
    ssl_max_version: Option<Version>,
    /// A cluster on AWS, for which each request is signed.
    endpoint: Option<endpoint::Params>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scheme {
    Http,
    Https,
}

struct Host {
    origin: Origin,
    /// Without a trailing slash.
    url: String,
    credentials: Option<HeaderValue>,
    failed_at: Mutex<Option<Instant>>,
}

pub struct Cluster {
    pub sender: Sender,
    hosts: Vec<Host>,
    headers: HeaderMap,
    cursor: AtomicUsize,
    resurrect_after: Duration,
}

/// A request for a path, which `Cluster::send` sends to one of the hosts.
pub fn request(method: Method, path: Uri, content_type: &'static str, body: Bytes) -> Request {
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    Request::from_parts(method, path, headers, body)
}

/// Removes the `%{…}` that the gem allows around a user or password with special characters.
fn unwrapped(text: &str) -> &str {
    text.strip_prefix("%{").and_then(|inner| inner.strip_suffix('}')).unwrap_or(text)
}

impl Params {
    fn host(&self, written: &str) -> Result<Host, String> {
        if written.contains("${") {
            return Err("placeholders in a host are not supported".into());
        }
        let scheme = if matches!(self.scheme, Scheme::Https) { "https" } else { "http" };
        let (own_scheme, rest) =
            written.split_once("://").map_or((None, written), |(scheme, rest)| (Some(scheme), rest));
        let (credentials, place) =
            rest.rsplit_once('@').map_or((None, rest), |(credentials, place)| (Some(credentials), place));
        let url = match own_scheme {
            Some(scheme) => format!("{scheme}://{place}"),
            None if place.parse::<std::net::Ipv6Addr>().is_ok() => format!("{scheme}://[{place}]:{}", self.port),
            None if place.rsplit(']').next().is_some_and(|end| end.contains(':')) => format!("{scheme}://{place}"),
            None => format!("{scheme}://{place}:{}", self.port),
        };
        let uri: Uri = url.parse().map_err(|_| "a host must be `HOST`, `HOST:PORT` or a URL")?;
        let origin = Origin::of(&uri)?;
        let path =
            Some(uri.path()).filter(|&path| path != "/").or(self.path.as_deref()).unwrap_or_default().trim_matches('/');
        let url = format!("{origin}/{path}").trim_end_matches('/').to_owned();
        url.parse::<Uri>().map_err(|_| "`path` cannot be a part of a URL")?;
        let credentials = credentials.map(|credentials| {
            let at = credentials.find("}:%{").map(|at| at + 1).or(credentials.find(':')).unwrap_or(credentials.len());
            let plain = |part: &str| match part.starts_with("%{") {
                true => unwrapped(part).into(),
                false => Vec::from_iter(percent_decode_str(part)),
            };
            basic_authorization(&plain(&credentials[..at]), &plain(credentials.get(at + 1..).unwrap_or_default()))
        });
        Ok(Host { origin, url, credentials, failed_at: Mutex::default() })
    }

    fn hosts(&self) -> Result<Vec<Host>, String> {
        if let Some(endpoint) = &self.endpoint {
            // A signed request must not go in clear only because the URL was copied without its scheme.
            let scheme = if endpoint.url.contains("://") { "" } else { "https://" };
            return Ok(vec![self.host(&format!("{scheme}{}", endpoint.url))?]);
        }
        if let Some(id) = self.cloud_id.as_ref().filter(|id| !id.is_empty()) {
            // The id is a name, a colon, and `DOMAIN[:PORT]$CLUSTER$KIBANA` in base64.
            let decoded = BASE64_STANDARD.decode(id.rsplit(':').next().unwrap_or_default()).unwrap_or_default();
            let parts = str::from_utf8(&decoded).ok().and_then(|text| text.split_once('$'));
            let (domain, rest) = parts.ok_or("`cloud_id` is not a valid Elastic Cloud id")?;
            return Ok(vec![self.host(&format!("https://{}.{domain}", rest.split('$').next().unwrap_or_default()))?]);
        }
        let listed = non_empty(&self.hosts).or(non_empty(&self.host)).unwrap_or("localhost");
        let hosts = listed.split(',').map(str::trim).filter(|host| !host.is_empty()).map(|host| self.host(host));
        Some(hosts.collect::<Result<Vec<_>, _>>()?).filter(|hosts| !hosts.is_empty()).ok_or("no host is named".into())
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in self.custom_headers.iter().flat_map(|headers| headers.expose().iter()) {
            insert_header(&mut headers, name, value)?;
        }
        if let Some(key) = non_empty(&self.api_key) {
            let key = if key.contains(':') { BASE64_STANDARD.encode(key) } else { key.into() };
            insert_header(&mut headers, "authorization", &format!("ApiKey {key}"))?;
        }
        let credentials = match (non_empty(&self.cloud_auth), &self.user, &self.password) {
            (Some(both), ..) => Some(both.split_once(':').ok_or("`cloud_auth` must be `USER:PASSWORD`")?),
            (None, Some(user), Some(password)) => Some((unwrapped(user), unwrapped(password.expose()))),
            (None, Some(user), None) if !user.is_empty() => return Err("`user` needs a `password`".into()),
            (None, ..) => None,
        };
        if let Some((user, password)) = credentials.filter(|(user, _)| !user.is_empty()) {
            headers.entry(header::AUTHORIZATION).or_insert(basic_authorization(user.as_bytes(), password.as_bytes()));
        }
        Ok(headers)
    }

    fn tls(&self) -> ClientOptions {
        let named = |path: &Option<PathBuf>| path.clone().filter(|path| !path.as_os_str().is_empty());
        ClientOptions {
            ca_paths: Vec::from_iter(named(&self.ca_file)),
            cert_path: named(&self.client_cert),
            private_key_path: named(&self.client_key),
            passphrase: self.client_key_pass.clone(),
            verify: if self.ssl_verify { Verify::ChainAndName } else { Verify::Nothing },
            versions: self.ssl_min_version.unwrap_or(Version::Tls12)..=self.ssl_max_version.unwrap_or(Version::Tls13),
            ciphers: None,
        }
    }
}

impl Cluster {
    pub fn read(setup: &Setup<'_>, request_size: usize, gzip: Option<Effort>) -> Result<Self, config::Error> {
        let section = setup.section();
        let params: Params = section.parse()?;
        let hosts =
            params.hosts().map_err(|why| section.error_at(if section.has("hosts") { "hosts" } else { "host" }, why))?;
        let tls = hosts.iter().any(|host| host.origin.is_https).then(|| params.tls());
        let has_tls_files =
            [&params.ca_file, &params.client_cert].iter().any(|path| path.as_ref().is_some_and(|path| path != ""));
        if tls.is_none() && has_tls_files && !section.has("scheme") {
            let error = section.error("a certificate is named, but nothing would be encrypted");
            return Err(error.with_help("add `scheme https`, or `scheme http` to send in clear").unsafe_in_fluentd());
        }
        let options = client::Options {
            connect_timeout: params.request_timeout.0,
            read_timeout: params.request_timeout.0,
            max_response_bytes: MAX_RESPONSE,
            tls: tls.unwrap_or_default(),
            ..client::Options::default()
        };
        let mut sender = Sender::new(setup, options)?.with_request_size(request_size);
        sender.gzip = gzip;
        let auth = params.endpoint.as_ref().map(endpoint::Params::auth).transpose();
        sender.auth = auth.map_err(|why| section.child("endpoint").unwrap_or(section).error(why))?;
        Ok(Self {
            sender,
            hosts,
            headers: params.headers().map_err(|why| section.error(why))?,
            cursor: AtomicUsize::new(0),
            resurrect_after: params.resurrect_after.0,
        })
    }

    /// Sends a request whose body is JSON or empty.
    pub async fn send_json(&self, method: Method, path: &str, body: String) -> Result<Reply, WriteError> {
        self.send(request(method, parse_url(path)?, "application/json", body.into())).await
    }

    pub async fn send(&self, Request(request): Request) -> Result<Reply, WriteError> {
        let cursor = self.cursor.fetch_add(1, Ordering::Relaxed);
        let mut last = Err(WriteError::Unreachable(String::new()));
        let mut hosts =
            Vec::from_iter(self.hosts.iter().cycle().skip(cursor % self.hosts.len()).take(self.hosts.len()));
        hosts.sort_by_cached_key(|host| host.failed_at.lock().filter(|time| time.elapsed() < self.resurrect_after));
        for host in hosts {
            let mut request = request.clone();
            *request.uri_mut() = parse_url(&format!("{}{}", host.url, request.uri()))?;
            request.headers_mut().extend(self.headers.clone());
            request.headers_mut().extend(host.credentials.clone().map(|value| (header::AUTHORIZATION, value)));
            last = self.sender.send(Request(request)).await.map_err(|error| WriteError::Unreachable(error.to_string()));
            let is_up = last.as_ref().is_ok_and(|answer| !matches!(answer.status(), 502..=504));
            *host.failed_at.lock() = (!is_up).then(Instant::now);
            if is_up {
                break;
            }
        }
        last
    }
}

fn parse_url(url: &str) -> Result<Uri, WriteError> {
    url.parse().map_err(|_| WriteError::Rejected("a name is too long for a URL".into()))
}
