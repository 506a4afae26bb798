//! The parameters that say how a time is spelt, and the writer and reader that they make.

use std::io::Write;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Section};
use crate::event::{EventTime, Text, encode};
use crate::ruby::{Strftime, TimeWriter, Zone};

/// The zone of times that name none.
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
    pub fn read(section: &Section) -> Result<Option<Zone>, config::Error> {
        let Self { localtime, utc, timezone } = section.parse()?;
        // Fluentd lets the contradiction pass in `<inject>` and `<extract>`, where UTC wins.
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
    pub fn read(section: &Section, default: WrittenAs) -> Result<Self, config::Error> {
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
