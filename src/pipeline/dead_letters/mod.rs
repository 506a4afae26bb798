//! Dead letters, from when they are stored until they are delivered or purged.
//!
//! `collector` stores single events, and a buffer stores its own undeliverable chunks. `index` knows what is stored.
//! `resend` gives chunks back to their output, and `replay` carries out an operator's commands.

mod collector;
mod group;
mod index;
mod replay;
mod resend;

pub use collector::{DeadLetterBuffer, NAME};
pub use group::{FAILED_AGAIN, Group, NO_ERROR_LABEL, OutputNames, Selection};
pub use index::DeadLetterIndex;
pub use replay::{ChunkFolders, Outcome, ReplaySource, Replayer, Targets};
pub use resend::{lock, resend_after_recovery};
