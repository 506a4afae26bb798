//! Reads a time of day in the shapes that need no format.

use super::words;
use crate::text::time::scanner::Scanner;

#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub hour: u8,
    pub minute: Option<u8>,
    pub second: Option<u8>,
    pub nanos: Option<u32>,
    pub is_afternoon: Option<bool>,
    pub has_capital_meridiem: bool,
}

impl Clock {
    #[inline]
    fn read_meridiem(&mut self, scanner: &mut Scanner<'_>) {
        let mut ahead = *scanner;
        ahead.skip_any_spaces();
        // An output in ASCII writes `?` for the narrow space.
        ahead.eat(b'?');
        let word = ahead.0;
        // `SA` also starts the names that Windows has for South America.
        if word.first().is_some_and(|&first| first >= b'A')
            && !(word.starts_with(b"SA ") && word.ends_with(b"Time"))
            && let Some(is_afternoon) = words::meridiem(&mut ahead)
        {
            self.is_afternoon = Some(is_afternoon);
            self.has_capital_meridiem = matches!(word, [b'A' | b'P', b'M', ..]);
            *scanner = ahead;
        }
    }
}

/// `10:00`, `10:00:00.5`, `10 pm`, `10h00m00s` or `10時00分00秒`.
#[inline]
pub fn read(scanner: &mut Scanner<'_>) -> Option<Clock> {
    scanner.attempt(|ahead| {
        let mut clock = Clock { hour: ahead.short_number()?, ..Clock::default() };
        if ahead.eat(b':') {
            clock.minute = Some(ahead.spaced_number()?);
            if ahead.eat(b':') {
                clock.second = Some(ahead.spaced_number()?);
                clock.nanos = decimals(ahead).or_else(|| ahead.attempt(fraction_after_colon));
            }
        } else if unit(ahead, &["h", "時", "时", "點", "点", "시"]) {
            clock.minute = Some(ahead.spaced_number()?);
            unit(ahead, &["min", "m", "分", "분"]);
            if let Some((second, nanos)) = ahead.attempt(seconds_with_unit) {
                clock.second = Some(second);
                clock.nanos = nanos;
            }
        }
        clock.read_meridiem(ahead);
        (clock.minute.is_some() || clock.is_afternoon.is_some()).then_some(clock)
    })
}

/// `1000`, `100000.5`, `10.00.00` or `10-00-00`, which are a time of day only after a date.
pub fn read_after_date(scanner: &mut Scanner<'_>) -> Option<Clock> {
    scanner.attempt(|ahead| {
        let mut clock = Clock::default();
        if let digits @ (4 | 6 | 9) = ahead.digits_ahead() {
            clock.hour = ahead.two_digits()?;
            clock.minute = ahead.two_digits();
            clock.second = ahead.two_digits();
            clock.nanos = if digits == 9 { ahead.fraction(3) } else { None };
        } else {
            clock.hour = ahead.short_number()?;
            let separator = ahead.eat_any(b".-_")?;
            clock.minute = Some(ahead.two_digits()?);
            clock.second = ahead.attempt(|ahead| ahead.eat_any(&[separator]).and_then(|_| ahead.two_digits()));
            (ahead.digits_ahead() == 0 && (separator == b'.' || clock.second.is_some())).then_some(())?;
        }
        clock.nanos = clock.nanos.or_else(|| clock.second.and_then(|_| decimals(ahead)));
        clock.read_meridiem(ahead);
        Some(clock)
    })
}

#[inline]
pub fn decimals(scanner: &mut Scanner<'_>) -> Option<u32> {
    scanner.attempt(|ahead| ahead.eat_any(b".,").and_then(|_| ahead.fraction(usize::MAX)))
}

fn fraction_after_colon(scanner: &mut Scanner<'_>) -> Option<u32> {
    (scanner.eat(b':') && matches!(scanner.digits_ahead(), 3 | 6 | 9)).then(|| scanner.fraction(9))?
}

fn seconds_with_unit(scanner: &mut Scanner<'_>) -> Option<(u8, Option<u32>)> {
    let seconds = (scanner.spaced_number()?, decimals(scanner));
    (unit(scanner, &["s", "秒", "초"]) || scanner.0.is_empty()).then_some(seconds)
}

fn unit(scanner: &mut Scanner<'_>, names: &[&str]) -> bool {
    let read = |ahead: &mut Scanner<'_>| {
        ahead.skip_any_spaces();
        matches!(ahead.0.first()?, b'h' | b'H' | b'm' | b's' | 0x80..).then_some(())?;
        let name = names.iter().find(|name| ahead.eat_word(name.as_bytes()))?;
        (!name.is_ascii() || !ahead.0.first().is_some_and(u8::is_ascii_alphabetic)).then_some(())
    };
    scanner.attempt(read).is_some()
}
