//! Regexes, their matches, and the methods of strings that take a regex or a string to look for.

use std::ops::Range;

use bumpalo::collections::Vec as ArenaVec;
use memchr::memmem;

use super::string::{characters, first_length, length};
use super::{Call, MANY, Table, row};
use crate::event::position;
use crate::ruby::expression::machine::{Fault, Machine, Outcome, STEP};
use crate::ruby::expression::object::Object;
use crate::ruby::expression::tree::RegexCell;
use crate::text::convert::{is_space, skip_spaces};

pub(super) const STRING_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Str(_) | Object::Symbol(_)),
    rows: &[
        row("=~", 1..=1, |call| match call.argument(0) {
            Object::Nil => Ok(Object::Nil),
            regex => match_position(call, regex, call.this),
        }),
        row("match", 1..=1, |call| match_data(call, call.argument(0), call.this)).may_take_block(),
        row("match?", 1..=1, |call| is_match(call, call.argument(0), call.this)),
        row("sub", 2..=2, |call| substitute(call, 1)),
        row("sub", 1..=1, |call| substitute(call, 1)).needs_block(),
        row("gsub", 2..=2, |call| substitute(call, MANY)),
        row("gsub", 1..=1, |call| substitute(call, MANY)).needs_block(),
        row("scan", 1..=1, scan).may_take_block(),
        row("split", 0..=2, split),
        row("partition", 1..=1, |call| match call.machine.search(call.argument(0), call.text()?, 0)? {
            Some(found) => call.machine.array([found.before(), found.whole(), found.after()]),
            None => call.machine.array([call.text()?, b"", b""]),
        }),
        row("rpartition", 1..=1, |call| match call.machine.last_occurrence(call.argument(0), call.text()?)? {
            Some(found) => call.machine.array([found.before(), found.whole(), found.after()]),
            None => call.machine.array([b"", &b""[..], call.text()?]),
        }),
    ],
};

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Regex(_)),
    rows: &[
        row("=~", 1..=1, |call| match_position(call, call.this, call.argument(0))),
        row("match", 1..=1, |call| match_data(call, call.this, call.argument(0))).may_take_block(),
        row("match?", 1..=1, |call| is_match(call, call.this, call.argument(0))),
        row("source", 0..=0, |call| call.machine.string(pattern(call.this)?.borrow().regex().source())),
    ],
};

pub(super) const MATCH_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Match(_)),
    rows: &[
        row("[]", 1..=1, |call| found(call)?.group(call.argument(0))),
        row("values_at", 0..=MANY, |call| {
            call.machine.try_array(call.arguments.iter().map(|&key| found(call)?.group(key)))
        }),
        row("captures", 0..=0, |call| call.machine.array(found(call)?.captures())),
        row("to_a", 0..=0, |call| {
            let found = found(call)?;
            call.machine.array([Some(found.whole())].into_iter().chain(found.captures()))
        }),
        row("named_captures", 0..=0, |call| call.machine.hash(named_captures(call)?.into_iter().map(Ok))),
        row("names", 0..=0, |call| call.machine.array(named_captures(call)?.into_iter().map(|(name, _)| name))),
        row("size length", 0..=0, |call| Ok((1 + found(call)?.numbered.len()).into())),
        row("pre_match", 0..=0, |call| Ok(found(call)?.before().into())),
        row("post_match", 0..=0, |call| Ok(found(call)?.after().into())),
    ],
};

/// One match of a regex, or one place where a string occurs.
pub struct MatchData<'a> {
    subject: &'a [u8],
    pub(super) start: usize,
    end: usize,
    pattern: Option<&'a RegexCell>,
    /// The groups from the first on.
    numbered: &'a [Option<&'a [u8]>],
    /// In the order of `Regex::names`.
    named: &'a [Option<&'a [u8]>],
}

impl<'a> MatchData<'a> {
    pub fn whole(&self) -> &'a [u8] {
        &self.subject[self.start..self.end]
    }

    fn before(&self) -> &'a [u8] {
        &self.subject[..self.start]
    }

    fn after(&self) -> &'a [u8] {
        &self.subject[self.end..]
    }

    fn captures(&self) -> impl Iterator<Item = Option<&'a [u8]>> + use<'a> {
        self.numbered.iter().copied()
    }

    /// The text of the group with this number or name.
    pub(super) fn group(&self, key: Object<'_>) -> Outcome<Object<'a>> {
        if let Object::Str(name) | Object::Symbol(name) = key {
            let is_wanted = |known: &String| known.as_bytes() == name;
            let at = self.pattern.and_then(|pattern| pattern.borrow().regex().names().iter().position(is_wanted));
            let unknown =
                || Fault::Raised(format!("undefined group name reference: {}", String::from_utf8_lossy(name)));
            return at.map(|at| self.named[at].into()).ok_or_else(unknown);
        }
        Ok(match position(key.int()?, 1 + self.numbered.len()) {
            Some(0) => self.whole().into(),
            number => number.and_then(|number| *self.numbered.get(number - 1)?).into(),
        })
    }
}

impl<'a> Machine<'a> {
    /// The first match from `start` on. If `wanted` is a regex, the match is stored as `$~`.
    pub(in crate::ruby::expression) fn search(
        &self,
        wanted: Object<'a>,
        text: &'a [u8],
        start: usize,
    ) -> Outcome<Option<&'a MatchData<'a>>> {
        let mut first = None;
        self.each_match(wanted, text, start, |found| {
            first = Some(found);
            None
        })?;
        if let Object::Regex(_) = wanted {
            self.last_match.set(first.map(Object::Match).into());
        }
        Ok(first)
    }

    /// The match that starts last.
    pub(super) fn last_occurrence(&self, wanted: Object<'a>, text: &'a [u8]) -> Outcome<Option<&'a MatchData<'a>>> {
        let mut last = None;
        self.each_match(wanted, text, 0, |found| {
            last = Some(found);
            Some(found.start + first_length(&text[found.start..]))
        })?;
        Ok(last)
    }

    /// Up to `most` matches. All are found before any block runs, since a block may use the same regex.
    fn matches(&self, wanted: Object<'a>, text: &'a [u8], most: usize) -> Outcome<&'a [&'a MatchData<'a>]> {
        let mut all = ArenaVec::new_in(self.arena);
        self.each_match(wanted, text, 0, |found| {
            all.push(found);
            let step = if found.start == found.end { first_length(found.after()) } else { 0 };
            (all.len() < most).then_some(found.end + step)
        })?;
        Ok(all.into_bump_slice())
    }

    /// `visit` returns the offset of the next search, or `None` to stop.
    fn each_match(
        &self,
        wanted: Object<'a>,
        subject: &'a [u8],
        start: usize,
        mut visit: impl FnMut(&'a MatchData<'a>) -> Option<usize>,
    ) -> Outcome<()> {
        let mut paid = self.spend(subject.len());
        let mut offer = |Range { start, end }, pattern, numbered: &'a [_], named: &'a [_]| {
            paid = self.spend(STEP * (3 + numbered.len() + named.len()) + (end - start) / 8);
            paid.as_ref().ok()?;
            visit(self.arena.alloc(MatchData { subject, start, end, pattern, numbered, named }))
                .filter(|&at| at <= subject.len())
        };
        if let Object::Regex(pattern) = wanted {
            let groups = pattern.borrow().regex().groups();
            pattern.borrow_mut().each_match(subject, start, |captures| {
                let part = |range: Option<Range<usize>>| subject.get(range?);
                let numbered = self.arena.alloc_slice_fill_with(groups, |at| part(captures.get(at + 1)));
                let named = self.arena.alloc_slice_fill_with(captures.names().len(), |at| part(captures.named(at)));
                let whole = captures.whole();
                offer(whole.start.min(whole.end)..whole.end, Some(pattern), numbered, named)
            })?;
        } else {
            let finder = memmem::Finder::new(wanted.text()?);
            let mut next = Some(start);
            while let Some(at) = next.and_then(|from| Some(from + finder.find(&subject[from..])?)) {
                next = offer(at..at + finder.needle().len(), None, &[], &[]);
            }
        }
        paid
    }
}

fn pattern(object: Object<'_>) -> Outcome<&RegexCell> {
    if let Object::Regex(pattern) = object { Ok(pattern) } else { Err(object.is_not("a Regexp")) }
}

fn found<'a>(call: &Call<'a>) -> Outcome<&'a MatchData<'a>> {
    if let Object::Match(found) = call.this { Ok(found) } else { Err(call.this.is_not("a MatchData")) }
}

fn named_captures<'a>(call: &Call<'a>) -> Outcome<ArenaVec<'a, (Object<'a>, Object<'a>)>> {
    let found = found(call)?;
    let mut pairs = ArenaVec::new_in(call.machine.arena);
    if let Some(pattern) = found.pattern {
        for (name, &part) in pattern.borrow().regex().names().iter().zip(found.named) {
            pairs.push((call.machine.string(name)?, part.into()));
        }
    }
    Ok(pairs)
}

/// Nil matches nothing. Nothing is compiled for each record, so a string is accepted as a regex only if it is plain
/// text.
fn first_match<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Option<&'a MatchData<'a>>> {
    if !matches!(regex, Object::Regex(_)) && regex.utf8()?.contains(|character| r"[]{}()|*.\?+^$".contains(character)) {
        return Err(Fault::Limit("a regex cannot be made from a string that is computed"));
    }
    let found = match subject {
        Object::Nil => None,
        Object::Symbol(text) => call.machine.search(regex, text, 0)?,
        _ => call.machine.search(regex, subject.text()?, 0)?,
    };
    call.machine.last_match.set(found.map(Object::Match).into());
    Ok(found)
}

fn match_position<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Object<'a>> {
    pattern(regex)?;
    Ok(first_match(call, regex, subject)?.map(|found| length(found.before())).into())
}

fn match_data<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Object<'a>> {
    first_match(call, regex, subject)?.map_or(Ok(Object::Nil), |found| call.block(&[Object::Match(found)]))
}

fn is_match<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Object<'a>> {
    let last_match = call.machine.last_match.get();
    let found = first_match(call, regex, subject)?;
    call.machine.last_match.set(last_match);
    Ok(found.is_some().into())
}

fn substitute<'a>(call: &Call<'a>, most: usize) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let text = call.this.text()?;
    let matches = machine.matches(call.argument(0), text, most)?;
    machine.last_match.set(Object::Nil);
    if matches.is_empty() {
        return Ok(call.this);
    }
    machine.build(|out| {
        let mut done = 0;
        for &found in matches {
            out.extend(&text[done..found.start.max(done)]);
            machine.last_match.set(Object::Match(found));
            match call.optional(1) {
                None => machine.write_to_s(call.block(&[found.whole().into()])?, out)?,
                Some(Object::Hash(dict)) => machine.write_to_s(dict.get(machine, found.whole().into())?.into(), out)?,
                Some(replacement) => expand(machine, replacement.text()?, found, out)?,
            }
            done = found.end;
        }
        machine.append(out, &text[done..])
    })
}

/// Appends a replacement, in which a backslash refers to a part of the match.
fn expand<'a>(machine: &Machine<'a>, mut rest: &'a [u8], found: &MatchData<'a>, out: &mut Vec<u8>) -> Outcome<()> {
    while let Some(at) = memchr::memchr(b'\\', rest) {
        machine.append(out, &rest[..at])?;
        let (part, used) = match rest[at + 1..] {
            [b'0' | b'&', ..] => (found.whole().into(), 1),
            [b'1'..=b'9', ..] if !found.named.is_empty() => (Object::Nil, 1),
            [digit @ b'1'..=b'9', ..] => (found.group(i64::from(digit - b'0').into())?, 1),
            [b'`', ..] => (found.before().into(), 1),
            [b'\'', ..] => (found.after().into(), 1),
            [b'k', b'<', ref name @ ..] => {
                let end = memchr::memchr(b'>', name).ok_or_else(|| Fault::raised("invalid group name reference"))?;
                (found.group(Object::Str(&name[..end]))?, end + 3)
            }
            ref other => (Object::Str(b"\\"), usize::from(other.starts_with(b"\\"))),
        };
        machine.write_to_s(part, out)?;
        rest = &rest[at + 1 + used..];
    }
    machine.append(out, rest)
}

fn scan<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let items = machine.try_array(machine.matches(call.argument(0), call.text()?, MANY)?.iter().map(|&found| {
        machine.last_match.set(Object::Match(found));
        call.block(&[if found.numbered.is_empty() { found.whole().into() } else { machine.array(found.captures())? }])
    }))?;
    Ok(if call.has_block() { call.this } else { items })
}

fn split<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = call.text()?;
    let limit = call.optional(1).map_or(Ok(0), Object::int)?;
    let max_splits = if limit > 0 { limit as usize - 1 } else { MANY };
    let list = call.machine.new_list(None);
    let mut rest = text;
    let push = |part: &'a [u8]| list.push(call.machine, part.into());
    match call.argument(0) {
        _ if text.is_empty() => return Ok(Object::Array(list)),
        _ if max_splits == 0 => {}
        Object::Nil | Object::Str(b" ") => {
            rest = skip_spaces(rest);
            while let Some(end) = rest.iter().position(|&byte| is_space(byte)).filter(|_| list.len() < max_splits) {
                push(&rest[..end])?;
                rest = skip_spaces(&rest[end..]);
            }
        }
        Object::Str(b"") => {
            for character in characters(text).take(max_splits) {
                push(character)?;
                rest = &rest[character.len()..];
            }
        }
        separator => {
            let mut done = 0;
            let mut cuts = 0;
            for found in call.machine.matches(separator, text, max_splits.saturating_mul(2))? {
                // An empty match does not produce an empty field.
                if cuts < max_splits && found.end > done {
                    push(&text[done..found.start.max(done)])?;
                    found.captures().flatten().try_for_each(push)?;
                    done = found.end;
                    cuts += 1;
                }
            }
            rest = &text[done..];
        }
    }
    push(rest)?;
    let mut fields = list.open(call.machine)?;
    while limit == 0 && matches!(fields.last(), Some(Object::Str(b""))) {
        fields.pop();
    }
    Ok(Object::Array(list))
}
