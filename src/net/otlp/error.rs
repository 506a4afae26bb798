//! Why a message cannot be read or converted.

use crate::event::json;

/// How deep messages may nest. It is the limit of protobuf's own libraries.
pub const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Json(#[from] json::Error),
    #[error("the JSON text is not an object")]
    NotAnObject,
    #[error("the data is not valid protobuf")]
    Malformed,
    #[error("`{0}` has an invalid value")]
    InvalidField(&'static str),
    #[error("messages nest deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the request is too large as JSON")]
    TooLarge,
}
