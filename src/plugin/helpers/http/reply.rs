//! A service's answer, and what its status means for a chunk.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::de::DeserializeOwned;

use super::verdict::Verdict;
use crate::metrics::excerpt;
use crate::net::http::client::{Origin, Response};
use crate::net::http::json::parse_lenient;
use crate::plugin::WriteError;

/// A wrong header or clock must not stop an output for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A response, with the server that gave it.
pub struct Reply {
    /// The response, of any status.
    pub response: Response,
    pub(super) origin: Origin,
}

impl Reply {
    /// The status code, such as 200.
    pub fn status(&self) -> u16 {
        self.response.status()
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        self.response.head.status.is_success()
    }

    /// The body, if it is JSON of that shape. Invalid text in it is replaced, since servers quote a record, and may cut it
    /// in the middle of a character.
    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        // The strict reader is the faster one, and a bulk reply is about as large as its request.
        serde_json::from_slice(&self.response.body).or_else(|_| parse_lenient(&self.response.body)).ok()
    }

    /// Fails if the body is a web page. A login page or a wrong URL answers 200 too, and has stored nothing.
    pub fn check_is_from_api(&self) -> Result<(), WriteError> {
        let body = self.response.body.trim_ascii_start();
        let starts_with = |tag: &[u8]| body.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag));
        if self.is_success() && (starts_with(b"<!doctype html") || starts_with(b"<html")) {
            return Err(WriteError::Unreachable(format!("the URL leads to a web page: {}", self.summary())));
        }
        Ok(())
    }

    /// The server, the status and the start of the body, for a message.
    pub fn summary(&self) -> String {
        self.summary_with(&self.response.body)
    }

    /// As `summary`, with the text that has been decoded from the body.
    pub(crate) fn summary_with(&self, text: &[u8]) -> String {
        format!("{} answered {}: {:?}", self.origin, self.response.head.status, excerpt(text.trim_ascii()))
    }

    /// The error with which the chunk is retried. All chunks wait if the status says nothing about this one.
    pub fn failure(&self) -> WriteError {
        self.failure_with(self.summary())
    }

    fn failure_with(&self, reason: String) -> WriteError {
        if matches!(self.status(), 401 | 429 | 502..=504) || self.retry_after().is_some() {
            WriteError::Unreachable(reason)
        } else {
            WriteError::Failed(reason)
        }
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let text = |name| Some(str::from_utf8(self.response.header(name)?).ok()?.trim());
        let date = |name| DateTimeParser::new().parse_timestamp(text(name)?).ok();
        let wait = match text("retry-after").filter(|_| !self.is_success())?.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
            // The server's clock may differ from ours.
            Err(_) => {
                date("retry-after")?.duration_since(date("date").unwrap_or_else(Timestamp::now)).try_into().ok()?
            }
        };
        Some(wait.min(MAX_RETRY_AFTER))
    }
}

/// The parameters `retryable_response_codes` and `error_response_as_unrecoverable`.
pub struct StatusRules {
    pub retryable: Vec<u16>,
    pub drops_refused: bool,
}

impl StatusRules {
    /// For a reply that is no success.
    pub fn apply(&self, reply: &Reply, reason: String) -> Result<Verdict, WriteError> {
        if self.retryable.contains(&reply.status()) {
            Err(reply.failure_with(reason))
        } else if self.drops_refused {
            Ok(Verdict::Dropped(reason))
        } else {
            Err(WriteError::Rejected(reason))
        }
    }
}
