//! Matches the regexes that are typical of log formats without backtracking, and without calling PCRE2.
//!
//! Such a regex is a sequence of literals and runs of a class. `OnePass` follows only the path that a backtracking
//! engine tries first, from the start of the subject. If that path matches, it is the match that the engine would find.
//! If it fails, the engine decides, unless there was no other path to try.

use super::byte_set::ByteSet;
use super::cursor::RegexCursor;
use super::engine::{Program, Scratch, Search, SearchLimit};
use super::memo::CALLOUT;
use crate::event::scan;

/// Each class costs a compilation at the first match, so a longer pattern is left to the engine.
const MAX_PATTERN_BYTES: usize = 4096;

pub struct OnePass {
    steps: Vec<Step>,
    anchor: Anchor,
    /// The steps below this index lie on every path, so their failure rules out a match at this start.
    certain_steps: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Anchor {
    None,
    LineStart,
    TextStart,
}

struct Step {
    /// Gets the position before the action. It is an index into the groups' offsets, where 0 belongs to no group.
    offset_index: usize,
    action: Action,
    /// The steps of one byte that follow: the `offset_index` of the first, and their bytes.
    delimiter: Option<(usize, Vec<u8>)>,
}

enum Action {
    Nothing,
    Byte(u8),
    /// The first of these literals that is next.
    OneOf(Vec<Vec<u8>>),
    /// As many members as there are, which must be at least `least`, which is 0 or 1.
    Run {
        set: ByteSet,
        least: usize,
    },
    /// Bytes and characters count alike only in ASCII, so other text is left to the engine.
    Counted {
        set: ByteSet,
        least: usize,
        most: usize,
    },
    LineEnd,
    TextEnd,
}

impl OnePass {
    /// `pattern` is a translated pattern that is the same for bytes and for UTF-8. `None` if it has another shape.
    pub fn new(pattern: &str) -> Option<Self> {
        let pattern = (pattern.len() <= MAX_PATTERN_BYTES).then(|| pattern.replace(CALLOUT, ""))?;
        let mode = ["(?-is)", "(?s-i)"].into_iter().find(|mode| pattern.starts_with(mode))?;
        let plan = Self { steps: Vec::new(), anchor: Anchor::None, certain_steps: usize::MAX };
        let mut planner =
            Planner { cursor: RegexCursor(&pattern[mode.len()..]), mode, plan, slots: 0, is_after_lazy_run: false };
        planner.sequence()?;
        (planner.cursor.0.is_empty() && !planner.is_after_lazy_run).then(|| planner.plan.with_delimiters())
    }

    /// Joins each step of one byte to the step before it, which saves a turn of the loop in `run`. The first
    /// `certain_steps` stay apart, since a delimiter that fails leaves the decision to the engine.
    fn with_delimiters(mut self) -> Self {
        let mut steps = Vec::<Step>::new();
        for (index, step) in std::mem::take(&mut self.steps).into_iter().enumerate() {
            match (steps.last_mut(), &step.action) {
                (Some(Step { delimiter: Some((_, bytes)), .. }), &Action::Byte(byte)) if step.offset_index == 0 => {
                    bytes.push(byte)
                }
                (Some(Step { delimiter: delimiter @ None, .. }), &Action::Byte(byte))
                    if index >= self.certain_steps =>
                {
                    *delimiter = Some((step.offset_index, vec![byte]))
                }
                _ => steps.push(step),
            }
        }
        Self { steps, ..self }
    }

    /// Whether a line that starts with this byte cannot match.
    pub fn rules_out_line(&self, first_byte: u8) -> bool {
        let first_action =
            self.steps.iter().take(self.certain_steps).find(|step| !matches!(step.action, Action::Nothing));
        self.anchor != Anchor::None
            && first_action.is_some_and(|step| match &step.action {
                Action::Byte(byte) => *byte != first_byte,
                Action::OneOf(literals) => {
                    literals.iter().all(|text| text.first().is_some_and(|&byte| byte != first_byte))
                }
                Action::Run { set, least } | Action::Counted { set, least, .. } => {
                    *least > 0 && !set.contains(first_byte)
                }
                _ => false,
            })
    }

    /// Whether the subject has a match, whose groups are then in `offsets`. `None` if the engine must decide.
    #[inline]
    pub fn run(&self, subject: &[u8], offsets: &mut [[usize; 2]]) -> Option<bool> {
        let offsets = offsets.as_flattened_mut();
        let mut at = 0;
        for step in &self.steps {
            *offsets.get_mut(step.offset_index)? = at;
            let end = match step.action {
                Action::Run { ref set, least } => Some(set.end_of_run(subject, at)).filter(|end| end - at >= least),
                Action::Byte(byte) => (subject.get(at) == Some(&byte)).then_some(at + 1),
                ref other => other.length_in(subject.get(at..)?)?.map(|length| at + length),
            };
            at = match end {
                Some(end) => end,
                None => return (self.is_certain(step) && self.has_one_start(subject)).then_some(false),
            };
            if let Some((offset_index, bytes)) = &step.delimiter {
                *offsets.get_mut(*offset_index)? = at;
                for byte in bytes {
                    at = (subject.get(at) == Some(byte)).then_some(at + 1)?;
                }
            }
        }
        *offsets.first_chunk_mut()? = [0, at];
        Some(true)
    }

    fn is_certain(&self, step: &Step) -> bool {
        self.steps.iter().take(self.certain_steps).any(|certain| std::ptr::eq(certain, step))
    }

    #[inline]
    fn has_one_start(&self, subject: &[u8]) -> bool {
        match self.anchor {
            Anchor::None => false,
            // No line starts after a newline that ends the subject.
            Anchor::LineStart => scan::find_byte(subject, 0, b'\n') + 1 >= subject.len(),
            Anchor::TextStart => true,
        }
    }
}

impl Action {
    /// How many bytes at the start of `text` it takes, if it matches. `None` if the engine must decide.
    #[inline(never)]
    fn length_in(&self, text: &[u8]) -> Option<Option<usize>> {
        Some(match *self {
            Self::OneOf(ref literals) => {
                literals.iter().find(|literal| text.iter().take(literal.len()).eq(*literal)).map(Vec::len)
            }
            Self::Counted { ref set, least, most } => {
                let length = set.end_of_run(&text[..text.len().min(most.max(scan::LANES))], 0).min(most);
                text[..length].is_ascii().then_some((length >= least).then_some(length))?
            }
            Self::LineEnd => matches!(text, [] | [b'\n', ..]).then_some(0),
            Self::TextEnd => text.is_empty().then_some(0),
            Self::Nothing => Some(0),
            Self::Byte(_) | Self::Run { .. } => return None,
        })
    }
}

struct Planner<'a> {
    cursor: RegexCursor<'a>,
    /// The options at the start of the pattern, which say what `.` matches.
    mode: &'a str,
    plan: OnePass,
    slots: usize,
    is_after_lazy_run: bool,
}

impl Planner<'_> {
    /// Reads up to a `)` or the end.
    fn sequence(&mut self) -> Option<()> {
        while self.cursor.peek().is_some_and(|next| next != ')') {
            let is_at_start = self.plan.steps.iter().all(|step| matches!(step.action, Action::Nothing));
            match () {
                () if is_at_start && self.cursor.eat("^") => self.plan.anchor = Anchor::LineStart,
                () if is_at_start && self.cursor.eat(r"\A") => self.plan.anchor = Anchor::TextStart,
                () if self.cursor.eat("$") => self.push(Action::LineEnd)?,
                () if self.cursor.eat(r"\z") => self.push(Action::TextEnd)?,
                () if self.cursor.eat("(?:") => self.group(None)?,
                () if self.cursor.eat("(?<g") => {
                    self.cursor.until('>').ok()?;
                    self.slots += 1;
                    self.group(Some(self.slots))?
                }
                () => self.repeated_atom()?,
            }
        }
        Some(())
    }

    fn group(&mut self, slot: Option<usize>) -> Option<()> {
        let start = self.next_index();
        let follows_lazy_run = self.is_after_lazy_run;
        slot.inspect(|slot| self.save(2 * slot));
        match literal_choices(&mut self.cursor) {
            Some(literals) => {
                self.push(Action::OneOf(literals))?;
                self.note_choice(self.next_index());
            }
            None => self.sequence()?,
        }
        slot.inspect(|slot| self.save(2 * slot + 1));
        self.cursor.eat(")").then_some(())?;
        // The first path takes an optional group, but a lazy run would rather end early and skip it.
        if self.cursor.eat("?") {
            (!follows_lazy_run).then(|| self.note_choice(start))?;
        }
        Some(())
    }

    fn repeated_atom(&mut self) -> Option<()> {
        let before = self.cursor.0;
        let byte = literal(&mut self.cursor);
        if byte.is_none() {
            skip_class(&mut self.cursor)?;
        }
        let atom = &before[..before.len() - self.cursor.0.len()];
        let (least, most) = counts(&mut self.cursor)?;
        let set = match byte {
            Some(byte) if (least, most) == (1, 1) => return self.push(Action::Byte(byte)),
            Some(byte) => ByteSet::new(|other| other == byte)?,
            None => members(&format!("{}{atom}", self.mode))?,
        };
        let is_run = least <= 1 && most == usize::MAX;
        self.push(if is_run { Action::Run { set, least } } else { Action::Counted { set, least, most } })?;
        let index = self.plan.steps.len() - 1;
        if is_run && self.cursor.eat("?") {
            self.is_after_lazy_run = true;
            self.note_choice(index);
        } else if least < most {
            self.note_choice(index + 1);
        }
        Some(())
    }

    fn push(&mut self, action: Action) -> Option<()> {
        let steps = &mut self.plan.steps;
        let previous = steps.iter_mut().map(|step| &mut step.action).rfind(|action| !matches!(action, Action::Nothing));
        match (previous, &action, std::mem::take(&mut self.is_after_lazy_run)) {
            // A lazy run cannot end before the byte that must follow it.
            (Some(Action::Run { set, .. }), &Action::Byte(next), true) => {
                *set = ByteSet::new(|byte| byte != next && set.contains(byte))?
            }
            (_, _, true) => return None,
            // The run would take this byte, so the first path would never match.
            (Some(Action::Run { set, .. }), &Action::Byte(next), false) if set.contains(next) => return None,
            _ => {}
        }
        match steps.last_mut() {
            Some(last @ Step { action: Action::Nothing, .. }) => last.action = action,
            _ => steps.push(Step { offset_index: 0, action, delimiter: None }),
        }
        Some(())
    }

    fn save(&mut self, offset_index: usize) {
        self.plan.steps.push(Step { offset_index, action: Action::Nothing, delimiter: None });
    }

    /// The index of the step that gets the next action.
    fn next_index(&self) -> usize {
        self.plan.steps.len()
            - usize::from(matches!(self.plan.steps.last(), Some(Step { action: Action::Nothing, .. })))
    }

    /// Notes that another path may match where the steps from `index` on fail.
    fn note_choice(&mut self, index: usize) {
        self.plan.certain_steps = self.plan.certain_steps.min(index);
    }
}

/// Reads one literal byte, which the translation writes as a letter, a digit or `\x{…}`.
fn literal(cursor: &mut RegexCursor<'_>) -> Option<u8> {
    if cursor.eat(r"\x{") {
        return u8::from_str_radix(cursor.until('}').ok()?, 16).ok();
    }
    cursor.peek().filter(char::is_ascii_alphanumeric).and_then(|_| cursor.take()).map(|letter| letter as u8)
}

/// Reads `a|b` up to the end of its group, if there are several alternatives and all are literals.
fn literal_choices(cursor: &mut RegexCursor<'_>) -> Option<Vec<Vec<u8>>> {
    let mut ahead = *cursor;
    let mut literals = Vec::new();
    while literals.is_empty() || ahead.eat("|") {
        literals.push(std::iter::from_fn(|| literal(&mut ahead)).collect());
    }
    (literals.len() > 1 && ahead.peek() == Some(')')).then(|| *cursor = ahead)?;
    Some(literals)
}

/// Skips `.`, an escape such as `\d`, or a class in brackets.
fn skip_class(cursor: &mut RegexCursor<'_>) -> Option<()> {
    match cursor.take()? {
        '.' => Some(()),
        '\\' => cursor.take().filter(|&letter| "dDsSwW".contains(letter)).map(drop),
        '[' => cursor.until(']').ok().filter(|members| !members.contains('[')).map(drop),
        _ => None,
    }
}

/// Reads a quantifier, and returns the least and the most repetitions. Without one, both are 1.
fn counts(cursor: &mut RegexCursor<'_>) -> Option<(usize, usize)> {
    Some(match () {
        () if cursor.eat("*") => (0, usize::MAX),
        () if cursor.eat("+") => (1, usize::MAX),
        () if cursor.eat("?") => (0, 1),
        () if cursor.eat("{") => {
            let counts = cursor.until('}').ok()?;
            let (least, most) = counts.split_once(',').unwrap_or((counts, counts));
            (least.parse().ok()?, if most.is_empty() { usize::MAX } else { most.parse().ok()? })
        }
        () => (1, 1),
    })
}

/// Asks the engine which bytes a class matches, so that the two cannot disagree.
fn members(class: &str) -> Option<ByteSet> {
    let program = Program::compile(class).ok()?;
    let mut scratch = Scratch::new(1);
    ByteSet::new(|byte| scratch.search(Search::Bytes(&program, &[byte]), 0, SearchLimit::Steps(u32::MAX)) == Ok(true))
}

#[cfg(test)]
mod tests {
    use super::super::{Flags, Regex};

    fn source(random: &mut fastrand::Rng, depth: usize) -> String {
        let piece = |random: &mut fastrand::Rng| {
            let atoms = ["a", "b", " ", " ", "\\n", "[^ ]", "[^ a]", "[ab1]", ".", r"\d", r"\S", r"\w", r"\s", r"\h"];
            let quantifiers = ["", "", "", "", "*", "+", "+", "?", "*?", "+?", "??", "*+", "{2}", "{2,}", "{1,3}"];
            match random.u8(..16) {
                0..3 if depth > 0 => {
                    let opening = random.choice(["(", "(", "(?:"]).unwrap();
                    format!("{opening}{}){}", source(random, depth - 1), random.choice(["", "", "?", "*"]).unwrap())
                }
                3 => random.choice(["(a|ab|1)", "(?:ab|a|)", "(b|a)?", "$", "$", r"\z", "^", r"\A"]).unwrap().into(),
                _ => format!("{}{}", random.choice(atoms).unwrap(), random.choice(quantifiers).unwrap()),
            }
        };
        String::from_iter((0..random.usize(..5)).map(|_| piece(random)))
    }

    #[test]
    fn it_finds_what_the_engine_finds() {
        let mut random = fastrand::Rng::with_seed(28);
        let mut decided = [0; 2];
        let mut ruled_out = 0;
        for _ in 0..12_000 {
            let source = random.choice(["^", "^", r"\A", ""]).unwrap().to_owned() + &source(&mut random, 2);
            let regex = Regex::new(&source, Flags { dot_all: random.u8(..4) == 0, ..Flags::default() }).unwrap();
            let Some(one_pass) = regex.0.one_pass() else { continue };
            let mut matcher = regex.matcher();
            matcher.match_by_byte(random.bool());
            for _ in 0..30 {
                let pieces: [&[u8]; 10] =
                    [b"a", b"a", b"b", b" ", b" ", b"1", b"\n", "é".as_bytes(), b"\xff", b"aaaaaaaaaaaaaaaaa"];
                let subject = Vec::from_iter((0..random.usize(..7)).flat_map(|_| pieces[random.usize(..10)]).copied());
                let line = subject.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
                if line.first().is_some_and(|&byte| one_pass.rules_out_line(byte)) {
                    matcher.each_match(line, 0, |_| panic!("{regex:?} matches \"{}\"", line.escape_ascii())).unwrap();
                    ruled_out += 1;
                }
                let mut offsets = vec![[usize::MAX; 2]; regex.0.slots];
                let Some(is_found) = one_pass.run(&subject, &mut offsets) else { continue };
                let mut expected = None;
                let keep = |captures: super::super::Captures<'_>| {
                    expected = Some(Vec::from_iter((0..offsets.len()).map(|number| captures.get(number))));
                    None
                };
                matcher.each_match(&subject, 0, keep).unwrap();
                let found = is_found.then(|| Vec::from_iter(offsets.iter().map(|&[start, end]| Some(start..end))));
                assert_eq!(found, expected, "{regex:?} on \"{}\"", subject.escape_ascii());
                decided[usize::from(is_found)] += 1;
            }
        }
        assert!(decided.iter().all(|&count| count > 10_000) && ruled_out > 5000, "{decided:?} {ruled_out}");
    }

    #[test]
    fn it_decides_for_common_formats() {
        for (source, subject, expected) in [
            (r"^(?<time>[^ ]+) (?<stream>stdout|stderr) (?<message>.*)$", "t stderr é z", Some(true)),
            (r#"^\[(?<time>.*?)\] (?<code>\d{3})(?: "(?<agent>[^"]*)")?$"#, r#"[a b] 200 "c d""#, Some(true)),
            (r"^\d{4}-", "\tat Main.java\n", Some(false)),
            (r"^\d{4}-", "\tat Main.java\n2024-", None),
        ] {
            let regex = Regex::new(source, Flags::default()).unwrap();
            let mut offsets = vec![[0; 2]; regex.0.slots];
            assert_eq!(regex.0.one_pass().unwrap().run(subject.as_bytes(), &mut offsets), expected, "{source}");
        }
    }
}
