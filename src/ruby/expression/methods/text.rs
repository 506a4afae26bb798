//! The methods that make one string from another, with no regex.

use std::ops::RangeInclusive;

use super::string::{characters, length};
use super::{Call, Table, row};
use crate::event::repair_utf8;
use crate::ruby::expression::machine::{Fault, Outcome};
use crate::ruby::expression::object::Object;
use crate::text::convert::{is_blank, strip};

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Str(_)),
    rows: &[
        row("strip", 0..=0, |call| Ok(strip(call.text()?).into())),
        row("lstrip", 0..=0, |call| {
            let text = call.text()?;
            Ok(text[text.iter().take_while(is_blank).count()..].into())
        }),
        row("rstrip", 0..=0, |call| {
            let text = call.text()?;
            Ok(text[..text.len() - text.iter().rev().take_while(is_blank).count()].into())
        }),
        row("chomp", 0..=1, chomp),
        row("chop", 0..=0, |call| {
            let text = call.text()?;
            let last = if text.ends_with(b"\r\n") { 2 } else { characters(text).last().map_or(0, <[u8]>::len) };
            Ok(text[..text.len() - last].into())
        }),
        row("delete_prefix", 1..=1, |call| {
            Ok(call.text()?.strip_prefix(call.argument(0).text()?).map_or(call.this, Object::Str))
        }),
        row("delete_suffix", 1..=1, |call| {
            Ok(call.text()?.strip_suffix(call.argument(0).text()?).map_or(call.this, Object::Str))
        }),
        row("ljust", 1..=2, |call| justify(call, |_| 0)),
        row("rjust", 1..=2, |call| justify(call, |missing| missing)),
        row("center", 1..=2, |call| justify(call, |missing| missing / 2)),
        row("reverse", 0..=0, |call| {
            let text = call.text()?;
            let reversed = call.machine.arena.alloc_slice_copy(text);
            let mut end = text.len();
            for character in characters(text) {
                reversed[end - character.len()..end].copy_from_slice(character);
                end -= character.len();
            }
            call.machine.spend(text.len()).map(|()| Object::Str(reversed))
        }),
        row("tr", 2..=2, translate),
        row("delete", 1..=1, translate),
        row("count", 1..=1, |call| {
            let set = CharSet::new(call, 0)?;
            Ok(characters(call.text()?).filter(|character| set.rank(character).is_some()).count().into())
        }),
        row("squeeze", 0..=1, squeeze),
        row("casecmp", 1..=1, |call| {
            let Object::Str(other) = call.argument(0) else { return Ok(Object::Nil) };
            let [this, other] = [call.text()?, other].map(|text| text.iter().map(u8::to_ascii_lowercase));
            Ok((this.cmp(other) as i64).into())
        }),
        row("casecmp?", 1..=1, |call| {
            let Object::Str(other) = call.argument(0) else { return Ok(Object::Nil) };
            let fold = |text| recase(call, text, |_, _| false)?.text();
            Ok((fold(call.text()?)? == fold(other)?).into())
        }),
        row("scrub", 0..=1, |call| scrub(call, call.optional(0))),
        row("force_encoding", 1..=1, |call| call.argument(0).text().map(|_| call.this)),
        row("encode", 1..=3, encode),
    ],
};

pub(super) const CASE_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Str(_) | Object::Symbol(_)),
    rows: &[
        row("upcase", 0..=0, |call| change_case(call, |_, _| true)),
        row("downcase", 0..=0, |call| change_case(call, |_, _| false)),
        row("capitalize", 0..=0, |call| change_case(call, |is_first, _| is_first)),
        row("swapcase", 0..=0, |call| change_case(call, |_, letter| letter.is_lowercase())),
    ],
};

fn change_case<'a>(call: &Call<'a>, is_upper: impl Fn(bool, char) -> bool) -> Outcome<Object<'a>> {
    let text = recase(call, call.text()?, is_upper)?.text()?;
    Ok(if let Object::Symbol(_) = call.this { Object::Symbol(text) } else { Object::Str(text) })
}

/// `is_upper` decides each letter's case, from whether it is the first and from the letter itself.
fn recase<'a>(call: &Call<'a>, text: &[u8], is_upper: impl Fn(bool, char) -> bool) -> Outcome<Object<'a>> {
    call.machine.build(|out| {
        for chunk in text.utf8_chunks() {
            for letter in chunk.valid().chars() {
                match (is_upper(out.is_empty(), letter), u8::try_from(letter)) {
                    (true, Ok(byte @ ..0x80)) => out.push(byte.to_ascii_uppercase()),
                    (false, Ok(byte @ ..0x80)) => out.push(byte.to_ascii_lowercase()),
                    (true, _) => letter.to_uppercase().for_each(|letter| push(letter, out)),
                    (false, _) => letter.to_lowercase().for_each(|letter| push(letter, out)),
                }
            }
            out.extend(chunk.invalid());
        }
        Ok(())
    })
}

fn push(character: char, out: &mut Vec<u8>) {
    out.extend(character.encode_utf8(&mut [0; 4]).bytes());
}

fn chomp<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let mut text = call.text()?;
    match (call.optional(0).map_or(Ok(&b"\n"[..]), Object::text)?, text) {
        (b"\n", [rest @ .., b'\r', b'\n'] | [rest @ .., b'\n' | b'\r']) => text = rest,
        (b"", _) => {
            while let [rest @ .., b'\r', b'\n'] | [rest @ .., b'\n'] = text {
                text = rest;
            }
        }
        (suffix, _) => text = text.strip_suffix(suffix).unwrap_or(text),
    }
    Ok(text.into())
}

/// `before` says how many of the missing characters go before the text.
fn justify<'a>(call: &Call<'a>, before: fn(usize) -> usize) -> Outcome<Object<'a>> {
    let text = call.text()?;
    let filler = call.optional(1).map_or(Ok(&b" "[..]), Object::text)?;
    if filler.is_empty() {
        return Err(Fault::raised("zero width padding"));
    }
    let missing = usize::try_from(call.argument(0).int()?).unwrap_or(0).saturating_sub(length(text));
    call.machine.spend(missing.saturating_mul(4))?;
    let fill = |count| std::iter::repeat(filler).flat_map(characters).take(count).flatten();
    call.machine.build(|out| {
        out.extend(fill(before(missing)).chain(text).chain(fill(missing - before(missing))));
        Ok(())
    })
}

/// Characters as `tr` lists them: `a-z`, with `^` first for all others.
struct CharSet<'a> {
    ranges: &'a [RangeInclusive<u32>],
    is_negated: bool,
}

impl<'a> CharSet<'a> {
    /// From the argument at `at`. Only the first argument can be negated.
    fn new(call: &Call<'a>, at: usize) -> Outcome<Self> {
        let source = call.argument(at).utf8()?;
        let negated = source.strip_prefix('^').filter(|rest| at == 0 && !rest.is_empty());
        let mut rest = negated.unwrap_or(source).chars();
        let mut ranges = bumpalo::collections::Vec::new_in(call.machine.arena);
        while let Some(mut first) = rest.next() {
            if first == '\\' && rest.as_str().starts_with(['-', '\\', '^']) {
                first = rest.next().unwrap_or(first);
            }
            let is_range = rest.as_str().len() > 1 && rest.as_str().starts_with('-');
            let last = if is_range { rest.nth(1).unwrap_or(first) } else { first };
            if last < first {
                return Err(Fault::raised("invalid range in string transliteration"));
            }
            ranges.push(first.into()..=last.into());
        }
        call.machine.spend(ranges.len().saturating_mul(32 + call.this.text()?.len() / 4))?;
        Ok(Self { ranges: ranges.into_bump_slice(), is_negated: negated.is_some() })
    }

    /// The character's last position in the list. In a negated set, every member has the position `usize::MAX`.
    fn rank(&self, character: &[u8]) -> Option<usize> {
        let code = str::from_utf8(character).ok().and_then(|text| text.chars().next()).map_or(u32::MAX, u32::from);
        let mut passed = 0;
        let mut rank = None;
        for range in self.ranges {
            if range.contains(&code) {
                rank = Some(passed + (code - range.start()) as usize);
            }
            passed += (range.end() - range.start()) as usize + 1;
        }
        if self.is_negated { rank.is_none().then_some(usize::MAX) } else { rank }
    }

    /// The character at this position in the list, or else the last character.
    fn at(&self, mut rank: usize) -> Option<char> {
        for range in self.ranges {
            match rank.checked_sub((range.end() - range.start()) as usize + 1) {
                Some(rest) => rank = rest,
                None => return char::from_u32(range.start() + rank as u32),
            }
        }
        char::from_u32(*self.ranges.last()?.end())
    }
}

fn translate<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let from = CharSet::new(call, 0)?;
    let to = call.optional(1).map(|_| CharSet::new(call, 1)).transpose()?;
    call.machine.build(|out| {
        for character in characters(call.text()?) {
            match from.rank(character) {
                Some(rank) => to.iter().filter_map(|to| to.at(rank)).for_each(|character| push(character, out)),
                None => out.extend(character),
            }
        }
        Ok(())
    })
}

fn squeeze<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let set = call.optional(0).map(|_| CharSet::new(call, 0)).transpose()?;
    let mut previous = None;
    call.machine.build(|out| {
        for character in characters(call.text()?) {
            let repeats = previous.replace(character) == Some(character);
            if !repeats || set.as_ref().is_some_and(|set| set.rank(character).is_none()) {
                out.extend(character);
            }
        }
        Ok(())
    })
}

fn scrub<'a>(call: &Call<'a>, replacement: Option<Object<'a>>) -> Outcome<Object<'a>> {
    let replacement = replacement.map_or(Ok("\u{fffd}".as_bytes()), Object::text)?;
    let mut pieces = repair_utf8(call.text()?, |_| replacement);
    call.machine.build(|out| pieces.try_for_each(|piece| call.machine.append(out, piece)))
}

/// Strings carry no encoding here, so the source is UTF-8 unless the call names another.
fn encode<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (names, options) = match call.arguments {
        [names @ .., Object::Hash(options)] => (names, Some(options)),
        names => (names, None),
    };
    let option = |name: &'a [u8]| options.map_or(Ok(None), |options| options.get(call.machine, Object::Symbol(name)));
    let name = |at: usize| names.get(at).map_or(Ok(&b"UTF-8"[..]), |name| name.text());
    let is_one_of = |name: &[u8], known: &[&str]| known.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()));
    let text = call.text()?;
    let source = name(1)?;
    if !is_one_of(name(0)?, &["UTF-8"]) {
        Err(Fault::Limit("`encode` converts only to UTF-8"))
    } else if is_one_of(source, &["UTF-8"]) {
        if option(b"invalid")?.is_some() { scrub(call, option(b"replace")?) } else { Ok(call.this) }
    } else if is_one_of(source, &["ISO-8859-1"]) {
        call.machine.string(encoding_rs::mem::decode_latin1(text).as_bytes())
    } else if is_one_of(source, &["BINARY", "ASCII-8BIT", "US-ASCII", "ASCII"]) {
        if !text.is_ascii() && option(b"undef")?.or(option(b"invalid")?).is_none() {
            return Err(Fault::raised("a byte has no conversion to UTF-8"));
        }
        let replacement = option(b"replace")?.map_or(Ok("\u{fffd}".as_bytes()), Object::text)?;
        let mut parts = text.chunks(1).map(|byte| if byte.is_ascii() { byte } else { replacement });
        call.machine.build(|out| parts.try_for_each(|part| call.machine.append(out, part)))
    } else {
        let encoding = encoding_rs::Encoding::for_label(source).ok_or_else(|| Fault::raised("unknown encoding"))?;
        match encoding.decode_without_bom_handling(text) {
            (_, true) if option(b"invalid")?.is_none() => Err(Fault::raised("invalid byte sequence")),
            (decoded, _) => call.machine.string(decoded.as_bytes()),
        }
    }
}
