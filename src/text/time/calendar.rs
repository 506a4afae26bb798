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

/// A local date and time. jiff ends at the year 9999, and milliseconds mistaken for seconds lie far beyond it.
#[derive(Clone, Copy)]
pub struct WallTime {
    /// Its year is only correct modulo 400. Use `year`.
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

pub fn is_leap_year(year: i64) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

/// A day beyond its month's end overflows into the next month.
#[inline]
pub fn days_since_1970(year: i64, month: u8, day: u8) -> i64 {
    // Counted from March, a year has its leap day last, and each five months have 153 days.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * i64::from(month) + 2) / 5 + i64::from(day) - 719_469
}
