//! Reads times by a `time_format`, compiled once.
//!
//! Fluentd gives simple formats to the strptime gem and the others to `Time.strptime`. They differ in padding,
//! fractions and offsets, and this module follows whichever Fluentd would use for the format. Like both, it ignores
//! trailing text.

use std::ops::Range;

use jiff::civil::Weekday;

use super::Zone;
use super::calendar::{MONTHS, WEEKDAYS};
use super::fields::{TimeFields, TimeParts, Week};
use super::freeform::iso8601;
use super::scanner::Scanner;
use super::strftime::shorthand;
use super::zone_names::{self, Offset};
use crate::event::EventTime;

/// The most digits of a count since 1970.
const EPOCH_DIGITS: u8 = 18;

#[derive(Clone, Debug)]
pub struct Strptime {
    steps: Vec<FormatItem>,
    /// Whether the strptime gem knows every directive.
    is_simple: bool,
}

#[derive(Clone, Copy, Debug)]
enum FormatItem {
    Byte(u8),
    /// Any white space, or none.
    Spaces,
    /// A directive's letter, and the most digits that it takes. For `%s` directly before a fraction, it is the digits
    /// that it leaves.
    Field(u8, u8),
    Iso8601,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a directive that a time can be read by")]
pub struct UnknownDirective(String);

/// The fields that few formats have.
#[derive(Default)]
struct RareFields {
    epoch: Option<EventTime>,
    century: Option<i32>,
    short_year: Option<i32>,
    week_year: Option<i32>,
    week: Option<Week>,
    weekday: Option<Weekday>,
}

impl Strptime {
    /// `%iso8601` on its own selects Ruby's `Time.iso8601`.
    pub fn new(format: &str) -> Result<Self, UnknownDirective> {
        if format == "%iso8601" {
            return Ok(Self { steps: vec![FormatItem::Iso8601], is_simple: false });
        }
        let is_simple =
            format.split('%').skip(1).all(|rest| rest.starts_with(|letter| "BHMNSYbdehmnyz".contains(letter)));
        Self::compiled(format, is_simple)
    }

    /// Reads as Ruby's own `strptime` does, also where Fluentd would use the gem.
    pub fn for_ruby(format: &str) -> Result<Self, UnknownDirective> {
        Self::compiled(format, false)
    }

    fn compiled(format: &str, is_simple: bool) -> Result<Self, UnknownDirective> {
        let mut steps = Vec::new();
        compile(format, &mut steps)?;
        // A year or a fraction of variable length gets a fixed length if a number follows it directly.
        for index in 0..steps.len() {
            if is_simple || steps.get(index + 1).is_some_and(|next| next.is_numeric()) {
                match &mut steps[index] {
                    FormatItem::Field(b'Y' | b'G', most) => *most = 4,
                    FormatItem::Field(b'L', most @ u8::MAX) => *most = 3,
                    FormatItem::Field(b'N', most @ u8::MAX) => *most = 9,
                    _ => {}
                }
            }
        }
        for index in 1..steps.len() {
            if let [FormatItem::Field(b's', spared), FormatItem::Field(letter @ (b'L' | b'N'), width)] =
                &mut steps[index - 1..=index]
            {
                *spared = match (*letter, *width) {
                    (b'L', u8::MAX) => 3,
                    (_, width) => width.min(9),
                };
            }
        }
        Ok(Self { steps, is_simple })
    }

    /// `zone` applies if the text has no offset, and `now` if it has no year.
    pub fn parse(&self, text: &[u8], zone: &Zone, now: EventTime) -> Option<EventTime> {
        self.parse_with_offset(text, zone, now).map(|(time, _)| time)
    }

    /// Like `parse`, but also returns the offset in the text.
    #[inline]
    pub fn parse_with_offset(&self, text: &[u8], zone: &Zone, now: EventTime) -> Option<(EventTime, Option<i32>)> {
        let mut fields = TimeParts::default();
        match self.read(text, zone, now, &mut fields)? {
            (Some(epoch), _) => Some((epoch, fields.offset.at(epoch.seconds(), zone))),
            (None, _) => fields.resolve(zone, now),
        }
    }

    /// Like `parse`, but also returns where the digits of the fraction are, if other digits there would change nothing
    /// but the fraction.
    pub fn parse_with_fraction(
        &self,
        text: &[u8],
        zone: &Zone,
        now: EventTime,
    ) -> Option<(EventTime, Option<Range<usize>>)> {
        let mut fields = TimeParts::default();
        if let (Some(epoch), _) = self.read(text, zone, now, &mut fields)? {
            return Some((epoch, None));
        }
        let digits = fields.fraction_from_end.map(|[start, end]| text.len() - start..text.len() - end);
        Some((fields.resolve(zone, now)?.0, digits))
    }

    /// Like `parse`, for the digits of a number. The format must read all of them before the decimal point.
    pub fn parse_number(&self, digits: &[u8], zone: &Zone, now: EventTime) -> Option<EventTime> {
        let mut fields = TimeParts::default();
        let (epoch, [] | [b'.', ..]) = self.read(digits, zone, now, &mut fields)? else { return None };
        epoch.or_else(|| Some(fields.resolve(zone, now)?.0))
    }

    /// The fields that `parse` would resolve and the text after them, as Ruby's `Date._strptime` gives them.
    pub fn parse_fields<'a>(&self, text: &'a [u8]) -> Option<(TimeFields, &'a [u8])> {
        let mut parts = TimeParts::default();
        let (epoch, rest) = self.read(text, &Zone::utc(), EventTime::default(), &mut parts)?;
        let nanos = epoch.map(EventTime::nanos).or(parts.nanos);
        Some((TimeFields { epoch: epoch.map(EventTime::seconds), nanos, ..parts.fields()? }, rest))
    }

    /// Fills `fields`. Returns the time if the text is a count since 1970, and the text that is left over.
    #[inline(always)]
    fn read<'a>(
        &self,
        text: &'a [u8],
        zone: &Zone,
        now: EventTime,
        fields: &mut TimeParts<'a>,
    ) -> Option<(Option<EventTime>, &'a [u8])> {
        let mut scanner = Scanner(text);
        let mut rare = None;
        for &step in &self.steps {
            match step {
                FormatItem::Byte(byte) => scanner.eat(byte).then_some(())?,
                FormatItem::Spaces => scanner.skip_any_spaces(),
                FormatItem::Field(b'Y', most) => fields.year = Some(year(&mut scanner, most)?),
                FormatItem::Field(b'm', _) => fields.month = Some(scanner.small_number()?),
                FormatItem::Field(b'b', _) => fields.month = Some(scanner.name(&MONTHS)? + 1),
                FormatItem::Field(b'd', _) if self.is_simple => fields.day = Some(scanner.small_number()?),
                FormatItem::Field(b'H', _) if self.is_simple => {
                    fields.hour = Some(scanner.small_number().filter(|&hour| hour < 24)?)
                }
                FormatItem::Field(b'z', _)
                    if self.is_simple
                        && let Some(seconds) = scanner.attempt(Scanner::loose_offset) =>
                {
                    fields.offset = Offset::Seconds(seconds)
                }
                FormatItem::Field(b'd' | b'e', _) => fields.day = Some(padded(&mut scanner)?),
                FormatItem::Field(b'H', _) => fields.hour = Some(padded(&mut scanner)?),
                FormatItem::Field(b'M', _) => fields.minute = Some(scanner.small_number()?),
                FormatItem::Field(b'S', _) => fields.second = Some(scanner.small_number()?),
                FormatItem::Field(b'L' | b'N', most) => {
                    let before = scanner.0.len();
                    fields.nanos = Some(scanner.fraction(most.into())?);
                    // Without a separator, the field before may have ended by the value of these digits.
                    let is_separate = text[..text.len() - before].last().is_some_and(|byte| b".,".contains(byte));
                    fields.fraction_from_end = is_separate.then_some([before, scanner.0.len()]);
                }
                FormatItem::Field(b'z', _) => {
                    fields.offset = zone_names::read(&mut scanner)?;
                    fields.offset.at(now.seconds(), zone)?;
                }
                FormatItem::Field(letter, most) => {
                    rare.get_or_insert_with(RareFields::default).read(letter, most, &mut scanner, fields)?
                }
                FormatItem::Iso8601 => *fields = iso8601(std::mem::take(&mut scanner.0))?,
            }
        }
        let Some(rare) = rare else { return Some((None, scanner.0)) };
        rare.complete_date(fields)?;
        Some((rare.epoch.map(|epoch| add_fraction(epoch, fields.nanos.unwrap_or(0))), scanner.0))
    }
}

impl FormatItem {
    fn is_numeric(self) -> bool {
        match self {
            Self::Byte(byte) => byte.is_ascii_digit(),
            Self::Field(letter, _) => !b"abpzZ".contains(&letter),
            Self::Spaces | Self::Iso8601 => false,
        }
    }
}

/// Flags and widths are ignored, so that a format that wrote a time can read it.
fn compile(format: &str, steps: &mut Vec<FormatItem>) -> Result<(), UnknownDirective> {
    let mut scanner = Scanner(format.as_bytes());
    loop {
        if format.is_char_boundary(format.len() - scanner.0.len()) && scanner.eat_space() {
            steps.push(FormatItem::Spaces);
            continue;
        }
        let Some(&byte) = scanner.0.split_off_first() else { return Ok(()) };
        if byte != b'%' || scanner.0.is_empty() {
            steps.push(FormatItem::Byte(byte));
            continue;
        }
        let source = &format[format.len() - scanner.0.len() - 1..];
        scanner.take_while(|flag| b"-_0^#:".contains(flag));
        let width = scanner.small_number();
        scanner.take_while(|modifier| b"EO:".contains(modifier));
        let length = source.len() - scanner.0.len() + 1;
        let step = match scanner.0.split_off_first().copied().unwrap_or_default() {
            letter if let Some(format) = shorthand(letter).or((letter == b'+').then_some("%a %b %e %T %Z %Y")) => {
                compile(format, steps)?;
                continue;
            }
            b'%' => FormatItem::Byte(b'%'),
            b'n' | b't' => FormatItem::Spaces,
            b'a' | b'A' => FormatItem::Field(b'a', 0),
            b'b' | b'B' | b'h' => FormatItem::Field(b'b', 0),
            b'H' | b'k' => FormatItem::Field(b'H', 2),
            b'I' | b'l' => FormatItem::Field(b'I', 2),
            b'p' | b'P' => FormatItem::Field(b'p', 0),
            letter @ (b'L' | b'N') => FormatItem::Field(letter, width.unwrap_or(u8::MAX)),
            letter @ (b'Y' | b'G') => FormatItem::Field(letter, u8::MAX),
            letter @ (b's' | b'Q') => FormatItem::Field(letter, EPOCH_DIGITS),
            letter if b"CdegjmMSuUVwWyzZ".contains(&letter) => FormatItem::Field(letter, 2),
            _ => return Err(UnknownDirective(source[..source.ceil_char_boundary(length)].into())),
        };
        steps.push(step);
    }
}

#[inline]
fn signed(scanner: &mut Scanner<'_>, most: u8) -> Option<i64> {
    let is_negative = scanner.eat(b'-');
    scanner.number(most.into()).map(|number| if is_negative { -number } else { number })
}

/// Fails where Ruby would read a fifth digit: such text is damaged, and its first four digits are not the year.
#[inline]
fn year(scanner: &mut Scanner<'_>, most: u8) -> Option<i32> {
    let year = if scanner.eat(b'+') { scanner.number(4) } else { signed(scanner, 4) };
    (most == 4 || scanner.digits_ahead() == 0).then_some(year? as i32)
}

/// Reads one or two digits. A leading space counts as the first digit.
#[inline]
fn padded(scanner: &mut Scanner<'_>) -> Option<u8> {
    if scanner.eat(b' ') { Some(scanner.number(1)? as u8) } else { scanner.small_number() }
}

impl RareFields {
    fn read<'a>(&mut self, letter: u8, most: u8, scanner: &mut Scanner<'a>, fields: &mut TimeParts<'a>) -> Option<()> {
        let week = |scanner: &mut Scanner<'_>| padded(scanner).filter(|&week| week <= 53);
        match letter {
            b'I' => fields.hour = Some(padded(scanner).filter(|hour| (1..=12).contains(hour))?),
            b'p' => fields.is_afternoon = Some(scanner.meridiem()?),
            b'j' => fields.day_of_year = Some(scanner.number(3)? as u16),
            b'Z' => {
                let named = zone_names::read(scanner)?;
                // A name says less than the offset before it, as in `+0800 CST`.
                if matches!(fields.offset, Offset::Absent) {
                    fields.offset = named;
                }
            }
            b's' if most < EPOCH_DIGITS => {
                let digits = scanner.digits_ahead().checked_sub(most.into())?;
                self.epoch = Some(EventTime::new(scanner.number(digits.min(EPOCH_DIGITS.into()))?, 0));
            }
            b's' => self.epoch = Some(EventTime::new(signed(scanner, most)?, 0)),
            b'Q' => {
                let millis = signed(scanner, most)?;
                self.epoch = Some(EventTime::new(millis.div_euclid(1000), millis.rem_euclid(1000) as u32 * 1_000_000));
            }
            b'C' => self.century = Some(scanner.small_number()?.into()),
            b'y' => self.short_year = Some(scanner.small_number()?.into()),
            b'G' => self.week_year = Some(year(scanner, most)?),
            b'g' => self.week_year = Some(TimeParts::full_year(scanner.small_number()?.into())),
            b'V' => self.week = Some(Week::Iso(week(scanner)?)),
            b'U' => self.week = Some(Week::From(Weekday::Sunday, week(scanner)?)),
            b'W' => self.week = Some(Week::From(Weekday::Monday, week(scanner)?)),
            b'u' => self.weekday = Some(Weekday::from_monday_one_offset(scanner.number(1)? as i8).ok()?),
            b'w' => self.weekday = Some(Weekday::from_sunday_zero_offset(scanner.number(1)? as i8).ok()?),
            _ => self.weekday = Some(Weekday::Sunday.wrapping_add(scanner.name(&WEEKDAYS)?)),
        }
        Some(())
    }

    fn complete_date(&self, fields: &mut TimeParts<'_>) -> Option<()> {
        if let Some(year) = self.short_year {
            fields.year = Some(self.century.map_or(TimeParts::full_year(year), |century| century * 100 + year));
        }
        if fields.day_of_year.is_none()
            && fields.month.and(fields.day).is_none()
            && let Some(week) = self.week
        {
            fields.set_week(self.week_year.or(fields.year)?, week, self.weekday)?;
        }
        fields.year = fields.year.or(self.week_year);
        Some(())
    }
}

/// The sign of the count covers the fraction too.
fn add_fraction(epoch: EventTime, nanos: u32) -> EventTime {
    match epoch.seconds() {
        ..0 if nanos > 0 => EventTime::new(epoch.seconds() - 1, epoch.nanos() + 1_000_000_000 - nanos),
        _ => EventTime::new(epoch.seconds(), epoch.nanos() + nanos),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::{Strftime, parse_time};

    /// 2024-03-05 10:00:00 UTC.
    const NOW: EventTime = EventTime::new(1_709_632_800, 0);

    /// Reads in Berlin, and shows in UTC.
    fn read(format: &str, text: &str, now: EventTime) -> Option<String> {
        let time =
            Strptime::new(format).unwrap().parse(text.as_bytes(), &Zone::parse("Europe/Berlin").unwrap(), now)?;
        let mut out = Vec::new();
        Strftime::new("%F %T.%N").write(time, &Zone::utc(), &mut out);
        Some(str::from_utf8(&out).unwrap().trim_end_matches('0').trim_end_matches('.').into())
    }

    #[test]
    fn reads_what_fluentd_reads() {
        for (format, text, expected) in [
            ("%d/%b/%Y:%H:%M:%S %z", "05/MAR/2024:15:30:02 +05:30", "2024-03-05 10:00:02"),
            ("%Y-%m-%dT%H:%M:%S.%N%:z", "2024-03-05T10:00:00.1234567891Z", "2024-03-05 10:00:00.123456789"),
            ("%F %T,%L", "2024-3-5   7:08:09,5 and more", "2024-03-05 06:08:09.5"),
            ("%Y%m%d%H%M%S%3N", "20240705120000007", "2024-07-05 10:00:00.007"),
            ("%y%m%d %k:%M", "690101  1:00", "1969-01-01 00:00:00"),
            ("%A %B %e, %Y %I:%M %p", "Tue march 5, 2024 12:30 am", "2024-03-04 23:30:00"),
            ("%Y年%j日 %Z", "2024年366日 EST", "2024-12-31 05:00:00"),
            ("%G-W%V-%u", "2020-W53-7", "2021-01-02 23:00:00"),
            ("%Y %U", "2020 10", "2020-03-07 23:00:00"),
            ("%s.%L", "-1.25", "1969-12-31 23:59:58.75"),
            ("%s%L", "1709632800123", "2024-03-05 10:00:00.123"),
            ("%s%N", "1709632800123456789", "2024-03-05 10:00:00.123456789"),
            ("%F %R %z %Z", "2024-03-05 18:00 +0800 CST", "2024-03-05 10:00:00"),
            ("%F %I:%M %p", "2024-03-05\u{a0}7:00\u{202f}PM", "2024-03-05 18:00:00"),
            ("%F %I:%M\u{202f}%p", "2024-03-05 7:00 p.\u{a0}m.", "2024-03-05 18:00:00"),
            ("%Q", "1709632800123", "2024-03-05 10:00:00.123"),
            ("%F %T%z", "2023-02-31 23:59:60Z", "2023-03-04 00:00:00"),
            ("%F %T", "2024-03-05 24:00:00", "2024-03-05 23:00:00"),
            ("%Y-%m-%d %H%z", "2024-03-05 10+010", "2024-03-05 09:00:00"),
            ("%H:%M", "08:15", "2024-03-05 07:15:00"),
            ("%iso8601", " 2024-03-05t12:00:05.5+02 ", "2024-03-05 10:00:05.5"),
        ] {
            assert_eq!(read(format, text, NOW).as_deref(), Some(expected), "{format}");
        }
    }

    #[test]
    fn gives_the_fields_and_what_is_left_over() {
        let fields = |format, text: &'static str| Strptime::for_ruby(format).unwrap().parse_fields(text.as_bytes());
        let date = TimeFields { year: Some(2023), month: Some(2), day: Some(30), ..TimeFields::default() };
        assert_eq!(fields("%y-%m-%d", "23-02-30 x"), Some((date, &b" x"[..])));
        let count = TimeFields { epoch: Some(-2), nanos: Some(750_000_000), ..TimeFields::default() };
        assert_eq!(fields("%Q", "-1250"), Some((count, &b""[..])));
        assert_eq!(fields("%F", "2023-13-01"), None);
    }

    #[test]
    fn refuses_what_is_no_time() {
        for text in [
            "",
            "-",
            "2024-03-05",
            "2024-13-05 10:00:00",
            "2024-03-32 10:00:00",
            "2024-03-05 24:00:01",
            "0000-00-00 00:00:00",
        ] {
            assert_eq!(read("%F %T", text, NOW), None, "{text}");
        }
        for (format, text) in [
            ("%F %z", "2024-03-05 XYZ"),
            ("%F %z", "2024-03-05 +010"),
            ("%F %Z", "2024-03-05 CE0T"),
            ("%F", "2024-03- 05"),
            ("%a %b %d %Y", "Tue Mar 05 20245"),
            ("%Y-%m-%d %z", "2024-03-05 T0100"),
            ("%Y-%m-%d", "2024-03- 5"),
            ("%Y %S.%NZ", "2024 00.1234567891Z"),
            ("%s", "+1709632800"),
            ("%iso8601", "2024-03-05T10:00:00+1:00"),
        ] {
            assert_eq!(read(format, text, NOW), None, "{format}: {text}");
        }
        assert_eq!(read("%iso8601", "2024-03-05 10:00:00", NOW), None);
        assert_eq!(Strptime::new("%T.%f").unwrap_err().0, "%f");
    }

    #[test]
    fn the_offset_is_that_of_the_event() {
        for (format, text, expected) in [
            ("%F %R", "2024-03-31 02:30", "2024-03-31 01:30:00"),
            ("%F %R", "2024-03-31 03:00", "2024-03-31 01:00:00"),
            ("%F %R", "2024-10-27 02:30", "2024-10-27 01:30:00"),
            ("%F %R %Z", "2024-10-27 02:30 CEST", "2024-10-27 00:30:00"),
        ] {
            assert_eq!(read(format, text, NOW).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn a_missing_year_is_the_latest_that_is_not_far_ahead() {
        let new_year_2026 = 1_767_225_600;
        for (text, now, expected) in [
            ("Dec 31 23:59", new_year_2026 + 60, "2025-12-31 22:59:00"),
            ("Jan  1 12:00", new_year_2026 - 7200, "2026-01-01 11:00:00"),
            ("Jan 10 12:00", new_year_2026, "2025-01-10 11:00:00"),
            ("Feb 29 12:00", new_year_2026, "2024-02-29 11:00:00"),
        ] {
            assert_eq!(read("%b %d %R", text, EventTime::new(now, 0)).as_deref(), Some(expected));
        }
    }

    #[test]
    fn damaged_times_never_panic() {
        let (mut random, zone, mut times) = (fastrand::Rng::with_seed(1), Zone::parse("Europe/Berlin").unwrap(), 0);
        let directives: Vec<_> =
            "%Y %y %C %F %T %b %d %j %G %V %U %u %a %s %Q %N %z %Z %I %p %c %é % - :".split(' ').collect();
        for _ in 0..20_000 {
            let source: String = (0..4).filter_map(|_| random.choice(&directives).copied()).collect();
            let (time, mut text) = (EventTime::new(random.i64(..) >> random.u32(..40), 5), Vec::new());
            Strftime::new(&source).write(time, &zone, &mut text);
            text.insert(random.usize(..=text.len()), random.choice(*b"09-+:. TZ\xff").unwrap());
            times += Strptime::new(&source).ok().and_then(|format| format.parse(&text, &zone, time)).iter().count();
            times += parse_time(&text, &zone, time).iter().count();
        }
        assert!(times > 500);
    }
}
