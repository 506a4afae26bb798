//! The parameters of the `http` input.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::builtin::input::socket::{BACKLOG, max_connections};
use crate::config::{Seconds, Size};

/// Receives events in HTTP requests. The URL's path gives the tag, with a dot for each slash. The body is JSON,
/// MessagePack, NDJSON, a form with one of these, or the format of a `<parse>` section. `<transport tls>` enables
/// HTTPS.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The port to listen on.
    #[default(9880)]
    pub port: u16,
    /// The address to listen on.
    #[default("0.0.0.0")]
    pub bind: String,
    /// A larger body is answered with 413.
    #[default(Size::mib(32))]
    pub body_size_limit: Size,
    /// A gzip or deflate body that is larger after decompression is answered with 400.
    #[default(Size::mib(256))]
    pub decompression_size_limit: Size,
    /// A connection is closed after this long without data, between requests or inside one. At least one second.
    #[default(Seconds::new(10))]
    pub keepalive_timeout: Seconds,
    /// A prefix for the tag of every event. A dot separates the two.
    pub add_tag_prefix: Option<String>,
    /// Adds each header to the records, such as `User-Agent` as `HTTP_USER_AGENT`.
    pub add_http_headers: bool,
    /// Adds each query parameter to the records, such as `page-id` as `QUERY_PAGE_ID`.
    pub add_query_params: bool,
    /// Adds `REMOTE_ADDR` to the records: the first address in `X-Forwarded-For`, or else the client's.
    pub add_remote_addr: bool,
    /// The origins whose web pages may post, each with at most one `*`. A request without `Origin` is always accepted.
    pub cors_allow_origins: Option<Vec<String>>,
    /// Lets pages from `cors_allow_origins` send credentials. That list must not contain `*`.
    pub cors_allow_credentials: bool,
    /// Responds with a GIF of one pixel.
    pub respond_with_empty_img: bool,
    /// Responds with 204 instead of 200.
    pub use_204_response: bool,
    /// Logs a warning for requests that are refused.
    #[default(true)]
    pub dump_error_log: bool,
    /// The length of the kernel's queue of connections that are not accepted yet.
    #[default(BACKLOG)]
    pub backlog: u32,
    /// The maximum number of concurrent connections. Further clients wait. Not in Fluentd.
    #[default(max_connections())]
    pub max_connections: NonZeroUsize,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    pub _blocking_timeout: Option<Seconds>,
}

impl Params {
    pub fn timeout(&self) -> Duration {
        self.keepalive_timeout.0.max(Duration::from_secs(1))
    }
}
