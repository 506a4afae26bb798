//! Finds the paths that match a source's patterns, and the files beside a log that may be its rotated files.

mod folder_cache;
mod folder_watches;
mod paths;
mod scanner;
mod siblings;

pub use folder_cache::{FolderCache, Freshness};
pub use paths::{PathPatterns, Selection, has_braces};
pub use scanner::{Scanner, scan_pause};
pub use siblings::{Sibling, has_compressed_name, is_named_after, is_rotated_name, possible_originals, sort_siblings};
