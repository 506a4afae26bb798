//! Ruby's regexes: translated from Onigmo's syntax, and JIT-compiled by PCRE2.

mod byte_set;
mod class;
mod compiled;
mod cursor;
mod engine;
mod explain;
#[cfg(test)]
mod fuzz;
mod matcher;
mod memo;
mod one_pass;
mod programs;
mod state;
#[cfg(test)]
mod tests;
mod translate;

pub use compiled::Regex;
pub use engine::BacktrackLimit;
pub use matcher::{Captures, Matcher};
pub use state::Flags;
