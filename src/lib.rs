//! tailfwd, a log agent that replaces td-agent.
//!
//! As a library it gives a crate the whole `tailfwd` command line with that crate's own [plugins](plugin) inside:
//!
//! ```no_run
//! use tailfwd::event::Event;
//! use tailfwd::plugin::{Formatter, Plugin, Setup};
//!
//! /// Writes each event's tag.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct TagOnly {
//!     /// What follows the tag.
//!     end: String,
//! }
//!
//! impl Plugin for TagOnly {
//!     type Kind = Box<dyn Formatter>;
//!     const NAME: &'static str = "tag_only";
//!
//!     fn build(self, _: &Setup<'_>) -> Result<Self::Kind, tailfwd::config::Error> {
//!         Ok(Box::new(self))
//!     }
//! }
//!
//! impl Formatter for TagOnly {
//!     fn format(&mut self, tag: &str, _: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
//!         out.extend(tag.bytes().chain(self.end.bytes()));
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     tailfwd::main_with(|plugins| plugins.add::<TagOnly>())
//! }
//! ```
//!
//! [`testing`] runs one plugin without an agent. `docs/rust-plugins.md` is the guide, and `docs/architecture.md` that to
//! the code.
#![warn(missing_docs)]
// The lower layers do not know which plugins use them, so only a build with every plugin can tell what is unused.
#![cfg_attr(
    not(all(feature = "elasticsearch", feature = "kafka", feature = "lua", feature = "s3")),
    allow(dead_code, unused_imports)
)]

// The modules are listed in layers, from the top. Each uses only those below it, as `tests/integration/layers.rs` checks.

mod cli;
pub mod testing;

mod pipeline;

mod builtin;

mod runtime;

pub mod plugin;

mod net;

pub mod config;

mod ruby;

mod text;

mod resources;

mod disk;
pub mod event;

mod metrics;

pub use cli::{main, main_with};
