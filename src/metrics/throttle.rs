//! Limits the rate of warnings in the agent's own log.

use std::hash::Hash;
use std::time::Instant;

use super::Meter;

/// Logs a warning at most once a minute for each plugin and cause, with the count of occurrences so far as `total`.
///
/// `warn_throttled!(cause; fields and message as for tracing::warn!)`, where the cause is anything that hashes.
/// `warn_throttled!(cause, count = n; …)` counts `n` occurrences at once.
macro_rules! warn_throttled {
    ($cause:expr; $($warning:tt)+) => { $crate::metrics::warn_throttled!($cause, count = 1; $($warning)+) };
    ($cause:expr, count = $count:expr; $($warning:tt)+) => {{
        if let Some(total) = $crate::metrics::count_warning((file!(), line!()), &$cause, $count as u64) {
            tracing::warn!(total = (total > 1).then_some(total), $($warning)+);
        }
    }};
}
pub(crate) use warn_throttled;

/// Counts a warning of `warn_throttled!`. Returns the total if it is time to log the warning.
pub fn count_warning(site: (&'static str, u32), cause: &impl Hash, occurrences: u64) -> Option<u64> {
    Meter::current().warnings.lock().entry(site).or_default().count(cause, occurrences, Instant::now())
}

/// The start of a line or value, for a warning to quote.
pub fn excerpt(bytes: &[u8]) -> String {
    const LIMIT: usize = 300;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(LIMIT)]);
    if bytes.len() > LIMIT { format!("{text}…") } else { text.into_owned() }
}
