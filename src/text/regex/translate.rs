//! Translates a regex from Ruby's syntax to PCRE2's.
//!
//! The source is read twice. The first pass only finds the groups, since what `(`, `\1` and `\g<a>` mean depends on
//! groups that may come later.

use super::class::UNICODE_WORD;
use super::cursor::{RegexCursor, RegexResult};
use super::engine::IGNORES_CASE;
use super::memo::{self, CALLOUT, POINT};
use super::state::{CaptureGroup, ClassScope, Flags, GroupMode, Translator};

/// Calls of groups are inlined, so a short source can give a long pattern.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// For each of PCRE2's groups in a translated pattern, the number of the corresponding group in Ruby.
pub fn group_numbers(pattern: &str) -> Vec<usize> {
    pattern.split("(?<g").skip(1).filter_map(|rest| rest.split_once('>')?.0.parse().ok()).collect()
}

/// Returns the pattern, and the translator with what it has found. Without `unicode`, the pattern is for bytes. With
/// `has_points` it has the points for memoization, and may have more copies of a group than slots.
pub fn translate(source: &str, flags: Flags, unicode: bool, has_points: bool) -> RegexResult<(String, Translator<'_>)> {
    let mode = GroupMode { flags, scope: ClassScope::Mixed };
    let start = || Translator { cursor: RegexCursor(source), mode, unicode, ..Translator::default() };
    let mut first_pass = Translator { is_first_pass: true, ..start() };
    first_pass.whole()?;
    let has_names = first_pass.groups.iter().any(|group| group.name.is_some());
    first_pass.groups.retain(|group| group.name.is_some() == has_names);

    let mut slots_by_number = vec![Vec::new(); first_pass.groups.len() + 1];
    slots_by_number[0].push(0);
    let Translator { groups, looks_behind, .. } = first_pass;
    let mut translator = Translator { groups, slots_by_number, looks_behind, has_points, ..start() };
    Ok((translator.whole()?, translator))
}

/// A piece of pattern that a quantifier may follow.
struct Atom {
    text: String,
    /// PCRE2 does not repeat an anchor or a repetition as Ruby does, unless it is in a group.
    needs_group: bool,
    may_be_empty: bool,
}

impl Atom {
    fn unit(text: impl Into<String>) -> Self {
        Self { text: text.into(), needs_group: false, may_be_empty: false }
    }

    fn loose(text: impl Into<String>) -> Self {
        Self { text: text.into(), needs_group: true, may_be_empty: true }
    }

    fn in_group(self, opening: &str) -> Self {
        Self { text: format!("{opening}{})", self.text), needs_group: false, ..self }
    }
}

impl<'a> Translator<'a> {
    fn whole(&mut self) -> RegexResult<String> {
        if self.cursor.0.len() > MAX_PATTERN_BYTES {
            return Err("it is too large".into());
        }
        let pattern = self.mode.opening().replace(':', ")") + &self.branches()?.text;
        if self.cursor.0.is_empty() { Ok(pattern) } else { Err("a `)` closes no group".into()) }
    }

    /// Translates alternatives up to a `)` or the end.
    fn branches(&mut self) -> RegexResult<Atom> {
        self.descend()?;
        let mut all = self.sequence()?;
        while self.cursor.eat("|") {
            let branch = self.sequence()?;
            all.text.extend(["|", CALLOUT, &branch.text]);
            all.may_be_empty |= branch.may_be_empty;
        }
        self.depth -= 1;
        Ok(all)
    }

    fn sequence(&mut self) -> RegexResult<Atom> {
        let mut sequence = Atom::loose("");
        loop {
            self.skip_comments()?;
            if matches!(self.cursor.peek(), None | Some('|' | ')')) {
                return Ok(sequence);
            }
            if let Some(quantifier) = self.quantifier() {
                return Err(format!("`{quantifier}` has nothing to repeat"));
            }
            let mut atom = self.atom(&mut sequence.text)?;
            let mut repeats = 0;
            while let Some(quantifier) = self.skip_comments().map(|()| self.quantifier())? {
                atom = self.repeat(atom, &quantifier)?;
                repeats += 1;
                self.descend()?;
            }
            self.depth -= repeats;
            sequence.text += &atom.text;
            sequence.may_be_empty &= atom.may_be_empty;
        }
    }

    fn repeat(&mut self, atom: Atom, quantifier: &str) -> RegexResult<Atom> {
        let unit = if atom.needs_group { atom.in_group("(?:") } else { atom };
        let with_points = self.has_points.then(|| memo::repeat(&unit.text, unit.may_be_empty, quantifier)).flatten();
        let mut text = match with_points {
            Some(text) => self.count_copied(text.len().saturating_sub(unit.text.len())).map(|()| text)?,
            None => memo::without_points(&unit.text) + quantifier,
        };
        // Backtracking never returns to a fixed count, so that needs no callout.
        if quantifier.contains(['?', '*', '+', ',']) {
            text += if self.has_points { POINT } else { CALLOUT };
        }
        let is_optional = quantifier.starts_with(['?', '*']) || quantifier.starts_with("{0");
        Ok(Atom { text, needs_group: true, may_be_empty: unit.may_be_empty || is_optional })
    }

    fn count_copied(&mut self, bytes: usize) -> RegexResult<()> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_PATTERN_BYTES { Err("it is too large".into()) } else { Ok(()) }
    }

    fn skip_comments(&mut self) -> RegexResult<()> {
        loop {
            if self.cursor.eat("(?#") {
                while !self.cursor.eat(")") {
                    self.cursor.eat("\\");
                    self.cursor.take().ok_or("a comment is never closed")?;
                }
            } else if self.mode.flags.extended && self.cursor.eat("#") {
                self.cursor.0 = self.cursor.0.split_once('\n').map_or("", |(_, rest)| rest);
            } else if self.mode.flags.extended && self.cursor.0.starts_with([' ', '\t', '\n', '\r', '\x0c']) {
                self.cursor.take();
            } else {
                return Ok(());
            }
        }
    }

    /// In Ruby `{n}?` is optional, not lazy, and `{n,m}+` is repeated, not possessive: each is two quantifiers.
    fn quantifier(&mut self) -> Option<String> {
        let (quantifier, suffixes) = match self.cursor.interval() {
            Some(interval) if interval.contains(',') => (interval, &["?"][..]),
            Some(interval) => (interval, &[][..]),
            None => (["?", "*", "+"].into_iter().find(|sign| self.cursor.eat(sign))?.into(), &["?", "+"][..]),
        };
        Some(quantifier + suffixes.iter().find(|sign| self.cursor.eat(sign)).unwrap_or(&""))
    }

    /// For an escape of several characters, appends all but the last to `sequence`.
    fn atom(&mut self, sequence: &mut String) -> RegexResult<Atom> {
        Ok(match self.cursor.take().unwrap_or_default() {
            '(' => self.group()?,
            '[' => Atom::unit(self.class().map(|class| self.finish_class(class))?),
            '.' => Atom::unit("."),
            anchor @ ('^' | '$') => Atom::loose(anchor),
            '\\' => match self.escaped_construct()? {
                Some(atom) => atom,
                None => {
                    let mut text = self.cursor.escaped_text()?;
                    let last = text.pop().unwrap_or_default();
                    sequence.extend(text.chars().map(|character| self.literal(character)));
                    Atom::unit(self.literal(last))
                }
            },
            character => Atom::unit(self.literal(character)),
        })
    }

    /// Translates an escape, after its backslash. Returns `None` for an escape of literal text.
    fn escaped_construct(&mut self) -> RegexResult<Option<Atom>> {
        if let Some(set) = self.escaped_set()? {
            return Ok(Some(Atom::unit(if set.len() == 2 { set } else { self.finish_class(format!("[{set}]")) })));
        }
        let before = self.cursor;
        let atom = match self.cursor.take() {
            Some(letter @ ('b' | 'B')) if self.unicode && self.mode.scope != ClassScope::Ascii => {
                let (after_word, after_other) = if letter == 'b' { ('!', '=') } else { ('=', '!') };
                self.looks_behind = true;
                let word = format!("[{UNICODE_WORD}]");
                Atom::loose(format!("(?(?<={word})(?{after_word}{word})|(?{after_other}{word}))"))
            }
            Some(letter @ ('A' | 'z' | 'Z' | 'G' | 'K' | 'b' | 'B')) => {
                self.refers_back |= letter == 'G';
                Atom::loose(format!("\\{letter}"))
            }
            Some('R') if !self.unicode => Atom::unit(r"(?>\r\n|[\n-\r])"),
            Some(letter @ ('R' | 'X')) => Atom::unit(format!("(?:\\{letter})")),
            Some('k') if let Some(name) = self.cursor.name()? => self.back_reference(name)?,
            Some('g') if let Some(name) = self.cursor.name()? => self.call(name)?,
            Some('1'..='9') if let Some(number) = self.group_number(before) => {
                self.back_reference(&number.to_string())?
            }
            _ => {
                self.cursor = before;
                return Ok(None);
            }
        };
        Ok(Some(atom))
    }

    /// Reads the digits at `start`, and returns their number if it refers to a group and is not an octal escape.
    fn group_number(&mut self, start: RegexCursor<'a>) -> Option<u32> {
        self.cursor = start;
        self.cursor.number(10, usize::MAX).filter(|&number| number as usize <= self.groups_so_far().max(9))
    }

    /// Translates a group whose `(` has been read.
    fn group(&mut self) -> RegexResult<Atom> {
        if !self.cursor.eat("?") {
            return self.capture(None);
        }
        if let Some(kind) = [":", ">", "=", "!", "<=", "<!"].into_iter().find(|kind| self.cursor.eat(kind)) {
            self.looks_behind |= kind.starts_with('<');
            let group = self.body()?.in_group(&format!("(?{kind}"));
            return Ok(match kind {
                ":" => group,
                ">" => Atom { text: memo::without_points(&group.text), ..group },
                _ => Atom::loose(memo::without_points(&group.text)),
            });
        }
        if let Some(name) = self.cursor.name()? {
            if name.is_empty()
                || name.starts_with(|first: char| first.is_ascii_digit() || first == '-')
                || name.contains(')')
            {
                return Err(format!("`{name}` cannot be a group's name"));
            }
            return self.capture(Some(name));
        }
        if self.cursor.eat("(") { self.condition() } else { self.mode_change() }
    }

    /// Translates the rest of a group, and skips its `)`.
    fn body(&mut self) -> RegexResult<Atom> {
        let branches = self.branches()?;
        if self.cursor.eat(")") { Ok(branches) } else { Err("a `(` is never closed".into()) }
    }

    fn capture(&mut self, name: Option<&'a str>) -> RegexResult<Atom> {
        let place = self.cursor.0.len();
        if self.is_first_pass {
            self.groups.push(CaptureGroup { name, body: self.cursor, mode: self.mode });
        } else if let Ok(index) = self.groups.binary_search_by(|group| place.cmp(&group.body.0.len())) {
            let number = index + 1;
            self.slots += 1;
            self.slots_by_number[number].push(self.slots);
            self.open.push(number);
            let body = self.body()?;
            self.open.pop();
            return Ok(body.in_group(&format!("(?<g{number}>")));
        }
        Ok(self.body()?.in_group("(?:"))
    }

    /// `(?i:…)`, or `(?i)`, which applies to all the rest of the group around it, later alternatives too.
    fn mode_change(&mut self) -> RegexResult<Atom> {
        let outer = self.mode;
        let mut on = true;
        let branches = loop {
            match self.cursor.take().ok_or("a `(` is never closed")? {
                'i' => self.mode.flags.ignore_case = on,
                'm' => self.mode.flags.dot_all = on,
                'x' => self.mode.flags.extended = on,
                'a' if on => self.mode.scope = ClassScope::Ascii,
                'd' if on => self.mode.scope = ClassScope::Mixed,
                'u' if on => self.mode.scope = ClassScope::Unicode,
                '-' => on = false,
                ':' => break self.body()?,
                ')' => break self.branches()?,
                '~' => return Err("the absence operator `(?~…)` is not supported".into()),
                'P' => return Err("Ruby writes a named group as `(?<name>…)`, with no `P`".into()),
                's' => return Err("Ruby writes `(?s)` as `(?m)`".into()),
                other => return Err(format!("`{other}` is not a valid group option")),
            }
        };
        let inner = std::mem::replace(&mut self.mode, outer);
        Ok(branches.in_group(&inner.opening()))
    }

    /// `(?(1)yes|no)` or `(?(<name>)yes|no)`.
    fn condition(&mut self) -> RegexResult<Atom> {
        let reference = self.cursor.until(')')?;
        let numbers = self.resolve(RegexCursor(reference).name()?.unwrap_or(reference), false)?;
        self.refers_back = true;
        Ok(self.body()?.in_group(&format!("(?(<g{}>)", numbers.first().unwrap_or(&0))))
    }

    /// Groups that share a name are tried from the last to the first.
    fn back_reference(&mut self, reference: &str) -> RegexResult<Atom> {
        self.refers_back = true;
        let text_of = |&number: &usize| {
            let latest_set = |earlier, slot| format!("(?({slot})\\g{{{slot}}}|{earlier})");
            let slots = &self.slots_by_number[number];
            // A callout with a slot's number meters the comparison with it.
            let flag = if self.mode.flags.ignore_case { IGNORES_CASE } else { 0 };
            let numbered = slots.iter().filter(|&&slot| slot < IGNORES_CASE);
            String::from_iter(numbered.map(|slot| format!("(?C{})", slot + flag)))
                + &slots.iter().skip(1).fold(format!("\\k<g{number}>"), latest_set)
        };
        let texts: Vec<_> = self.resolve(reference, false)?.iter().rev().map(text_of).collect();
        Ok(Atom::unit(format!("(?>{})", texts.join("|"))))
    }

    /// Ruby keeps what a called group captures, and PCRE2 discards it. So a call is inlined, unless it recurses.
    fn call(&mut self, reference: &str) -> RegexResult<Atom> {
        if reference == "0" {
            self.refers_back = true;
            return Ok(Atom::loose(format!("{CALLOUT}(?R)")));
        }
        let number = match self.resolve(reference, true)?[..] {
            [] => return Ok(Atom::unit("")),
            [number] if self.open.contains(&number) => {
                self.refers_back = true;
                return Ok(Atom::loose(format!("{CALLOUT}(?&g{number})")));
            }
            [number] => number,
            _ => return Err(format!("`{reference}` cannot be called, since several groups have that name")),
        };
        let CaptureGroup { name, body, mode } = self.groups[number - 1];
        let caller = (std::mem::replace(&mut self.cursor, body), std::mem::replace(&mut self.mode, mode));
        let copy = self.capture(name)?.in_group(&mode.opening());
        (self.cursor, self.mode) = caller;
        self.count_copied(copy.text.len()).map(|()| copy)
    }

    fn groups_so_far(&self) -> usize {
        self.groups.partition_point(|group| group.body.0.len() >= self.cursor.0.len())
    }

    /// The groups that a name, a number or a relative number refers to. Empty in the first pass.
    fn resolve(&self, reference: &str, allows_forward_reference: bool) -> RegexResult<Vec<usize>> {
        if self.is_first_pass {
            return Ok(Vec::new());
        }
        let mut numbers = 1..=self.groups.len();
        let found: Vec<_> = match reference.parse::<isize>() {
            Ok(_) if self.groups.iter().any(|group| group.name.is_some()) => {
                return Err(format!("group {reference} must be referred to by name, since there are named groups"));
            }
            Ok(number) => {
                let base = match reference.as_bytes()[0] {
                    b'-' => self.groups_so_far() + 1,
                    b'+' => self.groups_so_far(),
                    _ => 0,
                };
                numbers.find(|&known| base.checked_add_signed(number) == Some(known)).into_iter().collect()
            }
            Err(_) => {
                let visible = if allows_forward_reference { self.groups.len() } else { self.groups_so_far() };
                numbers.take(visible).filter(|number| self.groups[number - 1].name == Some(reference)).collect()
            }
        };
        if found.is_empty() { Err(format!("there is no group `{reference}` to refer to")) } else { Ok(found) }
    }
}
