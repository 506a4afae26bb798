//! The parameters of `concat`, and the join mode that they select.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Seconds, Size};
use crate::text::{Matcher, Regex};

/// Joins one field of successive events into one event. It needs exactly one way to detect the end of a record:
/// `n_lines`, the `multiline_` patterns, `partial_key`, `use_partial_metadata` or `use_partial_cri_logtag`.
///
/// No buffered line is lost. A tailed file's position does not advance past such a line, and lines from a network
/// sender are saved in the state folder before they are acknowledged. A shutdown saves the unfinished records, and the
/// next start continues them.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The field to join. Events without it pass unchanged.
    pub(super) key: String,
    /// The text between the joined lines.
    #[serde(default = "newline")]
    pub(super) separator: String,
    /// The number of lines in a record.
    n_lines: Option<usize>,
    /// Matches a record's first line.
    multiline_start_regexp: Option<Regex>,
    /// Matches a record's last line.
    multiline_end_regexp: Option<Regex>,
    /// Matches the lines in between. Any other line ends the record, and is passed on as a separate event.
    continuous_line_regexp: Option<Regex>,
    /// The field that separates streams of one tag, such as `container_id`. Without it, each tailed file is a stream.
    pub(super) stream_identity_key: Option<String>,
    /// The timeout for a record's next line. It does not run while a tailed file has unread lines, as under
    /// backpressure. 0 means no timeout.
    #[serde(default = "default_flush_interval")]
    pub(super) flush_interval: Seconds,
    /// The label for records that have timed out. By default they go to `@ERROR` or, if that label does not exist, to
    /// the next filter.
    pub(super) timeout_label: Option<String>,
    /// Give a record the time of its first line, and not of the line that ended it.
    #[serde(default)]
    pub(super) use_first_timestamp: bool,
    /// The field that marks a line as to be continued.
    partial_key: Option<String>,
    /// The value of `partial_key` that marks a line as to be continued.
    partial_value: Option<String>,
    /// Keep `partial_key`, or `partial_cri_logtag_key`, in the joined record.
    #[serde(default)]
    keep_partial_key: bool,
    /// Join the parts into which Docker splits a long line.
    #[serde(default)]
    use_partial_metadata: bool,
    /// The Docker log driver that wrote the metadata fields of those parts.
    #[serde(default)]
    partial_metadata_format: Driver,
    /// Keep Docker's metadata fields in the joined record.
    #[serde(default)]
    keep_partial_metadata: bool,
    /// Join the parts into which a CRI runtime splits a long line.
    #[serde(default)]
    use_partial_cri_logtag: bool,
    /// The field that holds CRI's `P` or `F`.
    partial_cri_logtag_key: Option<String>,
    /// The field that holds CRI's `stdout` or `stderr`. It is removed.
    #[serde(default = "stream")]
    partial_cri_stream_key: String,
    /// With `partial_key`, the size of a record's parts at which `buffer_overflow_method` applies.
    #[serde(default = "default_buffer_limit")]
    pub(super) buffer_limit_size: Size,
    /// What to do when a record exceeds `buffer_limit_size`: `ignore` the limit, `truncate` the record by dropping the
    /// new part, `drop` the earlier parts as well, or start a `new` record.
    #[serde(default)]
    pub(super) buffer_overflow_method: OverflowMethod,
}

fn newline() -> String {
    "\n".into()
}

fn default_flush_interval() -> Seconds {
    Seconds::new(60)
}

fn stream() -> String {
    "stream".into()
}

fn default_buffer_limit() -> Size {
    Size::kib(500)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
enum Driver {
    #[default]
    #[serde(rename = "docker-fluentd")]
    Fluentd,
    #[serde(rename = "docker-journald")]
    Journald,
    #[serde(rename = "docker-journald-lowercase")]
    JournaldLowercase,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OverflowMethod {
    #[default]
    Ignore,
    Truncate,
    Drop,
    New,
}

/// How the end of a record is found. All of the strings except `value` are field names.
pub enum JoinMode {
    Count(usize),
    Patterns(Box<Patterns>),
    Partial { key: String, value: String },
    Docker { marker: String, id: String, ordinal: String, last: String },
    Cri { logtag: String, stream: String },
}

pub struct Patterns {
    pub start: Option<Matcher>,
    pub end: Option<Matcher>,
    pub middle: Option<Matcher>,
}

impl Params {
    /// Returns the mode, and the fields to remove from a finished record.
    pub(super) fn mode(&self) -> Result<(JoinMode, Vec<String>), String> {
        let ways = [
            ("`n_lines`", self.n_lines.is_some()),
            ("`multiline_start_regexp` or `multiline_end_regexp`", self.has_patterns()),
            ("`partial_key`", self.partial_key.is_some()),
            ("`use_partial_metadata`", self.use_partial_metadata),
            ("`use_partial_cri_logtag`", self.use_partial_cri_logtag && !self.use_partial_metadata),
        ];
        match ways.iter().filter(|(_, is_set)| *is_set).collect::<Vec<_>>()[..] {
            [] => return Err(format!("`concat` needs one of {}", ways.map(|(name, _)| name).join(", "))),
            [(first, _), (second, _), ..] => return Err(format!("{first} cannot be used with {second}")),
            [_] => {}
        }
        let unless_kept = |key: &String| Vec::from_iter((!self.keep_partial_key).then(|| key.clone()));
        Ok(if let Some(count) = self.n_lines {
            (JoinMode::Count(count), Vec::new())
        } else if let Some(key) = &self.partial_key {
            let value = self.partial_value.clone().ok_or("`partial_key` needs a `partial_value`")?;
            (JoinMode::Partial { key: key.clone(), value }, unless_kept(key))
        } else if self.use_partial_metadata {
            self.docker_mode()
        } else if self.use_partial_cri_logtag {
            let logtag = self.partial_cri_logtag_key.clone();
            let logtag = logtag.ok_or("`use_partial_cri_logtag` needs a `partial_cri_logtag_key`")?;
            let stream = self.partial_cri_stream_key.clone();
            let removed = [unless_kept(&logtag), vec![stream.clone()]].concat();
            (JoinMode::Cri { logtag, stream }, removed)
        } else {
            let [start, end, middle] =
                [&self.multiline_start_regexp, &self.multiline_end_regexp, &self.continuous_line_regexp]
                    .map(|regex| regex.as_ref().map(Regex::matcher));
            (JoinMode::Patterns(Box::new(Patterns { start, end, middle })), Vec::new())
        })
    }

    fn has_patterns(&self) -> bool {
        self.multiline_start_regexp.is_some() || self.multiline_end_regexp.is_some()
    }

    fn docker_mode(&self) -> (JoinMode, Vec<String>) {
        let fields = ["message", "id", "ordinal", "last"].map(|name| match self.partial_metadata_format {
            Driver::Fluentd => format!("partial_{name}"),
            Driver::Journald => format!("CONTAINER_PARTIAL_{}", name.to_uppercase()),
            Driver::JournaldLowercase => format!("container_partial_{name}"),
        });
        let removed = if self.keep_partial_metadata { Vec::new() } else { fields.to_vec() };
        let [message, id, ordinal, last] = fields;
        // The journald driver leaves the `message` field off a line's last part.
        let marker = if self.partial_metadata_format == Driver::Fluentd { message } else { id.clone() };
        (JoinMode::Docker { marker, id, ordinal, last }, removed)
    }
}
