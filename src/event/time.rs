//! The time of an event.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Value, encode};

const NANOS_PER_SECOND: u32 = 1_000_000_000;
/// The msgpack extension type of the forward protocol's EventTime.
const EXT_TYPE: i8 = 0;

/// Global, because the clock is. Only the private agent of `tailfwd shadow` sets it.
static MARKS_CLOCK: AtomicBool = AtomicBool::new(false);

/// The time of an event, as seconds and nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventTime {
    seconds: i64,
    nanos: u32,
}

impl EventTime {
    /// Creates a time. Whole seconds in `nanos` are added to `seconds`.
    pub const fn new(seconds: i64, nanos: u32) -> Self {
        Self { seconds: seconds.saturating_add((nanos / NANOS_PER_SECOND) as i64), nanos: nanos % NANOS_PER_SECOND }
    }

    /// The current time of the system clock.
    pub fn now() -> Self {
        Self::of_clock(SystemTime::now())
    }

    /// The fraction of every reading of the clock after `mark_clock`.
    pub(crate) const CLOCK_MARK: u32 = 271_828_183;

    /// From now on, a time that was read from the clock can be told from a parsed one by its fraction.
    pub(crate) fn mark_clock() {
        MARKS_CLOCK.store(true, Ordering::Relaxed);
    }

    /// Converts a reading of the system clock.
    pub(crate) fn of_clock(reading: SystemTime) -> Self {
        let elapsed = reading.duration_since(UNIX_EPOCH).unwrap_or_default();
        let nanos = if MARKS_CLOCK.load(Ordering::Relaxed) { Self::CLOCK_MARK } else { elapsed.subsec_nanos() };
        Self::new(elapsed.as_secs() as i64, nanos)
    }

    /// The whole seconds since the Unix epoch, which are negative before 1970.
    pub const fn seconds(self) -> i64 {
        self.seconds
    }

    /// The fraction of the second, in nanoseconds.
    pub const fn nanos(self) -> u32 {
        self.nanos
    }

    /// From 1979 to 2286. The range is so narrow that a timestamp falls into it in at most one unit.
    pub(crate) const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 300_000_000..10_000_000_000;

    /// Reads a count since 1970 that is far too large for seconds, and is a plausible time in milliseconds,
    /// microseconds or nanoseconds. `fraction` is in billionths of that unit.
    #[inline]
    pub(crate) fn from_smaller_unit(count: i64, fraction: u32) -> Option<Self> {
        let mut units = [1000, 1_000_000, 1_000_000_000].into_iter();
        let per_second = units.find(|per_second| Self::PLAUSIBLE_SECONDS.contains(&(count / per_second)))?;
        let nanos = (count % per_second * i64::from(NANOS_PER_SECOND) + i64::from(fraction)) / per_second;
        Some(Self::new(count / per_second, nanos as u32))
    }

    /// Reads a count since 1970 in seconds, or else in the smaller unit that its magnitude implies.
    #[inline]
    pub(crate) fn from_count(count: i64, fraction: u32) -> Self {
        Self::from_smaller_unit(count, fraction).unwrap_or(Self::new(count, fraction))
    }

    /// Reads the forms that an entry's time has on the wire: an EventTime, or a number since 1970.
    #[inline]
    pub(crate) fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Ext(EXT_TYPE, bytes) => {
                let both = u64::from_be_bytes(bytes.try_into().ok()?);
                Some(Self::new((both >> 32) as i64, both as u32))
            }
            Value::Int(count) => Some(Self::from_count(count, 0)),
            Value::Float(time) if time.is_finite() => {
                Some(Self::from_count(time.floor() as i64, ((time - time.floor()) * 1e9) as u32))
            }
            _ => None,
        }
    }

    /// Writes a msgpack EventTime. That type has 32 unsigned bits of seconds, so a time before 1970 or after 2106 is
    /// written as whole seconds instead.
    #[inline(always)]
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        let Ok(seconds) = u32::try_from(self.seconds) else { return encode::int(out, self.seconds) };
        let mut bytes = [0xd7, EXT_TYPE as u8, 0, 0, 0, 0, 0, 0, 0, 0];
        bytes[2..].copy_from_slice(&(u64::from(seconds) << 32 | u64::from(self.nanos)).to_be_bytes());
        out.extend_from_slice(&bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Raw;

    fn round_trip(time: EventTime) -> Option<EventTime> {
        let mut bytes = Vec::new();
        time.encode(&mut bytes);
        EventTime::from_value(Raw::new(&bytes).value())
    }

    #[test]
    fn keeps_nanoseconds_until_2106() {
        let time = EventTime::new(u32::MAX.into(), 999_999_999);
        assert_eq!(round_trip(time), Some(time));
    }

    #[test]
    fn keeps_the_seconds_of_a_time_before_1970() {
        assert_eq!(round_trip(EventTime::new(-5, 7)), Some(EventTime::new(-5, 0)));
    }
}
