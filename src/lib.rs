//! tailfwd, a log agent that replaces td-agent. `docs/architecture.md` is the guide to this code.
//!
//! The modules are listed in layers, from the top. Each uses only those below it.

mod cli;
#[cfg(test)]
mod testing;

mod engine;

mod filter;
mod formatter;
mod input;
mod output;
mod parser;

mod buffer;
#[cfg(feature = "kafka")]
mod kafka;
mod lua;
mod program;
mod prometheus;
mod router;

mod plugin;

mod matcher;

mod config;
mod forward;
mod net;

mod ruby;

mod disk;
mod event;
mod metrics;

pub use cli::main;
