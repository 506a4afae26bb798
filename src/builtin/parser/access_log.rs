//! A fast scanner for the access logs of nginx and Apache, so that most lines need no regex.
//!
//! The scanner accepts only lines that the built-in expressions match without backtracking, so it finds the same groups
//! as they do. Every other line goes to the regex.

use std::ops::Range;

use wide::u8x16;

use super::regexp::{GroupParser, built_in, with_time_format};
use crate::config;
use crate::event::Text;
use crate::event::scan::{self, LANES, byte, space_or_control};
use crate::plugin::{ParseError, Parsed, Parser, Reading, Setup};
use crate::text::Regex;

pub const TIME_FORMAT: &str = "%d/%b/%Y:%H:%M:%S %z";

/// Client, identity, user, time, method, path, code, size, referer, agent and forwarded-for address.
pub type Parts = [Range<usize>; 11];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Nginx,
    /// Apache's expression has no group for the identity or the forwarded-for address.
    Apache,
}

/// Finds the groups of a typical line, in the order of the format's expression. The last ones may be absent.
#[inline]
pub fn scan<'a>(bytes: &[u8], format: LogFormat, parts: &'a mut Parts) -> Option<&'a [Range<usize>]> {
    let mut line = LineScanner { bytes, at: 0 };
    parts[0] = line.word(b" ")?;
    parts[1] = line.usually_as_long_as("-", space_or_control, b" ")?;
    parts[2] = line.usually_as_long_as("-", space_or_control, b" [")?;
    parts[3] = line.usually_as_long_as("05/Mar/2024:19:00:00 +0900", |block| byte(block, b']'), b"] \"")?;
    parts[4] = line.word(b" ").filter(|method| !method.is_empty())?;
    let path_end = scan::find(bytes, line.at, |block| byte(block, b' ') | byte(block, b'"'));
    parts[5] = line.take(path_end, b" ").filter(|path| !path.is_empty())?;
    let protocol = line.usually_as_long_as("HTTP/1.1\"", space_or_control, b" ")?;
    bytes[protocol].ends_with(b"\"").then_some(())?;
    parts[6] = line.usually_as_long_as("200", space_or_control, b" ")?;
    parts[7] = line.word(b"")?;
    let mut count = 8;
    if line.at < bytes.len() {
        line.take(line.at, b" \"")?;
        parts[8] = line.until(b"\" \"")?;
        parts[9] = line.until(b"\"")?;
        count = 10;
    }
    if line.at < bytes.len() && format == LogFormat::Nginx {
        line.take(line.at, b" \"")?;
        parts[10] = line.until(b"\"")?;
        count = 11;
    }
    let first = usize::from(format == LogFormat::Apache);
    parts[first] = parts[0].clone();
    (line.at == bytes.len()).then(|| &parts[first..count])
}

struct LineScanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl LineScanner<'_> {
    /// Takes the bytes up to `end`, and skips the `delimiter` that must follow them.
    #[inline(always)]
    fn take<const N: usize>(&mut self, end: usize, delimiter: &[u8; N]) -> Option<Range<usize>> {
        let start = std::mem::replace(&mut self.at, end + N);
        (self.bytes[end..].first_chunk() == Some(delimiter)).then_some(start..end)
    }

    /// Takes what comes before the first byte that `mark` finds. If that is where it is in `example`, the CPU predicts
    /// so, and starts on the next field without waiting for this search.
    #[inline(always)]
    fn usually_as_long_as<const N: usize>(
        &mut self,
        example: &str,
        mark: impl Fn(u8x16) -> u8x16,
        delimiter: &[u8; N],
    ) -> Option<Range<usize>> {
        if let [first, second, ..] = self.bytes[self.at..].as_chunks().0 {
            let marks = |block: &[u8; LANES]| mark(u8x16::from_array(*block)).to_bitmask();
            let found = marks(first) | if example.len() < LANES { 0 } else { marks(second) << LANES };
            if found << (31 - example.len()) == 1 << 31 {
                return self.take(self.at + example.len(), delimiter);
            }
        }
        self.take(scan::find(self.bytes, self.at, mark), delimiter)
    }

    /// Takes what comes before the next space or control character.
    #[inline(always)]
    fn word<const N: usize>(&mut self, delimiter: &[u8; N]) -> Option<Range<usize>> {
        self.take(scan::find(self.bytes, self.at, space_or_control), delimiter)
    }

    /// Takes what comes before the delimiter's first byte.
    #[inline(always)]
    fn until<const N: usize>(&mut self, delimiter: &[u8; N]) -> Option<Range<usize>> {
        self.take(scan::find(self.bytes, self.at, |block| byte(block, delimiter[0])), delimiter)
    }
}

/// Builds the parser for an access log. The user's `own` expression, if there is one, replaces the `standard` one.
pub fn parser(
    setup: &Setup<'_>,
    format: LogFormat,
    standard: &str,
    own: Option<Regex>,
) -> Result<Box<dyn Parser>, config::Error> {
    let section = with_time_format(setup.section(), setup.section().get("time_format").unwrap_or(TIME_FORMAT));
    let setup = setup.with_section(&section);
    Ok(match own {
        Some(expression) => Box::new(GroupParser::new(&setup, "expression", &expression)?),
        None => Box::new(AccessLog { format, groups: GroupParser::new(&setup, "expression", &built_in(standard))? }),
    })
}

#[derive(Clone)]
struct AccessLog {
    format: LogFormat,
    groups: GroupParser,
}

impl Parser for AccessLog {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        match scan(text.bytes(), self.format, &mut Parts::default()) {
            Some(groups) => self.groups.push_groups(text, groups, out),
            None => self.groups.parse(text, out),
        }
    }

    fn adapt(&mut self, reading: Reading) {
        self.groups.adapt(reading);
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin::parser::tests::damage;
    use crate::builtin::parser::{apache, apache2, nginx};

    #[test]
    fn the_scanner_finds_what_each_expression_finds() {
        let common = r#"192.0.2.1 - é [05/Mar/2024:19:00:00 +0900] "GET /a?b HTTP/1.1" 200 51"#;
        let samples = ["", r#" "-" "a (b; c)""#, r#" "http://a/" "b" "c, d""#].map(|rest| format!("{common}{rest}"));
        let mut random = fastrand::Rng::with_seed(1);
        for (format, source) in [
            (LogFormat::Nginx, nginx::EXPRESSION),
            (LogFormat::Apache, apache::EXPRESSION),
            (LogFormat::Apache, apache2::EXPRESSION),
        ] {
            let (regex, mut scanned) = (built_in(source), 0);
            let mut matchers = [regex.matcher(), regex.byte_matcher()];
            for round in 0..30_000 {
                let line = damage(&samples[round % 3], &mut random);
                let mut parts = Parts::default();
                let Some(groups) = scan(&line, format, &mut parts) else { continue };
                let captures = matchers[round % 2].captures(&line).unwrap();
                let found: Vec<_> = (0..regex.names().len()).map(|at| captures?.named(at)).collect();
                let expected: Vec<_> = (0..regex.names().len()).map(|at| groups.get(at).cloned()).collect();
                assert_eq!(found, expected, "{}", line.escape_ascii());
                scanned += 1;
            }
            assert!(scanned > 3000, "{scanned}");
        }
    }
}
