//! Where other people's code runs: Lua scripts and programs.

#[cfg(feature = "lua")]
pub mod lua;
pub mod program;
