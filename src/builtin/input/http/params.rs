//! The parameters of the `http` input.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::input::socket::{BACKLOG, max_connections};
use crate::config::{Seconds, Size};

/// Receives events in HTTP requests. The path gives the tag, with a dot for each slash. The body is JSON, MessagePack,
/// lines of JSON, a form that holds one of them, or what a `<parse>` section reads. `<transport tls>` makes it HTTPS.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The port to listen on.
    pub port: u16,
    /// The address to listen on.
    pub bind: String,
    /// A larger body is answered with 413.
    pub body_size_limit: Size,
    /// A gzip or deflate body that unpacks to more is answered with 400.
    pub decompression_size_limit: Size,
    /// A client that is silent this long, between requests or inside one, loses its connection. One second at least.
    pub keepalive_timeout: Seconds,
    /// Goes before the tag of every event, with a dot.
    pub add_tag_prefix: Option<String>,
    /// Adds each header to the records, such as `User-Agent` as `HTTP_USER_AGENT`.
    pub add_http_headers: bool,
    /// Adds each query parameter to the records, such as `page-id` as `QUERY_PAGE_ID`.
    pub add_query_params: bool,
    /// Adds `REMOTE_ADDR` to the records: the first address in `X-Forwarded-For`, or else the client's.
    pub add_remote_addr: bool,
    /// The origins whose pages may post, each with at most one `*`. A request without an `Origin` is always taken.
    pub cors_allow_origins: Option<Vec<String>>,
    /// Lets those pages send credentials. It needs origins other than `*`.
    pub cors_allow_credentials: bool,
    /// Answer with a GIF of one pixel.
    pub respond_with_empty_img: bool,
    /// Answer with 204 instead of 200.
    pub use_204_response: bool,
    /// Log a warning for requests that are refused.
    pub dump_error_log: bool,
    /// How many connections the kernel holds until they are accepted.
    pub backlog: u32,
    /// How many connections are served at once. Further ones wait. Not in Fluentd.
    pub max_connections: NonZeroUsize,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    pub _blocking_timeout: Option<Seconds>,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            port: 9880,
            bind: "0.0.0.0".into(),
            body_size_limit: Size::mib(32),
            decompression_size_limit: Size::mib(256),
            keepalive_timeout: Seconds::new(10),
            add_tag_prefix: None,
            add_http_headers: false,
            add_query_params: false,
            add_remote_addr: false,
            cors_allow_origins: None,
            cors_allow_credentials: false,
            respond_with_empty_img: false,
            use_204_response: false,
            dump_error_log: true,
            backlog: BACKLOG,
            max_connections: max_connections(),
            _blocking_timeout: None,
        }
    }
}

impl Params {
    pub fn patience(&self) -> Duration {
        self.keepalive_timeout.0.max(Duration::from_secs(1))
    }
}
