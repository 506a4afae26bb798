//! Reads the most common shapes of a time, faster than the search that finds any shape.

use super::clock::decimals;
use super::date::long_year;
use super::reader::LIKELY_YEARS;
use crate::text::time::calendar::{MONTHS, WEEKDAYS};
use crate::text::time::fields::TimeParts;
use crate::text::time::scanner::Scanner;
use crate::text::time::zone_names::Offset;

/// `2024-03-05 10:00:00`, `Tue, 05 Mar 2024 10:00:00` or `Tue Mar  5 10:00:00 2024`. A fraction, and then an offset or
/// UTC, may follow the seconds.
#[inline]
pub fn read(text: &[u8]) -> Option<TimeParts<'static>> {
    let scanner = &mut Scanner(text);
    let mut parts = TimeParts::default();
    if text.first()?.is_ascii_digit() {
        parts.year = Some(long_year(scanner)?);
        let separator = scanner.eat_any(b"-/")?;
        parts.month = Some(scanner.two_digits()?);
        scanner.eat_any(&[separator])?;
        parts.day = Some(scanner.two_digits()?);
    } else {
        read_named_date(scanner, &mut parts)?;
    }
    let mut after = |separators: &[u8]| scanner.eat_any(separators).and_then(|_| scanner.two_digits());
    parts.hour = Some(after(b" T")?);
    parts.minute = Some(after(b":")?);
    parts.second = Some(after(b":")?);
    parts.nanos = decimals(scanner);
    let offset = scanner.attempt(|ahead| {
        ahead.eat(b' ');
        if ahead.eat_word(b"UTC") || ahead.eat_word(b"GMT") { Some(0) } else { ahead.numeric_offset() }
    });
    parts.offset = offset.map_or(Offset::Absent, Offset::Seconds);
    if parts.year.is_none() && scanner.eat(b' ') {
        parts.year = Some(long_year(scanner).filter(|year| LIKELY_YEARS.contains(year))?);
    }
    scanner.0.is_empty().then_some(parts)
}

#[inline]
fn read_named_date(scanner: &mut Scanner<'_>, parts: &mut TimeParts<'_>) -> Option<()> {
    if scanner.name(&WEEKDAYS).is_some() {
        scanner.eat(b',');
        scanner.eat_any(b" ")?;
    }
    parts.day = scanner.short_number();
    if parts.day.is_some() {
        scanner.eat_any(b" ")?;
    }
    parts.month = Some(scanner.name(&MONTHS)? + 1);
    scanner.eat_any(b" ")?;
    match parts.day {
        Some(_) => parts.year = Some(long_year(scanner)?),
        None => parts.day = Some(scanner.spaced_number()?),
    }
    Some(())
}
