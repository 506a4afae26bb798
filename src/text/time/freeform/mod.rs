//! Reads times that come with no format: ISO 8601, and the forms in logs that Ruby's `Time.parse` accepts.

mod clock;
mod common;
mod date;
mod reader;
mod words;

use super::Zone;
use super::calendar::DAY;
use super::fields::{TimeFields, TimeParts};
use super::scanner::Scanner;
use super::zone_names::Offset;
use crate::event::EventTime;
use reader::Found;

/// Reads a date, a time of day and a zone. `zone` applies if the text has no offset, and `now` if it has no year. Ruby
/// ignores what it cannot parse, and so turns damaged times into wrong ones. Here such a text is no time.
pub fn parse_time(text: &[u8], zone: &Zone, now: EventTime) -> Option<EventTime> {
    parse_time_and_offset(text, zone, now).map(|(time, _)| time)
}

/// Like `parse_time`, but also returns the offset in the text.
#[inline]
pub fn parse_time_and_offset(text: &[u8], zone: &Zone, now: EventTime) -> Option<(EventTime, Option<i32>)> {
    match iso8601(text) {
        Some(fields) => fields.resolve(zone, now),
        None => parse_other_shape(text, zone, now),
    }
}

/// Fails if the date's numbers are today's date only in another order than the assumed one.
#[inline(never)]
fn parse_other_shape(text: &[u8], zone: &Zone, now: EventTime) -> Option<(EventTime, Option<i32>)> {
    if let Some(parts) = common::read(text) {
        return parts.resolve(zone, now);
    }
    let found = Found::in_text(text)?;
    let parts = found.parts();
    let parsed = parts.resolve(zone, now)?;
    let is_recent = |(time, _): (EventTime, _)| time.seconds().abs_diff(now.seconds()) < DAY.unsigned_abs();
    let is_recent_instead = |other: date::Date| {
        TimeParts { year: other.year, month: other.month, day: other.day, ..parts }
            .resolve(zone, now)
            .is_some_and(is_recent)
    };
    let is_misread = !is_recent(parsed) && found.date.is_some_and(|date| date.other_readings().any(is_recent_instead));
    (!is_misread).then_some(parsed)
}

/// The fields that `parse_time` would resolve, as Ruby's `Date._parse` gives them.
pub fn parse_fields(text: &[u8]) -> Option<TimeFields> {
    iso8601(text).or_else(|| Some(Found::in_text(text)?.parts()))?.fields()
}

/// Ruby's `Time.iso8601`.
#[inline]
pub(super) fn iso8601(text: &[u8]) -> Option<TimeParts<'static>> {
    let mut scanner = Scanner(text);
    let mut fields = TimeParts::default();
    scanner.skip_spaces();
    let sign = if scanner.eat(b'-') { -1 } else { 1 };
    fields.year = Some(sign * scanner.number(4)? as i32);
    let mut after = |separators: &[u8]| scanner.eat_any(separators).and_then(|_| scanner.two_digits());
    fields.month = Some(after(b"-")?);
    fields.day = Some(after(b"-")?);
    fields.hour = Some(after(b"Tt")?);
    fields.minute = Some(after(b":")?);
    fields.second = Some(after(b":")?);
    if scanner.eat(b'.') {
        fields.nanos = Some(scanner.fraction(usize::MAX)?);
    }
    let offset = scanner.eat_any(b"Zz").map(|_| 0).or_else(|| scanner.attempt(Scanner::numeric_offset));
    fields.offset = offset.map_or(Offset::Absent, Offset::Seconds);
    scanner.skip_spaces();
    scanner.0.is_empty().then_some(fields)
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
            "05/Mar/2024 06:30:00 -0330",
            "19:00:00 2024-03-05",
            "Mar  5 19:00:00",
            "3/5 19:00",
            "2024/03/05 - 19:00:00",
            "2024-03-05_19:00:00",
            "Tue Mar 5 11:00:00 2024 +0100",
            "2024-03-05T11:00:00+01:00[Europe/Paris]",
            "2024-03-05 10:00:00 +0000 UTC m=+0.01",
            "19:00:00",
            "Tue Mar 05 2024 11:00:00 GMT+0100 (CET)",
        ] {
            assert_eq!(read(text), Some(EventTime::new(TEN, 0)), "{text}");
        }
        assert_eq!(read("2024-03-05 19:00:00,25"), Some(EventTime::new(TEN, 250_000_000)));
        assert_eq!(read("2024-03-05 19:00:00:123"), Some(EventTime::new(TEN, 123_000_000)));
        assert_eq!(read("2024-03-05"), Some(EventTime::new(TEN - 19 * 3600, 0)));
    }

    #[test]
    fn gives_the_fields_before_they_are_resolved() {
        let date = TimeFields { year: Some(2023), month: Some(2), day: Some(30), ..TimeFields::default() };
        assert_eq!(parse_fields(b"30 Feb 2023"), Some(date));
        let whole = TimeFields { hour: Some(19), minute: Some(5), offset: Some(-18_000), ..date };
        assert_eq!(parse_fields(b"2023-02-30 7:05 PM EST"), Some(whole));
        assert_eq!(parse_fields(b"2023-02-32"), None);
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
            "2024/03/05 0346:54",
            "2024-03-05 10:00:00 +010",
            "05-Mar-",
            "Tue Mar 5 10:00:00 C7ET 2024",
            "20240305T1000001",
            "Jul 4 10:56:325 2015",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
