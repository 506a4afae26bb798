//! The kinds of backpressure that a buffer has.

use crate::event::Guarantee;

/// What a source may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Deliveries, which make room in the buffer.
    ForOutput(Guarantee),
    /// A save that is under way, which frees memory.
    ForSave,
}

impl Wait {
    pub const ALL: [Self; 3] =
        [Self::ForOutput(Guarantee::Durable), Self::ForOutput(Guarantee::Buffered), Self::ForSave];

    /// Its place in `ALL`.
    pub fn index(self) -> usize {
        match self {
            Self::ForOutput(Guarantee::Durable) => 0,
            Self::ForOutput(Guarantee::Buffered) => 1,
            Self::ForSave => 2,
        }
    }
}
