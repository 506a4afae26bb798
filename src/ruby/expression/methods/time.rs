//! Time, Date, DateTime and Fluentd's EventTime: how they are made, and their methods.

use std::cell::Cell;
use std::io::Write;
use std::sync::LazyLock;

use super::{Call, Table, functions, row};
use crate::event::EventTime;
use crate::ruby::expression::machine::{Fault, Outcome, STEP, TimeAs};
use crate::ruby::expression::object::Object;
use crate::text::time::{DAY, WallTime, days_since_1970, parse_time_and_offset};
use crate::text::{Strftime, Strptime, Zone};

const NANOS: i128 = 1_000_000_000;
/// Some 30 million years. Within it, no sum with an offset or a day overflows.
const MAX_SECONDS: i128 = 1 << 50;

static LOCAL: LazyLock<Zone> = LazyLock::new(Zone::local);
static DATE: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%F"));
static DATE_AND_CLOCK: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%FT%T"));
static WITH_SPACES: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%F %T "));
static OFFSET: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%z"));
static ISO_OFFSET: LazyLock<Strftime> = LazyLock::new(|| Strftime::new("%:z"));

#[derive(Clone, Copy)]
pub struct RubyTime {
    pub time: EventTime,
    place: RubyZone,
    class: TimeClass,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RubyZone {
    Local,
    Utc,
    /// Seconds east of UTC.
    Fixed(i32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TimeClass {
    Time,
    EventTime,
    DateTime,
    Date,
}

pub(super) const FUNCTIONS: Table = functions(&[
    row("Time.now Time.new", 0..=0, |call| now(call, TimeClass::Time)).varying(),
    row("DateTime.now", 0..=0, |call| now(call, TimeClass::DateTime)).varying(),
    row("Date.today", 0..=0, |call| now(call, TimeClass::Date)).varying(),
    row("Fluent::EventTime.now Fluent::Engine.now", 0..=0, |call| now(call, TimeClass::EventTime)).varying(),
    row("Time.at", 1..=3, at),
    row("Time.utc Time.gm", 1..=6, |call| from_parts(call, RubyZone::Utc)),
    row("Time.local Time.mktime Time.new", 1..=6, |call| from_parts(call, RubyZone::Local)),
    row("Time.parse Time.iso8601 Time.xmlschema", 1..=1, |call| parse(call, TimeClass::Time)).varying(),
    row("Time.strptime", 2..=2, |call| parse(call, TimeClass::Time)).varying(),
    row("DateTime.parse DateTime.iso8601 DateTime.rfc3339", 1..=1, |call| parse(call, TimeClass::DateTime)).varying(),
    row("DateTime.strptime", 2..=2, |call| parse(call, TimeClass::DateTime)).varying(),
    row("Date.parse Date.iso8601", 1..=1, |call| parse(call, TimeClass::Date)).varying(),
    row("Date.strptime", 2..=2, |call| parse(call, TimeClass::Date)).varying(),
    row("Fluent::EventTime.parse", 1..=1, |call| parse(call, TimeClass::EventTime)).varying(),
    row("Fluent::EventTime.from_time", 1..=1, |call| {
        Ok(cell(call.argument(0))?.get().to(TimeClass::EventTime).object(call))
    }),
]);

/// In arithmetic and comparisons an EventTime acts as its whole seconds.
pub(super) const EVENT_TIME_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Time(moment) if moment.get().is_event_time()),
    rows: &[
        row("sec to_int", 0..=0, |call| Ok(this(call)?.time.seconds().into())),
        row("to_f", 0..=0, |call| {
            let time = this(call)?.time;
            Ok((time.seconds() as f64 + f64::from(time.nanos()) / 1e9).into())
        }),
        row("+ - * / % < <= > >=", 1..=1, |call| {
            let this = this(call)?.time.seconds().into();
            let run = call.site.dispatch.choose(this).ok_or_else(|| call.this.is_not("a number"))?;
            run(&Call { this, ..*call })
        }),
    ],
};

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Time(_)),
    rows: &[
        row("to_i tv_sec", 0..=0, |call| Ok(this(call)?.time.seconds().into())),
        row("to_f", 0..=0, |call| Ok(seconds(this(call)?.nanos()).into())),
        row("nsec tv_nsec", 0..=0, |call| Ok(i64::from(this(call)?.time.nanos()).into())),
        row("usec tv_usec", 0..=0, |call| Ok(i64::from(this(call)?.time.nanos() / 1000).into())),
        row("year", 0..=0, |call| part(call, |wall| wall.year)),
        row("month mon", 0..=0, |call| part(call, |wall| wall.clock.month())),
        row("day mday", 0..=0, |call| part(call, |wall| wall.clock.day())),
        row("yday", 0..=0, |call| part(call, |wall| wall.clock.day_of_year())),
        row("wday", 0..=0, |call| part(call, |wall| wall.clock.weekday().to_sunday_zero_offset())),
        row("hour", 0..=0, |call| part(call, |wall| wall.clock.hour())),
        row("min", 0..=0, |call| part(call, |wall| wall.clock.minute())),
        row("sec", 0..=0, |call| part(call, |wall| wall.clock.second())),
        row("utc_offset gmt_offset gmtoff", 0..=0, |call| Ok(i64::from(this(call)?.offset()).into())),
        row("utc? gmt?", 0..=0, |call| Ok((this(call)?.place == RubyZone::Utc).into())),
        row("zone", 0..=0, zone_name),
        row("strftime", 1..=1, strftime),
        row("iso8601 xmlschema rfc3339", 0..=1, |call| {
            let moment = this(call)?;
            let digits = call.optional(0).map_or(Ok(0), Object::count)?;
            call.machine.spend(digits)?;
            call.machine.build(|out| call.machine.charged(out, |out| moment.write_iso8601(digits, out)))
        }),
        row("getutc getgm", 0..=0, |call| Ok(RubyTime { place: RubyZone::Utc, ..this(call)? }.object(call))),
        row("getlocal", 0..=1, |call| Ok(RubyTime { place: place(call.argument(0))?, ..this(call)? }.object(call))),
        row("new_offset", 0..=1, |call| {
            let place = place(call.optional(0).unwrap_or(Object::Int(0)))?;
            Ok(RubyTime { place, ..this(call)? }.to(TimeClass::DateTime).object(call))
        }),
        row("utc gmtime", 0..=0, |call| change_zone(call, RubyZone::Utc)),
        row("localtime", 0..=1, |call| change_zone(call, place(call.argument(0))?)),
        row("to_time", 0..=0, |call| Ok(this(call)?.to(TimeClass::Time).object(call))),
        row("to_datetime", 0..=0, |call| Ok(this(call)?.to(TimeClass::DateTime).object(call))),
        row("to_date", 0..=0, |call| Ok(this(call)?.to(TimeClass::Date).object(call))),
        row("round", 0..=1, |call| round(call, |unit| unit / 2)),
        row("floor", 0..=1, |call| round(call, |_| 0)),
        row("ceil", 0..=1, |call| round(call, |unit| unit - 1)),
        row("+", 1..=1, |call| shift(call, call.argument(0))),
        row("-", 1..=1, subtract),
    ],
};

impl RubyZone {
    fn with_zone<T>(self, work: impl FnOnce(&Zone) -> T) -> T {
        match self {
            Self::Local => work(&LOCAL),
            Self::Utc => work(&Zone::utc()),
            Self::Fixed(offset) => work(&Zone::fixed(offset)),
        }
    }

    /// The time at which the clocks of this zone show `wall`, which counts seconds from 1970.
    fn time_at(self, wall: i64) -> EventTime {
        EventTime::new(wall.saturating_sub(self.with_zone(|zone| zone.offset_of_wall_time(wall)).into()), 0)
    }
}

impl RubyTime {
    #[inline]
    pub fn of_event(time: EventTime, time_as: TimeAs) -> Self {
        let class = if matches!(time_as, TimeAs::Time) { TimeClass::Time } else { TimeClass::EventTime };
        Self { time, place: RubyZone::Local, class }
    }

    pub fn class(self) -> &'static str {
        match self.class {
            TimeClass::Time => "Time",
            TimeClass::EventTime => "Fluent::EventTime",
            TimeClass::DateTime => "DateTime",
            TimeClass::Date => "Date",
        }
    }

    pub fn is_event_time(self) -> bool {
        self.class == TimeClass::EventTime
    }

    /// Writes `to_s`.
    pub fn write(self, out: &mut Vec<u8>) {
        match self.class {
            TimeClass::EventTime => out.extend(itoa::Buffer::new().format(self.time.seconds()).bytes()),
            TimeClass::Date | TimeClass::DateTime => self.write_iso8601(0, out),
            TimeClass::Time => {
                self.write_as(&WITH_SPACES, out);
                if self.place == RubyZone::Utc { out.extend(b"UTC") } else { self.write_as(&OFFSET, out) }
            }
        }
    }

    fn write_as(self, format: &Strftime, out: &mut Vec<u8>) {
        self.place.with_zone(|zone| format.write(self.time, zone, out));
    }

    fn write_iso8601(self, digits: usize, out: &mut Vec<u8>) {
        if self.class == TimeClass::Date {
            return self.write_as(&DATE, out);
        }
        self.write_as(&DATE_AND_CLOCK, out);
        if digits > 0 {
            let end = out.len() + 1 + digits;
            drop(write!(out, ".{:09}", self.time.nanos()));
            out.resize(end, b'0');
        }
        if self.place == RubyZone::Utc { out.push(b'Z') } else { self.write_as(&ISO_OFFSET, out) }
    }

    fn offset(self) -> i32 {
        self.place.with_zone(|zone| zone.offset_at(self.time.seconds()))
    }

    fn nanos(self) -> i128 {
        i128::from(self.time.seconds()) * NANOS + i128::from(self.time.nanos())
    }

    fn with_nanos(self, nanos: i128) -> Outcome<Self> {
        let seconds = nanos.div_euclid(NANOS);
        if seconds.abs() > MAX_SECONDS {
            return Err(Fault::raised("the time is out of range"));
        }
        Ok(Self { time: EventTime::new(seconds as i64, nanos.rem_euclid(NANOS) as u32), ..self })
    }

    /// A Date is midnight at offset zero, and a DateTime has an offset but no zone.
    fn to(self, class: TimeClass) -> Self {
        let (time, place) = match (self.class, class) {
            (_, TimeClass::Date) => {
                let wall = self.time.seconds().saturating_add(self.offset().into());
                (EventTime::new(wall.saturating_sub(wall.rem_euclid(DAY)), 0), RubyZone::Fixed(0))
            }
            (TimeClass::Date, TimeClass::Time) => (RubyZone::Local.time_at(self.time.seconds()), RubyZone::Local),
            (_, TimeClass::DateTime) => (self.time, RubyZone::Fixed(self.offset())),
            (_, TimeClass::EventTime) => (self.time, RubyZone::Local),
            (_, TimeClass::Time) => (self.time, self.place),
        };
        Self { time, place, class }
    }

    fn object<'a>(self, call: &Call<'a>) -> Object<'a> {
        Object::Time(call.machine.arena.alloc(Cell::new(self)))
    }
}

fn cell(object: Object<'_>) -> Outcome<&Cell<RubyTime>> {
    if let Object::Time(moment) = object { Ok(moment) } else { Err(object.is_not("a Time")) }
}

fn this(call: &Call<'_>) -> Outcome<RubyTime> {
    cell(call.this).map(Cell::get)
}

fn seconds(nanos: i128) -> f64 {
    if nanos % NANOS == 0 { (nanos / NANOS) as f64 } else { nanos as f64 / 1e9 }
}

/// A number of `unit` nanoseconds. A float counts by its exact binary value, so 0.3 seconds are 299,999,999 ns.
fn nanos_in(amount: Object<'_>, unit: i128) -> Outcome<i128> {
    let nanos = match amount {
        Object::Int(whole) => whole.checked_mul(unit),
        _ => {
            let (whole, fraction) = amount.float().map(|amount| (amount.trunc(), amount.fract()))?;
            let rounded = (fraction * unit as f64).floor();
            let was_rounded_up = fraction.mul_add(unit as f64, -rounded) < 0.0;
            (whole.abs() < 1e20).then(|| whole as i128 * unit + rounded as i128 - i128::from(was_rounded_up))
        }
    };
    nanos.filter(|nanos| nanos.unsigned_abs() < 1 << 100).ok_or_else(|| Fault::raised("the time is out of range"))
}

fn place(offset: Object<'_>) -> Outcome<RubyZone> {
    let seconds = match offset {
        Object::Nil => return Ok(RubyZone::Local),
        Object::Str(b"UTC" | b"Z" | b"-00:00") => return Ok(RubyZone::Utc),
        Object::Str([b'+' | b'-', ..]) => Zone::parse(offset.utf8()?).ok().map(|zone| zone.offset_at(0)),
        Object::Int(seconds) if seconds.unsigned_abs() < DAY as u128 => Some(seconds as i32),
        _ => None,
    };
    seconds.map(RubyZone::Fixed).ok_or_else(|| Fault::raised(r#""+HH:MM", "-HH:MM" or "UTC" expected for utc_offset"#))
}

fn now<'a>(call: &Call<'a>, class: TimeClass) -> Outcome<Object<'a>> {
    Ok(RubyTime::of_event(EventTime::now(), TimeAs::Time).to(class).object(call))
}

fn at<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let mut moment = RubyTime::of_event(EventTime::default(), TimeAs::Time);
    let mut amounts = call.arguments;
    if let [Object::Time(given), ..] = amounts {
        moment.place = given.get().place;
    }
    if let [before @ .., Object::Hash(options)] = amounts {
        moment.place = place(options.get(call.machine, Object::Symbol(b"in"))?.into())?;
        amounts = before;
    }
    let unit = match amounts.get(2) {
        Some(Object::Symbol(b"millisecond")) => 1_000_000,
        Some(Object::Symbol(b"usec" | b"microsecond")) | None => 1000,
        Some(Object::Symbol(b"nsec" | b"nanosecond")) => 1,
        Some(_) => return Err(Fault::raised("unexpected unit")),
    };
    let whole = match call.argument(0) {
        Object::Time(given) => given.get().nanos(),
        number => nanos_in(number, NANOS)?,
    };
    let fraction = amounts.get(1).map_or(Ok(0), |&amount| nanos_in(amount, unit))?;
    Ok(moment.with_nanos(whole + fraction)?.object(call))
}

fn from_parts<'a>(call: &Call<'a>, place: RubyZone) -> Outcome<Object<'a>> {
    let part = |at: usize, least: i64, most: i64| {
        let value = match call.argument(at) {
            Object::Nil if at > 0 => least,
            text @ Object::Str(_) => text.utf8()?.parse().map_err(Fault::raised)?,
            number => number.int()?,
        };
        if (least..=most).contains(&value) { Ok(value) } else { Err(Fault::raised("argument out of range")) }
    };
    let days = days_since_1970(part(0, -9_999_999, 9_999_999)?, part(1, 1, 12)? as u8, part(2, 1, 31)? as u8);
    let time = place.time_at(days * DAY + part(3, 0, 24)? * 3600 + part(4, 0, 59)? * 60 + part(5, 0, 60)?);
    let fraction = if let Object::Float(_) = call.argument(5) { nanos_in(call.argument(5), NANOS)? % NANOS } else { 0 };
    Ok(RubyTime { time: EventTime::new(time.seconds(), fraction as u32), place, class: TimeClass::Time }.object(call))
}

/// Parses by the format in the second argument, if any. With no offset in the text, Time is local and the rest UTC.
fn parse<'a>(call: &Call<'a>, class: TimeClass) -> Outcome<Object<'a>> {
    let text = call.argument(0).text()?;
    let assumed = if matches!(class, TimeClass::Date | TimeClass::DateTime) { RubyZone::Utc } else { RubyZone::Local };
    let format = call.optional(1).map(Object::utf8).transpose()?;
    call.machine.spend(text.len() + format.map_or(0, str::len) * STEP)?;
    let format = format.map(Strptime::new).transpose().map_err(Fault::raised)?;
    let parsed = assumed.with_zone(|zone| match format {
        Some(format) => format.parse_with_offset(text, zone, EventTime::now()),
        None => parse_time_and_offset(text, zone, EventTime::now()),
    });
    let (time, offset) = parsed.ok_or_else(|| {
        Fault::Raised(format!("no time information in \"{}\"", text[..text.len().min(100)].escape_ascii()))
    })?;
    let place = match offset {
        None => assumed,
        Some(0) if !text.windows(3).any(|zone| matches!(zone, b"+00" | b"GMT")) => RubyZone::Utc,
        Some(offset) if offset == LOCAL.offset_at(time.seconds()) => RubyZone::Local,
        Some(offset) => RubyZone::Fixed(offset),
    };
    Ok(RubyTime { time, place, class: TimeClass::Time }.to(class).object(call))
}

fn part<'a, T: Into<i64>>(call: &Call<'a>, choose: fn(WallTime) -> T) -> Outcome<Object<'a>> {
    let moment = this(call)?;
    Ok(Object::from(choose(WallTime::new(moment.time.seconds(), moment.offset())).into()))
}

fn zone_name<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let moment = this(call)?;
    let format = match (moment.class, moment.place) {
        (TimeClass::DateTime, _) => "%:z",
        (_, RubyZone::Fixed(_)) => return Ok(Object::Nil),
        _ => "%Z",
    };
    call.machine.build(|out| call.machine.charged(out, |out| moment.write_as(&Strftime::new(format), out)))
}

fn strftime<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let moment = this(call)?;
    let source = call.argument(0).utf8()?;
    // A directive such as `%999N` expands to far more bytes, so the format's length is charged many times over.
    call.machine.spend(source.len() * 8 * STEP)?;
    // Only Ruby's Date and DateTime know `%Q`, the milliseconds since 1970.
    let with_millis =
        (matches!(moment.class, TimeClass::DateTime | TimeClass::Date) && source.contains("%Q")).then(|| {
            let millis = moment.nanos().div_euclid(1_000_000).to_string();
            source.split("%%").map(|part| part.replace("%Q", &millis)).collect::<Vec<_>>().join("%%")
        });
    let source = with_millis.as_deref().unwrap_or(source);
    let (first_source, first) = call.site.time_format.get_or_init(|| (source.into(), Strftime::new(source)));
    let other = (first_source != source.as_bytes()).then(|| Strftime::new(source));
    call.machine.build(|out| call.machine.charged(out, |out| moment.write_as(other.as_ref().unwrap_or(first), out)))
}

/// As in Ruby, the time itself changes, and so later uses of it show the new zone.
fn change_zone<'a>(call: &Call<'a>, place: RubyZone) -> Outcome<Object<'a>> {
    cell(call.this)?.update(|moment| RubyTime { place, ..moment });
    Ok(call.this)
}

fn round<'a>(call: &Call<'a>, lead: fn(i128) -> i128) -> Outcome<Object<'a>> {
    let moment = this(call)?;
    let digits = call.optional(0).map_or(Ok(0), Object::count)?;
    let unit = 10_i128.pow(9 - digits.min(9) as u32);
    Ok(moment.with_nanos((moment.nanos() + lead(unit)).div_euclid(unit) * unit)?.object(call))
}

/// A Time moves by seconds, and a Date or a DateTime by days.
fn shift<'a>(call: &Call<'a>, amount: Object<'a>) -> Outcome<Object<'a>> {
    let moment = this(call)?;
    let unit = if moment.class == TimeClass::Time { NANOS } else { i128::from(DAY) * NANOS };
    Ok(moment.with_nanos(moment.nanos() + nanos_in(amount, unit)?)?.to(moment.class).object(call))
}

fn subtract<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let time = this(call)?;
    match call.argument(0) {
        Object::Time(other) if time.class == TimeClass::Time => Ok(seconds(time.nanos() - other.get().nanos()).into()),
        Object::Int(amount) => shift(call, Object::Int(amount.saturating_neg())),
        amount => shift(call, Object::Float(-amount.float()?)),
    }
}
