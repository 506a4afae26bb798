//! The error with which a request is answered when its events are not accepted.

use hyper::StatusCode;

use crate::config::Size;

/// Why the events of a request are not taken.
pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
    /// The connection is closed as well.
    pub is_final: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string(), is_final: false }
    }

    pub fn bad(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn too_many_events(limit: usize) -> Self {
        let reason = format!("the events of one request take more than {}", Size(limit as u64));
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    }

    pub fn closing(self) -> Self {
        Self { is_final: true, ..self }
    }
}
