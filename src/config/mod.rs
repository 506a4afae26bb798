//! The configuration language, and typed parameters.
//!
//! [`load`] turns a file into a tree of [`Section`]s, and [`Section::parse`] turns a section into a parameter struct.

mod backticks;
mod coerce;
mod de;
mod error;
mod load;
mod names;
mod section;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod types;
mod v0;
mod yaml;

pub use backticks::run_command;
pub use error::{Error, Place};
#[cfg(test)]
pub use load::parse;
pub use load::{Options, load};
pub use names::{same_name, suggest};
pub use section::{Param, Section};
pub use types::{Mode, Pairs, Seconds, Secret, Size};
