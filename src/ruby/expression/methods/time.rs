//! Time and Fluentd's EventTime.

use std::cell::Cell;
use std::io::Write;
use std::sync::LazyLock;

use num_bigint::BigInt;

use super::date::RubyDate;
use super::{Call, Table, functions, methods, row};
use crate::event::EventTime;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::instant::{Instant, NANOS};
use crate::ruby::expression::machine::{Machine, STEP};
use crate::ruby::expression::object::IntoObject;
use crate::ruby::expression::object::Object;
use crate::text::time::{DAY, MONTHS, WallTime, days_since_1970};
use crate::text::{Strftime, Zone};

pub(super) static LOCAL: LazyLock<Zone> = LazyLock::new(Zone::local);
static DATE_AND_CLOCK: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%FT%T"));
static WITH_SPACE: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%F %T"));
static OFFSET: LazyLock<Strftime> = LazyLock::new(|| Strftime::new(" %z"));
static ISO_OFFSET: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%:z"));

#[derive(Clone, Copy)]
pub struct RubyTime {
    pub time: EventTime,
    /// As in `Instant`.
    below: u64,
    zone: RubyZone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RubyZone {
    Local,
    Utc,
    /// Seconds east of UTC.
    Fixed(i32),
}

pub(super) const FUNCTIONS: Table = functions(&[
    row("Time.now Time.new", 0..=0, |call| call.give(RubyTime::new(EventTime::now(), zone(call.option("in").into())?)))
        .with_options("in")
        .varying(),
    row("Time.at", 1..=3, at).with_options("in"),
    row("Time.utc Time.gm", 1..=6, |call| from_parts(call, RubyZone::Utc)),
    row("Time.local Time.mktime", 1..=6, |call| from_parts(call, RubyZone::Local)),
    row("Time.new", 1..=7, |call| from_parts(call, zone(call.option("in").unwrap_or(call.argument(6)))?)),
    row("Fluent::EventTime.now Fluent::Engine.now", 0..=0, |_| Ok(Object::EventTime(EventTime::now()))).varying(),
    row("Fluent::EventTime.from_time", 1..=1, |call| {
        this(&call.on(call.argument(0))).map(|time| Object::EventTime(time.time))
    }),
]);

/// An EventTime passes all other calls on to its whole seconds.
pub(super) const EVENT_TIME_METHODS: Table = methods(
    &[Class::EventTime],
    &[
        row("sec", 0..=0, |call| Ok(call.this.coerced())),
        row("to_f", 0..=0, |call| Ok(event_time_to_f(this(call)?.time).into())),
        row("to_r", 0..=0, to_r),
    ],
);

pub(super) const METHODS: Table = methods(
    &[Class::Time],
    &[
        row("to_i tv_sec", 0..=0, |call| Ok(this(call)?.time.seconds().into())),
        row("to_f", 0..=0, |call| Ok(this(call)?.instant().to_f().into())),
        row("to_r", 0..=0, to_r),
        row("nsec tv_nsec", 0..=0, |call| Ok(i64::from(this(call)?.time.nanos()).into())),
        row("usec tv_usec", 0..=0, |call| Ok(i64::from(this(call)?.time.nanos() / 1000).into())),
        row("subsec", 0..=0, |call| match this(call)?.fraction() {
            Instant { nanos: 0, below: 0 } => Ok(Object::Int(0)),
            fraction => call.machine.rational(&fraction.to_r()),
        }),
        row("year", 0..=0, |call| part(call, |wall| wall.year)),
        row("month mon", 0..=0, |call| part(call, |wall| wall.clock.month())),
        row("day mday", 0..=0, |call| part(call, |wall| wall.clock.day())),
        row("yday", 0..=0, |call| part(call, |wall| wall.clock.day_of_year())),
        row("wday", 0..=0, |call| part(call, |wall| wall.clock.weekday().to_sunday_zero_offset())),
        row("hour", 0..=0, |call| part(call, |wall| wall.clock.hour())),
        row("min", 0..=0, |call| part(call, |wall| wall.clock.minute())),
        row("sec", 0..=0, |call| part(call, |wall| wall.clock.second())),
        row("to_a", 0..=0, |call| this(call)?.to_a(call)),
        row("utc_offset gmt_offset gmtoff", 0..=0, |call| Ok(i64::from(this(call)?.offset()).into())),
        row("utc? gmt?", 0..=0, |call| Ok((this(call)?.zone == RubyZone::Utc).into())),
        row("zone", 0..=0, |call| this(call)?.zone_name(call.machine)),
        row("strftime", 1..=1, |call| strftime(call, this(call)?, call.argument(0).utf8()?)),
        row("iso8601 xmlschema rfc3339", 0..=1, |call| iso8601(call, this(call)?)),
        row("getutc getgm", 0..=0, |call| call.give(RubyTime { zone: RubyZone::Utc, ..this(call)? })),
        row("getlocal", 0..=1, |call| call.give(RubyTime { zone: zone(call.argument(0))?, ..this(call)? })),
        row("utc gmtime", 0..=0, |call| change_zone(call, RubyZone::Utc)),
        row("localtime", 0..=1, |call| change_zone(call, zone(call.argument(0))?)),
        row("to_time", 0..=0, |call| Ok(call.this)),
        row("to_datetime", 0..=0, |call| Ok(Object::Date(RubyDate::date_time(this(call)?)))),
        row("to_date", 0..=0, |call| Ok(Object::Date(RubyDate::date_time(this(call)?).to_date()))),
        row("round", 0..=1, |call| round(call, |unit| Instant { nanos: unit / 2, below: (unit as u64 % 2) << 63 })),
        row("floor", 0..=1, |call| round(call, |_| Instant::default())),
        row("ceil", 0..=1, |call| round(call, |unit| Instant { nanos: unit - 1, below: u64::MAX })),
        row("+", 1..=1, |call| shift(call, seconds(call, call.argument(0))?)),
        row("-", 1..=1, |call| match call.argument(0) {
            Object::Time(other) => Ok(this(call)?.instant().plus(other.get().instant().negated()).to_f().into()),
            amount => shift(call, seconds(call, amount)?.negated()),
        }),
    ],
);

impl RubyZone {
    pub fn with_zone<T>(self, work: impl FnOnce(&Zone) -> T) -> T {
        match self {
            Self::Local => work(&LOCAL),
            Self::Utc => work(&Zone::utc()),
            Self::Fixed(offset) => work(&Zone::fixed(offset)),
        }
    }

    /// The time at which the clocks of this zone show `wall`, which counts seconds from 1970.
    pub fn time_at(self, wall: i64) -> RubyTime {
        let offset = self.with_zone(|zone| zone.offset_of_wall_time(wall));
        RubyTime::new(EventTime::new(wall.saturating_sub(offset.into()), 0), self)
    }
}

impl<'a> IntoObject<'a> for RubyTime {
    fn into_object(self, machine: &Machine<'a>) -> Object<'a> {
        Object::Time(machine.arena.alloc(Cell::new(self)))
    }
}

impl RubyTime {
    pub(super) fn new(time: EventTime, zone: RubyZone) -> Self {
        Self { time, below: 0, zone }
    }

    #[inline]
    pub fn local(time: EventTime) -> Self {
        Self::new(time, RubyZone::Local)
    }

    pub fn instant(self) -> Instant {
        Instant { below: self.below, ..self.time.into() }
    }

    fn fraction(self) -> Instant {
        Instant { nanos: self.time.nanos().into(), below: self.below }
    }

    fn at(self, instant: Instant) -> Outcome<Self> {
        Ok(Self { time: instant.event_time()?, below: instant.below, ..self })
    }

    pub(super) fn offset(self) -> i32 {
        self.zone.with_zone(|zone| zone.offset_at(self.time.seconds()))
    }

    pub(super) fn wall(self) -> WallTime {
        WallTime::new(self.time.seconds(), self.offset())
    }

    fn zone_name<'a>(self, machine: &Machine<'a>) -> Outcome<Object<'a>> {
        if let RubyZone::Fixed(_) = self.zone {
            return Ok(Object::Nil);
        }
        machine.build(|out| machine.charged(out, |out| self.write_as(&Strftime::new("%Z"), out)))
    }

    pub(super) fn to_a<'a>(self, call: &Call<'a>) -> Outcome<Object<'a>> {
        let WallTime { clock, year } = self.wall();
        let clock_parts = [clock.second(), clock.minute(), clock.hour(), clock.day(), clock.month()].map(i64::from);
        let days = [year, clock.weekday().to_sunday_zero_offset().into(), clock.day_of_year().into()];
        let is_summer = jiff::Timestamp::from_second(self.time.seconds())
            .is_ok_and(|at| self.zone.with_zone(Zone::to_jiff).to_offset_info(at).dst().is_dst());
        let numbers = clock_parts.into_iter().chain(days).map(Object::from);
        call.machine.array(numbers.chain([is_summer.into(), self.zone_name(call.machine)?]))
    }

    pub(super) fn write_as(self, format: &Strftime, out: &mut Vec<u8>) {
        self.zone.with_zone(|zone| format.write(self.time, zone, out));
    }

    pub fn write_to_s(self, out: &mut Vec<u8>) {
        self.write_as(&WITH_SPACE, out);
        self.write_zone(out);
    }

    pub fn write_inspect(self, out: &mut Vec<u8>) {
        self.write_as(&WITH_SPACE, out);
        let _ = match self.fraction() {
            Instant { nanos: 0, below: 0 } => Ok(()),
            Instant { nanos, below: 0 } => write!(out, ".{}", format!("{nanos:09}").trim_end_matches('0')),
            fraction => write!(out, " {}", fraction.to_r()),
        };
        self.write_zone(out);
        if self.offset() % 60 != 0 {
            drop(write!(out, "{:02}", self.offset().abs() % 60));
        }
    }

    fn write_zone(self, out: &mut Vec<u8>) {
        if self.zone == RubyZone::Utc { out.extend(b" UTC") } else { self.write_as(&OFFSET, out) }
    }

    pub(super) fn write_iso8601(self, digits: usize, out: &mut Vec<u8>) {
        self.write_as(&DATE_AND_CLOCK, out);
        if digits > 0 {
            let end = out.len() + 1 + digits;
            drop(write!(out, ".{:09}", self.time.nanos()));
            if digits > 9 && self.below != 0 {
                drop(write!(out, "{:064}", BigInt::from(5).pow(64) * self.below));
            }
            out.resize(end, b'0');
        }
        if self.zone == RubyZone::Utc { out.push(b'Z') } else { self.write_as(&ISO_OFFSET, out) }
    }
}

pub(super) fn event_time_to_f(time: EventTime) -> f64 {
    time.seconds() as f64 + f64::from(time.nanos()) / 1e9
}

fn this(call: &Call<'_>) -> Outcome<RubyTime> {
    match call.this {
        Object::Time(time) => Ok(time.get()),
        Object::EventTime(time) => Ok(RubyTime::local(time)),
        Object::Date(date) => Ok(date.at_own_offset()),
        other => Err(other.is_not(Class::Time)),
    }
}

fn to_r<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.rational(&this(call)?.instant().to_r())
}

fn seconds(call: &Call<'_>, amount: Object<'_>) -> Outcome<Instant> {
    Instant::of_amount(call.machine, amount, NANOS)
}

/// The zone that an argument names: nil, an offset in seconds, or text such as `+09:00`.
fn zone(offset: Object<'_>) -> Outcome<RubyZone> {
    let seconds = match offset {
        Object::Nil => return Ok(RubyZone::Local),
        Object::Str(name) => match name.text().bytes {
            b"UTC" | b"Z" | b"-00:00" => return Ok(RubyZone::Utc),
            [b'+' | b'-', ..] => Zone::parse(offset.utf8()?).ok().map(|zone| zone.offset_at(0).into()),
            // The military zones.
            [letter] => {
                b"YXWVUTSRQPONZABCDEFGHIKLM".iter().position(|known| known == letter).map(|at| (at as i64 - 12) * 3600)
            }
            _ => None,
        },
        _ if offset.is_number() => Some(offset.float()?.round() as i64),
        _ => return Err(offset.is_not(Class::Integer)),
    };
    let seconds = seconds.filter(|seconds| seconds.unsigned_abs() < DAY as u64);
    seconds
        .map(|seconds| RubyZone::Fixed(seconds as i32))
        .ok_or_else(|| Class::ArgumentError.with(r#""+HH:MM", "-HH:MM" or "UTC" expected for utc_offset"#))
}

fn at<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (whole, own_zone) = match *call.arguments {
        [Object::Time(given)] => (given.get().instant(), given.get().zone),
        _ => (seconds(call, call.argument(0))?, RubyZone::Local),
    };
    let unit = match call.optional(2) {
        Some(Object::Symbol(b"millisecond")) => 1_000_000,
        Some(Object::Symbol(b"usec" | b"microsecond")) | None => 1000,
        Some(Object::Symbol(b"nsec" | b"nanosecond")) => 1,
        Some(_) => return Err(Class::ArgumentError.with("unexpected unit")),
    };
    let fraction = call.optional(1).map(|amount| Instant::of_amount(call.machine, amount, unit)).transpose()?;
    let zone = call.option("in").and_then(Object::non_nil).map_or(Ok(own_zone), zone)?;
    call.give(RubyTime::new(EventTime::default(), zone).at(whole.plus(fraction.unwrap_or_default()))?)
}

fn from_parts<'a>(call: &Call<'a>, zone: RubyZone) -> Outcome<Object<'a>> {
    let part = |at: usize, least: i64, most: i64| {
        let value = match call.argument(at) {
            Object::Nil if at > 0 => least,
            Object::Str(name)
                if at == 1
                    && let Some(month) = MONTHS
                        .iter()
                        .position(|month| name.text().bytes.eq_ignore_ascii_case(&month.as_bytes()[..3])) =>
            {
                month as i64 + 1
            }
            text @ Object::Str(_) => super::conversion::integer(call.machine, text, Object::Int(10))?.int()?,
            number => number.int()?,
        };
        if (least..=most).contains(&value) {
            Ok(value)
        } else {
            Err(Class::ArgumentError.with("argument out of range"))
        }
    };
    let days = days_since_1970(part(0, -(1 << 36), 1 << 36)?, part(1, 1, 12)? as u8, part(2, 1, 31)? as u8);
    let hour = part(3, 0, 24)?;
    let is_midnight = i64::from(hour < 24);
    let time =
        zone.time_at(days * DAY + hour * 3600 + part(4, 0, 59 * is_midnight)? * 60 + part(5, 0, 60 * is_midnight)?);
    let fraction = match call.argument(5) {
        second @ (Object::Float(_) | Object::Rational(_)) => {
            seconds(call, call.machine.modulo(second, Object::Int(1))?)?
        }
        _ => Instant::default(),
    };
    call.give(time.at(time.instant().plus(fraction))?)
}

pub(super) fn part<'a, T: Into<i64>>(call: &Call<'a>, choose: fn(WallTime) -> T) -> Outcome<Object<'a>> {
    Ok(Object::from(choose(this(call)?.wall()).into()))
}

pub(super) fn strftime<'a>(call: &Call<'a>, time: RubyTime, source: &str) -> Outcome<Object<'a>> {
    // A directive such as `%999N` expands to far more bytes, so the format's length is charged many times over.
    call.machine.spend(source.len() * 8 * STEP)?;
    let (first_source, first) = call.site.time_format.get_or_init(|| (source.into(), Strftime::new(source)));
    let other = (first_source != source.as_bytes()).then(|| Strftime::new(source));
    call.machine.build(|out| call.machine.charged(out, |out| time.write_as(other.as_ref().unwrap_or(first), out)))
}

/// The first argument is the number of digits after the second.
pub(super) fn iso8601<'a>(call: &Call<'a>, time: RubyTime) -> Outcome<Object<'a>> {
    let digits = match call.argument(0) {
        Object::Nil => 0,
        Object::Str(digits) => crate::text::to_i(digits.text().bytes),
        digits => digits.int()?,
    };
    let digits = usize::try_from(digits).unwrap_or(0);
    call.machine.spend(digits)?;
    call.machine.build(|out| call.machine.charged(out, |out| time.write_iso8601(digits, out)))
}

/// As in Ruby, the time itself changes, and so later uses of it show the new zone.
fn change_zone<'a>(call: &Call<'a>, zone: RubyZone) -> Outcome<Object<'a>> {
    if let Object::Time(time) = call.this {
        time.update(|time| RubyTime { zone, ..time });
    }
    Ok(call.this)
}

/// `lead` gives what is added before the time is rounded down to a multiple of the unit.
fn round<'a>(call: &Call<'a>, lead: fn(i128) -> Instant) -> Outcome<Object<'a>> {
    let time = this(call)?;
    let digits = call.argument(0).non_nil().map_or(Ok(0), Object::count)?;
    let unit = 10_i128.pow(9 - digits.min(9) as u32);
    call.give(time.at(Instant::of_nanos(time.instant().plus(lead(unit)).nanos.div_euclid(unit) * unit))?)
}

fn shift<'a>(call: &Call<'a>, amount: Instant) -> Outcome<Object<'a>> {
    let time = this(call)?;
    call.give(time.at(time.instant().plus(amount))?)
}
