//! Reads times that come with no format: ISO 8601, and the forms in logs that Ruby's `Time.parse` accepts.

use super::Zone;
use super::calendar::{MONTHS, WEEKDAYS};
use super::fields::{TimeFields, TimeParts};
use super::scanner::{Offset, Scanner};
use crate::event::EventTime;

/// `Time.parse` has the same limit.
const MAX_BYTES: usize = 128;

/// Reads a date, a time of day and a zone. `zone` applies if the text has no offset, and `now` if it has no year. Ruby
/// ignores what it cannot parse, and so turns damaged times into wrong ones. Here the whole text must match.
pub fn parse_time(text: &[u8], zone: &Zone, now: EventTime) -> Option<EventTime> {
    parse_time_and_offset(text, zone, now).map(|(time, _)| time)
}

/// Like `parse_time`, but also returns the offset in the text.
#[inline]
pub fn parse_time_and_offset(text: &[u8], zone: &Zone, now: EventTime) -> Option<(EventTime, Option<i32>)> {
    let fields = iso8601(text).or_else(|| find_fields(text))?;
    Some((fields.resolve(zone, now)?, fields.offset.seconds()))
}

/// The fields that `parse_time` would resolve, as Ruby's `Date._parse` gives them.
pub fn parse_fields(text: &[u8]) -> Option<TimeFields> {
    iso8601(text).or_else(|| find_fields(text))?.fields()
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

fn find_fields(text: &[u8]) -> Option<TimeParts<'_>> {
    if text.len() > MAX_BYTES {
        return None;
    }
    let scanner = &mut Scanner(text);
    let mut fields = TimeParts::default();
    scanner.take_while(|byte| b" \t[(\"'".contains(byte));
    if scanner.attempt(|ahead| word(ahead, &WEEKDAYS)).is_some() {
        gap(scanner)?;
    }
    if scanner.attempt(|ahead| time_of_day(ahead, &mut fields)).is_some() {
        scanner.attempt(|ahead| gap(ahead).and_then(|()| date(ahead, &mut fields)));
    } else if scanner.attempt(|ahead| compact(ahead, &mut fields)).is_none() {
        date(scanner, &mut fields)?;
        scanner.attempt(|ahead| {
            let is_joined = fields.year.is_some() && (ahead.eat_any(b"Tt_|-").is_some() || ahead.eat_word(b" - "));
            if !is_joined {
                gap(ahead)?;
                ahead.eat_word(b"at ");
            }
            time_of_day(ahead, &mut fields)
        });
        if fields.year.is_none() {
            fields.year = scanner.attempt(|ahead| gap(ahead).and_then(|()| long_year(ahead)));
            if fields.year.is_some() && matches!(fields.offset, Offset::Absent) {
                fields.offset = scanner.attempt(|ahead| gap(ahead).and_then(|()| zone(ahead))).unwrap_or_default();
            }
        }
    }
    // Java puts the zone's name in brackets after the offset, and Go its monotonic clock.
    let is_complete = fields.year.is_some() && matches!(fields.offset, Offset::Seconds(_));
    if is_complete && (scanner.eat(b'[') || scanner.eat_word(b" m=")) {
        return Some(fields);
    }
    scanner.take_while(|byte| b" \t\r\n])\"'".contains(byte));
    scanner.0.is_empty().then_some(fields)
}

/// Skips an optional comma and at least one space.
fn gap(scanner: &mut Scanner<'_>) -> Option<()> {
    scanner.eat(b',');
    (!scanner.take_while(|byte| b" \t".contains(byte)).is_empty()).then_some(())
}

/// The index of a name that is a whole word.
fn word(scanner: &mut Scanner<'_>, names: &[&str]) -> Option<u8> {
    let index = scanner.name(names)?;
    // September is also abbreviated as `Sept`.
    scanner.eat_word(if names[usize::from(index)] == "September" { b"t" } else { b"" });
    scanner.eat(b'.');
    (!scanner.0.first().is_some_and(u8::is_ascii_alphanumeric)).then_some(index)
}

fn month_name(scanner: &mut Scanner<'_>) -> Option<u8> {
    scanner.attempt(|ahead| Some(word(ahead, &MONTHS)? + 1))
}

/// A number that ends after one digit or two, and does not begin a time of day.
fn short(scanner: &mut Scanner<'_>) -> Option<u8> {
    scanner.attempt(|ahead| ahead.small_number().filter(|_| !matches!(ahead.0, [b'0'..=b':', ..])))
}

fn long_year(scanner: &mut Scanner<'_>) -> Option<i32> {
    (scanner.digits_ahead() == 4).then(|| Some(scanner.number(4)? as i32))?
}

fn any_year(scanner: &mut Scanner<'_>) -> Option<i32> {
    long_year(scanner)
        .or_else(|| (scanner.digits_ahead() == 2).then(|| Some(TimeParts::full_year(short(scanner)?.into())))?)
}

fn day(scanner: &mut Scanner<'_>) -> Option<u8> {
    let day = short(scanner)?;
    let _ = [b"st", b"nd", b"rd", b"th"].iter().any(|suffix| scanner.eat_word(*suffix));
    Some(day)
}

/// `10:00`, `10:00:00.5` or `10 pm`, and the zone after it.
fn time_of_day<'a>(scanner: &mut Scanner<'a>, fields: &mut TimeParts<'a>) -> Option<()> {
    let hour = scanner.small_number()?;
    let mut part = || scanner.attempt(|ahead| ahead.eat_any(b":").and_then(|_| ahead.small_number()));
    let minute = part();
    let second = part();
    let nanos = second.and_then(|_| decimals(scanner));
    // Ruby ignores milliseconds that follow a colon.
    scanner
        .attempt(|ahead| (second.is_some() && ahead.eat(b':') && ahead.digits_ahead() == 3).then(|| ahead.number(3)));
    let is_afternoon = scanner.attempt(|ahead| {
        ahead.skip_spaces();
        ahead.meridiem().filter(|_| ahead.take_while(u8::is_ascii_alphabetic).is_empty())
    });
    (minute.is_some() || is_afternoon.is_some()).then(|| {
        let offset = scanner.attempt(zone).unwrap_or_default();
        *fields = TimeParts { hour: Some(hour), minute, second, nanos, is_afternoon, offset, ..*fields };
    })
}

fn decimals(scanner: &mut Scanner<'_>) -> Option<u32> {
    scanner.attempt(|ahead| ahead.eat_any(b".,").and_then(|_| ahead.fraction(usize::MAX)))
}

/// A zone. An offset may be followed by a name for it: `+0100 CET`, `GMT+0100 (Central European Time)`.
fn zone<'a>(scanner: &mut Scanner<'a>) -> Option<Offset<'a>> {
    scanner.skip_spaces();
    if { *scanner }.name(&MONTHS).or_else(|| { *scanner }.name(&WEEKDAYS)).is_some() {
        return None;
    }
    let start = scanner.0;
    let offset = scanner.zone()?;
    if start[..start.len() - scanner.0.len()].last()?.is_ascii_digit() {
        scanner.attempt(|ahead| {
            let is_bracketed = gap(ahead).map(|()| ahead.eat(b'('))?;
            let name = ahead
                .take_while(|&byte| byte.is_ascii_uppercase() || is_bracketed && matches!(byte, b' ' | b'a'..=b'z'));
            (name.len() > 2 && (!is_bracketed || ahead.eat(b')'))).then_some(())
        });
    }
    Some(offset)
}

/// `2024-03-05`, `05.03.2024`, `3/5`, `2024-065`, `5 Mar 2024`, `March 5th, 2024` or `Mar 5`.
fn date(scanner: &mut Scanner<'_>, fields: &mut TimeParts<'_>) -> Option<()> {
    let year_after_gap = |scanner: &mut Scanner<'_>| scanner.attempt(|ahead| gap(ahead).and_then(|()| any_year(ahead)));
    (fields.year, fields.month, fields.day) = if let Some(month) = month_name(scanner) {
        gap(scanner)?;
        let day = day(scanner)?;
        (year_after_gap(scanner), Some(month), Some(day))
    } else if let Some(year) = long_year(scanner) {
        let separator = scanner.eat_any(b"-/. ")?;
        if separator == b'-' && scanner.digits_ahead() == 3 {
            fields.year = Some(year);
            fields.day_of_year = Some(scanner.number(3)? as u16);
            return Some(());
        }
        let month = month_name(scanner).or_else(|| short(scanner).filter(|_| separator != b' '))?;
        scanner.eat_any(&[separator])?;
        (Some(year), Some(month), Some(short(scanner)?))
    } else {
        let first = day(scanner)?;
        let separator = scanner.eat_any(b"-/. ")?;
        if let Some(month) = month_name(scanner) {
            let year = match separator {
                b' ' => year_after_gap(scanner),
                _ => Some(scanner.eat_any(&[separator]).and_then(|_| any_year(scanner))?),
            };
            (year, Some(month), Some(first))
        } else {
            let second = short(scanner).filter(|_| separator != b' ')?;
            match scanner.eat(separator).then(|| long_year(scanner)) {
                Some(Some(year)) => (Some(year), Some(second), Some(first)),
                Some(None) => (Some(TimeParts::full_year(first.into())), Some(second), Some(short(scanner)?)),
                None => (separator == b'/').then_some((None, Some(first), Some(second)))?,
            }
        }
    };
    Some(())
}

/// `240305` or `20240305`, and then perhaps `100000`, `T1000` or ` 10:00:00`.
fn compact<'a>(scanner: &mut Scanner<'a>, fields: &mut TimeParts<'a>) -> Option<()> {
    fields.year = Some(match scanner.digits_ahead() {
        8 | 14 => scanner.number(4)? as i32,
        6 | 12 => TimeParts::full_year(scanner.two_digits()?.into()),
        _ => return None,
    });
    fields.month = scanner.two_digits();
    fields.day = scanner.two_digits();
    scanner.attempt(|ahead| {
        ahead.eat_any(b"Tt ");
        if !matches!(ahead.digits_ahead(), 4 | 6) {
            return time_of_day(ahead, fields);
        }
        fields.hour = ahead.two_digits();
        fields.minute = ahead.two_digits();
        fields.second = ahead.two_digits();
        fields.nanos = fields.second.and_then(|_| decimals(ahead));
        fields.offset = ahead.attempt(zone).unwrap_or_default();
        Some(())
    });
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
            "05/Mar/2024 06:30:00 -0330",
            "19:00:00 2024-03-05",
            "Mar  5 19:00:00",
            "3/5 19:00",
            "2024/03/05 - 19:00:00",
            "2024-03-05_19:00:00:123",
            "Tue Mar 5 11:00:00 2024 +0100",
            "2024-03-05T11:00:00+01:00[Europe/Paris]",
            "2024-03-05 10:00:00 +0000 UTC m=+0.01",
            "19:00:00",
            "Tue Mar 05 2024 11:00:00 GMT+0100 (CET)",
        ] {
            assert_eq!(read(text), Some(EventTime::new(TEN, 0)), "{text}");
        }
        assert_eq!(read("2024-03-05 19:00:00,25"), Some(EventTime::new(TEN, 250_000_000)));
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
