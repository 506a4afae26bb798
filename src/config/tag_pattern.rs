//! The tag patterns of `<match>` and `<filter>`.
//!
//! A glob is matched by carrying the set of reachable offsets in the tag from one step to the next, so the time is
//! the pattern's length times the tag's, whatever they hold.

use std::iter::Peekable;
use std::str::Bytes;

use crate::config;
use crate::text::{BacktrackLimit, Flags, Regex};

const MAX_NESTING: usize = 32;

/// Patterns separated by white space. A tag must match at least one.
#[derive(Clone, Debug)]
pub struct TagPattern(Vec<Pattern>);

#[derive(Clone, Debug)]
enum Pattern {
    Glob(Vec<GlobStep>),
    Regex(Regex),
}

#[derive(Clone, Debug, PartialEq)]
enum GlobStep {
    Byte(u8),
    /// `*`: any text without a dot.
    WithinPart,
    /// `**`: any text.
    Anything,
    /// `**.`: any text that ends in a dot, or nothing at the start of the tag.
    LeadingParts,
    /// The dot of `.**`, which consumes no text, so that `a.**` matches `a`.
    EndOfPart,
    /// `{a,b}`
    Either(Vec<Vec<GlobStep>>),
}

impl TagPattern {
    pub const MAX_PREFIX_LENGTH: usize = 128;

    /// For each pattern, a prefix of every tag that it matches.
    pub fn literal_prefixes(patterns: &str) -> impl Iterator<Item = &str> {
        let texts = patterns.split_whitespace().chain(patterns.is_empty().then_some(""));
        texts.map(|text| {
            let end = text.find(['*', '{', '/', '\\']).unwrap_or(text.len()).min(Self::MAX_PREFIX_LENGTH);
            text[..text.floor_char_boundary(end)].trim_end_matches('.')
        })
    }

    /// An empty text matches every tag.
    pub fn new(text: &str) -> Result<Self, String> {
        let text = if text.trim().is_empty() { "**" } else { text };
        text.split_whitespace().map(Pattern::new).collect::<Result<_, _>>().map(Self)
    }

    pub fn try_match(&self, tag: &str) -> Result<bool, BacktrackLimit> {
        self.0
            .iter()
            .map(|pattern| pattern.matches(tag.as_bytes()))
            .find(|result| *result != Ok(false))
            .unwrap_or(Ok(false))
    }

    /// Treats an exceeded backtracking limit as no match, so it is for diagnostics and not for routing.
    pub fn matches(&self, tag: &str) -> bool {
        self.try_match(tag) == Ok(true)
    }
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let Some(rest) = text.strip_prefix('/') else {
            check_glob(text)?;
            return glob(&mut text.bytes().peekable(), 0).map(Self::Glob);
        };
        let source =
            rest.strip_suffix('/').ok_or_else(|| format!("the regular expression {text} lacks its closing '/'"))?;
        Regex::new(&format!(r"\A{source}\Z"), Flags::default())
            .map(Self::Regex)
            .map_err(|error| format!("invalid pattern {text}: {error}"))
    }

    fn matches(&self, tag: &[u8]) -> Result<bool, BacktrackLimit> {
        match self {
            Self::Regex(regex) => regex.matcher().is_match(tag),
            Self::Glob(steps) if differ_at_start(steps, tag) => Ok(false),
            Self::Glob(steps) => {
                let mut reached = vec![false; tag.len() + 1];
                reached[0] = true;
                advance(steps, tag, &mut reached);
                Ok(reached[tag.len()])
            }
        }
    }
}

/// Refuses likely typos that would be matched literally, which would make a filter silently miss its events.
fn check_glob(text: &str) -> Result<(), String> {
    let mut characters = text.chars();
    let mut depth = 0;
    while let Some(character) = characters.next() {
        let cause = match character {
            '\\' => characters.next().and(None),
            ',' if depth == 0 => Some("a comma, but patterns are separated by spaces".into()),
            ',' if characters.as_str().is_empty() => Some("a space inside its braces".into()),
            '{' | '}' => {
                depth += if character == '{' { 1 } else { -1 };
                None
            }
            _ => config::lookalike_char(character),
        };
        if let Some(cause) = cause {
            return Err(format!(
                "the pattern `{text}` holds {cause}; to match it literally, put a backslash before it"
            ));
        }
    }
    Ok(())
}

/// A fast check that rules out most patterns.
fn differ_at_start(steps: &[GlobStep], tag: &[u8]) -> bool {
    let start = steps.iter().map_while(|step| if let GlobStep::Byte(byte) = step { Some(byte) } else { None });
    start.zip(tag).any(|(wanted, byte)| wanted != byte)
}

/// The steps up to the end of the pattern or, inside `depth` braces, of one alternative.
fn glob(bytes: &mut Peekable<Bytes>, depth: usize) -> Result<Vec<GlobStep>, String> {
    if depth > MAX_NESTING {
        return Err(format!("braces nest more than {MAX_NESTING} deep"));
    }
    let mut steps = Vec::new();
    while let Some(byte) = bytes.next_if(|byte| depth == 0 || !b",}".contains(byte)) {
        match byte {
            b'\\' => steps.extend(bytes.next().map(GlobStep::Byte)),
            b'.' if bytes.clone().take(2).eq(*b"**") => steps.push(GlobStep::EndOfPart),
            // Fluentd ignores a dot at the very end.
            b'.' if bytes.peek().is_none() => {}
            b'*' if bytes.next_if_eq(&b'*').is_none() => steps.push(GlobStep::WithinPart),
            b'*' if bytes.next_if_eq(&b'.').is_some() => steps.push(GlobStep::LeadingParts),
            b'*' => steps.push(GlobStep::Anything),
            b'{' => {
                let mut alternatives = vec![glob(bytes, depth + 1)?];
                while bytes.next() == Some(b',') {
                    alternatives.push(glob(bytes, depth + 1)?);
                }
                steps.push(GlobStep::Either(alternatives));
            }
            _ => steps.push(GlobStep::Byte(byte)),
        }
    }
    Ok(steps)
}

/// Turns the offsets at which `steps` may start into those at which they may end.
fn advance(steps: &[GlobStep], tag: &[u8], reached: &mut [bool]) {
    for step in steps {
        let Some(first) = reached.iter().position(|&at| at) else { return };
        match step {
            GlobStep::Byte(byte) => {
                (first..tag.len()).rev().for_each(|at| reached[at + 1] = reached[at] && tag[at] == *byte);
                reached[first] = false;
            }
            GlobStep::WithinPart => (first..tag.len()).for_each(|at| reached[at + 1] |= reached[at] && tag[at] != b'.'),
            GlobStep::Anything => reached[first..].fill(true),
            GlobStep::LeadingParts => {
                reached[first] = first == 0;
                (first..tag.len()).for_each(|at| reached[at + 1] = tag[at] == b'.');
            }
            GlobStep::EndOfPart => (first..tag.len()).for_each(|at| reached[at] &= tag[at] == b'.'),
            GlobStep::Either(alternatives) => {
                let start = reached.to_vec();
                reached.fill(false);
                for alternative in alternatives {
                    let mut ends = start.clone();
                    advance(alternative, tag, &mut ends);
                    reached.iter_mut().zip(ends).for_each(|(at, end)| *at |= end);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_was_typed_as_a_list_is_refused() {
        for (pattern, cause) in [
            ("a.**, b.**", "a comma"),
            ("a.**,b.**", "a comma"),
            ("{a, b}.**", "a space inside its braces"),
            ("a.**、b.**", "U+3001"),
            ("“a.**”", "U+201C"),
            ("a.**\u{200b}", "U+200B"),
        ] {
            assert!(TagPattern::new(pattern).unwrap_err().contains(cause), "{pattern}");
        }
        assert!(TagPattern::new("a\\、b {c,d}").unwrap().matches("a、b"));
    }

    #[test]
    fn patterns_match_as_in_fluentd() {
        for (pattern, matching, others) in [
            ("a.b", "a.b", "a a.b.c axb"),
            ("a.*", "a.b a.", "a a.b.c"),
            ("a*c", "ac abbc", "a.c"),
            ("a.**", "a a.b a.b.c", "ab b.a"),
            ("**.a", "a b.a b.c.a", "ba a.b"),
            ("a.**.b", "a.b a.x.y.b", "ab a.xb ax.b"),
            ("a**", "a ab a.b", "b"),
            ("**", "a a.b", ""),
            ("", "a a.b", ""),
            ("a.{b,c.**,{d,e}*}.z", "a.b.z a.c.z a.c.x.z a.ex.z", "a.z a.cx.z a.e.x.z"),
            ("a{,.b}", "a a.b", "a.c"),
            ("a.*  b\tc\\,d", "a.x b c,d", "c d"),
            (r"a\*é}", "a*é}", "abé}"),
            ("{a,b", "a b", "{a,b"),
            (r"/(?!a\.).*\d/ z", "b.1 z", "a.1 b.1x"),
        ] {
            let compiled = TagPattern::new(pattern).unwrap();
            matching.split_whitespace().for_each(|tag| assert!(compiled.matches(tag), "{pattern} misses {tag}"));
            others.split_whitespace().for_each(|tag| assert!(!compiled.matches(tag), "{pattern} matches {tag}"));
        }
    }

    #[test]
    fn a_pattern_that_would_backtrack_for_ever_gives_an_answer() {
        let pattern = TagPattern::new(&("{a,*}**a".repeat(40) + "b")).unwrap();
        assert!(!pattern.matches(&"a".repeat(2000)));
        assert!(pattern.matches(&("a".repeat(2000) + "b")));
    }

    #[test]
    fn broken_patterns_are_refused() {
        for (pattern, cause) in [("/a", "closing '/'"), ("/(a/", "/(a/"), (&"{".repeat(100_000), "nest")] {
            assert!(TagPattern::new(pattern).unwrap_err().contains(cause));
        }
    }
}
