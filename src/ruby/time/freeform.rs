//! Reads times that come with no format: ISO 8601, and the shapes in logs that Ruby's `Time.parse` takes.

use super::Zone;
use super::calendar::{MONTHS, WEEKDAYS};
use super::fields::{Fields, Offset};
use super::scanner::Scanner;
use crate::event::EventTime;

/// `Time.parse` has the same limit.
const MAX_BYTES: usize = 128;

/// Finds a date, a time of day and a zone, in any order and among other words. `zone` serves a text that has no
/// offset, and `now` one that has no year. Where Ruby would make a date of any stray number, this finds no time.
pub fn parse_time(text: &[u8], zone: &Zone, now: EventTime) -> Option<EventTime> {
    iso8601(text).or_else(|| find_fields(text))?.resolve(zone, now)
}

/// Ruby's `Time.iso8601`.
#[inline]
pub(super) fn iso8601(text: &[u8]) -> Option<Fields<'static>> {
    let (mut scanner, mut fields) = (Scanner(text), Fields::default());
    scanner.skip_spaces();
    let sign = if scanner.eat(b'-') { -1 } else { 1 };
    fields.year = Some(sign * scanner.number(9)? as i32);
    let mut after = |separators: &[u8]| scanner.eat_any(separators).and_then(|_| scanner.two_digits());
    (fields.month, fields.day) = (Some(after(b"-")?), Some(after(b"-")?));
    (fields.hour, fields.minute, fields.second) = (Some(after(b"Tt")?), Some(after(b":")?), Some(after(b":")?));
    if scanner.eat(b'.') {
        fields.nanos = scanner.fraction(usize::MAX)?;
    }
    let offset = scanner.eat_any(b"Zz").map(|_| 0).or_else(|| scanner.attempt(Scanner::numeric_offset));
    fields.offset = offset.map_or(Offset::Absent, Offset::Seconds);
    scanner.skip_spaces();
    scanner.0.is_empty().then_some(fields)
}

/// A run of digits. Its length tells a year from a day.
#[derive(Clone, Copy)]
struct Number {
    value: i32,
    digits: usize,
}

impl Number {
    fn read(scanner: &mut Scanner<'_>) -> Option<Self> {
        let digits = scanner.digits_ahead();
        Some(Self { value: scanner.number(9).filter(|_| digits <= 9)? as i32, digits })
    }

    fn is_long(self) -> bool {
        self.digits > 2
    }

    fn year(self) -> Option<i32> {
        Some(if self.is_long() { self.value } else { Fields::full_year(self.value) })
    }

    /// One that is too large stays so.
    fn small(self) -> Option<u8> {
        Some(self.value.try_into().unwrap_or(u8::MAX))
    }
}

fn find_fields(text: &[u8]) -> Option<Fields<'_>> {
    if text.len() > MAX_BYTES {
        return None;
    }
    let (mut scanner, mut fields) = (Scanner(text), Fields::default());
    // The numbers that belong to nothing else: the day and year that go with a month's name.
    let mut loose = [None; 2];
    let mut has_date = false;
    while let Some(first) = scanner.0.first() {
        if first.is_ascii_alphabetic() {
            let mut word = Scanner(scanner.take_while(u8::is_ascii_alphabetic));
            fields.month = fields.month.or_else(|| Some(word.name(&MONTHS)? + 1));
        } else if !first.is_ascii_digit() {
            scanner.0 = &scanner.0[1..];
        } else if fields.hour.is_none() && scanner.attempt(|ahead| time_of_day(ahead, &mut fields)).is_some() {
            if scanner.digits_ahead() > 0 {
                return None;
            }
            read_zone(&mut scanner, &mut fields);
        } else if fields.month.is_none() && !has_date && scanner.attempt(|ahead| date(ahead, &mut fields)).is_some() {
            has_date = true;
        } else if let Some(free) = loose.iter_mut().find(|number| number.is_none())
            && !has_date
        {
            *free = Some(Number::read(&mut scanner)?);
        } else {
            scanner.take_while(u8::is_ascii_digit);
        }
    }
    match loose {
        _ if has_date => {}
        [Some(_), _] if fields.month.is_none() => return None,
        [Some(year), day] if year.is_long() => (fields.year, fields.day) = (year.year(), day.and_then(Number::small)),
        [Some(day), year] => (fields.year, fields.day) = (year.and_then(Number::year), day.small()),
        [None, _] if fields.hour.is_none() => return None,
        [None, _] => {}
    }
    Some(fields)
}

/// `10:00`, `10:00:00.5` or `10 pm`.
fn time_of_day(scanner: &mut Scanner<'_>, fields: &mut Fields<'_>) -> Option<()> {
    let hour = scanner.small_number()?;
    let mut part = || scanner.attempt(|ahead| ahead.eat_any(b":").and_then(|_| ahead.small_number()));
    let (minute, second) = (part(), part());
    let nanos = second.and_then(|_| decimals(scanner));
    let is_afternoon = scanner.attempt(|ahead| {
        ahead.skip_spaces();
        ahead.meridiem().filter(|_| ahead.take_while(u8::is_ascii_alphabetic).is_empty())
    });
    (minute.is_some() || is_afternoon.is_some()).then(|| {
        *fields = Fields { hour: Some(hour), minute, second, nanos: nanos.unwrap_or(0), is_afternoon, ..*fields };
    })
}

fn decimals(scanner: &mut Scanner<'_>) -> Option<u32> {
    scanner.attempt(|ahead| ahead.eat_any(b".,").and_then(|_| ahead.fraction(usize::MAX)))
}

/// Takes the zone after a time of day, if there is one.
fn read_zone<'a>(scanner: &mut Scanner<'a>, fields: &mut Fields<'a>) {
    scanner.skip_spaces();
    if { *scanner }.name(&MONTHS).or_else(|| { *scanner }.name(&WEEKDAYS)).is_none() {
        fields.offset = scanner.attempt(Scanner::zone).unwrap_or_default();
    }
}

/// A date in digits alone: `2024-03-05`, `05.03.2024`, `3/5`, `2024-065` or `20240305`.
fn date<'a>(scanner: &mut Scanner<'a>, fields: &mut Fields<'a>) -> Option<()> {
    if let digits @ (6 | 8 | 12 | 14) = scanner.digits_ahead() {
        return compact_date(scanner, digits, fields);
    }
    let first = Number::read(scanner)?;
    let separator = scanner.eat_any(b"-/.")?;
    let second = Number::read(scanner)?;
    let third = scanner.attempt(|ahead| ahead.eat_any(&[separator]).and_then(|_| Number::read(ahead)));
    (fields.year, fields.month, fields.day) = match (third, separator) {
        (Some(third), _) if third.is_long() && !first.is_long() => (third.year(), second.small(), first.small()),
        (Some(third), _) => (first.year(), second.small(), third.small()),
        (None, b'/') if first.is_long() => (first.year(), second.small(), None),
        (None, b'/') if second.is_long() => (second.year(), first.small(), None),
        (None, b'/') => (None, first.small(), second.small()),
        (None, b'-') if (first.digits, second.digits) == (4, 3) => {
            fields.day_of_year = Some(second.value as u16);
            (first.year(), None, None)
        }
        (None, _) => return None,
    };
    Some(())
}

/// `240305` or `20240305`, and then perhaps `100000` or `T1000`.
fn compact_date<'a>(scanner: &mut Scanner<'a>, digits: usize, fields: &mut Fields<'a>) -> Option<()> {
    let year_digits = if matches!(digits, 8 | 14) { 4 } else { 2 };
    fields.year = Number { value: scanner.number(year_digits)? as i32, digits: year_digits }.year();
    (fields.month, fields.day) = (scanner.two_digits(), scanner.two_digits());
    let mut ahead = *scanner;
    ahead.eat_any(b"Tt ");
    if matches!(ahead.digits_ahead(), 4 | 6) {
        (fields.hour, fields.minute, fields.second) = (ahead.two_digits(), ahead.two_digits(), ahead.two_digits());
        fields.nanos = decimals(&mut ahead).unwrap_or(0);
        read_zone(&mut ahead, fields);
        *scanner = ahead;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2024-03-05 10:00:00 UTC.
    const TEN: i64 = 1_709_632_800;

    fn read(text: &str) -> Option<EventTime> {
        parse_time(text.as_bytes(), &Zone::parse("Asia/Tokyo").unwrap(), EventTime::new(TEN + 5, 0))
    }

    #[test]
    fn finds_the_time_in_each_shape() {
        for text in [
            "2024-03-05T10:00:00Z",
            "2024-03-05T19:00:00",
            "2024-03-05 19:00",
            "2024/3/5 11:00:00 +0100 CET",
            "[2024.03.05 10:00:00 UTC]",
            "05.03.2024 19:00:00",
            "20240305T100000Z",
            "20240305190000",
            "240305 19:00:00",
            "2024-065 19:00",
            "Tue, 05 Mar 2024 10:00:00 GMT",
            "Tue Mar  5 05:00:00 EST 2024",
            "05-Mar-24 19:00:00 JST",
            "March 5th, 2024 7 p.m.",
            "2024-Mar-05 7:00 PM",
            "05/Mar/2024:06:30:00 -0330",
            "Mar  5 19:00:00",
            "3/5 19:00",
            "19:00:00",
            "Tue Mar 05 2024 11:00:00 GMT+0100 (CET)",
        ] {
            assert_eq!(read(text), Some(EventTime::new(TEN, 0)), "{text}");
        }
        assert_eq!(read("2024-03-05 19:00:00,25"), Some(EventTime::new(TEN, 250_000_000)));
        assert_eq!(read("2024-03-05"), Some(EventTime::new(TEN - 19 * 3600, 0)));
    }

    #[test]
    fn other_text_is_no_time() {
        for text in [
            "",
            "-",
            "soon",
            "maybe",
            "12",
            "0.125",
            "1709632800",
            "1709632800123",
            "2024-13-05",
            "25:00",
            "Jul 4 10:56:325 2015",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
