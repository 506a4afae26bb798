//! The configuration language, and typed parameters.
//!
//! [`load`] turns a file into a tree of [`Section`]s, and [`Section::parse`] turns a section into a parameter struct.

mod coerce;
mod de;
mod error;
mod load;
mod names;
mod section;
mod syntax;
#[cfg(test)]
mod tests;
mod types;
mod v0;

pub use error::{Error, Place};
pub use load::{Options, load, load_with, parse};
pub use names::{same_name, suggest};
pub use section::{Param, Section};
pub use types::{Mode, Pairs, Seconds, Secret, Size};
