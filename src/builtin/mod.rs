//! The built-in plugins.

mod defaults;
pub mod filter;
#[cfg(test)]
mod fork_tests;
pub mod formatter;
pub mod input;
mod joining;
mod list;
pub mod output;
pub mod parser;
mod prometheus;

pub use list::registry;
