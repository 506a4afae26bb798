//! Numbers, strings, symbols, regexes and commands.

use std::cell::RefCell;
use std::mem::take;

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{is_a, tag, tag_no_case, take_while, take_while_m_n};
use nom::character::complete::{anychar, char, digit1, one_of, satisfy, space1};
use nom::combinator::{not, opt, peek, recognize, success, value};
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded};

use super::{Grammar, ParseResult, Scope, Token, method_name, word};
use crate::ruby::expression::tree::Node;
use crate::text::convert::control_escape;
use crate::text::{Flags, Regex};

/// What may follow a dot, or the colon of a symbol.
pub(super) fn symbol_name(input: &str) -> Token<'_> {
    alt((method_name, tag("[]="), tag("[]"), tag("+@"), tag("-@"), tag("=~"), tag("^"), is_a("+-*/%<>=&|")))
        .parse(input)
}

fn digits(input: &str) -> Token<'_> {
    recognize(separated_list1(char('_'), digit1)).parse(input)
}

/// The opening and closing delimiters of a literal. Brackets nest inside it.
#[derive(Clone, Copy)]
pub(super) struct Quotes {
    open: char,
    close: char,
    depth: usize,
}

impl Quotes {
    fn new(open: char) -> Self {
        let close = "([{<".find(open).map_or(open, |at| b")]}>"[at].into());
        Self { open, close, depth: 1 }
    }

    fn is_closed_by(&mut self, character: char) -> bool {
        if character == self.close {
            self.depth -= 1;
        } else if character == self.open {
            self.depth += 1;
        }
        self.depth == 0
    }
}

impl Grammar<'_> {
    pub(super) fn literal(&mut self) -> ParseResult {
        let at = self.rest;
        if self.sees((opt(one_of("-+")), digit1)) {
            return self.number();
        }
        if self.take((char(':'), peek(one_of("\"'")))).is_some() {
            let name = self.literal()?;
            return self.operator(at, name, "to_sym", Vec::new());
        }
        if let Some(name) = self.take(preceded(char(':'), symbol_name)) {
            return Ok(Node::Symbol(name.into()));
        }
        let kind = alt((one_of("qQwirx"), success('Q')));
        let percent = preceded(char('%'), (kind, satisfy(|character| character.is_ascii_punctuation())));
        let plain = one_of("'\"/`").map(|quote| ("'\"/`".find(quote).map_or('Q', |at| b"qQrx"[at].into()), quote));
        let (kind, open) = self.take(alt((plain, percent))).ok_or_else(|| self.unexpected())?;
        let quotes = Quotes::new(open);
        match kind {
            'q' => Ok(Node::Str(self.verbatim(quotes)?.into())),
            'Q' => self.interpolated(Some(quotes)),
            'w' | 'i' => {
                let item = if kind == 'w' { Node::Str } else { Node::Symbol };
                Ok(Node::Array(self.verbatim(quotes)?.split_whitespace().map(|text| item(text.into())).collect()))
            }
            'r' => self.regex_literal(at, quotes),
            _ if matches!(self.scope, Scope::Load) => Ok(Node::Command(Box::new(self.interpolated(Some(quotes))?))),
            _ => Err(self.refuse(at, "a command in backticks runs only at load, in \"#{…}\"")),
        }
    }

    pub(super) fn number(&mut self) -> ParseResult {
        let at = self.rest;
        let sign = if self.take(one_of("-+")) == Some('-') { -1 } else { 1 };
        let radix = alt((
            value(16, tag_no_case("0x")),
            value(2, tag_no_case("0b")),
            value(8, alt((tag_no_case("0o"), recognize((char('0'), peek(digit1)))))),
        ));
        let fraction = (opt((char('.'), digits)), opt((one_of("eE"), opt(one_of("+-")), digits)));
        let (radix, text) = self
            .take(alt((
                (radix, take_while(|character: char| character.is_ascii_hexdigit() || character == '_')),
                (success(10), recognize((digits, fraction))),
            )))
            .ok_or_else(|| self.unexpected())?;
        let text = text.replace('_', "");
        if radix == 10 && self.take((char('r'), not(word))).is_some() {
            let digits = Node::Str(format!("{}{text}", if sign < 0 { "-" } else { "" }).into());
            return self.operator(at, digits, "to_r", Vec::new());
        }
        let number = if radix == 10 && text.contains(['.', 'e', 'E']) {
            text.parse().ok().map(|number: f64| Node::Float(number * f64::from(sign)))
        } else {
            i128::from_str_radix(&text, radix).ok().map(|number| Node::Int(number * i128::from(sign)))
        };
        number.ok_or_else(|| self.refuse(at, "the number is malformed or too large"))
    }

    fn next_inside(&mut self, quotes: Quotes) -> ParseResult<char> {
        self.take(anychar).ok_or_else(|| self.refuse(self.rest, format_args!("`{}` is missing", quotes.close)))
    }

    /// Reads a literal in which a backslash only prevents the next character from closing it.
    fn verbatim(&mut self, mut quotes: Quotes) -> ParseResult<String> {
        let mut text = String::new();
        loop {
            match self.next_inside(quotes)? {
                '\\' => {
                    let escaped = self.next_inside(quotes)?;
                    if !['\\', quotes.open, quotes.close].contains(&escaped) {
                        text.push('\\');
                    }
                    text.push(escaped);
                }
                character if quotes.is_closed_by(character) => return Ok(text),
                character => text.push(character),
            }
        }
    }

    fn regex_literal(&mut self, at: &str, mut quotes: Quotes) -> ParseResult {
        let mut parts = Vec::new();
        let mut source = String::new();
        loop {
            match self.next_inside(quotes)? {
                '\\' => source.extend(['\\', self.next_inside(quotes)?]),
                '#' if let Some(code) = self.embedded()? => parts.extend([Node::Str(take(&mut source).into()), code]),
                character if quotes.is_closed_by(character) => break,
                character => source.push(character),
            }
        }
        let letters = self.take(is_a("imxou")).unwrap_or_default();
        let [ignore_case, dot_all, extended] = ['i', 'm', 'x'].map(|letter| letters.contains(letter));
        let flags = Flags { ignore_case, dot_all, extended };
        if !parts.is_empty() {
            if letters.contains('o') {
                return Err(self.unsupported(at, "the flag `o` of a regex"));
            }
            parts.push(Node::Str(source.into()));
            return Ok(Node::ComputedRegex(Box::new(Node::Interpolation(parts)), flags));
        }
        let regex = Regex::new(&source, flags).map_err(|error| self.refuse(at, error))?;
        Ok(Node::Regex(Box::new(RefCell::new(regex.matcher()))))
    }

    /// Reads a double-quoted string, or the rest of the source if `quotes` is `None`.
    pub(super) fn interpolated(&mut self, mut quotes: Option<Quotes>) -> ParseResult {
        let mut parts = Vec::new();
        let mut text = Vec::new();
        loop {
            let character = match quotes {
                Some(quotes) => Some(self.next_inside(quotes)?),
                None => self.take(anychar),
            };
            match character {
                None => break,
                Some('\\') => self.escape(&mut text)?,
                Some('#') if let Some(code) = self.embedded()? => parts.extend([Node::Str(take(&mut text)), code]),
                Some(character) if quotes.as_mut().is_some_and(|quotes| quotes.is_closed_by(character)) => break,
                Some(character) => text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        if parts.is_empty() {
            return Ok(Node::Str(text));
        }
        parts.push(Node::Str(text));
        parts.retain(|part| !matches!(part, Node::Str(text) if text.is_empty()));
        Ok(Node::Interpolation(parts))
    }

    fn embedded(&mut self) -> ParseResult<Option<Node>> {
        if self.take(char('{')).is_none() {
            return self.nested(Self::sigil_variable);
        }
        let code = self.statements()?;
        self.expect("}").map(|()| Some(code))
    }

    fn escape(&mut self, text: &mut Vec<u8>) -> ParseResult<()> {
        let in_radix = |least, most, radix| {
            take_while_m_n(least, most, move |digit: char| digit.is_digit(radix))
                .map_opt(move |digits: &str| u32::from_str_radix(digits, radix).ok())
        };
        let several = delimited(char('{'), separated_list1(space1, in_radix(1, 6, 16)), char('}'));
        let at = self.rest;
        if let Some(byte) = self.take(alt((in_radix(1, 3, 8), preceded(char('x'), in_radix(1, 2, 16))))) {
            text.push(byte as u8);
        } else if let Some(codes) = self.take(preceded(char('u'), alt((several, in_radix(4, 4, 16).map(|c| vec![c])))))
        {
            for code in codes {
                let character = char::from_u32(code).ok_or_else(|| self.refuse(at, "there is no such character"))?;
                text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        } else {
            match self.take(anychar).unwrap_or('\\') {
                '\n' => {}
                letter @ ('c' | 'C' | 'M' | 'u' | 'x') => {
                    return Err(self.unsupported(at, format_args!("the escape `\\{letter}` in this form")));
                }
                's' => text.push(b' '),
                letter if let Some(byte) = control_escape(letter) => text.push(byte),
                other => text.extend(other.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        Ok(())
    }
}
