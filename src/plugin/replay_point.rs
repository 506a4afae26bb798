//! Where a dead letter left the pipeline, so that a replay repeats no step and omits none.

use serde::{Deserialize, Serialize};

/// It is stored with the dead letters, so a field may be added but not changed. Sections are named by their identities.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplayPoint {
    Source(String),
    /// The rules of a label, except the filters that the events have `passed`.
    Label {
        name: String,
        worker: Option<u32>,
        passed: Vec<String>,
    },
    Output(String),
}
