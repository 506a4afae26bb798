//! The Gregorian calendar, for any year.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub const DAY: i64 = 86_400;
pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Dates and weekdays repeat after 400 years.
const CYCLE: i64 = 146_097 * DAY;

/// What a clock and a calendar show. jiff ends at the year 9999, and milliseconds taken for seconds lie far beyond it.
#[derive(Clone, Copy)]
pub struct WallTime {
    /// Right in all but its year.
    pub clock: DateTime,
    pub year: i64,
}

impl WallTime {
    pub fn new(seconds: i64, offset: i32) -> Self {
        let seconds = seconds.saturating_add(offset.into());
        let clock = Offset::UTC.to_datetime(Timestamp::from_second(seconds.rem_euclid(CYCLE)).unwrap_or_default());
        Self { clock, year: i64::from(clock.year()) + seconds.div_euclid(CYCLE) * 400 }
    }

    /// The year that the ISO 8601 week belongs to.
    pub fn week_year(self) -> i64 {
        self.year + i64::from(self.clock.date().iso_week_date().year() - self.clock.year())
    }
}
