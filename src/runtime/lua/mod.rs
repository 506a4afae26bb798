//! Runs plugins that are written in Lua. `docs/lua.md` is the reference of what a script sees.
//!
//! A [`Script`] is one section's plugin for the life of the pipeline. It owns an `Interpreter`, which is a Lua state
//! with the script loaded, and replaces it when the script's files change. Only the `state` table is carried over.

mod budget;
mod cache;
mod calls;
mod crypto;
mod decode;
mod describe;
mod emit;
mod encode;
mod error;
mod escape;
mod fast_path;
mod files;
mod globals;
mod http;
mod interpreter;
mod lookup;
mod lookup_files;
mod networks;
mod params;
mod pattern;
mod script;
mod settings;
mod small_map;
mod state;
#[cfg(test)]
mod tests;

pub use calls::FilterProgress;
pub use describe::describe;
use error::fail;
pub use http::Http;
pub use script::{Script, ScriptOptions};
pub use settings::{CommonParams, ScriptKind};
