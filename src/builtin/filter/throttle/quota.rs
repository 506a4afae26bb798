//! Decides whether one group is within its limit. It is given the time, in seconds since 1970.

#[derive(Clone, Copy)]
pub struct Limits {
    pub period: f64,
    pub events: u64,
    /// A group that is over its limit stays so until its rate is below this. With `None`, each period starts afresh.
    pub reset_rate: Option<u64>,
}

impl Limits {
    /// Periods start at multiples of their length.
    pub fn period_of(&self, now: f64) -> i64 {
        (now / self.period) as i64
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Within,
    /// Within the limit, for the first time since the group was over it.
    Recovered,
    Over,
}

pub struct Quota {
    /// The period that `used` counts the events of. It stays behind while the group is over its limit.
    period: i64,
    used: u64,
    /// The events per second, as measured up to `measuring_since`.
    pub rate: u64,
    measuring_since: f64,
    measured_events: u64,
}

impl Quota {
    pub fn new(limits: &Limits, now: f64) -> Self {
        Self { period: limits.period_of(now), used: 0, rate: 0, measuring_since: now, measured_events: 0 }
    }

    pub fn count_event(&mut self, limits: &Limits, now: f64) -> Verdict {
        self.measure(now);
        let was_over = self.used > limits.events;
        let period = limits.period_of(now);
        // A limit below one event per second has a reset rate of 0, which no rate is below.
        let is_too_fast = limits.reset_rate.is_some_and(|reset_rate| self.rate >= reset_rate.max(1));
        if period != self.period && !(was_over && is_too_fast) {
            self.period = period;
            self.used = 0;
        }
        self.used += 1;
        match (self.used > limits.events, was_over) {
            (true, _) => Verdict::Over,
            (false, true) => Verdict::Recovered,
            (false, false) => Verdict::Within,
        }
    }

    fn measure(&mut self, now: f64) {
        self.measured_events += 1;
        let elapsed = now - self.measuring_since;
        // A clock that was set back ends the measurement too.
        if elapsed.abs() >= 1.0 {
            self.rate = (self.measured_events as f64 / elapsed).round() as u64;
            self.measuring_since = now;
            self.measured_events = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many events pass in each second, if so many are sent in it at even intervals.
    fn passed(events: u64, reset_rate: Option<u64>, sent: &[u32]) -> Vec<usize> {
        let limits = Limits { period: 2.0, events, reset_rate };
        let mut quota = Quota::new(&limits, 100.0);
        let in_second = |(second, &count): (u32, &u32)| {
            let times = (0..count).map(|index| f64::from(second) + f64::from(index) / f64::from(count));
            times.filter(|&now| quota.count_event(&limits, now) != Verdict::Over).count()
        };
        (100..).zip(sent).map(in_second).collect()
    }

    #[test]
    fn without_a_reset_rate_each_period_starts_afresh() {
        assert_eq!(passed(10, None, &[8, 8, 8, 8, 20]), [8, 2, 8, 2, 10]);
    }

    #[test]
    fn a_group_stays_over_its_limit_until_its_rate_has_fallen() {
        assert_eq!(passed(10, Some(5), &[8, 8, 8, 5, 4, 4, 4]), [8, 2, 0, 0, 0, 4, 4]);
    }

    #[test]
    fn a_limit_below_one_event_per_second_recovers_after_a_pause() {
        assert_eq!(passed(1, Some(0), &[2, 1, 1, 0, 0, 0, 1]), [1, 0, 0, 0, 0, 0, 1]);
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_prolong_the_period() {
        let limits = Limits { period: 60.0, events: 1, reset_rate: Some(0) };
        let mut quota = Quota::new(&limits, 9000.0);
        let verdicts = [9000.0, 9000.0, 5000.0].map(|now| quota.count_event(&limits, now));
        assert_eq!(verdicts, [Verdict::Within, Verdict::Over, Verdict::Recovered]);
    }
}
