//! The ways in which an expression ends early.

use super::class::Class;
use crate::text::BacktrackLimit;

pub type Outcome<T> = Result<T, Fault>;

/// `rescue` catches only `Raised`. So a limit of this interpreter never passes for an error that Ruby would raise.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{1}")]
    Raised(Class, String),
    #[error("{0}")]
    Limit(&'static str),
    #[error("return")]
    Return,
    #[error("next")]
    Next,
    #[error("use_default")]
    UseDefault,
    #[error("use_nil")]
    UseNil,
}

impl Fault {
    pub const TOO_DEEP: Self = Self::Limit("a value nests too deep");

    pub fn raised(message: impl ToString) -> Self {
        Class::RuntimeError.with(message)
    }
}

impl Class {
    /// An exception of this class.
    #[cold]
    pub fn with(self, message: impl ToString) -> Fault {
        Fault::Raised(self, message.to_string())
    }
}

/// `rescue` must not catch this, since a handler often returns the original text, which the regex was to mask.
impl From<BacktrackLimit> for Fault {
    fn from(_: BacktrackLimit) -> Self {
        Self::Limit(BacktrackLimit::REASON)
    }
}
