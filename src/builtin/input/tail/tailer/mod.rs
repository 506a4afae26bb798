//! The `Tailer`, which drives the parts of one source.

mod search;
mod startup;
mod state;
mod steps;

pub use state::Tailer;
