//! Events, stored as msgpack bytes. A [`Batch`] has a tag, [`Entries`] and a [`Receipt`] that tells the source when the
//! events are safe. [`Event`], [`Record`] and [`Raw`] read the bytes without copying them.
//!
//! ```
//! use serde_json::json;
//! use tailfwd::event::{Entries, EventTime, Value};
//!
//! let mut entries = Entries::default();
//! entries.add(EventTime::now(), &json!({"status": 503}))?;
//! let event = entries.iter().next().unwrap();
//! assert_eq!(event.record.get(b"status").map(|status| status.value()), Some(Value::Int(503)));
//! # Ok::<(), tailfwd::event::InvalidRecord>(())
//! ```

mod accessor;
mod batch;
mod block;
mod compression;
mod controls;
pub(crate) mod decode;
pub(crate) mod encode;
pub(crate) mod json;
mod keys;
mod length;
mod number;
mod receipt;
pub(crate) mod repeated;
mod retagged;
pub(crate) mod scan;
mod short;
mod text;
mod time;
mod typed;
mod value;
mod waker;

pub use batch::{Batch, Entries, Event, Events, Tag};
pub use receipt::{Claim, Guarantee, Outcome, Receipt};
pub use text::Text;
pub use time::EventTime;
pub use typed::InvalidRecord;
pub use value::{Items, Raw, Record, Value};

pub(crate) use accessor::Accessor;
pub(crate) use block::Block;
#[cfg(feature = "kafka")]
pub(crate) use compression::crc32;
pub(crate) use compression::{Compression, Effort};
pub(crate) use controls::escape_controls;
pub(crate) use number::Number;
pub(crate) use retagged::{MAX_TAG_BYTES, Retagged, TAG_TOO_LONG, TagCache};
pub(crate) use short::ShortRecord;
pub(crate) use text::repair_utf8;
pub(crate) use value::{position, same_bytes};
pub(crate) use waker::thread_waker;

/// How deep arrays and maps may nest in a record. Every input and parser enforces this, so other code may recurse.
pub(crate) const MAX_DEPTH: usize = 256;
