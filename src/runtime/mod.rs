//! Runs user code: Lua scripts and external programs.

#[cfg(feature = "lua")]
pub mod lua;
pub mod program;
