//! Time zones, as a configuration names them.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::calendar::DAY;
use super::scanner::Scanner;

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String", extend("format" = "timezone"))]
pub struct Zone {
    rules: TimeZone,
    kind: ZoneKind,
}

/// Ruby prints the same offset in three ways, by how the zone was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ZoneKind {
    Utc,
    Local,
    Configured,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown time zone `{0}`: expected an offset such as +09:00, a region such as Asia/Tokyo, or UTC")]
pub struct UnknownZone(String);

impl Zone {
    /// The host's zone, from `TZ` or `/etc/localtime`.
    pub fn local() -> Self {
        Self { rules: TimeZone::system(), kind: ZoneKind::Local }
    }

    pub fn utc() -> Self {
        Self { rules: TimeZone::UTC, kind: ZoneKind::Utc }
    }

    /// A fixed offset in seconds east of UTC, which must be about a day at most.
    pub fn fixed(seconds: i32) -> Self {
        Self {
            rules: TimeZone::fixed(Offset::from_seconds(seconds).unwrap_or(Offset::UTC)),
            kind: ZoneKind::Configured,
        }
    }

    /// Accepts `+09:00`, `+0900`, `+09`, a name from the host's zone database, or `UTC`.
    pub fn parse(name: &str) -> Result<Self, UnknownZone> {
        let rules = match name.trim().as_bytes() {
            utc if utc.eq_ignore_ascii_case(b"UTC") => return Ok(Self::utc()),
            offset @ [b'+' | b'-', ..] => fixed_offset(offset).map(TimeZone::fixed),
            _ => TimeZone::get(name.trim()).ok().filter(|rules| !rules.is_unknown()),
        };
        rules.map(|rules| Self { rules, kind: ZoneKind::Configured }).ok_or_else(|| UnknownZone(name.into()))
    }

    /// The seconds east of UTC at this moment.
    #[inline]
    pub fn offset_at(&self, seconds: i64) -> i32 {
        self.rules.to_offset(nearest_timestamp(seconds)).seconds()
    }

    pub fn to_jiff(&self) -> TimeZone {
        self.rules.clone()
    }

    /// The offset when the zone's clocks show `wall`, counted in seconds from 1970. As in Ruby, an hour that is
    /// skipped has the offset from before the change, and an hour that is repeated has the offset from after it.
    #[inline]
    pub fn offset_of_wall_time(&self, wall: i64) -> i32 {
        if self.is_utc() {
            return 0;
        }
        match self.rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(nearest_timestamp(wall))).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset.seconds(),
            AmbiguousOffset::Gap { before, .. } => before.seconds(),
            AmbiguousOffset::Fold { after, .. } => after.seconds(),
        }
    }

    /// The offset that has this abbreviation, such as `CEST`, at the given time or 120 days before or after it.
    pub(super) fn offset_named(&self, name: &[u8], seconds: i64) -> Option<i32> {
        [0, -120, 120].into_iter().find_map(|days| self.offset_if_named(name, seconds.saturating_add(days * DAY)))
    }

    /// The offset at the given time, if it has this abbreviation.
    pub(super) fn offset_if_named(&self, name: &[u8], seconds: i64) -> Option<i32> {
        let info = self.rules.to_offset_info(nearest_timestamp(seconds));
        name.eq_ignore_ascii_case(info.abbreviation().as_bytes()).then(|| info.offset().seconds())
    }

    pub(super) fn is_utc(&self) -> bool {
        self.kind == ZoneKind::Utc
    }

    /// Writes `%Z`. Fluentd turns a configured zone into a bare offset, which has no name.
    pub(super) fn write_abbreviation(&self, seconds: i64, out: &mut Vec<u8>) {
        if self.kind != ZoneKind::Configured {
            let info = self.rules.to_offset_info(nearest_timestamp(seconds));
            out.extend_from_slice(if self.rules.is_unknown() { "UTC" } else { info.abbreviation() }.as_bytes());
        }
    }
}

fn nearest_timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// A configured offset has hours and perhaps minutes, but no seconds.
fn fixed_offset(text: &[u8]) -> Option<Offset> {
    let mut scanner = Scanner(text);
    let seconds = scanner.numeric_offset().filter(|_| scanner.0.is_empty() && text.len() <= "+09:00".len())?;
    Offset::from_seconds(seconds).ok()
}

impl TryFrom<String> for Zone {
    type Error = UnknownZone;

    fn try_from(name: String) -> Result<Self, UnknownZone> {
        Self::parse(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_offsets_and_regions() {
        let (winter, summer) = (1_705_338_000, 1_721_059_200);
        for (name, offsets) in [
            ("+09:00", [32_400; 2]),
            ("-0330", [-12_600; 2]),
            ("+09", [32_400; 2]),
            ("utc", [0; 2]),
            ("America/New_York", [-18_000, -14_400]),
            ("europe/berlin", [3600, 7200]),
        ] {
            let zone = Zone::parse(name).unwrap();
            assert_eq!([zone.offset_at(winter), zone.offset_at(summer)], offsets, "{name}");
        }
    }

    #[test]
    fn a_bad_zone_is_refused_by_name() {
        for name in [
            "Europe/Atlantis",
            "",
            "+9",
            "+24:00",
            "+09:60",
            "+09:0",
            "+09:00:00",
            "+090000",
            "0900",
            "JST",
            "Etc/Unknown",
        ] {
            let error = serde_json::from_value::<Zone>(name.into()).unwrap_err();
            assert!(error.to_string().contains(&format!("`{name}`")), "{error}");
        }
    }
}
