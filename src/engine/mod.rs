//! The engine.

pub mod builtins;
mod flat;
