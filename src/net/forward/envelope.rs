//! The sender's side: the bytes before and after a chunk's entries, and the server's replies.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::error::Error;
use crate::event::decode::{self, Malformed};
use crate::event::{Raw, Value, encode};

/// Far more than any reply of the protocol takes.
const MAX_REPLY_LENGTH: usize = 4096;

/// A PackedForward message without its entries, byte for byte as Fluentd writes it.
pub struct Envelope<'a> {
    pub tag: &'a str,
    /// The size of the entries in bytes.
    pub length: u32,
    pub count: usize,
    /// `text`, `gzip` or `zstd`.
    pub compressed: &'static str,
    pub id: [u8; 16],
}

impl Envelope<'_> {
    /// The bytes that precede the entries.
    pub fn opening(&self) -> Vec<u8> {
        let mut out = Vec::new();
        encode::array_header(&mut out, 3);
        encode::str(&mut out, self.tag);
        // Always str32, since old receivers know neither bin nor str8.
        out.push(0xdb);
        out.extend_from_slice(&self.length.to_be_bytes());
        out
    }

    /// The bytes that follow the entries.
    pub fn closing(&self, asks_for_ack: bool) -> Vec<u8> {
        let mut out = Vec::new();
        encode::map_header(&mut out, 2 + usize::from(asks_for_ack));
        encode::str(&mut out, "size");
        encode::uint(&mut out, self.count as u64);
        encode::str(&mut out, "compressed");
        encode::str(&mut out, self.compressed);
        if asks_for_ack {
            encode::str(&mut out, "chunk");
            encode::str(&mut out, &self.chunk_option());
        }
        out
    }

    pub fn is_acknowledged_by(&self, id: &[u8]) -> bool {
        // Some receivers decode the id and encode it again, without the line end.
        id.trim_ascii_end() == self.chunk_option().trim_end().as_bytes()
    }

    fn chunk_option(&self) -> String {
        BASE64_STANDARD.encode(self.id) + "\n"
    }
}

/// A message from the server.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Ack(Vec<u8>),
    /// The first message in the handshake of `<security>`.
    Helo,
}

impl Reply {
    /// Removes and returns the first reply in `bytes`, once it is complete.
    pub fn take(bytes: &mut Vec<u8>) -> Result<Option<Self>, Error> {
        let length = match decode::value_length(bytes) {
            Ok(length) => length,
            Err(Malformed::Incomplete) if bytes.len() < MAX_REPLY_LENGTH => return Ok(None),
            Err(_) => return Err(Error::NotForward),
        };
        let reply = match Raw::new(&bytes[..length]).value() {
            Value::Map(fields) => fields.get(b"ack").and_then(Raw::as_text).map(|id| Self::Ack(id.into())),
            Value::Array(items) => (items.iter().next().and_then(Raw::as_text) == Some(b"HELO")).then_some(Self::Helo),
            _ => None,
        };
        bytes.drain(..length);
        reply.map(Some).ok_or(Error::NotForward)
    }
}
