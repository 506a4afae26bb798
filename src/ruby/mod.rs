//! Ruby's expressions, and its ways to print values.

pub mod expression;
mod print;

pub use print::{to_s, write_inspect, write_to_s};
