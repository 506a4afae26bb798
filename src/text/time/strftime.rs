//! Ruby's `Time#strftime`, compiled once.

use std::ops::Range;

use super::Zone;
use super::calendar::{DAY, MONTHS, WEEKDAYS, WallTime};
use crate::event::EventTime;

/// A directive that asks for more columns than this is kept as text.
const MAX_WIDTH: usize = 1024;

#[derive(Clone, Debug)]
pub struct Strftime {
    pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(Vec<u8>),
    Field(u8, Modifiers),
    /// A directive that expands to several others, such as `%F`.
    Shorthand(Strftime, Modifiers),
    /// `Z` in UTC, and `+09:00` elsewhere.
    IsoOffset,
}

/// The flags and the width between `%` and a directive's letter.
#[derive(Clone, Copy, Debug, Default)]
struct Modifiers {
    /// Zero means the directive's default width.
    width: usize,
    fill: Option<u8>,
    unpadded: bool,
    upper_case: bool,
    swap_case: bool,
    colons: usize,
}

/// How often a format's text changes, from the shortest span to the longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeUnit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl TimeUnit {
    /// The most seconds that the unit has, not counting changes of daylight saving time.
    pub fn seconds(self) -> u64 {
        let day = DAY as u64;
        [1, 60, 3600, day, 7 * day, 31 * day, 366 * day][self as usize]
    }
}

impl Strftime {
    /// Anything that is not a directive is kept as text, so every format is valid.
    pub fn new(format: &str) -> Self {
        let mut pieces = Vec::new();
        let mut rest = format.as_bytes();
        while let [first, after @ ..] = rest {
            rest = after;
            if let Some((piece, after)) = (*first == b'%').then(|| directive(rest)).flatten() {
                pieces.push(piece);
                rest = after;
            } else if let Some(Piece::Text(text)) = pieces.last_mut() {
                text.push(*first);
            } else {
                pieces.push(Piece::Text(vec![*first]));
            }
        }
        Self { pieces }
    }

    /// Ruby's `Time#iso8601`, which Fluentd uses where no format is given.
    pub fn iso8601() -> Self {
        let mut format = Self::new("%Y-%m-%dT%H:%M:%S");
        format.pieces.push(Piece::IsoOffset);
        format
    }

    /// Whether the text depends on the time or the zone.
    pub fn has_directives(&self) -> bool {
        self.pieces.iter().any(|piece| !matches!(piece, Piece::Text(_) | Piece::Field(b'%' | b'n' | b't', _)))
    }

    /// The shortest unit that shows in the text. Fractions count as seconds.
    pub fn finest_unit(&self) -> Option<TimeUnit> {
        let unit = |piece: &Piece| match piece {
            Piece::Field(b'S' | b's' | b'L' | b'N', _) => Some(TimeUnit::Second),
            Piece::Field(b'M', _) => Some(TimeUnit::Minute),
            Piece::Field(b'H' | b'I' | b'k' | b'l' | b'p' | b'P', _) => Some(TimeUnit::Hour),
            Piece::Field(b'd' | b'e' | b'j' | b'a' | b'A' | b'u' | b'w', _) => Some(TimeUnit::Day),
            Piece::Field(b'U' | b'V' | b'W', _) => Some(TimeUnit::Week),
            Piece::Field(b'm' | b'b' | b'B' | b'h', _) => Some(TimeUnit::Month),
            Piece::Field(b'Y' | b'y' | b'C' | b'G' | b'g', _) => Some(TimeUnit::Year),
            Piece::Shorthand(format, _) => format.finest_unit(),
            _ => None,
        };
        self.pieces.iter().filter_map(unit).min()
    }

    pub fn write(&self, time: EventTime, zone: &Zone, out: &mut Vec<u8>) {
        let moment = ZonedTime::new(time, zone);
        self.pieces.iter().for_each(|piece| moment.write(piece, out));
    }
}

/// Reads what follows a `%`.
fn directive(mut rest: &[u8]) -> Option<(Piece, &[u8])> {
    let mut style = Modifiers::default();
    let letter = loop {
        let byte = *rest.split_off_first()?;
        match byte {
            b'_' | b'-' | b'^' | b'#' if style.width > 0 => return None,
            b'_' => style.fill = Some(b' '),
            b'-' => style = Modifiers { unpadded: true, fill: None, ..style },
            b'^' => style.upper_case = true,
            b'#' => style.swap_case = true,
            b'0' if style.width == 0 => style.fill = Some(b'0'),
            b'0'..=b'9' if style.width <= MAX_WIDTH => style.width = style.width * 10 + usize::from(byte - b'0'),
            b':' if style.colons < 3 && matches!(rest.first()?, b':' | b'z') => style.colons += 1,
            b'E' if b"cCxXyY".contains(rest.first()?) => {}
            b'O' if b"deHkIlmMSuUVwWy".contains(rest.first()?) => {}
            _ if style.width > MAX_WIDTH => return None,
            _ => break byte,
        }
    };
    let piece = match shorthand(letter) {
        Some(format) => Piece::Shorthand(Strftime::new(format), style),
        None if b"aAbBCdeGghHIjklLmMnNpPsStuUVwWyYzZ%".contains(&letter) => Piece::Field(letter, style),
        None => return None,
    };
    Some((piece, rest))
}

/// The expansion of a shorthand directive.
pub(super) fn shorthand(letter: u8) -> Option<&'static str> {
    Some(match letter {
        b'c' => "%a %b %e %H:%M:%S %Y",
        b'D' | b'x' => "%m/%d/%y",
        b'F' => "%Y-%m-%d",
        b'r' => "%I:%M:%S %p",
        b'R' => "%H:%M",
        b'T' | b'X' => "%H:%M:%S",
        b'v' => "%e-%^b-%Y",
        _ => return None,
    })
}

struct ZonedTime<'a> {
    time: EventTime,
    zone: &'a Zone,
    offset: i32,
    wall: WallTime,
}

impl<'a> ZonedTime<'a> {
    fn new(time: EventTime, zone: &'a Zone) -> Self {
        let offset = zone.offset_at(time.seconds());
        Self { time, zone, offset, wall: WallTime::new(time.seconds(), offset) }
    }

    fn write(&self, piece: &Piece, out: &mut Vec<u8>) {
        let start = out.len();
        match *piece {
            Piece::Text(ref text) => out.extend_from_slice(text),
            Piece::Shorthand(ref format, style) => {
                format.pieces.iter().for_each(|piece| self.write(piece, out));
                if style.upper_case {
                    out[start..].make_ascii_uppercase();
                }
                pad(out, start, style.width, style.fill.unwrap_or(b' '));
            }
            Piece::IsoOffset if self.zone.is_utc() => out.push(b'Z'),
            Piece::IsoOffset => self.write_offset(Modifiers { colons: 1, ..Modifiers::default() }, out),
            Piece::Field(b'z', style) => self.write_offset(style, out),
            Piece::Field(letter @ (b'L' | b'N'), style) => {
                out.resize(start + style.width_or(if letter == b'L' { 3 } else { 9 }), b'0');
                set_fraction(&mut out[start..], self.time.nanos());
            }
            Piece::Field(letter, style) => match self.number(letter) {
                Some((number, width, fill)) => {
                    let width = if style.unpadded { 0 } else { style.width_or(width) };
                    let sign: &[u8] = if number < 0 { b"-" } else { b"" };
                    write_number(sign, number.unsigned_abs(), width, style.fill.unwrap_or(fill), out);
                }
                None => self.write_word(letter, style, out),
            },
        }
    }

    /// A numeric directive's value, with its default width and fill character.
    fn number(&self, letter: u8) -> Option<(i64, usize, u8)> {
        let WallTime { clock, year } = self.wall;
        let whole_year = |year: i64| (year, 4 + usize::from(year < 0), b'0');
        let twelve_hour = || (clock.hour() + 11) % 12 + 1;
        let week = |weekday: i8| i64::from((clock.day_of_year() + 6 - i16::from(weekday)) / 7);
        Some(match letter {
            b'Y' => whole_year(year),
            b'G' => whole_year(self.wall.week_year()),
            b'C' => (year.div_euclid(100), 2, b'0'),
            b'y' => (year.rem_euclid(100), 2, b'0'),
            b'g' => (self.wall.week_year().rem_euclid(100), 2, b'0'),
            b'm' => (clock.month().into(), 2, b'0'),
            b'd' => (clock.day().into(), 2, b'0'),
            b'e' => (clock.day().into(), 2, b' '),
            b'j' => (clock.day_of_year().into(), 3, b'0'),
            b'H' => (clock.hour().into(), 2, b'0'),
            b'k' => (clock.hour().into(), 2, b' '),
            b'I' => (twelve_hour().into(), 2, b'0'),
            b'l' => (twelve_hour().into(), 2, b' '),
            b'M' => (clock.minute().into(), 2, b'0'),
            b'S' => (clock.second().into(), 2, b'0'),
            b's' => (self.time.seconds(), 1, b'0'),
            b'u' => (clock.weekday().to_monday_one_offset().into(), 1, b'0'),
            b'w' => (clock.weekday().to_sunday_zero_offset().into(), 1, b'0'),
            b'U' => (week(clock.weekday().to_sunday_zero_offset()), 2, b'0'),
            b'W' => (week(clock.weekday().to_monday_zero_offset()), 2, b'0'),
            b'V' => (clock.date().iso_week_date().week().into(), 2, b'0'),
            _ => return None,
        })
    }

    fn write_word(&self, letter: u8, style: Modifiers, out: &mut Vec<u8>) {
        let start = out.len();
        let clock = self.wall.clock;
        let weekday = WEEKDAYS[clock.weekday().to_sunday_zero_offset() as usize].as_bytes();
        let month = MONTHS[clock.month() as usize - 1].as_bytes();
        match letter {
            b'A' => out.extend_from_slice(weekday),
            b'a' => out.extend_from_slice(&weekday[..3]),
            b'B' => out.extend_from_slice(month),
            b'b' | b'h' => out.extend_from_slice(&month[..3]),
            b'p' => out.extend_from_slice(if clock.hour() < 12 { b"AM" } else { b"PM" }),
            b'P' => out.extend_from_slice(if clock.hour() < 12 { b"am" } else { b"pm" }),
            b'Z' => self.zone.write_abbreviation(self.time.seconds(), out),
            b'n' => out.push(b'\n'),
            b't' => out.push(b'\t'),
            _ => out.push(letter),
        }
        if style.swap_case && matches!(letter, b'p' | b'Z') {
            out[start..].make_ascii_lowercase();
        } else if style.swap_case || style.upper_case {
            out[start..].make_ascii_uppercase();
        }
        if !style.unpadded && out.len() > start {
            pad(out, start, style.width, style.fill.unwrap_or(b' '));
        }
    }

    fn write_offset(&self, style: Modifiers, out: &mut Vec<u8>) {
        let seconds = u64::from(self.offset.unsigned_abs());
        let parts = [seconds / 60 % 60, seconds % 60];
        let parts = match (style.colons, parts) {
            (3, [0, 0]) => &[],
            (0 | 1, _) | (3, [_, 0]) => &parts[..1],
            _ => &parts[..],
        };
        let separator: &[u8] = if style.colons > 0 { b":" } else { b"" };
        let hours_width = style.width.saturating_sub(parts.len() * (separator.len() + 2)).max(3);
        // `%-z` gives RFC 3339's `-00:00` for UTC.
        let sign = if self.offset < 0 || style.unpadded && self.zone.is_utc() { b"-" } else { b"+" };
        write_number(sign, seconds / 3600, hours_width, style.fill.unwrap_or(b'0'), out);
        for &part in parts {
            write_number(separator, part, separator.len() + 2, b'0', out);
        }
    }
}

impl Modifiers {
    fn width_or(self, default: usize) -> usize {
        if self.width == 0 { default } else { self.width }
    }
}

/// Zeros go after the prefix, and spaces before it.
fn write_number(prefix: &[u8], number: u64, width: usize, fill: u8, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number).as_bytes();
    let filling = std::iter::repeat_n(fill, width.saturating_sub(prefix.len() + digits.len()));
    if fill == b'0' {
        out.extend(prefix.iter().copied().chain(filling));
    } else {
        out.extend(filling.chain(prefix.iter().copied()));
    }
    out.extend_from_slice(digits);
}

/// Left-pads `out[start..]` to `width`.
fn pad(out: &mut Vec<u8>, start: usize, width: usize, fill: u8) {
    let missing = width.saturating_sub(out.len() - start);
    out.resize(out.len() + missing, fill);
    out[start..].rotate_right(missing);
}

/// Overwrites up to nine digits.
#[inline]
fn set_fraction(digits: &mut [u8], mut nanos: u32) {
    for place in (0..9).rev() {
        if let Some(digit) = digits.get_mut(place) {
            *digit = b'0' + (nanos % 10) as u8;
        }
        nanos /= 10;
    }
}

/// Formats times, and caches the text of the current second, which consecutive events mostly share.
#[derive(Clone, Debug)]
pub struct TimeWriter {
    format: Strftime,
    zone: Zone,
    second: Option<i64>,
    text: Vec<u8>,
    /// Where `text` has fractions of a second.
    fractions: Vec<Range<usize>>,
}

impl TimeWriter {
    pub fn new(format: Strftime, zone: Zone) -> Self {
        Self { format, zone, second: None, text: Vec::new(), fractions: Vec::new() }
    }

    #[inline]
    pub fn write(&mut self, time: EventTime, out: &mut Vec<u8>) {
        out.extend_from_slice(self.text(time));
    }

    /// The text is always UTF-8.
    #[inline]
    pub fn text(&mut self, time: EventTime) -> &[u8] {
        if self.second != Some(time.seconds()) {
            self.start_second(time);
        }
        for fraction in &self.fractions {
            set_fraction(&mut self.text[fraction.clone()], time.nanos());
        }
        &self.text
    }

    fn start_second(&mut self, time: EventTime) {
        self.second = Some(time.seconds());
        self.text.clear();
        self.fractions.clear();
        let moment = ZonedTime::new(time, &self.zone);
        for piece in &self.format.pieces {
            let start = self.text.len();
            moment.write(piece, &mut self.text);
            if let Piece::Field(b'L' | b'N', _) = piece {
                self.fractions.push(start..self.text.len());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: EventTime = EventTime::new(1_709_632_800, 123_456_789);

    fn text(format: &Strftime, time: EventTime, zone: &str) -> String {
        let mut out = Vec::new();
        format.write(time, &Zone::parse(zone).unwrap(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn directives_flags_and_widths() {
        for (format, expected) in [
            ("%Y年%m%d %H:%M:%S.%L %z", "2024年0305 09:30:00.123 -0030"),
            ("%c|%D|%r|%v", "Tue Mar  5 09:30:00 2024|03/05/24|09:30:00 AM| 5-MAR-2024"),
            ("%C %y %G %g %j %U %W %V %u %w %s", "20 24 2024 24 065 09 10 10 2 2 1709632800"),
            ("%-d|%_m|%0e|%-5d|%5Y|%_6Y|%k|%l", "5| 3|05|5|02024|  2024| 9| 9"),
            ("%^a %#B %#p %^P %010a %-10A %010D", "TUE MARCH am AM 0000000Tue Tuesday 0003/05/24"),
            ("%N %3N %12N %_5L", "123456789 123 123456789000 12345"),
            ("%:z|%::z|%:::z|%_z|%10:z|%_10::z|%Z", "-00:30|-00:30:00|-00:30| -030|-000000:30|  -0:30:00|"),
            ("%% %Ey %Q %+ %Ed %5-d %:a %9999d %", "% 24 %Q %+ %Ed %5-d %:a %9999d %"),
        ] {
            assert_eq!(text(&Strftime::new(format), TIME, "-00:30"), expected);
        }
    }

    #[test]
    fn utc_differs_from_an_offset_of_zero() {
        assert_eq!(text(&Strftime::iso8601(), TIME, "UTC"), "2024-03-05T10:00:00Z");
        assert_eq!(text(&Strftime::iso8601(), TIME, "+00"), "2024-03-05T10:00:00+00:00");
        assert_eq!(text(&Strftime::new("%Z %-z"), TIME, "UTC"), "UTC -0000");
    }

    #[test]
    fn years_have_no_bounds() {
        let date = |seconds| text(&Strftime::new("%F %a"), EventTime::new(seconds, 0), "UTC");
        assert_eq!(date(-1), "1969-12-31 Wed");
        assert_eq!(date(253_402_300_800), "10000-01-01 Sat");
        assert_eq!(date(-62_167_219_201), "-0001-12-31 Fri");
    }

    #[test]
    fn says_what_a_format_shows() {
        let unit = |format| Strftime::new(format).finest_unit();
        assert_eq!(unit("/log/%Y/%m"), Some(TimeUnit::Month));
        assert_eq!(unit("%F"), Some(TimeUnit::Day));
        assert_eq!(unit("%F_%R").map(TimeUnit::seconds), Some(60));
        assert_eq!(unit("%%S %z"), None);
        assert!(!Strftime::new("100%% %Q").has_directives() && Strftime::new("%z").has_directives());
    }

    #[test]
    fn a_writer_agrees_with_its_format_on_any_format_and_time() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "%%%%%%-_0^#:139EOLNzZYGcFTsjUVapé".chars().collect();
        for _ in 0..2000 {
            let source: String = (0..10).filter_map(|_| random.choice(&alphabet)).collect();
            let format = Strftime::new(&source);
            let mut writer = TimeWriter::new(format.clone(), Zone::parse("Europe/Berlin").unwrap());
            let seconds = random.i64(..) >> random.u32(..40);
            for seconds in [seconds, seconds, i64::MAX, i64::MIN] {
                let (time, mut out) = (EventTime::new(seconds, random.u32(..1_000_000_000)), Vec::new());
                writer.write(time, &mut out);
                assert_eq!(out, text(&format, time, "Europe/Berlin").as_bytes(), "{source}");
            }
        }
    }
}
