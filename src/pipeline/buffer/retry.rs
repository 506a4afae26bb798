//! When to try again after a failure, and when to give up.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::clock::NEVER;
use crate::config::{self, Seconds, SectionReader};

/// This minimum keeps any setting from turning retries into a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct RetryParams {
    /// Never give up on a chunk.
    retry_forever: bool,
    /// How long writes may fail before the waiting chunks become dead letters.
    #[default(Seconds::new(72 * 3600))]
    retry_timeout: Seconds,
    /// How many retries may fail before the waiting chunks become dead letters.
    retry_max_times: Option<u32>,
    /// The fraction of the total retry time after which the `<secondary>` output gets the chunks.
    #[default(0.8)]
    retry_secondary_threshold: f64,
    /// Whether the wait grows.
    #[default(RetryType::ExponentialBackoff)]
    retry_type: RetryType,
    /// The first wait.
    #[default(Seconds::new(1))]
    retry_wait: Seconds,
    /// The factor by which the wait grows.
    #[default(2.0)]
    retry_exponential_backoff_base: f64,
    /// The longest wait.
    retry_max_interval: Option<Seconds>,
    /// Vary each wait by up to an eighth.
    #[default(true)]
    retry_randomize: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum RetryType {
    ExponentialBackoff,
    Periodic,
}

impl RetryParams {
    pub fn read(section: SectionReader<'_>) -> Result<Self, config::Error> {
        let params: Self = section.parse()?;
        if !(0.0..=1.0).contains(&params.retry_secondary_threshold) {
            let key = "retry_secondary_threshold";
            return Err(section.error_at(key, format!("`{key}` must be between 0 and 1")));
        }
        Ok(params)
    }

    /// The wait after `retries` failed retries.
    fn wait(&self, retries: u32) -> Duration {
        let first = self.retry_wait.0.clamp(SHORTEST_WAIT, NEVER);
        if self.retry_type == RetryType::Periodic {
            return first;
        }
        let seconds = first.as_secs_f64() * self.retry_exponential_backoff_base.max(0.0).powf(retries.into());
        let longest = self.retry_max_interval.map_or(NEVER, |longest| longest.0.min(NEVER));
        Duration::try_from_secs_f64(seconds).unwrap_or(longest).min(longest).max(SHORTEST_WAIT)
    }

    /// How long the retries last in all.
    fn total_duration(&self) -> Duration {
        let timeout = self.retry_timeout.0.min(NEVER);
        let Some(times) = self.retry_max_times else { return timeout };
        // More retries than this take longer than any realistic timeout.
        (0..times.min(100_000)).map(|retries| self.wait(retries)).sum::<Duration>().min(timeout)
    }
}

/// The retry schedule for consecutive failures.
#[derive(Clone, Debug)]
pub struct Retry {
    pub since: Instant,
    pub next: Instant,
    /// The first failed write is not a retry, and is not counted.
    pub failed_retries: u32,
    /// When the secondary output is to take over. `None` once it has.
    secondary_at: Option<Instant>,
    /// The exponent of the back-off. It starts again from zero for the secondary output.
    wait_level: u32,
}

impl Retry {
    pub fn begin(params: &RetryParams, has_secondary: bool, now: Instant) -> Self {
        let switch_time = || now + params.total_duration().mul_f64(params.retry_secondary_threshold);
        let secondary_at = (has_secondary && !params.retry_forever).then(switch_time);
        let mut retry = Self { since: now, next: now, failed_retries: 0, secondary_at, wait_level: 0 };
        retry.schedule(params, now);
        retry
    }

    pub fn fail_again(&mut self, params: &RetryParams, now: Instant) {
        self.failed_retries = self.failed_retries.saturating_add(1);
        self.wait_level = self.wait_level.saturating_add(1);
        self.schedule(params, now);
    }

    fn schedule(&mut self, params: &RetryParams, now: Instant) {
        let jitter = if params.retry_randomize { 0.875 + fastrand::f64() / 4.0 } else { 1.0 };
        self.plan(params, now + params.wait(self.wait_level).mul_f64(jitter));
    }

    pub fn postpone(&mut self, params: &RetryParams, not_before: Instant) {
        if not_before > self.next {
            self.plan(params, not_before);
        }
    }

    fn plan(&mut self, params: &RetryParams, planned: Instant) {
        let timeout = (!params.retry_forever).then(|| self.since + params.retry_timeout.0.min(NEVER));
        self.next = [timeout, self.secondary_at].into_iter().flatten().fold(planned, Instant::min);
    }

    /// Returns true exactly once, when it is time to switch to the secondary output.
    pub fn switches_to_secondary(&mut self, now: Instant) -> bool {
        let is_due = self.secondary_at.take_if(|at| *at <= now).is_some();
        if is_due {
            self.wait_level = 0;
        }
        is_due
    }

    pub fn is_exhausted(&self, params: &RetryParams, now: Instant) -> bool {
        let has_no_tries_left = params.retry_max_times.is_some_and(|most| self.failed_retries >= most);
        !params.retry_forever && (has_no_tries_left || now - self.since >= params.retry_timeout.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which retries fall, until they are used up.
    fn schedule(params: &RetryParams) -> Vec<u64> {
        let start = Instant::now();
        let (mut retry, mut now, mut times) = (Retry::begin(params, false, start), start, Vec::new());
        while !retry.is_exhausted(params, now) {
            now = retry.next;
            times.push((now - start).as_secs());
            retry.fail_again(params, now);
        }
        times
    }

    #[test]
    fn waits_double_up_to_their_cap_and_the_last_retry_falls_on_the_timeout() {
        let steady = RetryParams { retry_randomize: false, ..RetryParams::default() };
        let capped = Some(Seconds::new(5));
        let timed = RetryParams { retry_timeout: Seconds::new(20), retry_max_interval: capped, ..steady.clone() };
        assert_eq!(schedule(&timed), [1, 3, 7, 12, 17, 20]);
        assert_eq!(schedule(&RetryParams { retry_max_times: Some(3), ..steady.clone() }), [1, 3, 7]);
        assert_eq!(schedule(&RetryParams { retry_max_times: Some(0), ..steady }), [0; 0]);
    }

    #[test]
    fn no_wait_is_zero() {
        for params in [
            RetryParams { retry_wait: Seconds::new(0), ..RetryParams::default() },
            RetryParams { retry_wait: Seconds::new(0), retry_type: RetryType::Periodic, ..RetryParams::default() },
            RetryParams { retry_max_interval: Some(Seconds::new(0)), ..RetryParams::default() },
            RetryParams { retry_exponential_backoff_base: 0.5, ..RetryParams::default() },
        ] {
            assert!((0..100).all(|retries| params.wait(retries) >= SHORTEST_WAIT), "{params:?}");
        }
    }

    #[test]
    fn endless_retries_do_not_overflow() {
        let (params, now) = (RetryParams { retry_forever: true, ..RetryParams::default() }, Instant::now());
        let mut retry = Retry::begin(&params, true, now);
        (0..5000).for_each(|_| retry.fail_again(&params, now));
        assert!(!retry.is_exhausted(&params, retry.next) && !retry.switches_to_secondary(retry.next));
    }
}
