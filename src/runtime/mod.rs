//! Runs user code: Lua scripts, Ruby plugins and external programs.

pub mod fluentd;
#[cfg(feature = "lua")]
pub mod lua;
pub mod program;
