//! Reads the tokens of a time: numbers, fractions, words and offsets.

use crate::text::convert::skip_spaces;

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

    /// Reads one space of any width, or an invisible mark.
    #[inline]
    pub fn eat_space(&mut self) -> bool {
        self.0 = match self.0 {
            [b' ' | b'\t'..=b'\r', rest @ ..] => rest,
            [..0x80, ..] => return false,
            // U+00A0, in UTF-8 and in Latin-1.
            [0xc2, 0xa0, rest @ ..] | [0xa0, rest @ ..] => rest,
            // U+2000 to U+200F, U+202F and U+205F.
            [0xe2, 0x80, 0x80..=0x8f | 0xaf, rest @ ..] | [0xe2, 0x81, 0x9f, rest @ ..] => rest,
            // U+3000 and U+FEFF.
            [0xe3, 0x80, 0x80, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] => rest,
            _ => return false,
        };
        true
    }

    #[inline]
    pub fn skip_any_spaces(&mut self) {
        while self.eat_space() {}
    }

    /// Reads a run of letters. Every character outside ASCII counts as one, except a space or the minus sign.
    #[inline]
    pub fn take_word(&mut self) -> &'a [u8] {
        let start = self.0;
        loop {
            self.take_while(u8::is_ascii_alphabetic);
            if self.0.first().is_none_or(u8::is_ascii) || { *self }.eat_space() || self.is_at_signed_number() {
                return &start[..start.len() - self.0.len()];
            }
            self.0 = &self.0[1..];
            self.take_while(|byte| matches!(byte, 0x80..0xc0));
        }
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

    /// A number that ends after one digit or two.
    #[inline]
    pub fn short_number(&mut self) -> Option<u8> {
        self.attempt(|ahead| ahead.small_number().filter(|_| !ahead.0.first().is_some_and(u8::is_ascii_digit)))
    }

    /// Like `short_number`, after an optional space.
    #[inline]
    pub fn spaced_number(&mut self) -> Option<u8> {
        self.eat_space();
        self.short_number()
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
        let has_dots = self.eat(b'.');
        if has_dots {
            self.eat_space();
        }
        self.eat_any(b"mM")?;
        if has_dots {
            self.eat(b'.');
        }
        Some(half.eq_ignore_ascii_case(&b'p'))
    }

    /// Reads a plus sign, a hyphen or U+2212, the minus sign.
    #[inline]
    pub fn sign(&mut self) -> Option<i32> {
        let (sign, rest) = match self.0 {
            [b'+', rest @ ..] => (1, rest),
            [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => (-1, rest),
            _ => return None,
        };
        self.0 = rest;
        Some(sign)
    }

    #[inline]
    pub fn is_at_signed_number(mut self) -> bool {
        self.sign().is_some() && self.0.first().is_some_and(u8::is_ascii_digit)
    }

    /// Whether the number that was just read goes on.
    #[inline]
    pub fn has_more_digits(self) -> bool {
        matches!(self.0, [b'0'..=b'9', ..] | [b':' | b'.' | b',', b'0'..=b'9', ..])
    }

    /// `+09:00`, `-0330` or `+09`. Each part must have two digits.
    #[inline]
    pub fn numeric_offset(&mut self) -> Option<i32> {
        let sign = self.sign()?;
        let hours = self.two_digits().filter(|&hours| hours < 24)?;
        let has_colons = self.0.first() == Some(&b':');
        let mut part = || self.attempt(|ahead| (!has_colons || ahead.eat(b':')).then(|| ahead.two_digits())?);
        let minutes @ 0..60 = part().unwrap_or(0) else { return None };
        let seconds @ 0..60 = part().unwrap_or(0) else { return None };
        (!self.has_more_digits())
            .then_some(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60 + i32::from(seconds)))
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
