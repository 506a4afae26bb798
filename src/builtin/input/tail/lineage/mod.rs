//! Keeps track of which files make up each log, however they are renamed, copied or compressed.
//!
//! `state` defines `Lineage`. `locate`, `remembered`, `missed`, `postponed`, `replacement` and `check` add its methods,
//! and each of them calls only those before it.

mod check;
mod compressed;
mod copies;
mod file_table;
mod generation;
mod locate;
mod missed;
mod once;
mod postponed;
mod remembered;
mod replacement;
mod state;

pub use check::{FollowedPaths, StartAt};
pub use compressed::Compression;
pub use copies::{first_position_in, open_sibling};
pub use file_table::FileTable;
pub use generation::{Generation, GenerationState};
pub use once::follow_contents;
pub use state::Lineage;
