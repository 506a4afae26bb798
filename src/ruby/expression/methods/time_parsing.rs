//! Times and dates from text.

use std::sync::LazyLock;

use super::codec::input;
use super::date::{RubyDate, day_number, invalid_date};
use super::time::{LOCAL, RubyTime, RubyZone};
use super::{Call, Table, functions, row};
use crate::event::EventTime;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::instant::Instant;
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::tree::Node;
use crate::text::Strptime;
use crate::text::time::{DAY, TimeFields, days_since_1970, parse_fields, parse_time_and_offset};

static ISO_8601: LazyLock<Option<Strptime>> = LazyLock::new(|| Strptime::new("%iso8601").ok());

/// All vary, since a text without a year depends on the current date.
pub(super) const FUNCTIONS: Table = functions(&[
    row("Time.parse", 1..=1, |call| call.give(time(call, None)?)).varying(),
    row("Fluent::EventTime.parse", 1..=1, |call| Ok(Object::EventTime(time(call, None)?.time))).varying(),
    row("Time.iso8601 Time.xmlschema", 1..=1, |call| call.give(time(call, ISO_8601.as_ref())?)).varying(),
    row("Time.strptime", 2..=2, |call| {
        let format = format(call)?.ok_or_else(|| Class::ArgumentError.with("invalid date or strptime format"))?;
        call.give(time(call, Some(&format))?)
    })
    .varying()
    .checked_at_load(check_format),
    row("Date.parse", 1..=1, |call| date(parse_fields(input(call)?))).varying(),
    row("Date.iso8601", 1..=1, |call| date(iso8601_fields(input(call)?))).varying(),
    row("Date.strptime", 2..=2, |call| date(formatted_fields(call)?)).varying().checked_at_load(check_format),
    row("DateTime.parse", 1..=1, |call| date_time(parse_fields(input(call)?)).map(Object::Date)).varying(),
    row("DateTime.iso8601", 1..=1, |call| date_time(iso8601_fields(input(call)?)).map(Object::Date)).varying(),
    row("DateTime.rfc3339", 1..=1, |call| date_time(rfc3339_fields(input(call)?)).map(Object::Date)).varying(),
    row("DateTime.strptime", 2..=2, |call| date_time(formatted_fields(call)?).map(Object::Date))
        .varying()
        .checked_at_load(check_format),
]);

fn check_format(_: &Node, arguments: &[Node]) -> Result<(), String> {
    let [_, Node::Str(format)] = arguments else { return Ok(()) };
    Strptime::for_ruby(&String::from_utf8_lossy(format)).map(drop).map_err(|error| error.to_string())
}

/// The second argument, if it is a valid format.
fn format(call: &Call<'_>) -> Outcome<Option<Strptime>> {
    let format = call.argument(1).utf8()?;
    call.machine.spend(format.len() * STEP).map(|()| Strptime::for_ruby(format).ok())
}

/// With no zone in the text, the time is local.
fn time(call: &Call<'_>, format: Option<&Strptime>) -> Outcome<RubyTime> {
    let text = input(call)?;
    let parsed = match format {
        None => parse_time_and_offset(text, &LOCAL, EventTime::now()),
        Some(format) => format.parse_with_offset(text, &LOCAL, EventTime::now()),
    };
    let (time, offset) = parsed.ok_or_else(|| {
        Class::ArgumentError
            .with(format_args!("no time information in \"{}\"", text[..text.len().min(100)].escape_ascii()))
    })?;
    let zone = match offset {
        None => RubyZone::Local,
        Some(0) if !text.windows(3).any(|zone| matches!(zone, b"+00" | b"GMT")) => RubyZone::Utc,
        Some(offset) if offset == LOCAL.offset_at(time.seconds()) => RubyZone::Local,
        Some(offset) => RubyZone::Fixed(offset),
    };
    Ok(RubyTime::new(time, zone))
}

fn formatted_fields(call: &Call<'_>) -> Outcome<Option<TimeFields>> {
    let text = input(call)?;
    let parsed = format(call)?.and_then(|format| format.parse_fields(text));
    Ok(parsed.map(|(fields, _)| fields))
}

fn iso8601_fields(text: &[u8]) -> Option<TimeFields> {
    let text = text.trim_ascii();
    let date = text.split(|byte| byte.eq_ignore_ascii_case(&b'T')).next()?;
    let is_plain = date.iter().all(|byte| b"0123456789-W".contains(byte)) && !text.contains(&b' ');
    let starts_with_year = date.iter().take_while(|byte| byte.is_ascii_digit()).count() >= 4;
    parse_fields(text).filter(|_| is_plain && starts_with_year)
}

fn rfc3339_fields(text: &[u8]) -> Option<TimeFields> {
    let shape: Vec<_> = text
        .trim_ascii()
        .iter()
        .map(|byte| if byte.is_ascii_digit() { b'0' } else { byte.to_ascii_uppercase() })
        .collect();
    let [b'T' | b' ', clock @ ..] = shape.strip_prefix(b"0000-00-00")? else { return None };
    let mut zone = clock.strip_prefix(b"00:00:00")?;
    if let Some(digits) = zone.strip_prefix(b".0") {
        zone = &digits[digits.iter().take_while(|&&byte| byte == b'0').count()..];
    }
    parse_fields(text).filter(|_| matches!(zone, b"Z" | b"+00:00" | b"-00:00"))
}

fn date<'a>(fields: Option<TimeFields>) -> Outcome<Object<'a>> {
    let has_date = |fields: &TimeFields| {
        fields.year.is_some()
            || fields.month.or(fields.day).is_some()
            || fields.day_of_year.is_some()
            || fields.epoch.is_some()
    };
    let day = fields.filter(has_date).map(|fields| TimeFields { hour: None, minute: None, second: None, ..fields });
    Ok(Object::Date(date_time(day)?.to_date()))
}

/// With no zone in the text, the offset is zero. The parts of the date above those that are given are today's.
fn date_time(fields: Option<TimeFields>) -> Outcome<RubyDate> {
    let fields = fields.filter(|fields| *fields != TimeFields::default()).ok_or_else(invalid_date)?;
    let today = RubyDate::now().at_own_offset().wall();
    let year = fields.year.map_or(today.year, i64::from);
    let day = match (fields.day_of_year, fields.month, fields.day) {
        (Some(day), None, _) => {
            let number = days_since_1970(year, 1, 0) + i64::from(day);
            Some(number).filter(|&number| number < days_since_1970(year + 1, 1, 1)).ok_or_else(invalid_date)?
        }
        (_, None, day) if fields.year.is_none() => {
            day_number(year, today.clock.month().into(), day.map_or(today.clock.day().into(), i64::from))?
        }
        (_, month, day) => day_number(year, month.unwrap_or(1).into(), day.unwrap_or(1).into())?,
    };
    // A leap second becomes the second before it.
    let clock = [fields.hour, fields.minute, fields.second].map(|part| i64::from(part.unwrap_or(0)));
    let time_of_day = Some(clock[0] * 3600 + clock[1] * 60 + clock[2].min(59))
        .filter(|&seconds| seconds <= DAY)
        .ok_or_else(invalid_date)?;
    let offset = fields.offset.unwrap_or(0);
    let seconds = fields.epoch.unwrap_or(day * DAY + time_of_day - i64::from(offset));
    let time = Instant::from(EventTime::new(seconds, fields.nanos.unwrap_or(0))).event_time()?;
    Ok(RubyDate::date_time(RubyTime::new(time, RubyZone::Fixed(offset))))
}
