//! Translates sets of characters: brackets, escapes such as `\d`, POSIX classes and Unicode properties.

use std::collections::VecDeque;
use std::fmt::Write;

use super::cursor::{RegexCursor, RegexResult};
use super::engine::{HAS_NESTED_CLASSES, Program};
use super::state::{ClassScope, Translator};

pub const UNICODE_WORD: &str = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}";

/// Each POSIX class with its members in Unicode.
const POSIX_CLASSES: [(&str, &str); 14] = [
    ("alnum", r"\p{Alphabetic}\p{Nd}"),
    ("alpha", r"\p{Alphabetic}"),
    ("ascii", r"\x00-\x7f"),
    ("blank", r"\p{Zs}\t"),
    ("cntrl", r"\p{Cc}"),
    ("digit", r"\p{Nd}"),
    ("graph", r"[^\p{White_Space}\p{Cc}\p{Cn}]"),
    ("lower", r"\p{Lowercase}"),
    ("print", r"[^\p{Cc}\p{Cn}]"),
    ("punct", r"\p{P}\x24\x2b\x3c-\x3e\x5e\x60\x7c\x7e"),
    ("space", r"\p{White_Space}"),
    ("upper", r"\p{Uppercase}"),
    ("word", UNICODE_WORD),
    ("xdigit", "0-9A-Fa-f"),
];

/// The long names of Unicode's general categories, which PCRE2 knows only by their short ones.
const CATEGORIES: &str = "letter=L casedletter=L& uppercaseletter=Lu lowercaseletter=Ll titlecaseletter=Lt \
    modifierletter=Lm otherletter=Lo mark=M combiningmark=M nonspacingmark=Mn spacingmark=Mc enclosingmark=Me \
    number=N decimalnumber=Nd letternumber=Nl othernumber=No punct=P punctuation=P connectorpunctuation=Pc \
    dashpunctuation=Pd openpunctuation=Ps closepunctuation=Pe initialpunctuation=Pi finalpunctuation=Pf \
    otherpunctuation=Po symbol=S mathsymbol=Sm currencysymbol=Sc modifiersymbol=Sk othersymbol=So separator=Z \
    spaceseparator=Zs lineseparator=Zl paragraphseparator=Zp other=C control=Cc format=Cf unassigned=Cn \
    assigned=^Cn privateuse=Co surrogate=Cs";

enum ClassItem {
    Character(char),
    /// A set, in the syntax that PCRE2 takes between brackets.
    Set(String),
    /// A hyphen with no backslash, which may make a range.
    Hyphen,
}

fn negated_if(negated: bool, members: &str) -> String {
    if negated { format!("[^{members}]") } else { members.into() }
}

/// Reads a translated class, after its `[`, and rewrites it without nested brackets.
fn unnest(class: &mut RegexCursor<'_>) -> String {
    let negated = class.eat("^");
    let mut conditions = String::new();
    let mut plain = String::new();
    let mut choices = Vec::new();
    loop {
        match class.take() {
            Some('[') if class.eat(":") => plain += &format!("[:{}]", class.until(']').unwrap_or_default()),
            Some('[') => choices.push(unnest(class)),
            Some('&') if !class.eat("&") => plain.push('&'),
            end @ (Some('&' | ']') | None) => {
                if end != Some('&') && conditions.is_empty() && choices.is_empty() {
                    return format!("[{}{plain}]", if negated { "^" } else { "" });
                }
                choices.extend((!plain.is_empty()).then(|| format!("[{}]", std::mem::take(&mut plain))));
                conditions += &format!("(?={})", std::mem::take(&mut choices).join("|"));
                if end != Some('&') {
                    return format!(r"(?:(?{}{conditions})[\s\S])", if negated { '!' } else { '=' });
                }
            }
            Some(member) => plain.push(member),
        }
    }
}

impl Translator<'_> {
    /// PCRE2 10.46 fails to compile nested classes together with a look-behind, and versions before 10.45 have no
    /// nested classes. In both cases they become look-aheads.
    pub(super) fn finish_class(&self, class: String) -> String {
        if self.looks_behind || !*HAS_NESTED_CLASSES { unnest(&mut RegexCursor(&class[1..])) } else { class }
    }

    /// Escapes every character but ASCII letters and digits, so that PCRE2 never reads a literal as syntax.
    pub(super) fn literal(&mut self, character: char) -> String {
        self.needs_unicode |= !character.is_ascii();
        if character.is_ascii_alphanumeric() { character.into() } else { format!("\\x{{{:x}}}", u32::from(character)) }
    }

    /// If the escape after a backslash is a set, reads it and returns it as PCRE2 writes it between brackets.
    pub(super) fn escaped_set(&mut self) -> RegexResult<Option<String>> {
        let Some(letter) = self.cursor.peek() else { return Ok(None) };
        let negated = letter.is_ascii_uppercase();
        let is_unicode = self.unicode && self.mode.scope == ClassScope::Unicode;
        let set = match letter.to_ascii_lowercase() {
            'p' if self.cursor.0[1..].starts_with('{') => {
                self.cursor.0 = &self.cursor.0[2..];
                let negated = negated != self.cursor.eat("^");
                let name = self.cursor.until('}')?;
                return Ok(Some(negated_if(negated, &self.property(name)?)));
            }
            'h' => negated_if(negated, "0-9A-Fa-f"),
            'd' if is_unicode => negated_if(negated, r"\p{Nd}"),
            's' if is_unicode => negated_if(negated, r"\p{White_Space}"),
            'w' if is_unicode => negated_if(negated, UNICODE_WORD),
            'd' | 's' | 'w' => format!("\\{letter}"),
            _ => return Ok(None),
        };
        self.cursor.take();
        Ok(Some(set))
    }

    fn property(&mut self, name: &str) -> RegexResult<String> {
        self.needs_unicode = true;
        let key = name.replace([' ', '_', '-'], "").to_ascii_lowercase();
        if let Some(short) = CATEGORIES.split(' ').find_map(|pair| pair.strip_prefix(&key)?.strip_prefix('=')) {
            return Ok(format!("\\p{{{short}}}"));
        }
        // To PCRE2 a script's bare name also means the characters that it shares with other scripts.
        let spellings = [format!("\\p{{sc:{key}}}"), format!("\\p{{{key}}}")];
        let is_known = |set: &String| key.chars().all(char::is_alphanumeric) && Program::<true>::compile(set).is_ok();
        let set = self.unicode_class(&key).map(String::from).or_else(|| spellings.into_iter().find(is_known));
        set.ok_or_else(|| format!("the character property `{name}` is unknown or not supported"))
    }

    fn unicode_class(&self, name: &str) -> Option<&'static str> {
        if self.mode.flags.ignore_case && matches!(name, "upper" | "lower") {
            return Some(r"\p{Cased}");
        }
        POSIX_CLASSES.iter().find(|(known, _)| *known == name).map(|(_, members)| *members)
    }

    /// Reads `:alpha:]` or the like, if that is next.
    fn posix_class(&mut self) -> RegexResult<Option<String>> {
        let Some((name, rest)) = self.cursor.0.strip_prefix(':').and_then(|text| text.split_once(":]")) else {
            return Ok(None);
        };
        let (negated, name) = name.strip_prefix('^').map_or((false, name), |name| (true, name));
        if !name.chars().all(char::is_alphabetic) {
            return Ok(None);
        }
        let members = self.unicode_class(name).ok_or_else(|| format!("`[:{name}:]` is not a POSIX class"))?;
        self.cursor.0 = rest;
        let is_unicode = self.unicode && self.mode.scope != ClassScope::Ascii;
        Ok(Some(negated_if(negated, &if is_unicode { members.into() } else { format!("[:{name}:]") })))
    }

    /// Translates a class whose `[` has been read.
    pub(super) fn class(&mut self) -> RegexResult<String> {
        self.descend()?;
        let negation = if self.cursor.eat("^") { "^" } else { "" };
        let mut operands = Vec::new();
        let mut members = VecDeque::new();
        if self.cursor.eat("]") {
            members.push_back(ClassItem::Character(']'));
        }
        loop {
            match self.cursor.take().ok_or("a `[` is never closed")? {
                ']' => break,
                '&' if self.cursor.eat("&") => operands.push(self.union(&mut members)?),
                '-' => members.push_back(ClassItem::Hyphen),
                '[' => members.push_back(ClassItem::Set(self.posix_class()?.map_or_else(|| self.class(), Ok)?)),
                '\\' => match self.escaped_set()? {
                    Some(set) => members.push_back(ClassItem::Set(set)),
                    None => members.extend(self.cursor.escaped_text()?.chars().map(ClassItem::Character)),
                },
                character => members.push_back(ClassItem::Character(character)),
            }
        }
        operands.push(self.union(&mut members)?);
        self.depth -= 1;
        Ok(format!("[{negation}{}]", operands.join("&&")))
    }

    /// Empties `members`, joining those around a hyphen into ranges.
    fn union(&mut self, members: &mut VecDeque<ClassItem>) -> RegexResult<String> {
        let mut union = String::new();
        while let Some(first) = members.pop_front() {
            let is_range = members.len() >= 2 && matches!(members[0], ClassItem::Hyphen);
            let last = if is_range { members.drain(..2).next_back() } else { None };
            let character = |member| match member {
                ClassItem::Character(character) => Ok(character),
                ClassItem::Hyphen => Ok('-'),
                ClassItem::Set(set) => Err(set),
            };
            let _ = match (character(first), last.map(character)) {
                (Ok(only), None) => write!(union, "{}", self.literal(only)),
                (Err(set), None) => write!(union, "{set}"),
                (Ok(low), Some(Ok(high))) if low <= high => {
                    write!(union, "{}-{}", self.literal(low), self.literal(high))
                }
                (Ok(low), Some(Ok(high))) => return Err(format!("the range `{low}-{high}` runs backwards")),
                // A set cannot end a range, so in `[\w-.]` the hyphen is literal.
                (first, Some(last)) => {
                    let [first, last] = [first, last].map(|end| end.map_or_else(|set| set, |end| self.literal(end)));
                    write!(union, "{first}\\x2d{last}")
                }
            };
        }
        Ok(if union.is_empty() { r"[^\s\S]".into() } else { union })
    }
}
