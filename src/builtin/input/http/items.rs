//! Splits a stream of JSON, MessagePack or lines into items, without holding it whole.

use std::borrow::Cow;

use super::error::DecodeError;
use super::storage::MAX_IN_MEMORY;
use super::window::Window;
use crate::event::decode::{self, Malformed};
use crate::event::{Text, json, repeated};

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The inner error says why the rest of the stream is not in the format.
type Split<E> = Result<Result<(), E>, DecodeError>;

/// Takes the next item. A large one is owned, and should be dropped as soon as it has been copied.
pub trait Take: FnMut(Cow<'_, [u8]>) -> Result<(), DecodeError> {}

impl<T: FnMut(Cow<'_, [u8]>) -> Result<(), DecodeError>> Take for T {}

/// Passes on each line, with its line end.
pub fn lines(window: &mut Window<'_>, mut take: impl Take) -> Result<(), DecodeError> {
    loop {
        match memchr::memchr(b'\n', window.bytes()) {
            Some(end) => take(window.take(end + 1))?,
            None if window.grow()? => {}
            None => return take(window.take(window.bytes().len())),
        }
    }
}

/// Passes on each value, or its items if it is an array.
pub fn msgpack(window: &mut Window<'_>, mut take: impl Take) -> Split<Malformed> {
    const LONGEST_HEADER: usize = 5;
    while let bytes @ [marker, ..] = window.fill(LONGEST_HEADER)? {
        let mut count = 1;
        if matches!(marker, 0x90..=0x9f | 0xdc | 0xdd) {
            let header = match decode::head(bytes) {
                Ok(header) => header,
                Err(flaw) => return Ok(Err(flaw)),
            };
            window.consume(header.size);
            count = header.children;
        }
        while count > 0 {
            match repeated::check(window.bytes()) {
                Ok(checked) => {
                    let mut item = window.take(checked.length);
                    if checked.has_repeats {
                        item = repeated::merged(&item).into();
                    }
                    take(item)?;
                    count -= 1;
                }
                Err(Malformed::Incomplete) if window.grow()? => {}
                Err(flaw) => return Ok(Err(flaw)),
            }
        }
    }
    Ok(Ok(()))
}

/// The form in which `json` passes items on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JsonAs {
    Text,
    Msgpack,
}

/// Passes on the stream's one value, or its items if it is an array.
pub fn json(window: &mut Window<'_>, form: JsonAs, mut take: impl Take) -> Split<json::Error> {
    let mut items = json::ItemReader::default();
    let mut msgpack = Vec::new();
    loop {
        let text = Text::new(window.bytes());
        let mut at = 0;
        let large_item = loop {
            msgpack.clear();
            match items.next(text, &mut at, window.is_complete(), &mut msgpack) {
                Ok(Some(start)) if at - start > MAX_IN_MEMORY => break Some(start..at),
                Ok(Some(start)) if form == JsonAs::Text => take(text.bytes()[start..at].into())?,
                Ok(Some(_)) => take(Cow::Borrowed(&msgpack))?,
                Ok(None) => return Ok(Ok(())),
                Err(json::Error::Incomplete) if !window.is_complete() => break None,
                Err(flaw) => return Ok(Err(flaw)),
            }
        };
        // Only one form of a large item is kept while it is taken.
        match large_item {
            Some(range) if form == JsonAs::Text => {
                msgpack = Vec::new();
                window.consume(range.start);
                take(window.take(range.len()))?;
            }
            Some(range) => {
                window.consume(range.end);
                take(std::mem::take(&mut msgpack).into())?;
            }
            None => {
                window.consume(at);
                window.grow()?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::window::Allowance;
    use super::*;
    use crate::event::{Raw, Value};
    use crate::testing::fuzz::mutated;

    fn in_steps(bytes: &[u8], step: usize) -> Window<'_> {
        let mut parts = bytes.chunks(step);
        let allowance = Allowance { work: usize::MAX, item: 1000, is_oversize: false };
        Window::new(allowance, move |out| Ok(parts.next().inspect(|part| out.extend_from_slice(part)).is_some()))
    }

    fn items_of(value: &[u8]) -> Vec<Vec<u8>> {
        match Raw::new(value).value() {
            Value::Array(items) => items.iter().map(|item| item.bytes().into()).collect(),
            _ => vec![value.into()],
        }
    }

    fn collect(items: &mut Vec<Vec<u8>>) -> impl Take {
        |item: Cow<'_, [u8]>| {
            items.push(item.into());
            Ok(())
        }
    }

    #[test]
    fn a_stream_gives_the_items_of_the_whole_text_wherever_it_is_cut() {
        let array = " // a\n[{\"é\":[1,\"\\ud83d\\ude00\"]} /* b */, -12.5e3,[],true ,\"]\"] // c";
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for sample in [array, "[ ]", "12345 ", "{\"a\":null}"].repeat(2000) {
            let text = if random.u8(..8) == 0 { sample.into() } else { mutated(sample, &mut random) };
            let step = random.usize(1..20);
            if text.len() > 1000 {
                continue;
            }
            let mut whole = Vec::new();
            let expected = json::read(Text::new(&text), &mut whole).map(|()| items_of(&whole));
            let mut items = Vec::new();
            let found = json(&mut in_steps(&text, step), JsonAs::Msgpack, collect(&mut items)).ok().unwrap();
            assert_eq!(found.map(|()| items), expected, "{}", text.escape_ascii());
            if let Ok(expected) = expected {
                let mut items = Vec::new();
                msgpack(&mut in_steps(&whole.repeat(2), step), collect(&mut items)).ok().unwrap().unwrap();
                assert_eq!(items, [expected.clone(), expected].concat());
                valid += 1;
            }
        }
        assert!(valid > 1000, "{valid}");
    }

    #[test]
    fn an_item_over_the_allowance_is_not_read_to_its_end() {
        let text = [b'"'; 1].iter().chain(&[b'x'; 5000]).copied().collect::<Vec<_>>();
        let mut window = in_steps(&text, 10);
        assert!(matches!(json(&mut window, JsonAs::Text, collect(&mut Vec::new())), Err(DecodeError::NeedsMemory)));
        assert!(window.bytes().len() <= 1010);
    }
}
