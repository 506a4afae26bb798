//! The parameters of the `loki` output.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LineRules, Loki};
use crate::config::{self, Pairs, Secret};
use crate::event::Accessor;
use crate::net::http::client::{ProxyVariables, basic_authorization};
use crate::net::tls::Version;
use crate::plugin::http::{Options, Request, Sender, TlsOptions, Verify};
use crate::plugin::{Destination, Flat, Plugin, Profile, Setup};
use crate::{disk, metrics};

/// A request above Loki's limit for a burst would get 429 for ever.
const REQUEST_SIZE: usize = 1 << 20;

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
            tenant: (!self.tenant.is_empty()).then(|| setup.template("tenant", &self.tenant, &profile)).transpose()?,
            tenant_varies: self.tenant.contains("${"),
            removed: labels.iter().map(|(_, field)| field).chain(&self.remove_keys).cloned().collect(),
            labels,
            extra_labels: self.extra_labels,
            has_pod_labels: self.extract_kubernetes_labels,
            rules: LineRules {
                remove_keys: self.remove_keys,
                drop_single_key: self.drop_single_key,
                is_json: self.line_format == LineFormat::Json,
            }
            .into(),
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
}
