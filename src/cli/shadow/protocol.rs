//! What `shadow` and a private agent say to each other, over the socket that is the agent's standard input.
//!
//! A request is one byte. A message is a header, followed by a tag, a msgpack record and formatted text. The header has
//! the message's kind (1 byte), a number (4), seconds (8), nanoseconds (4) and the three lengths (4 each), all
//! big-endian. `script/common.rb` is the other implementation.

use bytes::{Buf, BufMut};

use crate::event::{EventTime, encode};

/// Makes the binary a private agent. Its value is the name of an `Input`.
pub const VARIABLE: &str = "TAILFWD_SHADOW";

/// Asks for `Message::CaughtUp`.
pub const CATCH_UP: u8 = b'c';
/// Asks for `Message::Finished`.
pub const FINISH: u8 = b'f';
/// Makes tailfwd drop the fractions of times. It has no answer, and can only be the first request.
pub const WHOLE_SECONDS: u8 = b'w';

const HEADER_SIZE: usize = 29;
/// Longer messages are taken for garbage, such as the output of a program that is no agent.
const MAX_MESSAGE_SIZE: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Logs,
    Sample,
}

impl Input {
    pub fn name(self) -> &'static str {
        match self {
            Self::Logs => "logs",
            Self::Sample => "sample",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Fluentd,
    Tailfwd,
}

impl Side {
    /// In the order of every array that has an item for each side.
    pub const BOTH: [Self; 2] = [Self::Fluentd, Self::Tailfwd];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    pub fn name(self) -> &'static str {
        ["Fluentd", "tailfwd"][self as usize]
    }
}

/// An event as an output would get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Captured {
    pub output: usize,
    pub time: EventTime,
    pub tag: Vec<u8>,
    /// One valid msgpack value.
    pub record: Vec<u8>,
    /// Empty if the output has no formatter, and `None` if its formatter has failed.
    pub text: Option<Vec<u8>>,
}

impl Captured {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.tag.len() + self.record.len() + self.text.as_ref().map_or(0, Vec::len)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    Event(Captured),
    /// Text that gave no event, as a record with the field `line`.
    Unparsed(Vec<u8>),
    /// How many events have become dead letters.
    DeadLetters(u32),
    /// How many values `types` has made null.
    InvalidValues(u32),
    /// A log has been truncated.
    Truncated,
    /// All that the logs held at the time of the request has been read, and its events have been sent.
    CaughtUp,
    /// As `CaughtUp`, and the plugins have emitted the events that they held.
    Finished,
    /// The agent's times have no fractions. It comes before `Version`.
    WholeSeconds,
    Version(String),
}

impl Message {
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut put = |kind: u8, number: u32, time: EventTime, parts: [&[u8]; 3]| {
            out.put_u8(kind);
            out.put_u32(number);
            out.put_i64(time.seconds());
            out.put_u32(time.nanos());
            parts.iter().for_each(|part| out.put_u32(part.len() as u32));
            parts.iter().for_each(|part| out.put_slice(part));
        };
        let no_time = EventTime::default();
        match self {
            Self::Event(Captured { output, time, tag, record, text }) => {
                let kind = if text.is_some() { b'e' } else { b'x' };
                put(kind, *output as u32, *time, [tag, record, text.as_deref().unwrap_or_default()]);
            }
            Self::Unparsed(record) => put(b'u', 0, no_time, [&[], record, &[]]),
            Self::DeadLetters(count) => put(b'd', *count, no_time, [&[]; 3]),
            Self::InvalidValues(count) => put(b'i', *count, no_time, [&[]; 3]),
            Self::Truncated => put(b't', 0, no_time, [&[]; 3]),
            Self::CaughtUp => put(CATCH_UP, 0, no_time, [&[]; 3]),
            Self::Finished => put(FINISH, 0, no_time, [&[]; 3]),
            Self::WholeSeconds => put(WHOLE_SECONDS, 0, no_time, [&[]; 3]),
            Self::Version(version) => put(b'v', 0, no_time, [&[], &[], version.as_bytes()]),
        }
    }

    /// Takes the first message off `bytes`, if all of it is there.
    pub fn read(bytes: &mut &[u8]) -> Result<Option<Self>, &'static str> {
        const INVALID: &str = "sent something that is not an event";
        let Some((mut header, mut rest)) = bytes.split_at_checked(HEADER_SIZE) else { return Ok(None) };
        let kind = header.get_u8();
        let number = header.get_u32();
        let time = EventTime::new(header.get_i64(), header.get_u32());
        let lengths = [(); 3].map(|()| header.get_u32() as usize);
        let size = lengths.into_iter().fold(0, usize::saturating_add);
        if size > MAX_MESSAGE_SIZE {
            return Err(INVALID);
        }
        if rest.len() < size {
            return Ok(None);
        }
        let [tag, record, text] = lengths.map(|length| rest.split_off(..length).unwrap_or_default().to_vec());
        *bytes = rest;
        let record = checked(&record);
        Ok(Some(match kind {
            b'e' | b'x' => {
                let text = (kind == b'e').then_some(text);
                Self::Event(Captured { output: number as usize, time, tag, record, text })
            }
            b'u' => Self::Unparsed(record),
            b'd' => Self::DeadLetters(number),
            b'i' => Self::InvalidValues(number),
            b't' => Self::Truncated,
            CATCH_UP => Self::CaughtUp,
            FINISH => Self::Finished,
            WHOLE_SECONDS => Self::WholeSeconds,
            b'v' => Self::Version(String::from_utf8_lossy(&text).into_owned()),
            _ => return Err(INVALID),
        }))
    }
}

/// Fluentd has no limit on nesting, and views of a record that is too deep end early. Such a record becomes text, so that
/// its bytes are compared.
fn checked(record: &[u8]) -> Vec<u8> {
    let mut checked = Vec::with_capacity(record.len());
    encode::value_or_text(&mut checked, record);
    checked
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn event(record: serde_json::Value) -> Captured {
        let record = rmp_serde::to_vec(&record).unwrap();
        Captured { output: 0, time: EventTime::new(100, 0), tag: b"app".into(), record, text: Some(Vec::new()) }
    }

    #[test]
    fn a_message_is_read_only_once_it_is_whole() {
        let message = Message::Event(Captured { text: None, ..event(serde_json::json!({"a": 1})) });
        let mut bytes = Vec::new();
        message.write(&mut bytes);
        (0..bytes.len()).for_each(|length| assert_eq!(Message::read(&mut &bytes[..length]), Ok(None)));
        Message::CaughtUp.write(&mut bytes);
        let mut rest = &bytes[..];
        assert_eq!(Message::read(&mut rest), Ok(Some(message)));
        assert_eq!(Message::read(&mut rest), Ok(Some(Message::CaughtUp)));
        assert!(Message::read(&mut &[b'y'; 40][..]).is_err());
    }
}
