//! The parameters from which every HTTP client is built.

use std::time::Duration;

use crate::net::tls::ClientOptions;

/// The parameters of a [`Client`](crate::plugin::http::Client). Start from the default, and assign to the fields.
#[derive(Clone)]
pub struct Options {
    /// The timeout for each of connecting, opening a proxy's tunnel and the TLS handshake. The default is 60 s.
    pub connect_timeout: Duration,
    /// The timeout for the server to accept more of the request, and then for the whole response. The default is 60 s.
    pub read_timeout: Duration,
    /// A longer response body is truncated. The default is 1 MiB.
    pub max_response_bytes: usize,
    /// Whether connections are reused. The default is true.
    pub keep_alive: bool,
    /// `[http://][USER:PASSWORD@]HOST[:PORT]`, or an empty string for no proxy. By default the environment variables
    /// `http_proxy`, `https_proxy` and `no_proxy` decide, and loopback and link-local addresses are reached directly.
    pub proxy: Option<String>,
    /// The certificates for `https` URLs.
    pub tls: ClientOptions,
    pub(crate) proxy_variables: ProxyVariables,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(60),
            read_timeout: Duration::from_secs(60),
            max_response_bytes: 1 << 20,
            keep_alive: true,
            proxy: None,
            tls: ClientOptions::default(),
            proxy_variables: ProxyVariables::ByScheme,
        }
    }
}

/// Which environment variable names the proxy for a URL.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProxyVariables {
    /// `http_proxy` for `http` URLs, and `https_proxy` for `https` URLs.
    ByScheme,
    /// Like `ByScheme`, but `http_proxy` also applies to `https` URLs if `https_proxy` is not set.
    HttpAsFallback,
    /// `http` URLs get no proxy.
    HttpsOnly,
}

/// Why a client cannot be built. The message never quotes a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OptionsError {
    /// `proxy` is not the URL of an HTTP proxy.
    #[error("the proxy is not valid: {0}")]
    Proxy(String),
    /// A certificate, a key or another part of `tls` cannot be used.
    #[error("{0}")]
    Tls(String),
}
