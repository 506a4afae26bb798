//! Drivers that build one plugin from the text of its section and run it without an agent. They panic where a test
//! should fail.
//!
//! ```
//! use serde_json::json;
//! use tailfwd::testing::Rig;
//!
//! let rig = Rig::new();
//! let events = rig.parse("@type ltsv", "status:503").unwrap();
//! assert_eq!(events[0].1, json!({"status": "503"}));
//! assert_eq!(rig.format("@type json", &[json!({"a": 1})]).unwrap(), b"{\"a\":1}\n");
//! ```

#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(all(test, feature = "kafka"))]
pub(crate) mod kafka;
mod recorder;
mod records;
#[cfg(test)]
pub(crate) mod remote;
mod rig;
#[cfg(test)]
mod shorthand;
#[cfg(test)]
mod simulation;
#[cfg(test)]
pub(crate) mod web;

pub use recorder::Recorder;
pub(crate) use records::to_json;
#[cfg(test)]
pub(crate) use records::{chunk, entries, records};
pub use rig::Rig;
#[cfg(test)]
pub(crate) use shorthand::*;

use crate::event::EventTime;

/// The tag that the drivers give events.
pub const TAG: &str = "test.tag";
/// The present moment, as the drivers give it to a plugin.
pub const NOW: EventTime = EventTime::new(1_750_000_000, 123_456_789);
