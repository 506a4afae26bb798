//! The parameters of the `http` output.

use std::path::PathBuf;

use hyper::Method;
use hyper::header::{self, HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth;
use super::output::{ArrayItems, Http};
use super::url::UrlTemplate;
use crate::builtin::defaults;
use crate::config::{self, Pairs, Seconds, Secret, SectionReader, same_name};
use crate::net::http::client::{self, ProxyVariables};
use crate::net::tls::{ClientOptions, Verify, Version};
use crate::plugin::http::{Sender, StatusRules, insert_header, parse_header};
use crate::plugin::{Chunking, Destination, Plugin, Profile, Setup, Template};

/// A request's body is held in memory, so the chunks of a file buffer are as small as those of a memory buffer.
const CHUNK_LIMIT: u64 = 8 << 20;

/// Sends each chunk as the body of an HTTP request. Takes a `<format>`, by default `json`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The URL. It may hold placeholders for the chunk keys, whose values are percent-encoded.
    endpoint: String,
    /// The hosts that a placeholder in the URL's host may lead to.
    #[serde(default)]
    allowed_hosts: Vec<String>,
    /// The method of the requests.
    #[serde(default)]
    http_method: HttpMethod,
    /// `http://[USER:PASSWORD@]HOST:PORT`, or `""` for no proxy. By default `$http_proxy`, `$https_proxy` and
    /// `$no_proxy` decide. As in Fluentd, `$http_proxy` also applies to an `https` URL, unless `$https_proxy` is set.
    proxy: Option<Secret<String>>,
    /// The default follows from the format, such as `application/x-ndjson`.
    content_type: Option<String>,
    /// Send the records as one JSON array.
    #[serde(default)]
    json_array: bool,
    /// Further headers.
    headers: Option<Secret<Pairs<String>>>,
    /// Further headers, with placeholders for the chunk keys in their values.
    headers_from_placeholders: Option<Secret<Pairs<String>>>,
    /// How the body is compressed.
    #[serde(default)]
    compress: Compress,
    /// The timeout for each of connecting, a proxy's tunnel and the TLS handshake.
    #[serde(default = "default_timeout")]
    open_timeout: Seconds,
    /// The timeout for the server to accept more of a request, and then for its whole response.
    #[serde(default = "default_timeout")]
    read_timeout: Seconds,
    /// Has no effect: TLS sessions are not resumed.
    #[serde(rename = "ssl_timeout")]
    _ssl_timeout: Option<Seconds>,
    /// Keep connections open between chunks.
    #[serde(default)]
    reuse_connections: bool,
    /// Certificates that are trusted besides the system's.
    tls_ca_cert_path: Option<PathBuf>,
    /// The client's certificate, followed by any intermediate ones.
    tls_client_cert_path: Option<PathBuf>,
    /// The key of the client's certificate.
    tls_private_key_path: Option<PathBuf>,
    /// The passphrase of that key.
    tls_private_key_passphrase: Option<Secret<String>>,
    /// Whether the server's certificate and name are checked.
    #[serde(default)]
    tls_verify_mode: VerifyMode,
    /// The oldest version of TLS to use, by default 1.2.
    tls_version: Option<Version>,
    /// An OpenSSL cipher list.
    tls_ciphers: Option<String>,
    /// Give a chunk to the `<secondary>`, or keep it as a dead letter, after a status that is neither 2xx nor
    /// retryable. With `false` it is dropped.
    #[serde(default = "defaults::yes")]
    error_response_as_unrecoverable: bool,
    /// The statuses after which a chunk is retried. The retry waits for at least the time in a `Retry-After` header.
    #[serde(default = "default_retryable_codes")]
    retryable_response_codes: Vec<u16>,
    /// The credentials.
    auth: Option<auth::Params>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum HttpMethod {
    #[default]
    Post,
    Put,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compress {
    #[default]
    Text,
    Gzip,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum VerifyMode {
    None,
    #[default]
    Peer,
}

fn default_timeout() -> Seconds {
    Seconds::new(60)
}

fn default_retryable_codes() -> Vec<u16> {
    vec![408, 429, 502, 503, 504]
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "http";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        let format = setup.nested_type("format").unwrap_or("json");
        let mut formatter = setup.formatter(Some("json"))?;
        if self.json_array {
            if !same_name(format, "json") {
                return Err(section.error_at("json_array", "`json_array` needs the `json` format"));
            }
            formatter = Box::new(ArrayItems(formatter));
        }
        let profile = Profile { formatter: Some(formatter), chunk_limit_size: Some(CHUNK_LIMIT), ..Profile::default() };
        let chunking = setup.chunking(&profile)?;
        let url = UrlTemplate::new(&self.endpoint, self.allowed_hosts.clone(), &chunking);
        let url = url.map_err(|why| section.error_at("endpoint", why))?;
        if url.sample.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            setup.warn(
                section.error("the credentials in `endpoint` are not sent").with_help("put them in an <auth> section"),
            );
        }
        let auth = self.auth.as_ref().map(auth::Params::build).transpose();
        let mut sender = self.sender(setup, url.sample.scheme_str() == Some("https"))?;
        sender.auth = auth.map_err(|why| section.child("auth").unwrap_or(section).error_at("method", why))?;
        let is_text = self.type_of(format).is_some() && !same_name(format, "msgpack");
        let output = Http {
            sender,
            method: match self.http_method {
                HttpMethod::Post => Method::POST,
                HttpMethod::Put => Method::PUT,
            },
            url,
            headers: self.headers(section, format)?,
            header_templates: self.header_templates(section, &chunking)?,
            is_array: self.json_array,
            event_end: (is_text && !self.request_names_chunk()).then_some(if self.json_array { b"\n," } else { b"\n" }),
            rules: StatusRules {
                retryable: self.retryable_response_codes,
                drops_refused: !self.error_response_as_unrecoverable,
            },
        };
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

impl Params {
    fn sender(&self, setup: &Setup<'_>, is_https: bool) -> Result<Sender, config::Error> {
        let options = client::Options {
            connect_timeout: self.open_timeout.0,
            read_timeout: self.read_timeout.0,
            keep_alive: self.reuse_connections,
            proxy: self.proxy.as_ref().map(|url| url.expose().clone()),
            proxy_variables: ProxyVariables::HttpAsFallback,
            tls: if is_https { self.tls() } else { ClientOptions::default() },
            ..client::Options::default()
        };
        // A chunk is one request, unless the server refuses that as too large.
        Ok(Sender::new(setup, options)?.with_request_size(usize::MAX).with_gzip(self.compress == Compress::Gzip))
    }

    /// Whether the server may take a second request for a chunk as a replacement or a duplicate of the first.
    fn request_names_chunk(&self) -> bool {
        let headers = self.headers_from_placeholders.iter().flat_map(|headers| headers.expose().iter());
        let mut templates = headers.map(|(_, value)| value).chain([&self.endpoint]);
        matches!(self.http_method, HttpMethod::Put) || templates.any(|text| text.contains("${chunk_id}"))
    }

    fn tls(&self) -> ClientOptions {
        ClientOptions {
            ca_paths: Vec::from_iter(self.tls_ca_cert_path.clone()),
            cert_path: self.tls_client_cert_path.clone(),
            private_key_path: self.tls_private_key_path.clone(),
            passphrase: self.tls_private_key_passphrase.clone(),
            verify: match self.tls_verify_mode {
                VerifyMode::None => Verify::Nothing,
                VerifyMode::Peer => Verify::ChainAndName,
            },
            versions: self.tls_version.unwrap_or(Version::Tls12)..=Version::Tls13,
            ciphers: self.tls_ciphers.clone(),
        }
    }

    /// The headers that are the same for every chunk.
    fn headers(&self, section: SectionReader<'_>, format: &str) -> Result<HeaderMap, config::Error> {
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.iter().flat_map(|headers| headers.expose().iter()) {
            insert_header(&mut headers, name, value).map_err(|why| section.error_at("headers", why))?;
        }
        let unknown = || section.error(format!("the format `{format}` needs a `content_type`"));
        let content_type = self.content_type.as_deref().or_else(|| self.type_of(format)).ok_or_else(unknown)?;
        insert_header(&mut headers, "Content-Type", content_type)
            .map_err(|why| section.error_at("content_type", why))?;
        Ok(headers)
    }

    fn type_of(&self, format: &str) -> Option<&'static str> {
        let types: [(&[&str], _); 5] = [
            (&["json"], if self.json_array { "application/json" } else { "application/x-ndjson" }),
            (&["csv"], "text/csv"),
            (&["tsv", "ltsv"], "text/tab-separated-values"),
            (&["msgpack"], "application/x-msgpack"),
            (&["out_file", "single_value", "stdout", "hash", "hostname_and_message"], "text/plain"),
        ];
        types.into_iter().find(|(names, _)| names.iter().any(|name| same_name(name, format))).map(|(_, found)| found)
    }

    fn header_templates(
        &self,
        section: SectionReader<'_>,
        chunking: &Chunking,
    ) -> Result<Vec<(HeaderName, Template)>, config::Error> {
        let mut templates = Vec::new();
        for (name, value) in self.headers_from_placeholders.iter().flat_map(|headers| headers.expose().iter()) {
            let refusal = |why| section.error_at("headers_from_placeholders", why);
            let (header, _) = parse_header(name, value).map_err(refusal)?;
            // A template's own error would quote the value, which may hold a token.
            let template = Template::with_percent_escapes(value, chunking)
                .map_err(|_| refusal(format!("the header `{name}` has a placeholder that is not a chunk key")))?;
            let is_taken = header == header::CONTENT_TYPE
                || header == header::CONTENT_ENCODING && self.compress == Compress::Gzip
                || header == header::AUTHORIZATION && self.auth.is_some();
            if !is_taken {
                templates.push((header, template));
            }
        }
        Ok(templates)
    }
}
