//! Times as text, in both directions, and the zones that they are read and written in.

mod calendar;
mod fields;
mod freeform;
mod rfc3339;
mod scanner;
mod strftime;
mod strptime;
mod zone;
mod zone_names;
mod zone_table;

pub use calendar::{DAY, MONTHS, WallTime, days_since_1970};
pub use fields::TimeFields;
pub use freeform::{parse_fields, parse_time, parse_time_and_offset};
pub use rfc3339::{Rfc3339, nanoseconds};
pub use strftime::{Strftime, TimeWriter};
pub use strptime::Strptime;
pub use zone::Zone;

#[cfg(test)]
mod tests;
