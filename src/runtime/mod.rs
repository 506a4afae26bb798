//! Where other people's code runs: Lua scripts and programs.

pub mod lua;
pub mod program;
