//! Says why a chunk is a dead letter and where it came from, and selects dead letters by that.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::metrics::dead_letters::DeadLetterReason;
use crate::pipeline::buffer::{
    ChunkInfo, ORIGIN_KEY, OTHER_KIND_OF_OUTPUT, OUT_OF_RETRIES, OUTPUT_REMOVED, REASON_KEY, REPLAY_KEY,
};
use crate::plugin::{BadInputKind, OVERFLOW, ReplayPoint};

pub const NO_ERROR_LABEL: &str = "there is no <label @ERROR>";
pub const FAILED_AGAIN: &str = "it was rejected inside <label @ERROR>";

/// The names of the configured outputs that have a buffer, by their identities.
pub type OutputNames = HashMap<String, String>;

/// What the dead letters of one line of `tailfwd status` have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Group {
    pub reason: DeadLetterReason,
    /// Empty if it is not known.
    pub origin: String,
    /// For a whole chunk, the identity of its output if that is still configured.
    pub output: Option<String>,
}

impl Group {
    /// `None` if the chunk is not a dead letter. The reason is stored as a sentence, which is thus part of the format.
    pub fn of(info: &ChunkInfo, outputs: &OutputNames) -> Option<Self> {
        if let Some(text) = info.key.text(REASON_KEY) {
            let reason = reason_of_events(&text, replay_point(info).as_ref());
            return Some(Self { reason, origin: info.key.text(ORIGIN_KEY).unwrap_or_default(), output: None });
        }
        let text = info.reason.as_deref()?;
        let identity = info.output.as_deref().unwrap_or_default();
        let Some(name) = outputs.get(identity) else {
            let reason = if text == NO_ERROR_LABEL { DeadLetterReason::Rejected } else { DeadLetterReason::Removed };
            return Some(Self {
                reason,
                origin: identity.strip_prefix("id-").unwrap_or(identity).into(),
                output: None,
            });
        };
        let reason = match text {
            OTHER_KIND_OF_OUTPUT | OUTPUT_REMOVED => DeadLetterReason::Removed,
            _ if text.starts_with(OUT_OF_RETRIES) => DeadLetterReason::OutOfRetries,
            _ => DeadLetterReason::Refused,
        };
        Some(Self { reason, origin: name.clone(), output: Some(identity.into()) })
    }
}

pub fn replay_point(info: &ChunkInfo) -> Option<ReplayPoint> {
    rmp_serde::from_slice(info.key.field(REPLAY_KEY)?.bytes()).ok()
}

pub fn reason_of_events(text: &str, point: Option<&ReplayPoint>) -> DeadLetterReason {
    match (BadInputKind::of_reason(text), text) {
        (Some(BadInputKind::Unparsed), _) => DeadLetterReason::Unparsed,
        (Some(BadInputKind::TooLong), _) => DeadLetterReason::TooLong,
        (Some(BadInputKind::Invalid | BadInputKind::Unfinished), _) => DeadLetterReason::Invalid,
        (None, OVERFLOW) => DeadLetterReason::Overflow,
        (None, NO_ERROR_LABEL | FAILED_AGAIN) if matches!(point, Some(ReplayPoint::Output(_))) => {
            DeadLetterReason::Refused
        }
        // Such as "no <match> takes its tag" and "no <route> matches its tag".
        (None, _) if text.starts_with("no ") => DeadLetterReason::Unmatched,
        (None, _) => DeadLetterReason::Rejected,
    }
}

/// The default selects all dead letters.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Selection {
    pub reasons: Vec<DeadLetterReason>,
    pub origin: Option<String>,
}

impl Selection {
    pub fn includes(&self, group: &Group) -> bool {
        (self.reasons.is_empty() || self.reasons.contains(&group.reason))
            && self.origin.as_ref().is_none_or(|origin| *origin == group.origin)
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::event::encode;
    use crate::plugin::{ChunkId, ChunkKey};

    #[test]
    fn the_sentences_that_releases_have_stored_keep_their_meaning() {
        let outputs = OutputNames::from([("id-out".into(), "out".into())]);
        let blank = || ChunkInfo::new(ChunkId::new(UNIX_EPOCH), ChunkKey::default());
        let reason = |info: ChunkInfo| Group::of(&info, &outputs).map(|group| group.reason.name());
        for (text, output, name) in [
            ("the retries are used up: Connection refused", Some("id-out"), "out_of_retries"),
            ("the retries are used up: Connection refused", Some("id-gone"), "removed"),
            ("400 Bad Request", Some("id-out"), "refused"),
            ("it was buffered for another kind of output", Some("id-out"), "removed"),
            ("its output is no longer configured", None, "removed"),
            ("its output is no longer configured", Some("id-out"), "removed"),
        ] {
            let info = ChunkInfo { reason: Some(text.into()), output: output.map(Into::into), ..blank() };
            assert_eq!(reason(info), Some(name), "{text}");
        }
        for (text, name) in [
            ("it did not parse", "unparsed"),
            ("it is too long", "too_long"),
            ("it is not a valid event", "invalid"),
            ("its sender did not finish it", "invalid"),
            ("its buffer was full", "overflow"),
            ("no <match> takes its tag", "unmatched"),
            ("no rule of rewrite_tag_filter gives it a new tag", "unmatched"),
            ("there is no <label @ERROR>", "rejected"),
            ("it is in a routing loop", "rejected"),
        ] {
            let mut info = blank();
            info.key.variables.push((REASON_KEY.into(), encode::encoded_str(text)));
            assert_eq!(reason(info), Some(name), "{text}");
        }
        assert_eq!(reason(blank()), None);
    }
}
