//! The error response to a request whose events are not accepted.

use hyper::StatusCode;

use crate::config::Size;

/// The status and the reason that the response carries.
pub struct HttpError {
    pub status: StatusCode,
    pub reason: String,
    /// Whether the connection is closed after the response.
    pub closes_connection: bool,
}

impl HttpError {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string(), closes_connection: false }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn internal(reason: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }

    pub fn too_many_events(limit: usize) -> Self {
        let reason = format!("the events of one request take more than {}", Size(limit as u64));
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    }

    pub fn closing(self) -> Self {
        Self { closes_connection: true, ..self }
    }
}

/// Why an attempt to decode a request has ended early.
pub enum DecodeError {
    Refused(HttpError),
    /// The request is more work than its size suggested.
    NeedsTime,
    /// The request has to hold more than it may without the oversize permit, or even with it.
    NeedsMemory,
    /// The parser is not ready, and has seen nothing of the request.
    NeedsParser,
}

impl From<HttpError> for DecodeError {
    fn from(error: HttpError) -> Self {
        Self::Refused(error)
    }
}
