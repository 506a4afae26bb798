//! The methods that take a list of characters such as `a-z`: `tr`, `delete`, `count` and `squeeze`.

use std::ops::RangeInclusive;

use bumpalo::collections::Vec as ArenaVec;

use super::encoding::{code_point, write_code_point};
use super::{Call, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::strings::Encoded;

pub(super) const METHODS: Table = methods(
    &[Class::String],
    &[
        row("tr", 2..=2, |call| call.give(translate(call)?)),
        row("delete", 1..=1, |call| call.give(translate(call)?)),
        row("squeeze", 0..=1, |call| call.give(squeeze(call)?)),
        row("count", 1..=1, |call| count(call).map(Into::into)),
    ],
);

/// Code points in the order in which they are listed, with `^` first for all others.
struct CharSet<'a> {
    ranges: &'a [RangeInclusive<u32>],
    is_negated: bool,
}

impl<'a> CharSet<'a> {
    /// From the argument at `at`. Only the first argument can be negated.
    fn new(call: &Call<'a>, at: usize) -> Outcome<Self> {
        const CARET: u32 = b'^' as u32;
        const DASH: u32 = b'-' as u32;
        const BACKSLASH: u32 = b'\\' as u32;
        let source = call.argument(at).text()?;
        let text = call.this.text()?;
        text.joint_encoding(source)?;
        call.machine.spend(source.bytes.len().saturating_mul(STEP + text.bytes.len() / 4))?;
        let mut codes = ArenaVec::new_in(call.machine.arena);
        for character in source.characters() {
            codes.push(code_point(source.with(character))?);
        }
        let is_negated = at == 0 && matches!(codes[..], [CARET, _, ..]);
        let mut rest = &codes[usize::from(is_negated)..];
        let mut ranges = ArenaVec::new_in(call.machine.arena);
        while let [BACKSLASH, first, after @ ..] | [first, after @ ..] = rest {
            let (last, after) = if let [DASH, last, after @ ..] = after { (last, after) } else { (first, after) };
            if last < first {
                return Err(Class::ArgumentError.with("invalid range in string transliteration"));
            }
            ranges.push(*first..=*last);
            rest = after;
        }
        Ok(Self { ranges: ranges.into_bump_slice(), is_negated })
    }

    /// The character's last position in the list. In a negated set, every member has the position `usize::MAX`.
    fn rank(&self, character: Encoded<'_>) -> Option<usize> {
        let code = code_point(character).unwrap_or(u32::MAX);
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
    fn at(&self, mut rank: usize) -> Option<u32> {
        for range in self.ranges {
            match rank.checked_sub((range.end() - range.start()) as usize + 1) {
                Some(rest) => rank = rest,
                None => return Some(range.start() + rank as u32),
            }
        }
        self.ranges.last().map(|range| *range.end())
    }
}

pub(super) fn count(call: &Call<'_>) -> Outcome<usize> {
    let text = call.text()?;
    let set = CharSet::new(call, 0)?;
    Ok(text.characters().filter(|character| set.rank(text.with(character)).is_some()).count())
}

/// `tr`, or with one argument `delete`.
pub(super) fn translate<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.text()?;
    let to = call.optional(1).map(|_| CharSet::new(call, 1)).transpose()?;
    let from = CharSet::new(call, 0)?;
    let encoding = call.optional(1).map_or(Ok(text.encoding), |to| text.joint_encoding(to.text()?))?;
    call.machine.build_text(encoding, |out| {
        for character in text.characters() {
            match from.rank(text.with(character)).map(|rank| to.as_ref()?.at(rank)) {
                Some(Some(code)) => write_code_point(code.into(), encoding, out)?,
                Some(None) => {}
                None => out.extend(character),
            }
        }
        Ok(())
    })
}

pub(super) fn squeeze<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.text()?;
    let set = call.optional(0).map(|_| CharSet::new(call, 0)).transpose()?;
    let mut previous = None;
    call.machine.build_text(text.encoding, |out| {
        for character in text.characters() {
            let repeats = previous.replace(character) == Some(character);
            if !repeats || set.as_ref().is_some_and(|set| set.rank(text.with(character)).is_none()) {
                out.extend(character);
            }
        }
        Ok(())
    })
}
