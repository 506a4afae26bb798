//! Events as bytes: batches of msgpack entries, borrowed views of them, their times and receipts.

mod accessor;
mod batch;
mod block;
pub mod decode;
pub mod encode;
pub mod json;
mod number;
mod receipt;
mod retagged;
pub mod scan;
mod short;
mod text;
mod time;
mod value;

pub use accessor::Accessor;
pub use batch::{Batch, Entries, Event, Events, Tag};
pub use block::Block;
pub use number::Number;
pub use receipt::{Claim, Guarantee, Outcome, Receipt};
pub use retagged::{Bookmark, MAX_TAG_BYTES, Retagged, TAG_TOO_LONG};
pub use short::ShortRecord;
pub use text::Text;
pub use time::EventTime;
pub use value::{Raw, Record, Value};

/// How deep arrays and maps may nest in a record. Whatever lets events in enforces it, so the rest may recurse.
pub const MAX_DEPTH: usize = 256;
