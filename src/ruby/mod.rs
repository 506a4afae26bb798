//! What configurations take from Ruby: its regexes, time formats and ways to print and convert values.

mod convert;
mod encoding;
pub mod expression;
mod print;
mod regex;
mod time;

pub use convert::{strip, to_f, to_i, to_wide_i};
pub use encoding::Encoding;
pub use print::{to_s, write_inspect, write_to_s};
pub use regex::{Captures, Flags, GaveUp, Matcher, Regex};
pub use time::{Strftime, Strptime, TimeWriter, Zone, parse_time};

pub use crate::event::json::write_float;
