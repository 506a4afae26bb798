//! Runs plugins that are written in Lua. `docs/lua.md` is the reference of what a script sees.
//!
//! A [`Script`] is one section's plugin for the life of the pipeline. It has a `Machine`, which is a Lua state with the
//! script loaded, and replaces that by a fresh one at an edit. Only `state` passes from one machine to the next.

mod budget;
mod cache;
mod calls;
mod decode;
mod emit;
mod encode;
mod fast_path;
mod files;
mod globals;
mod http;
mod interpreter;
mod params;
mod pattern;
mod script;
mod small_map;
mod state;
#[cfg(test)]
mod tests;

pub use http::Http;
pub use interpreter::{Limits, Role};
pub use params::describe;
pub use script::{Options, Script};

fn fail<T>(message: impl std::fmt::Display) -> mlua::Result<T> {
    Err(mlua::Error::runtime(message))
}
