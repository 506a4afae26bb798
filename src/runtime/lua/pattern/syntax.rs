//! Reads a pattern, by section 6.4.1 of Lua's manual.

use super::{ByteSet, Item, MAX_CAPTURES, Pattern};

/// The matcher recurses once for each repetition.
const MAX_REPETITIONS: usize = 200;

impl Pattern {
    /// `may_be_anchored` is false for `gmatch`, which treats a leading `^` as a plain character.
    pub fn new(text: &[u8], may_be_anchored: bool) -> Result<Self, &'static str> {
        let anchored = text.strip_prefix(b"^").filter(|_| may_be_anchored);
        let mut pattern = Self { is_anchored: anchored.is_some(), items: Vec::new(), positions: Vec::new() };
        let mut rest = anchored.unwrap_or(text);
        let mut open = Vec::new();
        while !rest.is_empty() {
            rest = pattern.read_item(rest, &mut open)?;
        }
        let repetitions = pattern.items.iter().filter(|item| matches!(item, Item::Greedy { .. } | Item::Lazy(_)));
        if repetitions.count() > MAX_REPETITIONS {
            return Err("the pattern has more than 200 repetitions");
        }
        if open.is_empty() { Ok(pattern) } else { Err("a capture of the pattern is never closed") }
    }

    fn read_item<'a>(&mut self, text: &'a [u8], open: &mut Vec<usize>) -> Result<&'a [u8], &'static str> {
        let (item, rest) = match text {
            [b'(', ..] if self.positions.len() == MAX_CAPTURES => return Err("the pattern has more than 32 captures"),
            [b'(', rest @ ..] => {
                open.push(self.positions.len());
                self.positions.push(rest.starts_with(b")"));
                (Item::Open(self.positions.len() - 1), rest)
            }
            [b')', rest @ ..] => (Item::Close(open.pop().ok_or("a `)` of the pattern closes no capture")?), rest),
            [b'$'] => (Item::End, &[][..]),
            [b'%', b'b', open, close, rest @ ..] => (Item::Balanced(*open, *close), rest),
            [b'%', b'b', ..] => return Err("`%b` needs two characters after it"),
            [b'%', b'f', b'[', rest @ ..] => bracketed(rest).map(|(set, rest)| (Item::Frontier(set), rest))?,
            [b'%', b'f', ..] => return Err("`%f` needs a `[` after it"),
            [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                let capture = usize::from(digit.wrapping_sub(b'1'));
                match self.positions.get(capture).filter(|_| !open.contains(&capture)) {
                    Some(false) => (Item::BackReference(capture), rest),
                    Some(true) => (Item::One(ByteSet::default()), rest),
                    None => return Err("the pattern refers to a capture that has not ended"),
                }
            }
            _ => match single(text)? {
                (set, [b'*', rest @ ..]) => (Item::Greedy { set, max: usize::MAX }, rest),
                (set, [b'+', rest @ ..]) => {
                    self.items.push(Item::One(set));
                    (Item::Greedy { set, max: usize::MAX }, rest)
                }
                (set, [b'?', rest @ ..]) => (Item::Greedy { set, max: 1 }, rest),
                (set, [b'-', rest @ ..]) => (Item::Lazy(set), rest),
                (set, rest) => (Item::One(set), rest),
            },
        };
        self.items.push(item);
        Ok(rest)
    }
}

/// Parses an item that matches one byte, and returns the text after it.
fn single(text: &[u8]) -> Result<(ByteSet, &[u8]), &'static str> {
    let mut set = ByteSet::default();
    let (_, rest) = match text {
        [b'[', rest @ ..] => return bracketed(rest),
        [] | [b'%'] => return Err("the pattern ends with `%`"),
        [b'%', letter, rest @ ..] => (add_class(*letter, &mut set), rest),
        [b'.', rest @ ..] => (set.add(0..=255), rest),
        [byte, rest @ ..] => (set.add([*byte]), rest),
    };
    Ok((set, rest))
}

/// `text` follows the `[`.
fn bracketed(text: &[u8]) -> Result<(ByteSet, &[u8]), &'static str> {
    let inside = text.strip_prefix(b"^").unwrap_or(text);
    let mut set = ByteSet::default();
    let mut rest = inside;
    loop {
        (_, rest) = match rest {
            [b']', after @ ..] if rest.len() < inside.len() => {
                return Ok((if inside.len() < text.len() { ByteSet(set.0.map(|bits| !bits)) } else { set }, after));
            }
            [] | [b'%'] => return Err("a `[` of the pattern is never closed"),
            [b'%', letter, rest @ ..] => (add_class(*letter, &mut set), rest),
            [first, b'-', last, rest @ ..] if *last != b']' => (set.add(*first..=*last), rest),
            [byte, rest @ ..] => (set.add([*byte]), rest),
        };
    }
}

fn add_class(letter: u8, set: &mut ByteSet) {
    let is_member: fn(&u8) -> bool = match letter.to_ascii_lowercase() {
        b'a' => u8::is_ascii_alphabetic,
        b'c' => u8::is_ascii_control,
        b'd' => u8::is_ascii_digit,
        b'g' => u8::is_ascii_graphic,
        b'l' => u8::is_ascii_lowercase,
        b'p' => u8::is_ascii_punctuation,
        b's' => |byte| matches!(byte, b'\t'..=b'\r' | b' '),
        b'u' => u8::is_ascii_uppercase,
        b'w' => u8::is_ascii_alphanumeric,
        b'x' => u8::is_ascii_hexdigit,
        b'z' => |&byte| byte == 0,
        _ => return set.add([letter]),
    };
    set.add((0..=255).filter(|byte| is_member(byte) == letter.is_ascii_lowercase()));
}
