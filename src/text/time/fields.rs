//! The parsed parts of a time, and their conversion to a timestamp.

use jiff::civil::{Date, ISOWeekDate, Weekday};

use super::Zone;
use super::calendar::{DAY, WallTime, days_since_1970, is_leap_year};
use super::zone_names::Offset;
use crate::event::EventTime;

/// A time with no year may be this far in the future, to allow for wrong clocks and zones. A later one gets the
/// previous year.
const MAX_FUTURE_SKEW: i64 = 3 * DAY;

/// What a text says about a time, as Ruby's `Date._parse` and `Date._strptime` give it. Nothing is filled in, and the
/// day may be one that the month lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeFields {
    pub year: Option<i32>,
    /// A date that is given by its week arrives as a year, a month and a day.
    pub month: Option<u8>,
    pub day: Option<u8>,
    pub day_of_year: Option<u16>,
    /// From 0 to 24, with `AM` or `PM` applied.
    pub hour: Option<u8>,
    pub minute: Option<u8>,
    pub second: Option<u8>,
    pub nanos: Option<u32>,
    /// Seconds east of UTC. `None` also for a zone whose name is unknown.
    pub offset: Option<i32>,
    /// Seconds since 1970, from `%s` or `%Q`. They are rounded down, so `nanos` is always added to them.
    pub epoch: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub struct TimeParts<'a> {
    pub year: Option<i32>,
    pub month: Option<u8>,
    pub day: Option<u8>,
    pub day_of_year: Option<u16>,
    pub hour: Option<u8>,
    pub minute: Option<u8>,
    pub second: Option<u8>,
    pub nanos: Option<u32>,
    /// How far the start and the end of the fraction's digits are from the end of the text.
    pub fraction_from_end: Option<[usize; 2]>,
    pub is_afternoon: Option<bool>,
    pub offset: Offset<'a>,
}

/// A date given by its week.
#[derive(Clone, Copy)]
pub enum Week {
    Iso(u8),
    /// Week 1 starts on the first occurrence of this weekday in the year.
    From(Weekday, u8),
}

impl TimeParts<'_> {
    /// Maps a two-digit year to 1969 through 2068.
    pub fn full_year(two_digits: i32) -> i32 {
        two_digits + if two_digits >= 69 { 1900 } else { 2000 }
    }

    pub fn set_week(&mut self, year: i32, week: Week, weekday: Option<Weekday>) -> Option<()> {
        let year = year.try_into().ok()?;
        let date = match week {
            Week::Iso(week) => ISOWeekDate::new(year, week as i8, weekday.unwrap_or(Weekday::Monday)).ok()?.date(),
            Week::From(first, week) => {
                let new_year = Date::new(year, 1, 1).ok()?;
                let days = new_year.weekday().until(first) + first.until(weekday.unwrap_or(first));
                new_year.checked_add(jiff::Span::new().days(i32::from(days) + (i32::from(week) - 1) * 7)).ok()?
            }
        };
        self.year = Some(date.year().into());
        self.month = Some(date.month() as u8);
        self.day = Some(date.day() as u8);
        Some(())
    }

    /// `None` if a field is out of range in every month and on every day.
    pub fn fields(&self) -> Option<TimeFields> {
        let Self { year, month, day, day_of_year, minute, second, nanos, .. } = *self;
        let hour = self.hour.map(|hour| self.hour_of_day(hour));
        let ranges = [(month, 1..=12), (day, 1..=31), (hour, 0..=24), (minute, 0..=59), (second, 0..=60)];
        let is_valid = ranges.iter().all(|(field, range)| field.is_none_or(|field| range.contains(&field)))
            && day_of_year.is_none_or(|day| (1..=366).contains(&day));
        let wall = days_since_1970(year.unwrap_or(1970).into(), month.unwrap_or(1).clamp(1, 12), day.unwrap_or(1))
            * DAY
            + i64::from(hour.unwrap_or(0)) * 3600;
        let offset = self.offset.at(wall, &Zone::utc());
        is_valid.then_some(TimeFields {
            year,
            month,
            day,
            day_of_year,
            hour,
            minute,
            second,
            nanos,
            offset,
            epoch: None,
        })
    }

    #[inline]
    fn hour_of_day(&self, hour: u8) -> u8 {
        self.is_afternoon.map_or(hour, |is_afternoon| hour % 12 + 12 * u8::from(is_afternoon))
    }

    /// Missing fields that are less significant than the given ones get their minimum. More significant ones come from
    /// `now`. Also returns the offset, if the text gives one.
    #[inline]
    pub fn resolve(&self, zone: &Zone, now: EventTime) -> Option<(EventTime, Option<i32>)> {
        let (seconds, offset) = match self.year {
            Some(year) => self.seconds_in_year(year.into(), zone),
            None => self.seconds_inferring_year(now.seconds(), zone),
        }?;
        Some((EventTime::new(seconds, self.nanos.unwrap_or(0)), offset))
    }

    fn seconds_inferring_year(mut self, now: i64, zone: &Zone) -> Option<(i64, Option<i32>)> {
        let offset = self.offset.at(now, zone).unwrap_or_else(|| zone.offset_at(now));
        if self.month.is_some() || self.day_of_year.is_some() {
            let latest = now.saturating_add(MAX_FUTURE_SKEW);
            let latest_year = WallTime::new(latest, offset).year;
            let needs_leap_year = (self.month, self.day) == (Some(2), Some(29)) || self.day_of_year == Some(366);
            let years = (latest_year - 8..=latest_year).rev().filter(|&year| !needs_leap_year || is_leap_year(year));
            return years.filter_map(|year| self.seconds_in_year(year, zone)).find(|&(seconds, _)| seconds <= latest);
        }
        let WallTime { clock, year } = WallTime::new(now, offset);
        let parts = [&mut self.month, &mut self.day, &mut self.hour, &mut self.minute, &mut self.second];
        let first_given = parts.iter().position(|part| part.is_some())?;
        let current = [clock.month(), clock.day(), clock.hour(), clock.minute()];
        parts.into_iter().zip(current).take(first_given).for_each(|(part, current)| *part = Some(current as u8));
        self.seconds_in_year(year, zone)
    }

    /// As in Ruby, 31 April is 1 May, and `24:00:00` and `23:59:60` are the next midnight.
    #[inline]
    fn seconds_in_year(&self, year: i64, zone: &Zone) -> Option<(i64, Option<i32>)> {
        let days = match (self.day_of_year, self.month.unwrap_or(1), self.day.unwrap_or(1)) {
            (None, month @ 1..=12, day @ 1..=31) => days_since_1970(year, month, day),
            (Some(day @ 1..=366), ..) if day < 366 || is_leap_year(year) => {
                days_since_1970(year, 1, 0) + i64::from(day)
            }
            _ => return None,
        };
        let hour = self.hour_of_day(self.hour.unwrap_or(0));
        let clock = (hour, self.minute.unwrap_or(0), self.second.unwrap_or(0));
        let ((0..=23, 0..=59, 0..=60) | (24, 0, 0)) = clock else { return None };
        let time_of_day = i64::from(hour) * 3600 + i64::from(clock.1) * 60 + i64::from(clock.2);
        let wall = days.checked_mul(DAY)?.checked_add(time_of_day)?;
        let written = self.offset.at(wall, zone);
        let offset = match written {
            Some(offset) => offset,
            // An unknown zone is most likely the configured one, unless that is UTC, whose names are known.
            None if self.offset.is_surely_a_zone() => Some(zone.offset_of_wall_time(wall)).filter(|&own| own != 0)?,
            None => zone.offset_of_wall_time(wall),
        };
        Some((wall.checked_sub(offset.into())?, written))
    }
}
