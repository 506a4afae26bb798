//! The messages of OTLP 1.9: the number, the JSON name and the type of each field.

use super::signal::Signal;
use super::wire::WireType;

/// The most fields that a message has.
pub const MAX_FIELDS: usize = 16;

pub struct Field(pub u32, pub &'static str, pub Label, pub Kind);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// Zero and the empty string are the same as no value.
    Plain,
    Optional,
    /// Optional, and excludes the message's other fields with this label.
    OneOf,
    Repeated,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    Int32,
    Sint32,
    Uint32,
    Fixed32,
    Int64,
    Uint64,
    Fixed64,
    Sfixed64,
    Double,
    Enum(&'static Names),
    Text,
    Bytes,
    /// The bytes of a trace id or a span id.
    Id,
    Nested(Message),
}

impl Kind {
    pub fn wire_type(self) -> WireType {
        match self {
            Self::Fixed32 => WireType::Fixed32,
            Self::Fixed64 | Self::Sfixed64 | Self::Double => WireType::Fixed64,
            Self::Text | Self::Bytes | Self::Id | Self::Nested(_) => WireType::Delimited,
            _ => WireType::Varint,
        }
    }
}

/// The names of an enum's values, from 0 up.
pub struct Names {
    pub prefix: &'static str,
    pub suffixes: &'static [&'static str],
}

const SEVERITY: Names = Names {
    prefix: "SEVERITY_NUMBER_",
    suffixes: &[
        "UNSPECIFIED",
        "TRACE",
        "TRACE2",
        "TRACE3",
        "TRACE4",
        "DEBUG",
        "DEBUG2",
        "DEBUG3",
        "DEBUG4",
        "INFO",
        "INFO2",
        "INFO3",
        "INFO4",
        "WARN",
        "WARN2",
        "WARN3",
        "WARN4",
        "ERROR",
        "ERROR2",
        "ERROR3",
        "ERROR4",
        "FATAL",
        "FATAL2",
        "FATAL3",
        "FATAL4",
    ],
};
const SPAN_KIND: Names =
    Names { prefix: "SPAN_KIND_", suffixes: &["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"] };
const STATUS_CODE: Names = Names { prefix: "STATUS_CODE_", suffixes: &["UNSET", "OK", "ERROR"] };
const TEMPORALITY: Names =
    Names { prefix: "AGGREGATION_TEMPORALITY_", suffixes: &["UNSPECIFIED", "DELTA", "CUMULATIVE"] };

#[derive(Clone, Copy)]
pub enum Message {
    Request(Signal),
    Response,
    PartialSuccess,
    RpcStatus,
    AnyValue,
    ArrayValue,
    KeyValueList,
    KeyValue,
    Scope,
    Resource,
    EntityRef,
    ResourceLogs,
    ScopeLogs,
    LogRecord,
    ResourceSpans,
    ScopeSpans,
    Span,
    SpanEvent,
    SpanLink,
    SpanStatus,
    ResourceMetrics,
    ScopeMetrics,
    Metric,
    Gauge,
    Sum,
    Histogram,
    ExponentialHistogram,
    Summary,
    NumberPoint,
    HistogramPoint,
    ExponentialPoint,
    Buckets,
    SummaryPoint,
    Quantile,
    Exemplar,
}

impl Message {
    /// The fields in the order of their numbers, in which JSON has them.
    pub fn fields(self) -> &'static [Field] {
        use Kind::*;
        use Label::*;
        match self {
            Self::Request(Signal::Logs) => &[Field(1, "resourceLogs", Repeated, Nested(Self::ResourceLogs))],
            Self::Request(Signal::Metrics) => &[Field(1, "resourceMetrics", Repeated, Nested(Self::ResourceMetrics))],
            Self::Request(Signal::Traces) => &[Field(1, "resourceSpans", Repeated, Nested(Self::ResourceSpans))],
            Self::Response => &[Field(1, "partialSuccess", Optional, Nested(Self::PartialSuccess))],
            // The signals differ only in the name of the count.
            Self::PartialSuccess => &[
                Field(1, "rejectedLogRecords", Plain, Int64),
                Field(1, "rejectedDataPoints", Plain, Int64),
                Field(1, "rejectedSpans", Plain, Int64),
                Field(2, "errorMessage", Plain, Text),
            ],
            Self::RpcStatus => &[Field(1, "code", Plain, Int32), Field(2, "message", Plain, Text)],
            Self::AnyValue => &[
                Field(1, "stringValue", OneOf, Text),
                Field(2, "boolValue", OneOf, Bool),
                Field(3, "intValue", OneOf, Int64),
                Field(4, "doubleValue", OneOf, Double),
                Field(5, "arrayValue", OneOf, Nested(Self::ArrayValue)),
                Field(6, "kvlistValue", OneOf, Nested(Self::KeyValueList)),
                Field(7, "bytesValue", OneOf, Bytes),
            ],
            Self::ArrayValue => &[Field(1, "values", Repeated, Nested(Self::AnyValue))],
            Self::KeyValueList => &[Field(1, "values", Repeated, Nested(Self::KeyValue))],
            Self::KeyValue => &[Field(1, "key", Plain, Text), Field(2, "value", Optional, Nested(Self::AnyValue))],
            Self::Scope => &[
                Field(1, "name", Plain, Text),
                Field(2, "version", Plain, Text),
                Field(3, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(4, "droppedAttributesCount", Plain, Uint32),
            ],
            Self::Resource => &[
                Field(1, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(2, "droppedAttributesCount", Plain, Uint32),
                Field(3, "entityRefs", Repeated, Nested(Self::EntityRef)),
            ],
            Self::EntityRef => &[
                Field(1, "schemaUrl", Plain, Text),
                Field(2, "type", Plain, Text),
                Field(3, "idKeys", Repeated, Text),
                Field(4, "descriptionKeys", Repeated, Text),
            ],
            Self::ResourceLogs => &[
                Field(1, "resource", Optional, Nested(Self::Resource)),
                Field(2, "scopeLogs", Repeated, Nested(Self::ScopeLogs)),
                Field(3, "schemaUrl", Plain, Text),
            ],
            Self::ScopeLogs => &[
                Field(1, "scope", Optional, Nested(Self::Scope)),
                Field(2, "logRecords", Repeated, Nested(Self::LogRecord)),
                Field(3, "schemaUrl", Plain, Text),
            ],
            Self::LogRecord => &[
                Field(1, "timeUnixNano", Plain, Fixed64),
                Field(2, "severityNumber", Plain, Enum(&SEVERITY)),
                Field(3, "severityText", Plain, Text),
                Field(5, "body", Optional, Nested(Self::AnyValue)),
                Field(6, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(7, "droppedAttributesCount", Plain, Uint32),
                Field(8, "flags", Plain, Fixed32),
                Field(9, "traceId", Plain, Id),
                Field(10, "spanId", Plain, Id),
                Field(11, "observedTimeUnixNano", Plain, Fixed64),
                Field(12, "eventName", Plain, Text),
            ],
            Self::ResourceSpans => &[
                Field(1, "resource", Optional, Nested(Self::Resource)),
                Field(2, "scopeSpans", Repeated, Nested(Self::ScopeSpans)),
                Field(3, "schemaUrl", Plain, Text),
            ],
            Self::ScopeSpans => &[
                Field(1, "scope", Optional, Nested(Self::Scope)),
                Field(2, "spans", Repeated, Nested(Self::Span)),
                Field(3, "schemaUrl", Plain, Text),
            ],
            Self::Span => &[
                Field(1, "traceId", Plain, Id),
                Field(2, "spanId", Plain, Id),
                Field(3, "traceState", Plain, Text),
                Field(4, "parentSpanId", Plain, Id),
                Field(5, "name", Plain, Text),
                Field(6, "kind", Plain, Enum(&SPAN_KIND)),
                Field(7, "startTimeUnixNano", Plain, Fixed64),
                Field(8, "endTimeUnixNano", Plain, Fixed64),
                Field(9, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(10, "droppedAttributesCount", Plain, Uint32),
                Field(11, "events", Repeated, Nested(Self::SpanEvent)),
                Field(12, "droppedEventsCount", Plain, Uint32),
                Field(13, "links", Repeated, Nested(Self::SpanLink)),
                Field(14, "droppedLinksCount", Plain, Uint32),
                Field(15, "status", Optional, Nested(Self::SpanStatus)),
                Field(16, "flags", Plain, Fixed32),
            ],
            Self::SpanEvent => &[
                Field(1, "timeUnixNano", Plain, Fixed64),
                Field(2, "name", Plain, Text),
                Field(3, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(4, "droppedAttributesCount", Plain, Uint32),
            ],
            Self::SpanLink => &[
                Field(1, "traceId", Plain, Id),
                Field(2, "spanId", Plain, Id),
                Field(3, "traceState", Plain, Text),
                Field(4, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(5, "droppedAttributesCount", Plain, Uint32),
                Field(6, "flags", Plain, Fixed32),
            ],
            Self::SpanStatus => &[Field(2, "message", Plain, Text), Field(3, "code", Plain, Enum(&STATUS_CODE))],
            Self::ResourceMetrics => &[
                Field(1, "resource", Optional, Nested(Self::Resource)),
                Field(2, "scopeMetrics", Repeated, Nested(Self::ScopeMetrics)),
                Field(3, "schemaUrl", Plain, Text),
            ],
            Self::ScopeMetrics => &[
                Field(1, "scope", Optional, Nested(Self::Scope)),
                Field(2, "metrics", Repeated, Nested(Self::Metric)),
                Field(3, "schemaUrl", Plain, Text),
            ],
            Self::Metric => &[
                Field(1, "name", Plain, Text),
                Field(2, "description", Plain, Text),
                Field(3, "unit", Plain, Text),
                Field(5, "gauge", OneOf, Nested(Self::Gauge)),
                Field(7, "sum", OneOf, Nested(Self::Sum)),
                Field(9, "histogram", OneOf, Nested(Self::Histogram)),
                Field(10, "exponentialHistogram", OneOf, Nested(Self::ExponentialHistogram)),
                Field(11, "summary", OneOf, Nested(Self::Summary)),
                Field(12, "metadata", Repeated, Nested(Self::KeyValue)),
            ],
            Self::Gauge => &[Field(1, "dataPoints", Repeated, Nested(Self::NumberPoint))],
            Self::Sum => &[
                Field(1, "dataPoints", Repeated, Nested(Self::NumberPoint)),
                Field(2, "aggregationTemporality", Plain, Enum(&TEMPORALITY)),
                Field(3, "isMonotonic", Plain, Bool),
            ],
            Self::Histogram => &[
                Field(1, "dataPoints", Repeated, Nested(Self::HistogramPoint)),
                Field(2, "aggregationTemporality", Plain, Enum(&TEMPORALITY)),
            ],
            Self::ExponentialHistogram => &[
                Field(1, "dataPoints", Repeated, Nested(Self::ExponentialPoint)),
                Field(2, "aggregationTemporality", Plain, Enum(&TEMPORALITY)),
            ],
            Self::Summary => &[Field(1, "dataPoints", Repeated, Nested(Self::SummaryPoint))],
            Self::NumberPoint => &[
                Field(2, "startTimeUnixNano", Plain, Fixed64),
                Field(3, "timeUnixNano", Plain, Fixed64),
                Field(4, "asDouble", OneOf, Double),
                Field(5, "exemplars", Repeated, Nested(Self::Exemplar)),
                Field(6, "asInt", OneOf, Sfixed64),
                Field(7, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(8, "flags", Plain, Uint32),
            ],
            Self::HistogramPoint => &[
                Field(2, "startTimeUnixNano", Plain, Fixed64),
                Field(3, "timeUnixNano", Plain, Fixed64),
                Field(4, "count", Plain, Fixed64),
                Field(5, "sum", Optional, Double),
                Field(6, "bucketCounts", Repeated, Fixed64),
                Field(7, "explicitBounds", Repeated, Double),
                Field(8, "exemplars", Repeated, Nested(Self::Exemplar)),
                Field(9, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(10, "flags", Plain, Uint32),
                Field(11, "min", Optional, Double),
                Field(12, "max", Optional, Double),
            ],
            Self::ExponentialPoint => &[
                Field(1, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(2, "startTimeUnixNano", Plain, Fixed64),
                Field(3, "timeUnixNano", Plain, Fixed64),
                Field(4, "count", Plain, Fixed64),
                Field(5, "sum", Optional, Double),
                Field(6, "scale", Plain, Sint32),
                Field(7, "zeroCount", Plain, Fixed64),
                Field(8, "positive", Optional, Nested(Self::Buckets)),
                Field(9, "negative", Optional, Nested(Self::Buckets)),
                Field(10, "flags", Plain, Uint32),
                Field(11, "exemplars", Repeated, Nested(Self::Exemplar)),
                Field(12, "min", Optional, Double),
                Field(13, "max", Optional, Double),
                Field(14, "zeroThreshold", Plain, Double),
            ],
            Self::Buckets => &[Field(1, "offset", Plain, Sint32), Field(2, "bucketCounts", Repeated, Uint64)],
            Self::SummaryPoint => &[
                Field(2, "startTimeUnixNano", Plain, Fixed64),
                Field(3, "timeUnixNano", Plain, Fixed64),
                Field(4, "count", Plain, Fixed64),
                Field(5, "sum", Plain, Double),
                Field(6, "quantileValues", Repeated, Nested(Self::Quantile)),
                Field(7, "attributes", Repeated, Nested(Self::KeyValue)),
                Field(8, "flags", Plain, Uint32),
            ],
            Self::Quantile => &[Field(1, "quantile", Plain, Double), Field(2, "value", Plain, Double)],
            Self::Exemplar => &[
                Field(2, "timeUnixNano", Plain, Fixed64),
                Field(3, "asDouble", OneOf, Double),
                Field(4, "spanId", Plain, Id),
                Field(5, "traceId", Plain, Id),
                Field(6, "asInt", OneOf, Sfixed64),
                Field(7, "filteredAttributes", Repeated, Nested(Self::KeyValue)),
            ],
        }
    }
}
