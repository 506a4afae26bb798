//! The bodies of responses: the partial success of an accepted request, and the `google.rpc.Status` of a refused one.

use std::borrow::Cow;

use super::from_json::{self, Ids};
use super::schema::Message;
use super::signal::Encoding;
use super::wire::{self, Reader, WireField, WireType};

/// What a server says about a request that it has accepted. With nothing rejected, the message is a warning.
#[derive(Debug, PartialEq, Eq)]
pub struct PartialSuccess {
    /// The number of log records, data points or spans.
    pub rejected: u64,
    pub message: String,
}

impl PartialSuccess {
    /// Reads the response to a request of any signal. `None` means a full success, or a body that cannot be read.
    pub fn read(encoding: Encoding, body: &[u8]) -> Option<Self> {
        let body = as_protobuf(Message::Response, encoding, body)?;
        let partial = find(&body, 1, WireType::Delimited)?.bytes;
        let rejected = find(partial, 1, WireType::Varint).map_or(0, |count| (count.bits as i64).max(0) as u64);
        let message = message_of(partial).unwrap_or_default();
        (rejected > 0 || !message.is_empty()).then_some(Self { rejected, message })
    }
}

/// The message of an error response, unless the body is something else, such as a proxy's page.
pub fn status_message(encoding: Encoding, body: &[u8]) -> Option<String> {
    message_of(&as_protobuf(Message::RpcStatus, encoding, body)?)
}

/// The body of an error response. It has no `code`, which the protocol does not use.
pub fn status_body(encoding: Encoding, message: &str) -> Vec<u8> {
    match encoding {
        Encoding::Json => serde_json::json!({ "message": message }).to_string().into(),
        Encoding::Protobuf => {
            let mut body = Vec::new();
            wire::bytes_field(&mut body, 2, message.as_bytes());
            body
        }
    }
}

fn as_protobuf(message: Message, encoding: Encoding, body: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut converted = Vec::new();
    match encoding {
        Encoding::Protobuf => Some(body.into()),
        Encoding::Json => {
            from_json::convert(message, body, Ids::Base64, &mut converted).ok().map(|()| converted.into())
        }
    }
}

/// A status and a partial success both have their message in field 2.
fn message_of(bytes: &[u8]) -> Option<String> {
    let text = find(bytes, 2, WireType::Delimited)?.bytes;
    (!text.is_empty()).then(|| String::from_utf8_lossy(text).into_owned())
}

/// The last value of a field, if the whole message is valid.
fn find(bytes: &[u8], number: u32, wire_type: WireType) -> Option<WireField<'_>> {
    Reader(bytes).try_fold(None, |found, field| {
        field.ok().map(|field| if field.number == number && field.wire_type == wire_type { Some(field) } else { found })
    })?
}
