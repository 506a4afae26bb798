//! The parameters of `kubernetes_metadata`, and the connection to the API server that they describe.

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::config;
use crate::net::http::client::{Client, Options};
use crate::net::kubernetes::{Api, Backoff};
use crate::net::tls::{ClientOptions, Verify};
use crate::plugin::Setup;

/// Enough for a page of pods that each have the most annotations that the API allows.
const MAX_RESPONSE_BYTES: usize = 12 << 20;
const MAX_SECONDS: u64 = 86_400;

/// Adds the fields `kubernetes` and `docker` to a container's lines: the names in the log file's name, and the labels
/// and other facts that the API server has of its pod and namespace.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The API server, as in `https://HOST:PORT/api`. By default the variables `KUBERNETES_SERVICE_HOST` and
    /// `KUBERNETES_SERVICE_PORT` name it. Without a server, only the names in the tag are added.
    pub(super) kubernetes_url: Option<String>,
    /// The version in the API's paths.
    #[serde(rename = "apiVersion")]
    #[default = "v1"]
    api_version: String,
    /// The folder with the service account's `token` and `ca.crt`.
    #[default = "/var/run/secrets/kubernetes.io/serviceaccount"]
    secret_dir: String,
    /// The file with the token, if it is not the service account's. It is read for each request.
    bearer_token_file: Option<String>,
    /// A PEM file with the server's authority, if it is not the service account's.
    ca_file: Option<String>,
    /// A PEM file with a client certificate.
    client_cert: Option<String>,
    /// The private key of that certificate.
    client_key: Option<String>,
    /// Verify the server's certificate.
    #[default = true]
    verify_ssl: bool,
    /// The timeout for connecting, in seconds.
    #[default = 3]
    open_timeout: u64,
    /// The timeout for an answer, in seconds. A new container's lines wait at most for both timeouts.
    #[default = 10]
    read_timeout: u64,
    /// Watch the pods of the node that the variable `K8S_NODE_NAME` names, and their namespaces.
    #[default = true]
    pub(super) watch: bool,
    /// The seconds before a failed watch is tried again.
    #[default = 1]
    watch_retry_interval: u64,
    /// Each further failure multiplies that wait by this, up to ten seconds.
    #[default = 2]
    watch_retry_exponential_backoff_base: u32,
    /// After this many seconds, a pod in use is looked up again, and a deleted pod whose logs are read is forgotten. A
    /// negative number means never.
    #[default = 3600]
    cache_ttl: i64,
    /// The most deleted pods that are remembered after their logs are read.
    #[default = 1000]
    pub(super) cache_size: usize,
    /// A regex for the tag, with the groups `namespace`, `pod_name`, `container_name`, and `docker_id` or `pod_uuid`.
    /// The default reads the names of the files in `/var/log/containers` and `/var/log/pods`.
    pub(super) tag_to_kubernetes_name_regexp: Option<String>,
    /// Take the container's names from a record's own `kubernetes` and `docker` fields. By default this is done only if
    /// the tag names no container, so that a pod cannot pass its lines off as another's.
    pub(super) lookup_from_k8s_field: Option<bool>,
    /// Regexes for the annotations to add. By default none are added.
    pub(super) annotation_match: Vec<String>,
    /// Leave out the labels of pods and namespaces.
    pub(super) skip_labels: bool,
    /// Leave out the labels of pods.
    pub(super) skip_pod_labels: bool,
    /// Leave out the labels of namespaces.
    pub(super) skip_namespace_labels: bool,
    /// Leave out `container_image` and `container_image_id`.
    pub(super) skip_container_metadata: bool,
    /// Leave out `master_url`.
    pub(super) skip_master_url: bool,
    /// Leave out all but the name of the namespace, and ask the server for no namespace.
    pub(super) skip_namespace_metadata: bool,
    /// Add the kinds and names of the pod's owners as `ownerrefs`.
    pub(super) include_ownerrefs_metadata: bool,
    /// Mark a line as an orphan if the server knows neither its pod nor its namespace.
    #[default = true]
    pub(super) allow_orphans: bool,
    /// An orphan's `namespace_name`. Its own is kept in `orphaned_namespace`.
    #[default = ".orphaned"]
    pub(super) orphaned_namespace_name: String,
    /// An orphan's `namespace_id`.
    #[default = "orphaned"]
    pub(super) orphaned_namespace_id: String,
    /// Has no effect: a watch is tried again for as long as the agent runs.
    #[serde(rename = "watch_retry_max_times")]
    _watch_retry_max_times: Option<i64>,
    /// Has no effect: any certificate in `ca_file` is trusted, also an intermediate one.
    #[serde(rename = "ssl_partial_chain")]
    _ssl_partial_chain: Option<bool>,
    /// Has no effect: `tailfwd status` shows the filter's counts and failures.
    #[serde(rename = "stats_interval")]
    _stats_interval: Option<i64>,
    /// Has no effect.
    #[serde(rename = "ignore_nil")]
    _ignore_nil: Option<String>,
}

impl Params {
    pub(super) fn url(&self) -> Option<String> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let of_service = || {
            let host = variable("KUBERNETES_SERVICE_HOST")?;
            let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
            Some(format!("https://{host}:{}/api", variable("KUBERNETES_SERVICE_PORT")?))
        };
        self.kubernetes_url.clone().or_else(of_service).filter(|url| !url.is_empty())
    }

    pub(super) fn api(&self, url: &str, setup: &Setup<'_>) -> Result<Api, config::Error> {
        let path = |text: &Option<String>| text.as_ref().filter(|text| !text.is_empty()).map(PathBuf::from);
        let secret = |name| Some(PathBuf::from(&self.secret_dir).join(name)).filter(|path| path.exists());
        if setup.section().has("secret_dir") && secret("token").is_none() && self.bearer_token_file.is_none() {
            setup.warn(setup.error_at("secret_dir", "this folder has no file `token`"));
        }
        let tls = ClientOptions {
            ca_paths: path(&self.ca_file).or_else(|| secret("ca.crt")).into_iter().collect(),
            cert_path: path(&self.client_cert),
            private_key_path: path(&self.client_key),
            verify: if self.verify_ssl { Verify::ChainAndName } else { Verify::Nothing },
            ..ClientOptions::default()
        };
        let options = Options {
            connect_timeout: seconds(self.open_timeout),
            read_timeout: seconds(self.read_timeout),
            max_response_bytes: MAX_RESPONSE_BYTES,
            // A proxy in the environment is for the outputs. The gem uses none either.
            proxy: Some(String::new()),
            tls,
            ..Options::default()
        };
        let client = Client::new(options).map_err(|error| setup.section().error(error))?;
        let token_file = path(&self.bearer_token_file).or_else(|| secret("token"));
        Api::new(client, url, &self.api_version, token_file).map_err(|why| setup.error_at("kubernetes_url", why))
    }

    pub(super) fn lookup_timeout(&self) -> Duration {
        seconds(self.open_timeout) + seconds(self.read_timeout)
    }

    pub(super) fn backoff(&self) -> Backoff {
        Backoff { first: seconds(self.watch_retry_interval), base: self.watch_retry_exponential_backoff_base }
    }

    pub(super) fn ttl(&self) -> Duration {
        self.cache_ttl.try_into().map_or(Duration::MAX, Duration::from_secs)
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count.clamp(1, MAX_SECONDS))
}
