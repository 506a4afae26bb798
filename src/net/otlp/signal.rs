//! The kinds of telemetry and the two encodings, with their names in URLs, headers and records.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Logs,
    Metrics,
    Traces,
}

impl Signal {
    /// In the order of `as usize`.
    pub const ALL: [Self; 3] = [Self::Logs, Self::Metrics, Self::Traces];

    pub fn name(self) -> &'static str {
        ["logs", "metrics", "traces"][self as usize]
    }

    pub fn path(self) -> &'static str {
        ["/v1/logs", "/v1/metrics", "/v1/traces"][self as usize]
    }

    /// The `type` of a record whose `message` is a whole request.
    pub fn record_type(self) -> &'static str {
        ["opentelemetry_logs", "opentelemetry_metrics", "opentelemetry_traces"][self as usize]
    }

    pub fn of_path(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|signal| signal.path() == path)
    }

    #[inline]
    pub fn of_record_type(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|signal| signal.record_type().as_bytes() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// Case and parameters such as `charset` are ignored.
    pub fn of_content_type(header: &[u8]) -> Option<Self> {
        let name = header.split(|&byte| byte == b';').next()?.trim_ascii();
        [Self::Protobuf, Self::Json]
            .into_iter()
            .find(|known| name.eq_ignore_ascii_case(known.content_type().as_bytes()))
    }
}
