//! The error of a plugin that cannot start.

use std::fmt::Display;

/// Why the agent cannot start, in words for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

impl StartError {
    /// For example `StartError::cannot(format_args!("listen on {address}"), error)`.
    pub fn cannot(action: impl Display, cause: impl Display) -> Self {
        Self(format!("cannot {action}: {cause}"))
    }
}
