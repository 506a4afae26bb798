//! The configuration language, and typed parameters.
//!
//! A file is loaded into a tree of sections, and each plugin's section is read into its parameter struct. Fields of that
//! struct may be [`Seconds`], a [`Size`] or a [`Secret`], and what is wrong with it is an [`Error`].

mod backticks;
mod coerce;
mod de;
mod embedded;
mod error;
mod foreign;
mod include_folder;
mod load;
mod loader;
pub(crate) mod matcher;
mod names;
mod protections;
mod reader;
mod secrets;
mod section;
mod section_builder;
mod statements;
mod syntax;
mod tag_pattern;
mod template;
#[cfg(test)]
mod tests;
mod types;
mod typing;
mod usage;
mod v0;
mod yaml;

pub use error::Error;
pub use reader::SectionReader;
pub use types::{Seconds, Secret, Size};

pub(crate) use backticks::run_command;
pub(crate) use embedded::{EmbeddedRuby, Snippet};
pub(crate) use error::Place;
pub(crate) use include_folder::{INCLUDE_FOLDER_VARIABLE, USUAL_FOLDER};
pub(crate) use load::{load, parse};
pub(crate) use loader::{FolderDefaults, Options};
pub(crate) use names::{same_name, suggest};
pub(crate) use secrets::{mask_urls, shown_command};
pub(crate) use section::{Param, Section};
pub(crate) use tag_pattern::TagPattern;
pub(crate) use types::{Mode, Pairs};
pub(crate) use typing::{Names, lookalike, lookalike_char, without_equals_sign};
pub(crate) use usage::Usage;
