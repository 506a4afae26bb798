//! The state of a translation, which `translate` and `class` share.

use super::cursor::{RegexCursor, RegexResult};

const MAX_DEPTH: usize = 100;

/// The letters after a regex literal: `i`, `m` and `x`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub ignore_case: bool,
    /// Ruby's "multiline". `^` and `$` match at each line with or without it.
    pub dot_all: bool,
    pub extended: bool,
}

/// Whether character classes cover ASCII or Unicode, as `(?a)`, `(?d)` and `(?u)` choose.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum ClassScope {
    Ascii,
    /// `\d`, `\s` and `\w` are ASCII, while POSIX classes and `\b` are Unicode.
    #[default]
    Mixed,
    Unicode,
}

#[derive(Clone, Copy, Default)]
pub struct GroupMode {
    pub flags: Flags,
    pub scope: ClassScope,
}

impl GroupMode {
    pub fn opening(self) -> String {
        let letters = |on: bool| {
            let flags = [(self.flags.ignore_case, 'i'), (self.flags.dot_all, 's')];
            flags.iter().filter(|flag| flag.0 == on).map(|flag| flag.1).collect::<String>()
        };
        format!("(?{}-{}:", letters(true), letters(false))
    }
}

#[derive(Clone, Copy)]
pub struct CaptureGroup<'a> {
    pub name: Option<&'a str>,
    /// The source from just inside the group to the end of the regex, so its length identifies the group.
    pub body: RegexCursor<'a>,
    pub mode: GroupMode,
}

#[derive(Default)]
pub struct Translator<'a> {
    pub cursor: RegexCursor<'a>,
    pub mode: GroupMode,
    pub unicode: bool,
    /// Whether the source mentions characters beyond ASCII.
    pub needs_unicode: bool,
    pub looks_behind: bool,
    pub depth: usize,
    pub is_first_pass: bool,
    pub has_points: bool,
    /// Whether a part depends on what earlier parts matched, or on where the search began, which rules out memoization.
    pub refers_back: bool,
    pub groups: Vec<CaptureGroup<'a>>,
    /// For the whole match and each of Ruby's groups, the corresponding groups of PCRE2.
    pub slots_by_number: Vec<Vec<usize>>,
    pub slots: usize,
    /// The numbers of the groups around the cursor.
    pub open: Vec<usize>,
    /// The bytes that inlined calls and unrolled loops have added to the pattern.
    pub copied_bytes: usize,
}

impl Translator<'_> {
    pub fn descend(&mut self) -> RegexResult<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(format!("it nests more than {MAX_DEPTH} levels deep")) } else { Ok(()) }
    }
}
