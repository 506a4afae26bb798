//! Ruby's conversions of strings, such as `to_i`, `to_f` and `strip`, on bytes.

/// Two lower-case hex digits for each byte, as `unpack("H*")` gives.
pub fn hex_digits(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|half| b"0123456789abcdef"[usize::from(half)])
}

/// Ruby's white space, which unlike Rust's includes the vertical tab.
#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

#[inline]
pub fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| is_space(byte)).count()..]
}

/// Whether `strip` removes this byte.
pub fn is_blank(byte: &&u8) -> bool {
    **byte == 0 || is_space(**byte)
}

/// Removes white space and NUL bytes from both ends.
#[inline]
pub fn strip(text: &[u8]) -> &[u8] {
    let text = &text[text.iter().take_while(is_blank).count()..];
    &text[..text.len() - text.iter().rev().take_while(is_blank).count()]
}

/// The integer that the text starts with, or 0. A number beyond 64 bits is clamped.
#[inline]
pub fn to_i(text: &[u8]) -> i64 {
    to_wide_i(text).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// `to_i` for a caller that must know whether the number fits in 64 bits.
#[inline]
pub fn to_wide_i(text: &[u8]) -> i128 {
    // Nearly every number in a log is a few digits and nothing else.
    if text.len() <= 18 && text.iter().all(u8::is_ascii_digit) {
        return text.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')).into();
    }
    let (sign, text) = split_sign(skip_spaces(text));
    let text = if let [b'0', b'd' | b'D', rest @ ..] = text { rest } else { text };
    let digits = text[..digits_end(text, 0)].iter().filter(|&&byte| byte != b'_');
    digits.fold(0, |number: i128, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()))
        * i128::from(sign)
}

/// The decimal number that the text starts with, or 0.
pub fn to_f(text: &[u8]) -> f64 {
    let (sign, text) = split_sign(skip_spaces(text));
    let digits_after = |start: usize| Some(digits_end(text, start)).filter(|&end| end > start);
    let mut end = digits_end(text, 0);
    if text.get(end) == Some(&b'.') {
        end = digits_after(end + 1).unwrap_or(end);
    }
    if let [b'e' | b'E', exponent @ ..] = &text[end..] {
        end = digits_after(text.len() - split_sign(exponent).1.len()).unwrap_or(end);
    }
    let number = str::from_utf8(&text[..end]).unwrap_or_default();
    number.parse().or_else(|_| number.replace('_', "").parse()).map_or(0.0, |number: f64| number * f64::from(sign))
}

#[inline]
pub fn split_sign(text: &[u8]) -> (i8, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] => (1, rest),
        _ => (1, text),
    }
}

/// The control character for an escape such as `\n`, in a string or a regex.
pub fn control_escape(letter: char) -> Option<u8> {
    "abtnvfre".find(letter).map(|at| b"\x07\x08\t\n\x0b\x0c\r\x1b"[at])
}

/// The end of the run of digits at `start`. A single underscore is allowed between two digits.
pub fn digits_end(text: &[u8], start: usize) -> usize {
    let mut end = start;
    loop {
        match text[end..] {
            [b'0'..=b'9', ..] => end += 1,
            [b'_', b'0'..=b'9', ..] if end > start => end += 2,
            _ => return end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_number_at_the_start() {
        for (text, integer, float) in [
            ("200", 200, 200.0),
            ("", 0, 0.0),
            ("-", 0, 0.0),
            (" \x0b-12.5ms", -12, -12.5),
            ("+1_000.2_5", 1000, 1000.25),
            ("1__0", 1, 1.0),
            ("_1", 0, 0.0),
            ("010", 10, 10.0),
            ("0x1A", 0, 0.0),
            ("0d12", 12, 0.0),
            (".5", 0, 0.5),
            ("1e3", 1, 1000.0),
            ("1.e3", 1, 1.0),
            ("1e-", 1, 1.0),
            ("NaN", 0, 0.0),
            ("1e999", 1, f64::INFINITY),
            ("-99999999999999999999999999999999999999999", i64::MIN, -1e41),
        ] {
            assert_eq!((to_i(text.as_bytes()), to_f(text.as_bytes())), (integer, float), "{text}");
        }
        assert_eq!(to_wide_i(b"18446744073709551615"), u64::MAX.into());
    }

    #[test]
    fn strips_only_ascii_blanks() {
        assert_eq!(strip(b"\0\t a b\x0b\r\n\0"), b"a b");
        assert_eq!(strip(b"  "), b"");
        assert_eq!(strip("\u{a0}a".as_bytes()), "\u{a0}a".as_bytes());
    }
}
