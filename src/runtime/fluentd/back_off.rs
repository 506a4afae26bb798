//! The waits between starts that keep failing.

use std::time::Duration;

#[derive(Default)]
pub struct BackOff(u32);

impl BackOff {
    const FIRST: Duration = Duration::from_millis(100);
    pub const LONGEST: Duration = Duration::from_secs(10);

    pub fn next(&mut self) -> Duration {
        self.0 = self.0.saturating_add(1);
        Self::FIRST.saturating_mul(2u32.saturating_pow(self.0 - 1)).min(Self::LONGEST)
    }
}
