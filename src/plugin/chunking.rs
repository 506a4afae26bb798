//! Which events share a chunk.

use std::time::Duration;

/// The chunk keys of an output.
#[derive(Clone, Debug, Default)]
pub struct Chunking {
    pub by_tag: bool,
    pub timekey: Option<Duration>,
}
