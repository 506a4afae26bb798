//! The parameters for time formats and zones, and the formatter and parser that they configure.

use std::io::Write;
use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, SectionReader};
use crate::event::{EventTime, Text, Value, encode, same_bytes};
use crate::metrics::excerpt;
use crate::plugin::ParseError;
use crate::ruby;
use crate::text::{self, Strftime, Strptime, TimeWriter, Zone};

/// A time in 1979. A smaller number with text after it is not accepted as a time.
const MIN_SECONDS: i64 = EventTime::PLAUSIBLE_SECONDS.start;

/// The zone for times that do not include one.
#[derive(Deserialize, JsonSchema)]
pub struct ZoneParams {
    /// Use the host's zone, which is the default. `false` means UTC.
    localtime: Option<bool>,
    /// Use UTC.
    utc: Option<bool>,
    /// An offset such as `+09:00` or a region such as `Asia/Tokyo`. It overrides `localtime` and `utc`.
    timezone: Option<Zone>,
}

impl ZoneParams {
    /// `None` if the section leaves it at the host's zone.
    pub fn read(section: SectionReader<'_>) -> Result<Option<Zone>, config::Error> {
        let Self { localtime, utc, timezone } = section.parse()?;
        // Fluentd accepts the contradiction in `<inject>` and `<extract>`, where UTC wins.
        if localtime.is_some() && localtime == utc && !matches!(section.name.as_str(), "inject" | "extract") {
            return Err(section.error_at("localtime", "`localtime` and `utc` contradict each other; keep one of them"));
        }
        Ok(timezone.or_else(|| (utc == Some(true) || localtime == Some(false)).then(Zone::utc)))
    }
}

/// How a time is written.
#[derive(Deserialize, JsonSchema)]
pub struct FormatParams {
    /// Text, or a number since 1970. The default is `string` in `<format>`, and `float` in `<inject>`.
    time_type: Option<WrittenAs>,
    /// The `strftime` format of a `string` time. The default is ISO 8601 in whole seconds.
    time_format: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WrittenAs {
    String,
    Float,
    Unixtime,
    UnixtimeMillis,
    UnixtimeMicros,
    UnixtimeNanos,
}

pub enum TimeFormatter {
    Text(TimeWriter),
    Float,
    /// A whole number of units, of which a second has `per_second`.
    Count {
        per_second: u32,
    },
}

impl TimeFormatter {
    /// Reads `FormatParams` and `ZoneParams`.
    pub fn read(section: SectionReader<'_>, default: WrittenAs) -> Result<Self, config::Error> {
        let FormatParams { time_type, time_format } = section.parse()?;
        let zone = ZoneParams::read(section)?;
        Ok(match time_type.unwrap_or(default) {
            WrittenAs::String => {
                let format = time_format.as_deref().map_or_else(Strftime::iso8601, Strftime::new);
                Self::Text(TimeWriter::new(format, zone.unwrap_or_else(Zone::local)))
            }
            WrittenAs::Float => Self::Float,
            WrittenAs::Unixtime => Self::Count { per_second: 1 },
            WrittenAs::UnixtimeMillis => Self::Count { per_second: 1000 },
            WrittenAs::UnixtimeMicros => Self::Count { per_second: 1_000_000 },
            WrittenAs::UnixtimeNanos => Self::Count { per_second: 1_000_000_000 },
        })
    }

    /// Appends the time as a part of a line.
    #[inline]
    pub fn write_text(&mut self, time: EventTime, out: &mut Vec<u8>) {
        match self {
            Self::Text(writer) => writer.write(time, out),
            Self::Float => drop(write!(out, "{}.{:09}", time.seconds(), time.nanos())),
            Self::Count { per_second } => {
                out.extend_from_slice(itoa::Buffer::new().format(count(time, *per_second)).as_bytes());
            }
        }
    }

    /// Appends the time as a msgpack value. A float has whole microseconds.
    #[inline]
    pub fn write_value(&mut self, time: EventTime, out: &mut Vec<u8>) {
        match self {
            Self::Text(writer) => encode::text(out, Text::new(writer.text(time))),
            Self::Float => encode::float(out, count(time, 1_000_000) as f64 / 1e6),
            Self::Count { per_second } => encode::int(out, count(time, *per_second)),
        }
    }
}

fn count(time: EventTime, per_second: u32) -> i64 {
    let fraction = time.nanos() / (1_000_000_000 / per_second);
    time.seconds().saturating_mul(per_second.into()).saturating_add(fraction.into())
}

/// How a time is read.
#[derive(Deserialize, JsonSchema)]
pub struct ParseParams {
    /// `string`; `unixtime` or `float`, which are seconds since 1970; or `mixed`, which tries `time_format` and then
    /// each fallback. A number of 13, 16 or 19 digits is milliseconds, microseconds or nanoseconds. With a
    /// `time_format` the default is `string`.
    time_type: Option<ReadAs>,
    /// The `strptime` format of a `string` time, or `%iso8601`. It reads a number as it reads the same digits in
    /// quotes. Without a format, the common shapes are recognised.
    time_format: Option<String>,
    /// Further formats for `time_type mixed`. `unixtime` and `float` may be among them, and both keep a fraction.
    #[serde(default)]
    time_format_fallbacks: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReadAs {
    String,
    Unixtime,
    Float,
    Mixed,
}

#[derive(Clone)]
enum TimeSyntax {
    Format(Strptime),
    /// Whatever Ruby's `Time.parse` takes.
    Free,
    Unixtime,
    Float,
}

impl TimeSyntax {
    fn named(format: &str) -> Result<Self, String> {
        match format {
            "unixtime" => Ok(Self::Unixtime),
            "float" => Ok(Self::Float),
            _ => Strptime::new(format).map(Self::Format).map_err(|error| error.to_string()),
        }
    }

    /// Under `time_type mixed`, Fluentd reads `unixtime` as it reads `float`.
    fn with_fraction(self) -> Self {
        if let Self::Unixtime = self { Self::Float } else { self }
    }
}

#[derive(Clone)]
pub struct TimeParser {
    /// Tried in turn.
    syntaxes: Vec<TimeSyntax>,
    /// Whether text is read as a number only if all of it is a number.
    is_mixed: bool,
    zone: Zone,
    /// Neighbouring lines often have the same time, or one that differs only in its fraction.
    last_text: Vec<u8>,
    last_time: Option<EventTime>,
    last_fraction: Option<Range<usize>>,
    /// The second of `now` for the last text. At another time, a text without a date may mean another day.
    last_now: i64,
    /// A buffer for the text of a number.
    digits: Vec<u8>,
}

impl TimeParser {
    /// Reads `ParseParams` and `ZoneParams`. `default` is the type where there is no `time_format`.
    pub fn read(section: SectionReader<'_>, default: ReadAs) -> Result<Self, config::Error> {
        let ParseParams { time_type, time_format, time_format_fallbacks } = section.parse()?;
        let zone = ZoneParams::read(section)?;
        let time_type = time_type.unwrap_or(if time_format.is_some() { ReadAs::String } else { default });
        let named = |key, format: &String| TimeSyntax::named(format).map_err(|error| section.error_at(key, error));
        let first = time_format.iter().map(|format| named("time_format", format));
        let fallbacks = time_format_fallbacks.iter().map(|format| named("time_format_fallbacks", format));
        let syntaxes: Vec<_> = match time_type {
            ReadAs::Unixtime => vec![TimeSyntax::Unixtime],
            ReadAs::Float => vec![TimeSyntax::Float],
            ReadAs::String if time_format.is_some() => first.collect::<Result<_, _>>()?,
            ReadAs::String if zone.is_none() => vec![TimeSyntax::Free],
            ReadAs::String => {
                let key = ["timezone", "utc"].into_iter().find(|key| section.has(key)).unwrap_or("localtime");
                return Err(section.error_at(key, format!("`{key}` needs a `time_format`")));
            }
            ReadAs::Mixed => {
                first.chain(fallbacks).map(|syntax| syntax.map(TimeSyntax::with_fraction)).collect::<Result<_, _>>()?
            }
        };
        if syntaxes.is_empty() {
            let message = "`time_type mixed` needs a `time_format` or `time_format_fallbacks`";
            return Err(section.error_at("time_type", message));
        }
        Ok(Self::new(syntaxes, time_type == ReadAs::Mixed, zone))
    }

    /// A parser for one format, which may be `unixtime` or `float`, or else for the common shapes.
    pub fn for_format(format: Option<&str>, zone: Option<Zone>) -> Result<Self, String> {
        Ok(Self::new(vec![format.map_or(Ok(TimeSyntax::Free), TimeSyntax::named)?], false, zone))
    }

    /// A parser for seconds since 1970 that also accepts a date.
    pub fn for_seconds() -> Self {
        Self::new(vec![TimeSyntax::Float], false, None)
    }

    /// As `for_format`, but reads text as a number only if all of it is a number. Without a format a number is seconds.
    pub fn strict(format: Option<&str>, zone: Option<Zone>) -> Result<Self, String> {
        let syntaxes = match format {
            Some(format) => vec![TimeSyntax::named(format)?],
            None => vec![TimeSyntax::Float, TimeSyntax::Free],
        };
        Ok(Self::new(syntaxes, true, zone))
    }

    /// Also takes seconds since 1970, where the formats fail.
    pub fn or_float(mut self) -> Self {
        self.syntaxes.push(TimeSyntax::Float);
        Self { is_mixed: true, ..self }
    }

    fn new(syntaxes: Vec<TimeSyntax>, is_mixed: bool, zone: Option<Zone>) -> Self {
        Self {
            syntaxes,
            is_mixed,
            zone: zone.unwrap_or_else(Zone::local),
            last_text: Vec::new(),
            last_time: None,
            last_fraction: None,
            last_now: 0,
            digits: Vec::new(),
        }
    }

    /// `now` fills in what the text leaves out, such as the year.
    #[inline(always)]
    pub fn parse(&mut self, value: Value<'_>, now: EventTime) -> Option<EventTime> {
        let Value::Text(text) = value else { return self.parse_number(value, now) };
        match self.last_time {
            Some(time) if self.last_now == now.seconds() && same_bytes(&self.last_text, text) => Some(time),
            _ => self.parse_other(text, now),
        }
    }

    fn parse_other(&mut self, text: &[u8], now: EventTime) -> Option<EventTime> {
        if std::mem::replace(&mut self.last_now, now.seconds()) == now.seconds()
            && let Some(time) = self.with_other_fraction(text)
        {
            return Some(time);
        }
        let first = match &self.syntaxes[0] {
            TimeSyntax::Format(format) => format.parse_with_fraction(text, &self.zone, now),
            syntax => self.parse_text(syntax, text, now).map(|time| (time, None)),
        };
        let fallback = || self.syntaxes[1..].iter().find_map(|syntax| self.parse_text(syntax, text, now));
        (self.last_time, self.last_fraction) =
            first.map_or_else(|| (fallback(), None), |(time, fraction)| (Some(time), fraction));
        text.clone_into(&mut self.last_text);
        self.last_time
    }

    /// The time of a text that differs from the last one only in the digits of its fraction.
    #[inline]
    fn with_other_fraction(&self, text: &[u8]) -> Option<EventTime> {
        let Range { start, end } = self.last_fraction.clone().filter(|_| text.len() == self.last_text.len())?;
        let digits = &text[start..end];
        let is_same = same_bytes(&text[..start], &self.last_text[..start])
            && text[end..].iter().eq(&self.last_text[end..])
            && digits.iter().all(u8::is_ascii_digit);
        let nanos = is_same.then(|| text::nanoseconds(digits))?;
        Some(EventTime::new(self.last_time?.seconds(), nanos))
    }

    fn parse_text(&self, syntax: &TimeSyntax, text: &[u8], now: EventTime) -> Option<EventTime> {
        let as_date = || text::parse_time(text, &self.zone, now);
        let as_count = || decimal_time(text);
        match syntax {
            TimeSyntax::Format(format) => format.parse(text, &self.zone, now),
            TimeSyntax::Free => is_decimal(text).then(as_count).and_then(in_smaller_unit).or_else(as_date),
            // Fourteen digits are a date and a time of day.
            _ if is_decimal(text) => from_count(syntax, as_count()).or_else(|| as_date().filter(|_| !self.is_mixed)),
            _ if self.is_mixed => None,
            // Fluentd takes any digits at the start, which puts `n/a` or a date's year into 1970.
            _ => as_date().or_else(|| from_count(syntax, as_count()).filter(|time| time.seconds() >= MIN_SECONDS)),
        }
    }

    /// A number that is a plausible count since 1970 is read as one, if the parser takes counts at all.
    fn parse_number(&mut self, value: Value<'_>, now: EventTime) -> Option<EventTime> {
        let syntax = self.syntaxes.iter().find(|syntax| matches!(syntax, TimeSyntax::Unixtime | TimeSyntax::Float));
        let count = syntax.and_then(|syntax| match value {
            Value::Int(count) => from_count(syntax, EventTime::new(count, 0)),
            Value::Float(count) if count.abs() < 9e18 => from_count(syntax, float_time(count)),
            _ => None,
        });
        count.filter(|time| time.seconds() >= MIN_SECONDS).or_else(|| self.parse_digits(value, now)).or(count)
    }

    /// Reads a number by the formats. `5` and `5.0` are the same number, so `%s.%N` takes both.
    fn parse_digits(&mut self, value: Value<'_>, now: EventTime) -> Option<EventTime> {
        let mut formats = self.syntaxes.iter().filter_map(|syntax| match syntax {
            TimeSyntax::Format(format) => Some(format),
            _ => None,
        });
        self.digits.clear();
        match value {
            Value::Int(number) => self.digits.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            Value::Float(number) => write!(self.digits, "{number}").ok()?,
            _ => return None,
        }
        if !self.digits.contains(&b'.') {
            self.digits.extend_from_slice(b".0");
        }
        formats.find_map(|format| format.parse_number(&self.digits, &self.zone, now))
    }
}

fn in_smaller_unit(count: EventTime) -> Option<EventTime> {
    EventTime::from_smaller_unit(count.seconds(), count.nanos())
}

/// Converts a count of seconds or smaller units since 1970 to a time. `None` if it is centuries away in every unit.
#[inline]
fn from_count(syntax: &TimeSyntax, count: EventTime) -> Option<EventTime> {
    const MAX_SECONDS: u64 = EventTime::PLAUSIBLE_SECONDS.end.unsigned_abs();
    match syntax {
        _ if count.seconds().unsigned_abs() >= MAX_SECONDS => in_smaller_unit(count),
        TimeSyntax::Float => Some(count),
        _ => Some(EventTime::new(count.seconds(), 0)),
    }
}

#[cold]
pub fn invalid_time(value: Value<'_>) -> ParseError {
    let mut text = Vec::new();
    ruby::write_inspect(value, &mut text);
    ParseError::Invalid(format!("invalid time {}", excerpt(&text)).into())
}

fn is_decimal(text: &[u8]) -> bool {
    let text = text::strip(text);
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    digits.splitn(2, |&byte| byte == b'.').all(|part| !part.is_empty() && part.iter().all(u8::is_ascii_digit))
}

fn decimal_time(text: &[u8]) -> EventTime {
    let fraction = text.split(|&byte| byte == b'.').nth(1).unwrap_or_default();
    let digits = fraction.iter().map_while(|&byte| char::from(byte).to_digit(10)).chain(std::iter::repeat(0));
    EventTime::new(text::to_i(text), digits.take(9).fold(0, |nanos, digit| nanos * 10 + digit))
}

/// Converts by the float's shortest decimal form, so that `.123` is exactly 123 milliseconds.
fn float_time(time: f64) -> EventTime {
    // In this range floats are less than a microsecond apart, so at most one count of microseconds gives this one.
    let micros = (time * 1e6 + 0.5) as u64;
    if (0.0..4e9).contains(&time) && micros as f64 / 1e6 == time {
        return EventTime::new((micros / 1_000_000) as i64, (micros % 1_000_000) as u32 * 1000);
    }
    decimal_time(time.to_string().as_bytes())
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_parser_follows_its_zone_across_a_change_of_the_clock() {
        let mut parser = TimeParser::for_format(Some("%F %T"), Zone::parse("America/New_York").ok()).unwrap();
        let mut read = |text: &str| parser.parse(Value::Text(text.as_bytes()), EventTime::default()).unwrap().seconds();
        assert_eq!([read("2024-03-10 01:59:59"), read("2024-03-10 03:00:00")], [1_710_053_999, 1_710_054_000]);
    }

    #[test]
    fn a_time_of_day_gets_the_day_on_which_it_is_read() {
        let mut parser = TimeParser::for_format(Some("%H:%M:%S.%L"), Some(Zone::utc())).unwrap();
        for (day, text) in [(1, "03:00:00.120"), (2, "03:00:00.450"), (3, "03:00:00.450")] {
            let time = parser.parse(Value::Text(text.as_bytes()), EventTime::new(day * 86_400 + 20_000, 0));
            assert_eq!(time.map(EventTime::seconds), Some(day * 86_400 + 3 * 3600));
        }
    }

    #[test]
    fn earlier_times_change_nothing_in_what_a_time_gives() {
        let mut random = fastrand::Rng::with_seed(28);
        let mut valid = 0;
        for format in
            ["%FT%T.%N%z", "%FT%T.%L", "%FT%T.%3N%z", "%FT%H:%M:%S%N", "%FT%T,%N", "%FT%H:%M:%s.%N", "%FT%H:%M:%S.%y"]
        {
            let fresh = TimeParser::for_format(Some(format), Some(Zone::utc())).unwrap().or_float();
            let mut used = fresh.clone();
            let mut text = Vec::new();
            for _ in 0..3000 {
                if text.is_empty() || random.u8(..8) == 0 {
                    let digits = "5".repeat(random.usize(..12));
                    let (point, zone) =
                        (random.choice([".", ".", ",", ""]).unwrap(), random.choice(["Z", "+0900", ""]).unwrap());
                    text = format!("2024-03-01T09:15:07{point}{digits}{zone}").into_bytes();
                }
                let at = random.usize(17..text.len());
                text[at] = if random.u8(..9) == 0 { b'x' } else { random.digit(10) as u8 };
                let expected = fresh.clone().parse(Value::Text(&text), EventTime::default());
                assert_eq!(
                    used.parse(Value::Text(&text), EventTime::default()),
                    expected,
                    "{format}: {}",
                    text.escape_ascii()
                );
                valid += usize::from(expected.is_some());
            }
        }
        assert!(valid > 3000, "{valid}");
    }

    #[test]
    fn a_float_gives_the_time_that_its_digits_spell() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let digits = random.usize(1..10);
            let fraction = random.u32(..10u32.pow(digits as u32));
            let time: f64 = format!("{}.{fraction:0digits$}", random.u32(..)).parse().unwrap();
            assert_eq!(float_time(time), decimal_time(time.to_string().as_bytes()), "{time}");
        }
    }
}
