//! The protocol errors that close a connection.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the data is not the forward protocol")]
    NotForward,
    #[error("the peer speaks TLS, and this port does not")]
    Tls,
    #[error("the data is not valid JSON: {0}")]
    Json(String),
    #[error("a message is larger than {0} bytes")]
    TooLarge(usize),
    #[error("a message decompresses to more than decompression_size_limit, {0} bytes")]
    DecompressedTooLarge(u64),
    #[error("a message is not valid {0}: {1}")]
    Decompress(String, String),
    #[error("a message is compressed as {0:?}, and only gzip and zstd are supported")]
    UnknownCompression(String),
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}
