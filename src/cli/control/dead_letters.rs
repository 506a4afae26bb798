//! The lines of `tailfwd status` about dead letters.

use crate::metrics::report::Report;

pub fn lines(_plugins: &[Report], _config: &str) -> Vec<String> {
    Vec::new()
}
