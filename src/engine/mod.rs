//! The engine.

mod flat;
