//! Reads the tokens of a time: numbers, fractions, names and zones.

use crate::text::convert::skip_spaces;

/// The zone names that Ruby's `Time` knows wherever it runs, with their hours east of UTC.
const ZONE_NAMES: [(&str, i32); 11] = [
    ("UTC", 0),
    ("UT", 0),
    ("GMT", 0),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];

#[derive(Clone, Copy, Default)]
pub enum Offset<'a> {
    #[default]
    Absent,
    Seconds(i32),
    /// An abbreviation such as `CEST`, which counts only if the configured zone uses it.
    Name(&'a [u8]),
}

impl Offset<'_> {
    pub fn seconds(self) -> Option<i32> {
        if let Self::Seconds(seconds) = self { Some(seconds) } else { None }
    }
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
pub struct Scanner<'a>(pub &'a [u8]);

impl<'a> Scanner<'a> {
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        self.eat_any(&[byte]).is_some()
    }

    #[inline]
    pub fn eat_any(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    /// Ignores letter case.
    #[inline]
    pub fn eat_word(&mut self, word: &[u8]) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    #[inline]
    pub fn skip_spaces(&mut self) {
        self.0 = skip_spaces(self.0);
    }

    /// Runs `read`, and consumes its input only if it succeeds.
    #[inline]
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    #[inline]
    pub fn take_while(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let run;
        (run, self.0) = self.0.split_at(self.0.iter().take_while(|byte| belongs(byte)).count());
        run
    }

    pub fn digits_ahead(mut self) -> usize {
        self.take_while(u8::is_ascii_digit).len()
    }

    /// Reads from one to `most` digits. `most` must not exceed 18.
    #[inline]
    pub fn number(&mut self, most: usize) -> Option<i64> {
        let mut number = 0;
        let mut length = 0;
        while length < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(length)
        {
            number = number * 10 + i64::from(digit - b'0');
            length += 1;
        }
        self.0 = &self.0[length..];
        (length > 0).then_some(number)
    }

    /// One digit or two.
    #[inline]
    pub fn small_number(&mut self) -> Option<u8> {
        self.two_digits().or_else(|| Some(self.number(1)? as u8))
    }

    #[inline]
    pub fn two_digits(&mut self) -> Option<u8> {
        let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some((tens - b'0') * 10 + (ones - b'0'))
    }

    /// Up to `most` digits after a decimal point, as nanoseconds.
    #[inline]
    pub fn fraction(&mut self, most: usize) -> Option<u32> {
        const SCALES: [u32; 9] = [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
        let before = self.0.len();
        let nanos = self.number(most.min(9))? as u32 * SCALES[before - self.0.len() - 1];
        if most > 9 {
            self.0 = &self.0[self.digits_ahead().min(most - 9)..];
        }
        Some(nanos)
    }

    /// The index of the name that is next, whole or as its first three letters.
    #[inline]
    pub fn name(&mut self, names: &[&str]) -> Option<u8> {
        let key = |letters: &[u8]| letters.first_chunk().map(|&[a, b, c]| u32::from_le_bytes([a, b, c, 0]) | 0x20_2020);
        let wanted = key(self.0)?;
        let index = names.iter().position(|name| key(name.as_bytes()) == Some(wanted))?;
        self.0 = &self.0[3..];
        self.eat_word(&names[index].as_bytes()[3..]);
        Some(index as u8)
    }

    /// Reads `AM`, `p.m.` or the like, and returns whether it means the afternoon.
    pub fn meridiem(&mut self) -> Option<bool> {
        let half = self.eat_any(b"aApP")?;
        (self.eat_word(b"m") || self.eat_word(b".m.")).then_some(half.eq_ignore_ascii_case(&b'p'))
    }

    /// `Z`, `+09:00`, `-0330`, `+09`, `GMT+0900`, or a name.
    #[inline]
    pub fn zone(&mut self) -> Option<Offset<'a>> {
        let name = self.take_while(u8::is_ascii_alphabetic);
        if self.digits_ahead() > 0 {
            return None;
        }
        let hours = match *name {
            [] => return self.numeric_offset().map(Offset::Seconds),
            // The military zones.
            [letter] => match letter.to_ascii_uppercase() {
                b'Z' => return Some(Offset::Seconds(0)),
                letter @ b'A'..=b'I' => Some(i32::from(letter - b'A') + 1),
                letter @ b'K'..=b'M' => Some(i32::from(letter - b'A')),
                letter @ b'N'..=b'Y' => Some(-i32::from(letter - b'M')),
                _ => None,
            },
            _ => ZONE_NAMES.iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes())).map(|known| known.1),
        };
        Some(match hours {
            Some(0) if matches!(self.0, [b'+' | b'-', b'0'..=b'9', ..]) => Offset::Seconds(self.numeric_offset()?),
            Some(hours) => Offset::Seconds(hours * 3600),
            None => Offset::Name(name),
        })
    }

    /// Each part must have two digits. Ruby ignores any other offset and uses the host's, which is seldom intended.
    #[inline]
    pub fn numeric_offset(&mut self) -> Option<i32> {
        let sign = if self.eat_any(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.two_digits().filter(|&hours| hours < 24)?;
        let has_colons = self.0.first() == Some(&b':');
        let mut part = || self.attempt(|ahead| (!has_colons || ahead.eat(b':')).then(|| ahead.two_digits())?);
        let minutes @ 0..60 = part().unwrap_or(0) else { return None };
        let seconds @ 0..60 = part().unwrap_or(0) else { return None };
        let has_more_digits = matches!(self.0, [b'0'..=b'9', ..] | [b':' | b'.' | b',', b'0'..=b'9', ..]);
        (!has_more_digits).then_some(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60 + i32::from(seconds)))
    }

    /// Reads an offset as the strptime gem does: `Z`, or hours and minutes of one digit or two, with or without a sign.
    #[inline]
    pub fn loose_offset(&mut self) -> Option<i32> {
        if self.eat_any(b"Zz").is_some() {
            return Some(0);
        }
        let sign = if self.eat_any(b"+-") == Some(b'-') { -1 } else { 1 };
        let hours = self.small_number()?;
        self.eat(b':');
        let minutes = i32::from(hours) * 60 + i32::from(self.small_number().unwrap_or(0));
        (minutes < 24 * 60).then_some(sign * minutes * 60)
    }
}
