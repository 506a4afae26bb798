//! Reads the RFC 3339 times of consecutive log lines, which mostly differ only in their fraction.

use crate::event::EventTime;

/// The length of `2024-03-01T09:15:00`.
const WHOLE: usize = 19;

#[derive(Clone, Default)]
pub struct Rfc3339 {
    /// The last time without its fraction, as text and as seconds since 1970.
    last: Option<(Vec<u8>, i64)>,
}

impl Rfc3339 {
    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Option<EventTime> {
        let (whole, rest) = text.split_first_chunk::<WHOLE>()?;
        let (nanos, offset) = match rest {
            [b'.', rest @ ..] => fraction(rest)?,
            _ => (0, rest),
        };
        let is_same = |last: &[u8]| last.first_chunk() == Some(whole) && last[WHOLE..].iter().eq(offset);
        let seconds = match &self.last {
            Some((last, seconds)) if is_same(last) => *seconds,
            _ => self.parse_seconds(whole, offset)?,
        };
        Some(EventTime::new(seconds, nanos))
    }

    fn parse_seconds(&mut self, whole: &[u8], offset: &[u8]) -> Option<i64> {
        let mut text = self.last.take().map(|(text, _)| text).unwrap_or_default();
        text.clear();
        text.extend(whole.iter().chain(offset));
        let seconds = jiff::fmt::temporal::DateTimeParser::new().parse_timestamp(&text).ok()?.as_second();
        self.last = Some((text, seconds));
        Some(seconds)
    }
}

/// The nanoseconds of the digits at the start of `text`, and what follows them.
#[inline]
fn fraction(text: &[u8]) -> Option<(u32, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).filter(|&count| count > 0)?);
    Some((nanoseconds(digits), rest))
}

/// `digits` are the ASCII digits after a decimal point. Those after the ninth are ignored.
#[inline]
pub fn nanoseconds(digits: &[u8]) -> u32 {
    let digit = |index: usize| digits.get(index).map_or(0, |digit| u32::from(digit - b'0'));
    (0..9).fold(0, |nanos, index| nanos * 10 + digit(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_in_a_row_is_what_a_fresh_parse_gives() {
        let (mut random, mut parser, mut valid) = (fastrand::Rng::with_seed(26), Rfc3339::default(), 0);
        for _ in 0..5000 {
            let whole = random.choice(["2024-03-01T09:15:00", "2024-03-01T09:15:01", "2024-02-30T00:00:00"]).unwrap();
            let digits = String::from_iter((0..random.usize(..10)).map(|_| random.digit(10)));
            let fraction = if random.bool() { format!(".{digits}") } else { String::new() };
            let text = format!("{whole}{fraction}{}", random.choice(["Z", "Z", "+09:00", "-00:30", "", "Zx"]).unwrap());
            let expected = text.parse::<jiff::Timestamp>().ok();
            let expected = expected.map(|time| EventTime::new(time.as_second(), time.subsec_nanosecond() as u32));
            assert_eq!(parser.parse(text.as_bytes()), expected, "{text}");
            valid += usize::from(expected.is_some());
        }
        assert!(valid > 1000, "{valid}");
    }
}
