//! Finds the header and the body of a message that is not in memory as a whole.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use super::error::Error;
use super::message::{Header, MAX_TAG_LENGTH, Message};
use super::pieces::PIECE_SIZE;
use super::scan::JsonScan;
use crate::event::{Block, Text, decode, json};

/// The size of a msgpack header at most.
const MAX_HEAD: usize = 6;

/// Returns the header of a msgpack message and the range of its body, or `None` if the value is not a message. `fields`
/// are from its `Outline`, and `read` returns a part of it.
pub fn read_msgpack(
    [tag, second, third, fourth]: [Range<usize>; 4],
    read: impl Fn(Range<usize>) -> io::Result<Block>,
) -> io::Result<Option<(Header, Range<usize>)>> {
    if !matches!(read(0..1)?[..], [0x90..=0x9f | 0xdc | 0xdd]) || tag.len() > MAX_TAG_LENGTH + MAX_HEAD {
        return Ok(None);
    }
    let start = read(second.start..second.end.min(second.start + MAX_HEAD))?;
    let Ok(head) = decode::head(&start) else { return Ok(None) };
    let entries = second.start + head.size..second.end;
    let (empty_body, body, options): (&[u8], _, _) = match start[0] {
        0xa0..=0xbf | 0xc4..=0xc6 | 0xd9..=0xdb => (b"\xa0", entries, third),
        0x90..=0x9f | 0xdc | 0xdd => (b"\x90", entries, third),
        _ => (b"\x01\x80", second.start..third.end, fourth),
    };
    if options.len() > PIECE_SIZE {
        return Ok(None);
    }
    // The same message with an empty body is parsed. The nils fill the array up to its four elements.
    let emptied = [b"\x94", &read(tag)?[..], empty_body, &read(options)?[..], b"\xc0\xc0"].concat();
    Ok(Message::of(&emptied).map(|message| (message.header(), body)))
}

/// Converts the body of a JSON message to msgpack, and passes it to `write` in parts. Returns `None` if the value is
/// not a message, or has an event of more than `largest_event` bytes. The brackets of `text` must be balanced.
pub fn read_json(text: impl Read, largest_event: usize, mut write: impl FnMut(Block)) -> io::Result<Option<Header>> {
    let mut reader = BufReader::with_capacity(64 << 10, text);
    let mut scan = JsonScan::default();
    // The text of the message without the entries of Forward mode, and the entries that are not converted yet.
    let mut emptied = Vec::new();
    let mut entries = Vec::new();
    let mut element = 0;
    loop {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            break;
        }
        for &byte in bytes {
            match (scan.step(byte), byte, entries.is_empty()) {
                (Some(2), b'[', true) if element == 1 => entries.push(byte),
                (Some(1), _, false) => {
                    entries.push(byte);
                    write(convert_entries(&mut entries)?);
                    emptied.extend_from_slice(b"[]");
                }
                (Some(2), b',', false) if entries.len() >= PIECE_SIZE => {
                    entries.push(b']');
                    write(convert_entries(&mut entries)?);
                    entries.push(b'[');
                }
                (_, _, false) => entries.push(byte),
                (depth, _, true) => {
                    element += usize::from(depth == Some(1) && byte == b',');
                    emptied.push(byte);
                }
            }
        }
        let count = bytes.len();
        reader.consume(count);
        if emptied.len() + entries.len() > largest_event + PIECE_SIZE {
            return Ok(None);
        }
    }
    let converted = convert(&std::mem::take(&mut emptied))?;
    let Some(message) = Message::of(&converted) else { return Ok(None) };
    message.body().iter().flat_map(|part| part.chunks(PIECE_SIZE)).map(Block::copy_of).for_each(write);
    Ok(Some(message.header()))
}

/// Empties `array`, and returns its elements as msgpack.
fn convert_entries(array: &mut Vec<u8>) -> Result<Block, Error> {
    let mut converted = convert(array)?;
    array.clear();
    let head_size = decode::head(&converted).map_or(0, |head| head.size);
    converted.drain(..head_size);
    Ok(converted)
}

fn convert(text: &[u8]) -> Result<Block, Error> {
    let mut converted = Block::with_capacity(text.len());
    json::read(Text::new(text), &mut converted).map_err(|error| Error::Json(error.to_string()))?;
    Ok(converted)
}
