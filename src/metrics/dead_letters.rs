//! The dead letters that an agent holds, grouped by why they are kept and where they came from.

use serde::{Deserialize, Serialize};

/// The names are those of `--reason`, of the metrics' label and of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DeadLetterReason {
    OutOfRetries,
    Refused,
    Removed,
    Damaged,
    Overflow,
    Unmatched,
    Rejected,
    Unparsed,
    TooLong,
    Invalid,
}

impl DeadLetterReason {
    pub const ALL: [Self; 10] = [
        Self::OutOfRetries,
        Self::Refused,
        Self::Removed,
        Self::Damaged,
        Self::Overflow,
        Self::Unmatched,
        Self::Rejected,
        Self::Unparsed,
        Self::TooLong,
        Self::Invalid,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfRetries => "out_of_retries",
            Self::Refused => "refused",
            Self::Removed => "removed",
            Self::Damaged => "damaged",
            Self::Overflow => "overflow",
            Self::Unmatched => "unmatched",
            Self::Rejected => "rejected",
            Self::Unparsed => "unparsed",
            Self::TooLong => "too_long",
            Self::Invalid => "invalid",
        }
    }

    /// Valid events that were on their way to an output. The other reasons are everyday noise on many hosts.
    pub fn is_undelivered(self) -> bool {
        self <= Self::Overflow
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct DeadLetterReport {
    pub reason: DeadLetterReason,
    /// The `@id` of the section that they came from or were meant for, or else its title.
    pub origin: String,
    pub chunks: u64,
    pub events: u64,
    pub bytes: u64,
    /// The age of the oldest chunk.
    pub age_seconds: u64,
    /// Why the output gave up on the newest of its chunks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}
