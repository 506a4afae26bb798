//! The OpenTelemetry protocol over HTTP: its three signals, and its messages as protobuf and as JSON.
//!
//! `schema` describes the messages, and `from_json` and `to_json` convert any of them by that description.

mod error;
mod from_json;
#[cfg(test)]
mod fuzz;
mod response;
mod schema;
mod signal;
#[cfg(test)]
mod tests;
mod to_json;
pub mod wire;

pub use self::error::Error;
use self::from_json::Ids;
pub use self::response::{PartialSuccess, status_body, status_message};
use self::schema::Message;
pub use self::signal::{Encoding, Signal};
use self::to_json::Dialect;

/// Appends the protobuf form of an export request in JSON. The request may be OTLP/JSON or the `message` of a record.
/// Two results that follow each other are one valid request. After an error nothing is appended.
pub fn to_protobuf(signal: Signal, json: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    from_json::convert(Message::Request(signal), json, Ids::HexOrBase64, out)
}

/// Appends the OTLP/JSON form of an export request in protobuf, if it has at most `limit` bytes. After an error nothing
/// is appended.
pub fn to_json(signal: Signal, protobuf: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    to_json::convert(Message::Request(signal), protobuf, Dialect::Otlp, limit, out)
}

/// Like `to_json`, but appends the `message` that fluent-plugin-opentelemetry makes of a request. It has the names of
/// enum values, and its ids are in base64 if the request is protobuf, and as they were sent if it is JSON.
pub fn to_record_message(
    signal: Signal,
    encoding: Encoding,
    body: &[u8],
    limit: usize,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let request = Message::Request(signal);
    // The gem goes by the first byte alone. No request in protobuf starts with this one.
    if encoding == Encoding::Protobuf && !body.starts_with(b"{") {
        return to_json::convert(request, body, Dialect::Protobuf, limit, out);
    }
    let mut protobuf = Vec::new();
    // The 16 or 32 hex digits of an id are valid base64 too, so they come back unchanged.
    from_json::convert(request, body, Ids::Base64, &mut protobuf)?;
    to_json::convert(request, &protobuf, Dialect::Protobuf, limit, out)
}
