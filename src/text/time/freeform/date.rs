//! Reads a date in the shapes that need no format.

use jiff::civil::{ISOWeekDate, Weekday};

use super::{clock, words};
use crate::text::time::fields::TimeParts;
use crate::text::time::scanner::Scanner;

#[derive(Clone, Copy, Default)]
pub struct Date {
    pub year: Option<i32>,
    pub month: Option<u8>,
    pub day: Option<u8>,
    pub day_of_year: Option<u16>,
    pub shape: DateShape,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum DateShape {
    /// Numbers in an order that is certain.
    #[default]
    Numbers,
    /// The month is a word, so the year may stand elsewhere.
    MonthName,
    /// `05/03/2024`, which Ruby reads with the day first. The month may be first instead.
    DayFirst,
    /// `5/03/2024`, which no country writes with the month first.
    PaddedMonth,
    /// `24/03/05`, which Ruby reads with the year first. The day or the month may be first instead.
    ShortYearFirst,
}

impl Date {
    fn new(year: Option<i32>, month: u8, day: u8, shape: DateShape) -> Self {
        Self { year, month: Some(month), day: Some(day), day_of_year: None, shape }
    }

    /// The dates that the same numbers give in the other orders.
    pub fn other_readings(self) -> impl Iterator<Item = Self> {
        let numbers = self.year.zip(self.month).zip(self.day);
        let readings = numbers.map_or([None; 2], |((year, month), day)| {
            let reading = |year, month, day| Some(Self::new(Some(year), month, day, DateShape::Numbers));
            let first = (year % 100) as u8;
            let last = TimeParts::full_year(day.into());
            match self.shape {
                DateShape::DayFirst => [reading(year, day, month), None],
                DateShape::ShortYearFirst => [reading(last, month, first), reading(last, first, month)],
                _ => [None; 2],
            }
        });
        readings.into_iter().flatten()
    }
}

/// Reads a date that starts with a digit.
#[inline]
pub fn read(scanner: &mut Scanner<'_>) -> Option<Date> {
    scanner.attempt(|ahead| match ahead.digits_ahead() {
        1 | 2 => ahead.attempt(short_numbers).or_else(|| ahead.attempt(day_first)).or_else(|| month_first(ahead)),
        4 => ahead.attempt(year_first).or_else(|| month_and_day(ahead)),
        digits => compact(ahead, digits),
    })
}

/// `2024-03-05`, `2024. 3. 5.`, `2024-065` or `2024-W10-2`.
#[inline]
fn year_first(scanner: &mut Scanner<'_>) -> Option<Date> {
    let year = scanner.number(4)? as i32;
    if scanner.eat(b'W') || scanner.eat_word(b"-W") {
        return week_date(scanner, year);
    }
    let separator = eat_separator(scanner, b"-/.:_ ")?;
    if separator == b'-' && scanner.digits_ahead() == 3 {
        return Some(Date { year: Some(year), day_of_year: Some(scanner.number(3)? as u16), ..Date::default() });
    }
    let month = scanner.spaced_number()?;
    eat_separator(scanner, &[separator])?;
    Some(Date::new(Some(year), month, last_number(scanner)?, DateShape::Numbers))
}

fn week_date(scanner: &mut Scanner<'_>, year: i32) -> Option<Date> {
    let week = scanner.two_digits()?;
    scanner.eat(b'-');
    let weekday = Weekday::from_monday_one_offset(scanner.number(1).unwrap_or(1) as i8).ok()?;
    let date = ISOWeekDate::new(year as i16, week as i8, weekday).ok()?.date();
    Some(Date::new(Some(date.year().into()), date.month() as u8, date.day() as u8, DateShape::Numbers))
}

/// `05.03.2024`, `24/03/05` or `3/5`.
fn short_numbers(scanner: &mut Scanner<'_>) -> Option<Date> {
    let has_long_first = scanner.digits_ahead() == 2;
    let first = scanner.short_number()?;
    let separator = eat_separator(scanner, b"-/.")?;
    let has_short_second = scanner.digits_ahead() < 2;
    let second = scanner.spaced_number()?;
    if eat_separator(scanner, &[separator]).is_none() {
        return (separator == b'/').then_some(Date::new(None, first, second, DateShape::Numbers));
    }
    let mut ahead = *scanner;
    ahead.skip_any_spaces();
    if let Some(year) = long_year(&mut ahead) {
        *scanner = ahead;
        let shape = match separator {
            b'.' => DateShape::Numbers,
            _ if !has_long_first && second < 10 && !has_short_second => DateShape::PaddedMonth,
            _ => DateShape::DayFirst,
        };
        // Thailand counts its years from 543 BC.
        return (year < 2500).then_some(Date::new(Some(year), second, first, shape));
    }
    let has_short_third = scanner.digits_ahead() == 1;
    let third = last_number(scanner)?;
    // Korean ends a date with a dot. A comma comes from the locales that put the year last.
    let is_certain = has_short_third || first > 31 || separator == b'.' && scanner.0.starts_with(b". ");
    let is_year_first = has_long_first && (is_certain || !has_short_second && !scanner.0.starts_with(b", "));
    let shape = if is_certain { DateShape::Numbers } else { DateShape::ShortYearFirst };
    is_year_first.then_some(Date::new(Some(TimeParts::full_year(first.into())), second, third, shape))
}

/// `5 Mar`, `05-Mar-24`, `5th of March, 2024` or `05MAR2024`.
fn day_first(scanner: &mut Scanner<'_>) -> Option<Date> {
    let day = day(scanner)?;
    let separator = scanner.eat_any(b"-/.");
    scanner.skip_any_spaces();
    eat_one_of(scanner, &["of ", "de ", "d’", "d'"]);
    let month = month(scanner)?;
    let year = year_after(scanner);
    let is_cut_off = year.is_none() && separator.is_some_and(|separator| separator != b'.' && scanner.eat(separator));
    (!is_cut_off).then_some(Date::new(year, month, day, DateShape::MonthName))
}

/// `Mar 5`, `March 5th, 2024`, `mar/05/2024`, `3月5日` or `March 2024`.
pub fn month_first(scanner: &mut Scanner<'_>) -> Option<Date> {
    let month = month(scanner)?;
    scanner.eat_any(b"-/,");
    scanner.skip_any_spaces();
    // `mar` is also Tuesday in French, Spanish and Italian.
    if month == 3 && read(&mut { *scanner }).is_some() {
        return None;
    }
    if let Some(year) = long_year(scanner) {
        return Some(Date { year: Some(year), month: Some(month), ..Date::default() });
    }
    let day = day(scanner)?;
    Some(Date::new(year_after(scanner), month, day, DateShape::MonthName))
}

/// `0305` before a time of day, as glog writes it.
fn month_and_day(scanner: &mut Scanner<'_>) -> Option<Date> {
    let month = scanner.two_digits().filter(|month| (1..=12).contains(month))?;
    let day = scanner.two_digits()?;
    let mut ahead = *scanner;
    ahead.eat_any(b" /")?;
    clock::read(&mut ahead).or_else(|| clock::read_after_date(&mut ahead))?.second?;
    Some(Date::new(None, month, day, DateShape::Numbers))
}

/// `240305` or `20240305`, which the digits of a time of day may follow, or `2024065`.
fn compact(scanner: &mut Scanner<'_>, digits: usize) -> Option<Date> {
    let starts_with_long_year = matches!(scanner.0, [b'1', b'9', b'7'..=b'9', ..] | [b'2', b'0', ..])
        && Scanner(scanner.0.get(4..)?).two_digits().is_some_and(|month| (1..=12).contains(&month));
    let year = match digits {
        7 if matches!(scanner.0, [b'1', b'9', ..] | [b'2', b'0', ..]) => {
            let year = Some(scanner.number(4)? as i32);
            return Some(Date { year, day_of_year: Some(scanner.number(3)? as u16), ..Date::default() });
        }
        8 | 14 => scanner.number(4)? as i32,
        12 | 17 if starts_with_long_year => scanner.number(4)? as i32,
        6 | 12 => TimeParts::full_year(scanner.two_digits()?.into()),
        _ => return None,
    };
    Some(Date::new(Some(year), scanner.two_digits()?, scanner.two_digits()?, DateShape::Numbers))
}

/// `R06.03.05`, a date in a Japanese era.
pub fn in_era(scanner: &mut Scanner<'_>) -> Option<Date> {
    const ERAS: [(u8, i32); 5] = [(b'M', 1867), (b'T', 1911), (b'S', 1925), (b'H', 1988), (b'R', 2018)];
    let (_, year_zero) = ERAS.into_iter().find(|era| scanner.eat(era.0))?;
    let year = year_zero + i32::from(scanner.short_number()?);
    let mut part = || scanner.eat_any(b".").and_then(|_| scanner.short_number());
    Some(Date::new(Some(year), part()?, part()?, DateShape::Numbers))
}

/// `Mar`, `Sept.`, `März` or `3月`.
fn month(scanner: &mut Scanner<'_>) -> Option<u8> {
    if let Some(month) = scanner.short_number() {
        return eat_one_of(scanner, &["月", "월"]).then_some(month);
    }
    let month = words::month(scanner.take_word())?;
    scanner.eat(b'.');
    Some(month)
}

fn day(scanner: &mut Scanner<'_>) -> Option<u8> {
    let day = last_number(scanner)?;
    if scanner.0.first().is_some_and(|&next| next >= b'A') {
        eat_one_of(scanner, &["st", "nd", "rd", "th", "er", "º", "日", "일"]);
    }
    Some(day)
}

/// The year after a month and a day, if it is next.
fn year_after(scanner: &mut Scanner<'_>) -> Option<i32> {
    scanner.attempt(|ahead| {
        let is_joined = ahead.eat_any(b"-/,").is_some_and(|separator| separator != b',') || ahead.digits_ahead() > 0;
        ahead.skip_any_spaces();
        ahead.eat(b'\'');
        long_year(ahead).or_else(|| {
            let is_clock = clock::read(&mut { *ahead }).is_some()
                || !is_joined && clock::read_after_date(&mut { *ahead }).is_some();
            (ahead.digits_ahead() == 2 && !is_clock).then(|| Some(TimeParts::full_year(last_number(ahead)?.into())))?
        })
    })
}

#[inline]
pub fn long_year(scanner: &mut Scanner<'_>) -> Option<i32> {
    (scanner.digits_ahead() == 4).then(|| Some(scanner.number(4)? as i32))?
}

/// A number of one digit or two that does not begin a time of day, though a whole one may follow it after a colon.
#[inline]
fn last_number(scanner: &mut Scanner<'_>) -> Option<u8> {
    let number = scanner.spaced_number()?;
    match scanner.0 {
        [b':', rest @ ..] => clock::read(&mut Scanner(rest))?.second.map(|_| number),
        _ => Some(number),
    }
}

/// Windows and the Arabic locales put invisible marks of direction around a separator.
#[inline]
fn eat_separator(scanner: &mut Scanner<'_>, separators: &[u8]) -> Option<u8> {
    scanner.eat_any(separators).or_else(|| {
        scanner.attempt(|ahead| eat_one_of(ahead, &["\u{200e}", "\u{200f}"]).then(|| ahead.eat_any(separators))?)
    })
}

fn eat_one_of(scanner: &mut Scanner<'_>, words: &[&str]) -> bool {
    words.iter().any(|word| scanner.eat_word(word.as_bytes()))
}
