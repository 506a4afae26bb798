//! The time of an event.

use std::time::{SystemTime, UNIX_EPOCH};

use super::{Value, encode};

const NANOS_PER_SECOND: u32 = 1_000_000_000;
/// The msgpack extension type of the forward protocol's EventTime.
const EXT_TYPE: i8 = 0;

/// A moment, as seconds since 1970 and the nanoseconds after them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventTime {
    seconds: i64,
    nanos: u32,
}

impl EventTime {
    /// Nanoseconds beyond a second carry over.
    pub const fn new(seconds: i64, nanos: u32) -> Self {
        Self { seconds: seconds.saturating_add((nanos / NANOS_PER_SECOND) as i64), nanos: nanos % NANOS_PER_SECOND }
    }

    /// The system clock's time.
    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::new(elapsed.as_secs() as i64, elapsed.subsec_nanos())
    }

    /// Whole seconds since 1970.
    pub const fn seconds(self) -> i64 {
        self.seconds
    }

    /// The nanoseconds after them.
    pub const fn nanos(self) -> u32 {
        self.nanos
    }

    /// Reads the forms that an entry's time has on the wire: an EventTime, or a number of seconds.
    #[inline]
    pub(crate) fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Ext(EXT_TYPE, bytes) => {
                let both = u64::from_be_bytes(bytes.try_into().ok()?);
                Some(Self::new((both >> 32) as i64, both as u32))
            }
            Value::Int(seconds) => Some(Self::new(seconds, 0)),
            Value::Float(time) if time.is_finite() => {
                Some(Self::new(time.floor() as i64, ((time - time.floor()) * 1e9) as u32))
            }
            _ => None,
        }
    }

    /// Writes an EventTime. That has 32 unsigned bits of seconds, so a time before 1970 or after 2106 is written
    /// as whole seconds instead.
    #[inline]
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
