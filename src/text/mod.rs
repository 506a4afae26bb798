//! Regexes, times, numbers and encodings, as Ruby reads and writes them.

pub mod convert;
mod encoding;
mod regex;
pub mod time;

pub use convert::{hex_digits, strip, to_f, to_i, to_wide_i};
pub use encoding::{Encoding, Replace, TranscodeError};
pub use regex::{BacktrackLimit, Captures, Flags, Matcher, Regex};
pub use time::{Rfc3339, Strftime, Strptime, TimeWriter, Zone, nanoseconds, parse_time};
