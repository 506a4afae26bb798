//! Parses Ruby: `nom` parsers for the tokens, and recursive descent over them without backtracking.
//!
//! This file holds the reader's state, which Ruby needs because a name reads differently once it is a variable.

mod calls;
mod literals;
mod names;
mod operators;
mod resolve;
mod statements;

use std::fmt::Display;

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{is_a, tag, take_till, take_while};
use nom::character::complete::{char, one_of, satisfy};
use nom::combinator::{not, opt, recognize, verify};
use nom::multi::many0_count;

use self::resolve::Known;
use super::tree::{Expression, Node, Traits};
use super::{ExpressionError, Prepared};

/// The greatest height of a tree. Each link of a chain such as `a.b.c` or `a + b + c` adds one.
pub const MAX_NESTING: usize = 100;
const MAX_VARIABLES: usize = 1000;

type ParseResult<T = Node> = Result<T, ExpressionError>;
type Token<'s> = nom::IResult<&'s str, &'s str, ()>;

/// Where the code appears, which determines the names in scope.
#[derive(Clone, Copy)]
pub enum Scope<'s> {
    Load,
    /// `prepare_value`, which sets `@` variables.
    Preparation,
    Record(&'s Prepared),
}

pub struct Grammar<'s> {
    source: &'s str,
    rest: &'s str,
    scope: Scope<'s>,
    /// The value of `worker_id`.
    pub worker: usize,
    /// The names and slots of the variables that are in scope.
    pub variables: Vec<(String, usize)>,
    /// What is known of each variable, and whether any value has been assigned to it yet.
    slots: Vec<Known>,
    is_assigned: Vec<bool>,
    /// The slot of `$!`, inside a `rescue` clause.
    rescued: Option<usize>,
    open_blocks: usize,
    depth: usize,
    /// The depth of the deepest node in what is being read.
    deepest: usize,
    traits: Traits,
}

impl<'s> Grammar<'s> {
    pub fn new(source: &'s str, scope: Scope<'s>) -> Self {
        let traits = Traits::default();
        Self {
            source,
            rest: source,
            scope,
            worker: 0,
            variables: Vec::new(),
            slots: Vec::new(),
            is_assigned: Vec::new(),
            rescued: None,
            open_blocks: 0,
            depth: 0,
            deepest: 0,
            traits,
        }
    }

    /// Parses the whole source as code.
    pub fn program(&mut self) -> ParseResult<Expression> {
        let root = self.statements()?;
        if self.rest.is_empty() { Ok(self.finish(root)) } else { Err(self.unexpected()) }
    }

    /// Parses the whole source as the inside of a double-quoted string.
    pub fn text(&mut self) -> ParseResult<Expression> {
        let root = self.interpolated(None)?;
        Ok(self.finish(root))
    }

    pub fn length_to_brace(&mut self) -> Option<usize> {
        self.statements().ok()?;
        self.rest.starts_with('}').then(|| self.source.len() - self.rest.len())
    }

    fn finish(&self, root: Node) -> Expression {
        Expression { root, slots: self.slots.len(), traits: self.traits }
    }

    fn take<T>(&mut self, mut parser: impl Parser<&'s str, Output = T, Error = ()>) -> Option<T> {
        let (rest, output) = parser.parse(self.rest).ok()?;
        self.rest = rest;
        Some(output)
    }

    fn sees<T>(&self, mut parser: impl Parser<&'s str, Output = T, Error = ()>) -> bool {
        parser.parse(self.rest).is_ok()
    }

    fn skip_spaces(&mut self) {
        self.take(spaces);
    }

    fn skip_lines(&mut self) {
        self.take(lines);
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.take((spaces, tag(symbol))).is_some()
    }

    fn eat_word(&mut self, keyword: &str) -> bool {
        self.take((spaces, verify(method_name, |word: &str| word == keyword))).is_some()
    }

    fn expect(&mut self, closer: &str) -> ParseResult<()> {
        self.skip_lines();
        let found = if closer == "end" { self.eat_word(closer) } else { self.eat(closer) };
        match found {
            true => Ok(()),
            false if self.rest.is_empty() => Err(self.refuse(self.rest, format_args!("`{closer}` is missing"))),
            false => Err(self.unexpected()),
        }
    }

    /// `at` is the rest of the source, starting at the construct. The source is not quoted, since it may hold a secret.
    fn refuse(&self, at: &str, reason: impl Display) -> ExpressionError {
        let position = self.source[..self.source.len() - at.len()].chars().count() + 1;
        ExpressionError(format!("{reason} (at character {position} of the Ruby code)"))
    }

    fn unsupported(&self, at: &str, construct: impl Display) -> ExpressionError {
        self.refuse(at, format_args!("{construct} is outside the supported Ruby"))
    }

    fn unexpected(&self) -> ExpressionError {
        match alt((method_name, is_a("-+*/<>=&|!~%"), recognize(satisfy(|_| true)))).parse(self.rest) {
            Ok((_, token)) => self.unsupported(self.rest, format_args!("`{}` in this place", token.escape_debug())),
            Err(_) => self.refuse(self.rest, "the code ends too early"),
        }
    }

    /// Reads a child node.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> ParseResult<T>) -> ParseResult<T> {
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.link()?;
        let child = read(self)?;
        self.depth -= 1;
        self.deepest = self.deepest.max(outer);
        Ok(child)
    }

    /// Records that what has been read so far becomes the child of a new node.
    fn link(&mut self) -> ParseResult<()> {
        self.deepest += 1;
        if self.deepest > MAX_NESTING {
            return Err(self.refuse(self.rest, format_args!("the code nests deeper than {MAX_NESTING}")));
        }
        Ok(())
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.variables.iter().rev().find(|(known, _)| known == name).map(|&(_, slot)| slot)
    }

    fn new_slot(&mut self) -> usize {
        self.slots.push(Known::default());
        self.is_assigned.push(false);
        self.slots.len() - 1
    }

    fn declare(&mut self, name: &str) -> ParseResult<usize> {
        if self.variables.len() >= MAX_VARIABLES {
            return Err(self.refuse(self.rest, format_args!("the code has over {MAX_VARIABLES} variables")));
        }
        let slot = self.new_slot();
        self.variables.push((name.into(), slot));
        Ok(slot)
    }

    fn variable_or_declare(&mut self, name: &str) -> ParseResult<usize> {
        self.variable(name).map_or_else(|| self.declare(name), Ok)
    }
}

/// White space and a comment, up to the end of the line.
fn spaces(input: &str) -> Token<'_> {
    let comment = recognize((char('#'), take_till(|character| character == '\n')));
    recognize(many0_count(alt((is_a(" \t\r"), tag("\\\n"), tag("\\\r\n"), comment)))).parse(input)
}

fn lines(input: &str) -> Token<'_> {
    recognize((spaces, many0_count((char('\n'), spaces)))).parse(input)
}

fn word(input: &str) -> Token<'_> {
    let is_letter = |character: char| character.is_alphabetic() || character == '_';
    recognize((satisfy(is_letter), take_while(|character| is_letter(character) || character.is_ascii_digit())))
        .parse(input)
}

fn method_name(input: &str) -> Token<'_> {
    recognize((word, opt((one_of("?!"), not((char('='), not(one_of("=>")))))))).parse(input)
}

fn is_keyword(word: &str) -> bool {
    const KEYWORDS: &str = "alias and begin break case class def defined? do else elsif end ensure false for if in \
        module next nil not or redo rescue retry return self super then true undef unless until when while yield";
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}
