//! Finds the date, the time of day and the zone in a text, in any order.
//!
//! Like Ruby, it skips punctuation and words that it does not know. Unlike Ruby, it fails on a number that it cannot
//! explain before the time is whole, since that number is part of the time.

use super::clock::{self, Clock};
use super::date::{self, Date, DateShape};
use super::words;
use crate::text::time::calendar::WEEKDAYS;
use crate::text::time::fields::TimeParts;
use crate::text::time::scanner::Scanner;
use crate::text::time::zone_names::{self, Offset};

/// `Time.parse` has the same limit.
const MAX_BYTES: usize = 128;
/// A number that stands apart from the month and the day is their year only in this range.
pub const LIKELY_YEARS: std::ops::Range<i32> = 1900..2200;

#[derive(Clone, Copy, Default, PartialEq)]
enum Token {
    #[default]
    Nothing,
    Date,
    Clock,
    Zone,
    Other,
}

/// What a text holds.
#[derive(Clone, Copy, Default)]
pub struct Found<'a> {
    pub date: Option<Date>,
    /// A year that stands apart from the date.
    year: Option<i32>,
    clock: Option<Clock>,
    offset: Offset<'a>,
    has_numeric_offset: bool,
    /// From a word before the time of day.
    is_afternoon: Option<bool>,
    has_other_words: bool,
    /// A word after a date alone may be a time of day, such as `noon`.
    has_words_after_date: bool,
    last: Token,
}

impl<'a> Found<'a> {
    pub fn in_text(text: &'a [u8]) -> Option<Self> {
        (text.len() <= MAX_BYTES).then_some(())?;
        let after_counter = skip_counters(text).and_then(Self::read);
        after_counter.filter(|found| found.date.is_some() && found.clock.is_some()).or_else(|| Self::read(text))
    }

    pub fn parts(&self) -> TimeParts<'a> {
        let Date { month, day, day_of_year, .. } = self.date.unwrap_or_default();
        let Clock { hour, minute, second, nanos, is_afternoon, .. } = self.clock.unwrap_or_default();
        TimeParts {
            fraction_from_end: None,
            year: self.year(),
            month,
            day,
            day_of_year,
            hour: self.clock.map(|_| hour),
            minute,
            second,
            nanos,
            is_afternoon: is_afternoon.or(self.is_afternoon).filter(|_| hour <= 12),
            offset: self.offset,
        }
    }

    fn year(&self) -> Option<i32> {
        self.date.and_then(|date| date.year).or(self.year)
    }

    fn read(text: &'a [u8]) -> Option<Self> {
        let scanner = &mut Scanner(text);
        let mut found = Self::default();
        loop {
            let gap = found.skip_gap(scanner);
            found.last = match scanner.0.first() {
                None => break,
                Some(b'0'..=b'9') => found.read_number(scanner, gap)?,
                Some(_) if scanner.is_at_signed_number() => found.read_offset(scanner, gap)?,
                Some(_) => found.read_word(scanner, gap)?,
            };
            // Nothing can change such a time. Java adds the zone's name to it, and Go its monotonic clock.
            if found.has_numeric_offset && found.clock.is_some() && found.date.and(found.year()).is_some() {
                break;
            }
        }
        found.check()?;
        Some(found)
    }

    /// Skips spaces and punctuation, but not the sign of what may be an offset.
    #[inline]
    fn skip_gap(&self, scanner: &mut Scanner<'a>) -> &'a [u8] {
        let start = scanner.0;
        while let Some(&byte) = scanner.0.first() {
            if byte.is_ascii_alphanumeric() || self.clock.is_some() && scanner.is_at_signed_number() {
                break;
            } else if byte.is_ascii() {
                scanner.0 = &scanner.0[1..];
            } else if !scanner.eat_space() {
                break;
            }
        }
        &start[..start.len() - scanner.0.len()]
    }

    #[inline]
    fn read_number(&mut self, scanner: &mut Scanner<'a>, gap: &[u8]) -> Option<Token> {
        if self.clock.is_none()
            && let Some(clock) = clock::read(scanner)
        {
            // After a date, `+09:00` is an offset, and `+10:00:00` is a time of day from a URL.
            self.clock = Some(clock).filter(|_| clock.second.is_some() || !gap.ends_with(b"+"));
            return self.clock.map(|_| Token::Clock);
        }
        if self.date.is_none()
            && let Some(date) = date::read(scanner)
        {
            self.date = Some(date);
            return (self.last != Token::Nothing || gap != b"-").then_some(Token::Date);
        }
        let lacks_year = self.year().is_none() && self.date.is_none_or(|date| date.shape == DateShape::MonthName);
        if lacks_year {
            self.year = scanner.attempt(|ahead| date::long_year(ahead).filter(|year| LIKELY_YEARS.contains(year)));
            if self.year.is_some() {
                return Some(Token::Date);
            }
        }
        self.date?;
        let Some(clock) = self.clock else {
            self.clock = Some(clock::read_after_date(scanner).filter(|_| !gap.ends_with(b"+"))?);
            return Some(Token::Clock);
        };
        let is_after_time = matches!(self.last, Token::Clock | Token::Zone) && !self.has_numeric_offset;
        if is_after_time && matches!(scanner.0, b"0000" | b"00:00") && matches!(gap, b"" | b" ") {
            self.offset = if self.last == Token::Clock { Offset::Seconds(0) } else { self.offset };
            scanner.0 = &[];
            return Some(Token::Zone);
        }
        // A process number or the like may follow a whole time. `0900` is an offset that has lost its plus sign.
        let is_apart = !gap.is_empty() && (clock.nanos.is_some() || self.last == Token::Zone)
            || gap.iter().any(|byte| !b":.,_/".contains(byte));
        let is_offset =
            self.last == Token::Clock && matches!(scanner.0, [b'0' | b'1', _, b'0' | b'3', b'0'] | [_, _, b':', _, _]);
        scanner.take_while(|byte| byte.is_ascii_alphanumeric() || b".:-".contains(byte));
        (is_apart && !is_offset && !lacks_year && clock.second.is_some()).then_some(Token::Other)
    }

    fn read_offset(&mut self, scanner: &mut Scanner<'a>, gap: &[u8]) -> Option<Token> {
        if gap.is_empty() && self.last == Token::Other {
            scanner.sign();
            scanner.take_while(u8::is_ascii_alphanumeric);
            return Some(Token::Other);
        }
        let start = scanner.0;
        let offset = zone_names::read(scanner)?;
        let is_cut_off = start.len() == "+09:".len() && scanner.0 == b":";
        if !self.has_numeric_offset {
            self.offset = offset;
            self.has_numeric_offset = true;
        }
        (!is_cut_off && !scanner.0.first().is_some_and(u8::is_ascii_lowercase)).then_some(Token::Zone)
    }

    fn read_word(&mut self, scanner: &mut Scanner<'a>, gap: &[u8]) -> Option<Token> {
        let mut after = *scanner;
        let word = after.take_word();
        let is_before_digit = after.digits_ahead() > 0;
        let mut weekday = Scanner(word);
        if weekday.name(&WEEKDAYS).is_some() && weekday.0.is_empty() {
            *scanner = after;
            return Some(Token::Other);
        }
        if self.date.is_none() {
            self.date = scanner.attempt(date::month_first).or_else(|| scanner.attempt(date::in_era));
            if self.date.is_some() {
                return Some(Token::Date);
            }
        }
        if self.clock.is_none() {
            // glog starts with a letter for the severity.
            let is_severity = self.last == Token::Nothing && matches!(word, [b'A'..=b'Z']) && after.digits_ahead() >= 4;
            if is_before_digit && (is_severity || matches!(word, b"T" | b"t")) {
                *scanner = after;
                return Some(Token::Other);
            }
            if self.read_leading_meridiem(scanner, word.len()) {
                return Some(Token::Other);
            }
        }
        if [&b"PM"[..], b"BC", b"BCE"].iter().any(|known| word.eq_ignore_ascii_case(known)) {
            return None;
        }
        if self.read_zone(scanner, word) {
            return Some(Token::Zone);
        }
        *scanner = after;
        let is_ascii = word.is_ascii();
        let is_after_digit = gap.is_empty() && matches!(self.last, Token::Date | Token::Clock);
        let has_bad_offset = matches!(word, b"GMT" | b"UTC");
        if has_bad_offset || is_ascii && is_after_digit && !matches!(word, b"h" | b"hrs" | b"Uhr") {
            return None;
        }
        if is_ascii && is_before_digit {
            // Such a word is a damaged part of the time, unless the time is whole and the word is not like a zone.
            let is_like_zone = self.last == Token::Clock && word.iter().all(u8::is_ascii_uppercase);
            self.date.and(self.clock).filter(|_| !is_like_zone)?;
            scanner.take_while(u8::is_ascii_alphanumeric);
        }
        match self.offset {
            Offset::Absent | Offset::Unknown if words::names_utc(word) => self.offset = Offset::Seconds(0),
            Offset::Absent if self.date.is_some() && words::names_a_zone(word) && !self.is_label(after) => {
                self.offset = Offset::Unknown;
            }
            _ => {}
        }
        self.has_other_words = true;
        self.has_words_after_date |= self.date.is_some();
        Some(Token::Other)
    }

    /// Whether a word only announces the time of day, as in `hora: 10:00`.
    fn is_label(&self, mut after: Scanner<'a>) -> bool {
        let gap = self.skip_gap(&mut after);
        self.clock.is_none() && (gap.contains(&b':') || gap.contains(&b'='))
    }

    /// `PM 7:00` or `下午7:00`. Chinese may join the word to the one before it.
    fn read_leading_meridiem(&mut self, scanner: &mut Scanner<'a>, word_length: usize) -> bool {
        let joined = word_length.checked_sub("下午".len()).filter(|&start| scanner.0[start] >= 0xe0);
        [Some(0), joined].into_iter().flatten().any(|start| {
            let mut ahead = Scanner(&scanner.0[start..]);
            let Some(is_afternoon) = words::meridiem(&mut ahead) else { return false };
            ahead.skip_any_spaces();
            let is_before_clock = clock::read(&mut { ahead }).is_some();
            if is_before_clock {
                self.is_afternoon = Some(is_afternoon);
                *scanner = ahead;
            }
            is_before_clock
        })
    }

    /// Directly after the time of day most words are zones. Elsewhere a word must be written as zones are.
    fn read_zone(&mut self, scanner: &mut Scanner<'a>, word: &[u8]) -> bool {
        let mut ahead = *scanner;
        let Some(offset) = zone_names::read(&mut ahead) else { return false };
        let text = &scanner.0[..scanner.0.len() - ahead.0.len()];
        let is_after_clock = self.last == Token::Clock;
        let is_capitals = word.iter().all(u8::is_ascii_uppercase);
        let is_written_as_zone = match text.len().cmp(&word.len()) {
            std::cmp::Ordering::Less => false,
            std::cmp::Ordering::Greater => true,
            std::cmp::Ordering::Equal if is_after_clock => {
                is_capitals || word.len() > 2 || matches!(word, b"z" | b"ut")
            }
            std::cmp::Ordering::Equal => is_capitals && word.len() > 2 || word == b"Z" && self.last == Token::Date,
        };
        let is_zone = match offset {
            _ if !is_written_as_zone => false,
            // The configured zone may use an abbreviation that is not in the table.
            Offset::Name(name) => is_after_clock && is_capitals && word.len() < 6 || zone_names::is_known(name),
            Offset::Unknown => self.clock.is_some() && text != b"Local Time",
            _ => true,
        };
        if is_zone {
            let is_numeric = matches!(offset, Offset::Seconds(_)) && text.last().is_some_and(u8::is_ascii_digit);
            let has_zone = match self.offset {
                Offset::Name(name) => zone_names::is_known(name),
                offset => matches!(offset, Offset::Seconds(_)),
            };
            if !self.has_numeric_offset && (is_numeric || !has_zone) {
                self.offset = offset;
                self.has_numeric_offset = is_numeric;
            }
            *scanner = ahead;
        }
        is_zone
    }

    /// Fails if a part is missing, or if the order of the date's numbers is in doubt.
    fn check(&mut self) -> Option<()> {
        let Some(date) = &mut self.date else {
            return (self.clock.is_some() && self.year.is_none() && !self.has_other_words).then_some(());
        };
        let Some(clock) = self.clock else { return (!self.has_words_after_date).then_some(()) };
        (date.day.is_some() || date.day_of_year.is_some()).then_some(())?;
        (date.year.zip(self.year).is_none_or(|(one, other)| one == other)).then_some(())?;
        match date.shape {
            // These are the short forms of locales, most of which put the year last.
            DateShape::ShortYearFirst if clock.is_afternoon.is_some() || clock.second.is_none() => return None,
            // The United States write `PM` in capitals, and the countries that put the day first mostly do not.
            DateShape::DayFirst if clock.has_capital_meridiem && date.day != date.month && date.day? <= 12 => {
                (date.month? > 12).then_some(())?;
                std::mem::swap(&mut date.day, &mut date.month);
            }
            _ => {}
        }
        Some(())
    }
}

/// The text after a leading priority, process number or sequence number: `<189>`, `[1234]`, `000123:`, `1,`.
fn skip_counters(text: &[u8]) -> Option<&[u8]> {
    let counter = |scanner: &mut Scanner<'_>| {
        scanner.skip_spaces();
        scanner.eat_any(b"<[");
        scanner.number(7)?;
        match scanner.eat_any(b">]:, ")? {
            b':' => matches!(scanner.digits_ahead(), 0 | 8),
            b',' | b' ' => matches!(scanner.0, [b'1' | b'2', _, _, _, b'-' | b'/', ..]) && scanner.digits_ahead() == 4,
            _ => true,
        }
        .then_some(())
    };
    let mut scanner = Scanner(text);
    scanner.attempt(counter)?;
    scanner.attempt(counter);
    Some(scanner.0)
}
