//! Input that has disappeared before it was read.

use serde::{Deserialize, Serialize};

/// It is stored in the history, so a field may be added but not changed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Gap {
    /// When it was noticed, in seconds since 1970.
    pub time: i64,
    /// The log's path, or the name of another input.
    pub path: String,
    /// Where in the log it begins.
    pub offset: Option<u64>,
    /// Its least size, or `None` if that is not known.
    pub bytes: Option<u64>,
    pub cause: String,
}

impl Gap {
    /// A gap of unknown place and size that is noticed now.
    pub fn now(path: String, cause: String) -> Self {
        Self { time: jiff::Timestamp::now().as_second(), path, offset: None, bytes: None, cause }
    }
}
