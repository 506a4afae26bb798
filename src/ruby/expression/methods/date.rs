//! Date and DateTime. Unlike Time they count in days, refuse a day that the month lacks, and have an offset but no zone.

use std::io::Write;
use std::sync::LazyLock;

use num_bigint::BigInt;
use num_rational::BigRational;

use super::time::{RubyTime, RubyZone, iso8601, part, strftime};
use super::{Call, Table, functions, methods, row};
use crate::event::EventTime;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::instant::{Instant, NANOS};
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;
use crate::text::Strftime;
use crate::text::time::{DAY, days_since_1970, parse_fields};

const DAY_NANOS: i128 = DAY as i128 * NANOS;
/// The Julian day number of 1 January 1970.
const JULIAN_1970: i64 = 2_440_588;

static DATE: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%F"));

/// A Date has the offset zero.
#[derive(Clone, Copy)]
pub struct RubyDate {
    time: EventTime,
    /// Seconds east of UTC.
    offset: i32,
    is_date_time: bool,
}

pub(super) const FUNCTIONS: Table = functions(&[
    row("Date.today", 0..=0, |_| Ok(Object::Date(RubyDate::now().to_date()))).varying(),
    row("DateTime.now", 0..=0, |_| Ok(Object::Date(RubyDate::now()))).varying(),
    row("Date.new", 1..=3, |call| {
        let part = |at| match call.optional(at) {
            Some(number) if !number.is_number() => Err(number.is_not(Class::Integer)),
            number => number.map_or(Ok(1), Object::int),
        };
        // Negative numbers count from the end.
        let year = part(0)?;
        let month = part(1).map(|month| if month < 0 { month + 13 } else { month })?;
        let day = part(2).map(|day| if day < 0 { day + 1 + days_in_month(year, month).unwrap_or(0) } else { day })?;
        Ok(Object::Date(RubyDate::on_day(day_number(year, month, day)?)))
    }),
]);

pub(super) const DATE_TIME_METHODS: Table = methods(
    &[Class::DateTime],
    &[
        row("hour", 0..=0, |call| part(call, |wall| wall.clock.hour())),
        row("min minute", 0..=0, |call| part(call, |wall| wall.clock.minute())),
        row("sec second", 0..=0, |call| part(call, |wall| wall.clock.second())),
        row("zone", 0..=0, |call| strftime(call, this(call)?.at_own_offset(), "%:z")),
        row("iso8601 xmlschema rfc3339", 0..=1, |call| iso8601(call, this(call)?.at_own_offset())),
        row("to_time", 0..=0, |call| call.give(this(call)?.at_own_offset())),
        row("new_offset", 0..=1, |call| Ok(Object::Date(RubyDate { offset: offset(call)?, ..this(call)? }))),
    ],
);

pub(super) const METHODS: Table = methods(
    &[Class::Date],
    &[
        row("year", 0..=0, |call| part(call, |wall| wall.year)),
        row("month mon", 0..=0, |call| part(call, |wall| wall.clock.month())),
        row("day mday", 0..=0, |call| part(call, |wall| wall.clock.day())),
        row("yday", 0..=0, |call| part(call, |wall| wall.clock.day_of_year())),
        row("wday", 0..=0, |call| part(call, |wall| wall.clock.weekday().to_sunday_zero_offset())),
        row("strftime", 0..=1, |call| match call.optional(0) {
            Some(format) => this(call)?.strftime(call, format.utf8()?),
            None => call.give(call.machine.to_s(call.this)?),
        }),
        row("iso8601 xmlschema", 0..=0, |call| call.give(call.machine.to_s(call.this)?)),
        row("rfc3339", 0..=0, |call| iso8601(call, this(call)?.at_own_offset())),
        row("to_time", 0..=0, |call| call.give(RubyZone::Local.time_at(this(call)?.day() * DAY))),
        row("to_date", 0..=0, |call| Ok(Object::Date(this(call)?.to_date()))),
        row("to_datetime", 0..=0, |call| {
            let date = this(call)?;
            Ok(Object::Date(if date.is_date_time { date } else { RubyDate { is_date_time: true, ..date.to_date() } }))
        }),
        row("===", 1..=1, |call| match call.argument(0) {
            other if other.is_number() || other.class().is_a(Class::Date) => {
                call.machine.covers(call.this, other).map(Object::Bool)
            }
            _ => Ok(Object::Nil),
        }),
        row("infinite?", 0..=0, |_| Ok(false.into())),
        row("succ next", 0..=0, |call| plus_days(call, 1)),
        row("+", 1..=1, |call| plus_days(call, 1)),
        row("next_day", 0..=1, |call| plus_days(call, 1)),
        row("prev_day", 0..=1, |call| plus_days(call, -1)),
        row("-", 1..=1, |call| match call.argument(0) {
            Object::Date(other) => call.machine.rational(&(this(call)?.julian() - other.julian())),
            _ => plus_days(call, -1),
        }),
        row(">>", 1..=1, |call| plus_months(call, 1)),
        row("<<", 1..=1, |call| plus_months(call, -1)),
        row("next_month", 0..=1, |call| plus_months(call, 1)),
        row("prev_month", 0..=1, |call| plus_months(call, -1)),
    ],
);

impl RubyDate {
    pub(super) fn date_time(time: RubyTime) -> Self {
        Self { time: time.time, offset: time.offset(), is_date_time: true }
    }

    pub(super) fn now() -> Self {
        Self::date_time(RubyTime::local(EventTime::now()))
    }

    fn on_day(day: i64) -> Self {
        Self { time: EventTime::new(day * DAY, 0), offset: 0, is_date_time: false }
    }

    pub(super) fn to_date(self) -> Self {
        Self::on_day(self.day())
    }

    pub fn class(self) -> Class {
        if self.is_date_time { Class::DateTime } else { Class::Date }
    }

    pub fn instant(self) -> EventTime {
        self.time
    }

    /// The days from 1970 to the date on the calendar.
    pub fn day(self) -> i64 {
        (self.time.seconds() + i64::from(self.offset)).div_euclid(DAY)
    }

    /// The astronomical Julian day, by which Ruby compares a date with a number.
    pub fn julian(self) -> BigRational {
        let nanos = Instant::from(self.time).nanos + i128::from(JULIAN_1970) * DAY_NANOS - DAY_NANOS / 2;
        BigRational::new(nanos.into(), DAY_NANOS.into())
    }

    pub(super) fn at_own_offset(self) -> RubyTime {
        RubyTime::new(self.time, RubyZone::Fixed(self.offset))
    }

    /// Rounds to the nearest nanosecond.
    pub(super) fn plus_days(self, days: Object<'_>, machine: &Machine<'_>) -> Outcome<Self> {
        let amount = Instant::of_amount(machine, days, DAY_NANOS)?.plus(Instant { nanos: 0, below: 1 << 63 });
        Ok(Self { time: amount.plus(self.time.into()).event_time()?, ..self })
    }

    /// `%Z` is the offset here, and `%Q` is the milliseconds since 1970.
    fn strftime<'a>(self, call: &Call<'a>, source: &str) -> Outcome<Object<'a>> {
        let millis = Instant::from(self.time).nanos.div_euclid(1_000_000).to_string();
        call.machine.spend(source.len() * millis.len())?;
        let replace = |part: &str| part.replace("%+", "%a %b %e %T %Z %Y").replace("%Z", "%:z").replace("%Q", &millis);
        strftime(call, self.at_own_offset(), &source.split("%%").map(replace).collect::<Vec<_>>().join("%%"))
    }

    pub fn write_to_s(self, out: &mut Vec<u8>) {
        let time = self.at_own_offset();
        if self.is_date_time { time.write_iso8601(0, out) } else { time.write_as(&DATE, out) }
    }

    pub fn write_inspect(self, out: &mut Vec<u8>) {
        drop(write!(out, "#<{}: ", self.class().name()));
        self.write_to_s(out);
        let day = self.time.seconds().div_euclid(DAY) + JULIAN_1970;
        let second = self.time.seconds().rem_euclid(DAY);
        drop(write!(out, " (({day}j,{second}s,{}n),{:+}s,2299161j)>", self.time.nanos(), self.offset));
    }
}

pub(super) fn invalid_date() -> Fault {
    Class::DateError.with("invalid date")
}

fn days_in_month(year: i64, month: i64) -> Option<i64> {
    let month = u8::try_from(month).ok().filter(|month| (1..=12).contains(month) && year.abs() < 1 << 36)?;
    Some(days_since_1970(year + i64::from(month / 12), month % 12 + 1, 1) - days_since_1970(year, month, 1))
}

/// The days since 1970, for a date that exists.
pub(super) fn day_number(year: i64, month: i64, day: i64) -> Outcome<i64> {
    days_in_month(year, month).filter(|&last| (1..=last).contains(&day)).ok_or_else(invalid_date)?;
    Ok(days_since_1970(year, month as u8, day as u8))
}

fn this(call: &Call<'_>) -> Outcome<RubyDate> {
    if let Object::Date(date) = call.this { Ok(date) } else { Err(call.this.is_not(Class::Date)) }
}

/// The first argument, or 1, times `direction`.
fn amount<'a>(call: &Call<'a>, direction: i64) -> Outcome<Object<'a>> {
    call.machine.multiply(direction.into(), call.optional(0).unwrap_or(Object::Int(1)))
}

fn plus_days<'a>(call: &Call<'a>, direction: i64) -> Outcome<Object<'a>> {
    this(call)?.plus_days(amount(call, direction)?, call.machine).map(Object::Date)
}

/// A day that the new month lacks becomes its last day.
fn plus_months<'a>(call: &Call<'a>, direction: i64) -> Outcome<Object<'a>> {
    let date = this(call)?;
    let wall = date.at_own_offset().wall();
    let amount = call.machine.quotient(amount(call, direction)?, Object::Int(1))?.int()?;
    let months = (wall.year * 12 + i64::from(wall.clock.month()) - 1).saturating_add(amount);
    let year = months.div_euclid(12);
    let month = months.rem_euclid(12) + 1;
    let day = days_in_month(year, month).ok_or(Fault::Limit("the time is out of range"))?.min(wall.clock.day().into());
    date.plus_days((day_number(year, month, day)? - date.day()).into(), call.machine).map(Object::Date)
}

/// The argument of `new_offset`: a part of a day, or a zone such as `+09:00` or `JST`. Ruby takes anything else as zero.
fn offset(call: &Call<'_>) -> Outcome<i32> {
    let seconds = match call.optional(0) {
        None => None,
        Some(Object::Str(name)) => {
            parse_fields(&[b"00:00 ", call.machine.read(name.text().bytes)?].concat()).and_then(|fields| fields.offset)
        }
        Some(days) => i32::try_from((call.machine.exact(days)? * BigInt::from(DAY)).round().numer()).ok(),
    };
    Ok(seconds.filter(|seconds| i64::from(*seconds).abs() <= DAY).unwrap_or(0))
}
