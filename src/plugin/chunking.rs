//! Which events share a chunk.

use crate::event::Accessor;
use crate::text::Zone;

/// The chunk keys of an output.
#[derive(Clone, Debug, Default)]
pub struct Chunking {
    pub by_tag: bool,
    pub by_time: Option<Slicing>,
    pub by_fields: Vec<Accessor>,
}

/// Cuts time into slices by a zone's wall clock, so that a day may have 23 or 25 hours.
#[derive(Clone, Debug)]
pub struct Slicing {
    /// At least 1.
    pub seconds: i64,
    pub zone: Zone,
}

impl Slicing {
    /// The start of the slice that contains `moment`, in seconds since 1970.
    pub fn start(&self, moment: i64) -> i64 {
        let offset = self.offset(moment);
        let by_present_offset = moment.saturating_sub(moment.saturating_add(offset).rem_euclid(self.seconds));
        let by_offset_then = by_present_offset.saturating_add(offset - self.offset(by_present_offset));
        if by_offset_then <= moment { by_offset_then } else { by_present_offset }
    }

    /// The end of the slice that has this start.
    pub fn end(&self, start: i64) -> i64 {
        let plain = start.saturating_add(self.seconds);
        // A slice that is no longer than the change of the clock is not stretched by it.
        let change = self.offset(start) - self.offset(plain);
        if change.abs() < self.seconds { plain.saturating_add(change) } else { plain }
    }

    /// The shortest strftime format that gives each slice a different name.
    pub fn usual_format(&self) -> &'static str {
        match self.seconds {
            ..60 => "%Y%m%d%H%M%S",
            60..3600 => "%Y%m%d%H%M",
            3600..86_400 => "%Y%m%d%H",
            _ => "%Y%m%d",
        }
    }

    fn offset(&self, moment: i64) -> i64 {
        self.zone.offset_at(moment).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    #[test]
    fn days_of_23_and_25_hours_run_from_midnight_to_midnight() {
        let days = Slicing { seconds: 24 * HOUR, zone: Zone::parse("Europe/Berlin").unwrap() };
        // The midnights that begin 31 March and 27 October 2024.
        for (midnight, hours) in [(1_711_839_600, 23), (1_729_980_000, 25)] {
            let end = midnight + hours * HOUR;
            assert!((midnight..end).step_by(600).all(|moment| days.start(moment) == midnight));
            assert_eq!((days.end(midnight), days.start(end)), (end, end));
        }
    }

    #[test]
    fn an_hour_that_the_clock_repeats_is_two_slices() {
        let hours = Slicing { seconds: HOUR, zone: Zone::parse("Europe/Berlin").unwrap() };
        for start in (1_729_980_000..).step_by(3600).take(6) {
            assert_eq!((hours.start(start + 1800), hours.end(start)), (start, start + HOUR));
        }
    }
}
