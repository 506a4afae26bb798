//! Searches a string for a regex or for another string.

use std::ops::Range;

use bumpalo::collections::Vec as ArenaVec;
use memchr::memmem;

use super::encoding::to_unicode;
use crate::event::position;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::{Machine, STEP};
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::ruby::expression::tree::RegexCell;
use crate::text::Encoding;

type Group = Option<Range<usize>>;

/// One match of a regex, or one place where a string occurs. Offsets count bytes.
pub struct MatchData<'a> {
    pub subject: Encoded<'a>,
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) pattern: Option<&'a RegexCell>,
    /// The groups from the first on.
    pub(super) numbered: &'a [Group],
    /// In the order of `Regex::names`.
    pub(super) named: &'a [Group],
}

impl<'a> MatchData<'a> {
    pub fn whole(&self) -> Encoded<'a> {
        self.subject.part(self.start..self.end)
    }

    pub fn equals(&self, other: &Self) -> bool {
        let source = |found: &Self| found.pattern.map(|pattern| pattern.borrow().regex().source().to_owned());
        (self.subject, self.start, self.end, self.numbered, source(self))
            == (other.subject, other.start, other.end, other.numbered, source(other))
    }

    pub(super) fn before(&self) -> Encoded<'a> {
        self.subject.part(..self.start)
    }

    pub(super) fn after(&self) -> Encoded<'a> {
        self.subject.part(self.end..)
    }

    /// Where the match starts, in characters.
    pub(super) fn position(&self) -> usize {
        self.before().length()
    }

    pub(super) fn text_of(&self, group: &Group) -> Option<Encoded<'a>> {
        Some(self.subject.with(self.subject.bytes.get(group.clone()?)?))
    }

    pub(super) fn captures(&self) -> impl Iterator<Item = Option<Encoded<'a>>> {
        self.numbered.iter().map(|group| self.text_of(group))
    }

    /// The text of the group with this number or name.
    pub(super) fn group(&self, key: Object<'_>) -> Outcome<Option<Encoded<'a>>> {
        self.group_range(key).map(|group| self.text_of(&group))
    }

    pub(super) fn group_range(&self, key: Object<'_>) -> Outcome<Group> {
        let name = match key {
            Object::Str(name) => name.text().bytes,
            Object::Symbol(name) => name,
            _ => {
                return Ok(match position(key.int()?, 1 + self.numbered.len()) {
                    Some(0) => Some(self.start..self.end),
                    number => number.and_then(|number| self.numbered.get(number - 1)?.clone()),
                });
            }
        };
        let is_wanted = |known: &String| known.as_bytes() == name;
        let at = self.pattern.and_then(|pattern| pattern.borrow().regex().names().iter().position(is_wanted));
        let unknown = || {
            Class::IndexError.with(format_args!("undefined group name reference: {}", String::from_utf8_lossy(name)))
        };
        at.map(|at| self.named[at].clone()).ok_or_else(unknown)
    }
}

/// A text in the form in which it is searched. Text in a legacy encoding is searched as UTF-8.
struct Searchable<'a> {
    bytes: &'a [u8],
    /// For converted text, the original offset of each byte and of the end. Otherwise empty.
    origins: &'a [usize],
}

impl Searchable<'_> {
    #[inline]
    fn original(&self, range: Range<usize>) -> Range<usize> {
        let [start, end] =
            [range.start.min(range.end), range.end].map(|at| self.origins.get(at).copied().unwrap_or(at));
        start..end
    }

    #[inline]
    fn converted(&self, offset: usize) -> usize {
        if self.origins.is_empty() { offset } else { self.origins.partition_point(|&origin| origin < offset) }
    }
}

impl<'a> Machine<'a> {
    /// The first match from `start` on. If `wanted` is a regex, the match is stored as `$~`.
    pub(in crate::ruby::expression) fn search(
        &self,
        wanted: Object<'a>,
        text: Encoded<'a>,
        start: usize,
    ) -> Outcome<Option<&'a MatchData<'a>>> {
        let mut first = None;
        self.each_match(wanted, text, start, |found| {
            first = Some(found);
            None
        })?;
        Ok(self.remember(wanted, first))
    }

    /// The match that starts last.
    pub(super) fn last_occurrence(&self, wanted: Object<'a>, text: Encoded<'a>) -> Outcome<Option<&'a MatchData<'a>>> {
        let mut last = None;
        self.each_match(wanted, text, 0, |found| {
            last = Some(found);
            Some(found.start + text.step_at(found.start))
        })?;
        Ok(self.remember(wanted, last))
    }

    fn remember(&self, wanted: Object<'a>, found: Option<&'a MatchData<'a>>) -> Option<&'a MatchData<'a>> {
        if let Object::Regex(_) = wanted {
            self.last_match.set(found.map(Object::Match).into());
        }
        found
    }

    pub(super) fn contains(&self, text: Encoded<'a>, part: Encoded<'a>) -> Outcome<bool> {
        text.joint_encoding(part)?;
        Ok(memmem::find(self.searchable(text)?.bytes, self.searchable(part)?.bytes).is_some())
    }

    /// Up to `most` matches. All are found before any block runs, since a block may use the same regex.
    pub(super) fn matches(
        &self,
        wanted: Object<'a>,
        text: Encoded<'a>,
        most: usize,
    ) -> Outcome<&'a [&'a MatchData<'a>]> {
        let mut all = ArenaVec::new_in(self.arena);
        self.each_match(wanted, text, 0, |found| {
            all.push(found);
            let step = if found.start == found.end { text.step_at(found.end) } else { 0 };
            (all.len() < most).then_some(found.end + step)
        })?;
        Ok(all.into_bump_slice())
    }

    #[inline]
    fn searchable(&self, text: Encoded<'a>) -> Outcome<Searchable<'a>> {
        if text.needs_no_conversion() {
            return Ok(Searchable { bytes: text.bytes, origins: &[] });
        }
        self.spend(text.bytes.len() * 2 * STEP)?;
        let mut origins = ArenaVec::new_in(self.arena);
        let mut converted = bumpalo::collections::String::new_in(self.arena);
        let mut offset = 0;
        for character in text.characters() {
            converted.push(to_unicode(text.with(character)).unwrap_or(char::REPLACEMENT_CHARACTER));
            origins.resize(converted.len(), offset);
            offset += character.len();
        }
        origins.push(offset);
        Ok(Searchable { bytes: converted.into_bump_str().as_bytes(), origins: origins.into_bump_slice() })
    }

    /// `visit` returns the offset of the next search, or `None` to stop.
    fn each_match(
        &self,
        wanted: Object<'a>,
        subject: Encoded<'a>,
        start: usize,
        mut visit: impl FnMut(&'a MatchData<'a>) -> Option<usize>,
    ) -> Outcome<()> {
        let searched = self.searchable(subject)?;
        let mut paid = self.spend(subject.bytes.len());
        let mut offer = |whole, pattern, numbered: &'a [_], named: &'a [_]| {
            let Range { start, end } = searched.original(whole);
            paid = self.spend(STEP * (3 + numbered.len() + named.len()) + (end - start) / 8);
            paid.as_ref().ok()?;
            let next = visit(self.arena.alloc(MatchData { subject, start, end, pattern, numbered, named }));
            next.filter(|&at| at <= subject.bytes.len()).map(|at| searched.converted(at))
        };
        if let Object::Regex(pattern) = wanted {
            let mut matcher = pattern.borrow_mut();
            let groups = matcher.regex().groups();
            matcher.match_by_byte(matches!(subject.encoding, Encoding::BINARY | Encoding::US_ASCII));
            matcher.each_match(searched.bytes, searched.converted(start), |captures| {
                let original = |group: Group| group.map(|range| searched.original(range));
                let numbered = self.arena.alloc_slice_fill_with(groups, |at| original(captures.get(at + 1)));
                let named = self.arena.alloc_slice_fill_with(captures.names().len(), |at| original(captures.named(at)));
                offer(captures.whole(), Some(pattern), numbered, named)
            })?;
        } else {
            subject.joint_encoding(wanted.text()?)?;
            let finder = memmem::Finder::new(self.searchable(wanted.text()?)?.bytes);
            let mut next = Some(searched.converted(start));
            while let Some(at) = next.and_then(|from| Some(from + finder.find(&searched.bytes[from..])?)) {
                next = offer(at..at + finder.needle().len(), None, &[], &[]);
            }
        }
        paid
    }
}
