//! Operators by their precedence, and assignment.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::{char, one_of, satisfy};
use nom::combinator::{eof, not, recognize, success, verify};
use nom::sequence::{preceded, terminated};

use super::{Grammar, ParseResult, Token, method_name, spaces};
use crate::ruby::expression::tree::Node;

const POWER: u8 = 10;
/// Each operator comes before those that are its prefixes.
#[rustfmt::skip]
const BINARY: [(&str, u8); 23] = [
    ("||", 1), ("&&", 2), ("<=>", 3), ("===", 3), ("==", 3), ("!=", 3), ("=~", 3), ("!~", 3), ("<<", 7), (">>", 7),
    ("<=", 4), (">=", 4), ("<", 4), (">", 4), ("|", 5), ("^", 5), ("&", 6), ("+", 8), ("-", 8), ("**", POWER),
    ("*", 9), ("/", 9), ("%", 9),
];

/// `=`, or a compound assignment such as `+=`. Returns the operator before the `=`.
pub(super) fn assignment(input: &str) -> Token<'_> {
    let operator = alt((tag("||"), tag("&&"), tag("<<"), recognize(one_of("+-*/%")), success("")));
    preceded(spaces, terminated(operator, (char('='), not(one_of("=~>"))))).parse(input)
}

impl Grammar<'_> {
    pub(super) fn expression(&mut self) -> ParseResult {
        self.nested(|this| {
            let condition = this.range()?;
            if !this.eat("?") {
                return Ok(condition);
            }
            let consequence = this.expression()?;
            this.expect(":")?;
            Ok(Node::Branches(vec![(condition, consequence)], Box::new(this.expression()?)))
        })
    }

    fn range(&mut self) -> ParseResult {
        self.skip_lines();
        let start = if self.rest.starts_with("..") { Node::Nil } else { self.binary(0)? };
        let Some(dots) = self.take(preceded(spaces, alt((tag("..."), tag(".."))))) else { return Ok(start) };
        let closer = alt((eof, recognize(one_of("]),;}\n")), verify(method_name, |word: &str| word == "then")));
        let end = if self.sees((spaces, closer)) { Node::Nil } else { self.nested(|this| this.binary(0))? };
        Ok(Node::Range { ends: Box::new([start, end]), is_exclusive: dots.len() == 3 })
    }

    /// Reads operands joined by operators whose precedence is above `floor`.
    fn binary(&mut self, floor: u8) -> ParseResult {
        let mut left = self.unary()?;
        loop {
            self.skip_spaces();
            let at = self.rest;
            let next = BINARY.iter().find(|(symbol, _)| at.starts_with(symbol));
            let Some(&(symbol, rank)) = next.filter(|(_, rank)| *rank > floor) else { return Ok(left) };
            self.rest = &at[symbol.len()..];
            let right = self.nested(|this| this.binary(rank - u8::from(rank == POWER)))?;
            left = match (left, symbol) {
                (Node::Or(mut operands), "||") => {
                    operands.push(right);
                    Node::Or(operands)
                }
                (left, _) => {
                    self.link()?;
                    self.combine(at, left, symbol, right)?
                }
            };
        }
    }

    fn combine(&mut self, at: &str, left: Node, symbol: &str, right: Node) -> ParseResult {
        match (symbol, &left) {
            ("||", _) => Ok(Node::Or(vec![left, right])),
            ("&&", _) => Ok(Node::And(vec![left, right])),
            ("!=", _) => Ok(Node::Not(Box::new(self.operator(at, left, "==", vec![right])?))),
            ("!~", _) => Ok(Node::Not(Box::new(self.operator(at, left, "=~", vec![right])?))),
            ("=~", Node::Regex(pattern)) => {
                // A literal on the left sets a variable for each named group.
                let names = pattern.borrow().regex().names().to_vec();
                let result = self.new_slot();
                let position = self.operator(at, left, symbol, vec![right])?;
                let mut steps = vec![self.assign(result, position)];
                for name in names {
                    let group = self.last_match(at, Node::Str(name.clone().into()))?;
                    let slot = self.variable_or_declare(&name)?;
                    steps.push(self.assign(slot, group));
                }
                steps.push(Node::Local(result));
                Ok(Node::Sequence(steps))
            }
            _ => self.operator(at, left, symbol, vec![right]),
        }
    }

    fn unary(&mut self) -> ParseResult {
        self.skip_lines();
        let at = self.rest;
        if self.eat("!") {
            return Ok(Node::Not(Box::new(self.nested(Self::unary)?)));
        }
        // The sign belongs to a number, so `-1.abs` is 1, except before a power: `-2 ** 2` is -4.
        if self.sees((one_of("-+"), satisfy(|character| character.is_ascii_digit()))) {
            self.number()?;
            let is_base = self.eat("**");
            self.rest = at;
            if !is_base {
                return self.chain();
            }
        }
        if self.take(terminated(char('-'), not(char('>')))).is_some() {
            let operand = self.nested(|this| this.binary(POWER - 1))?;
            return self.operator(at, operand, "-@", Vec::new());
        }
        if self.take(char('+')).is_some() {
            let operand = self.nested(Self::unary)?;
            return self.operator(at, operand, "+@", Vec::new());
        }
        self.chain()
    }

    /// The value that an assignment stores. `current` reads the target, for operators such as `+=`.
    pub(super) fn assigned_value(&mut self, operator: &str, current: Node) -> ParseResult {
        let at = self.rest;
        let mut value = self.expression()?;
        if self.eat_word("rescue") {
            value = self.rescue_modifier(value, Self::expression)?;
        }
        self.link()?;
        if operator.is_empty() { Ok(value) } else { self.combine(at, current, operator, value) }
    }

    /// `receiver[keys] = value` and its compound forms, which evaluate the receiver and the keys once.
    pub(super) fn assign_item(&mut self, at: &str, receiver: Node, keys: Vec<Node>, operator: &str) -> ParseResult {
        let mut steps = Vec::new();
        let mut operands = Vec::new();
        for operand in [receiver].into_iter().chain(keys) {
            let slot = self.new_slot();
            steps.push(self.assign(slot, operand));
            operands.push(Node::Local(slot));
        }
        let receiver = operands.remove(0);
        let current =
            if operator.is_empty() { Node::Nil } else { self.operator(at, receiver.clone(), "[]", operands.clone())? };
        // `||=` and `&&=` store nothing if the current value decides.
        let is_conditional = matches!(operator, "||" | "&&");
        operands.push(self.assigned_value(if is_conditional { "" } else { operator }, current.clone())?);
        let store = self.operator(at, receiver, "[]=", operands)?;
        steps.push(if is_conditional { self.combine(at, current, operator, store)? } else { store });
        Ok(Node::Sequence(steps))
    }
}
