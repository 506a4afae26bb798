//! Chains of calls, with their arguments and blocks.

use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::{char, none_of, one_of, space1};
use nom::combinator::{not, peek, recognize, verify};
use nom::sequence::{preceded, terminated};

use super::literals::symbol_name;
use super::operators::assignment;
use super::{Grammar, ParseResult, Scope, is_keyword, lines, method_name, spaces, word};
use crate::ruby::expression::methods::Named;
use crate::ruby::expression::tree::{Assignee, Node, Predefined, RubyBlock};

#[derive(Default)]
pub(super) struct Args {
    pub values: Vec<Node>,
    /// Whether the last value is a hash that was written without braces.
    pub ends_in_pairs: bool,
    pub block: Option<RubyBlock>,
}

impl Args {
    pub fn of(values: Vec<Node>) -> Self {
        Self { values, ..Self::default() }
    }
}

impl<'s> Grammar<'s> {
    /// A value with the calls and indexes that follow it.
    pub(super) fn chain(&mut self) -> ParseResult {
        let mut node = self.primary()?;
        loop {
            let at = self.rest;
            if self.take((spaces, char('['))).is_some() {
                let mut keys = self.list("]", "[]")?.values;
                if let Some(operator) = self.take(assignment) {
                    return self.assign_item(at, node, keys, operator);
                }
                node = match (node, &mut keys[..]) {
                    (Node::Predefined(Predefined::Record), [Node::Str(key)]) => Node::Field(std::mem::take(key)),
                    (node, _) => self.operator(at, node, "[]", keys)?,
                };
            } else if let Some(dot) = self.take(preceded(lines, alt((tag("&."), terminated(tag("."), not(char('.')))))))
            {
                self.skip_lines();
                let at = self.rest;
                let name = self.take(symbol_name).ok_or_else(|| self.unexpected())?;
                let arguments = self.arguments(name)?;
                node = self.method(at, node, name, arguments, dot == "&.")?;
            } else {
                return Ok(node);
            }
            self.link()?;
        }
    }

    fn primary(&mut self) -> ParseResult {
        let at = self.rest;
        if self.eat("(") {
            let inner = self.statements()?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("[") {
            return Ok(Node::Array(self.list("]", "[]")?.values));
        }
        if self.eat("{") {
            let mut values = self.list("}", "{}")?.values;
            return match (values.pop(), values.is_empty()) {
                (None, _) => Ok(Node::Hash(Vec::new())),
                (Some(hash @ Node::Hash(_)), true) => Ok(hash),
                _ => Err(self.refuse(at, "a hash needs a key for each value")),
            };
        }
        if let Some(node) = self.sigil_variable()? {
            return Ok(node);
        }
        match self.take(method_name) {
            None => self.literal(),
            Some("nil") => Ok(Node::Nil),
            Some(truth @ ("true" | "false")) => Ok(Node::Bool(truth == "true")),
            Some(keyword @ ("if" | "unless")) => self.conditional(keyword == "unless"),
            Some("case") => self.case(),
            Some("begin") => self.begin(),
            Some("return") => self.jump_value().map(Node::Return),
            Some("next") if self.open_blocks > 0 => self.jump_value().map(Node::Next),
            Some(keyword) if is_keyword(keyword) => {
                Err(self.unsupported(at, format_args!("`{keyword}` in this place")))
            }
            Some(name) if name.starts_with(char::is_uppercase) && !self.rest.starts_with('(') => self.constant(at),
            Some(name) => self.name(at, name),
        }
    }

    pub(super) fn function(&mut self, at: &str, name: &str) -> ParseResult {
        if Named::function(name).is_none() || name.starts_with("use_") && !matches!(self.scope, Scope::Load) {
            return Err(self.unsupported(at, format_args!("`{name}`")));
        }
        let arguments = self.arguments(name)?;
        self.function_call(at, name, arguments)
    }

    /// Whether an argument follows without parentheses, as in `require "json"`.
    pub(super) fn sees_bare_argument(&self) -> bool {
        let value = verify(method_name, |word: &str| !is_keyword(word) || matches!(word, "nil" | "true" | "false"));
        let sigil = alt((recognize(one_of("\"'@$0123456789")), recognize((char('/'), none_of(" =")))));
        self.sees((space1, alt((value, sigil, recognize((char(':'), word))))))
    }

    /// Ruby reads `x.round -2` and `x.push [1]` as arguments, and `x.round - 2` as a subtraction.
    fn sees_spaced_argument(&self, method: &str) -> bool {
        self.sees((space1, alt((recognize((one_of("-+*"), none_of(" \t\n="))), tag("[")))))
            && Named::method(method).and_then(|named| named.in_form(1, false)).is_some()
    }

    fn arguments(&mut self, method: &str) -> ParseResult<Args> {
        let mut arguments = if self.take(char('(')).is_some() {
            self.list(")", method)?
        } else if self.sees_bare_argument() || self.sees((space1, char('('))) || self.sees_spaced_argument(method) {
            self.list("", method)?
        } else {
            Args::default()
        };
        if self.eat("{") {
            arguments.block = Some(self.block("}")?);
        } else if self.eat_word("do") {
            arguments.block = Some(self.block("end")?);
        }
        Ok(arguments)
    }

    /// Values up to `closer`, which may be empty. Pairs at the end make one hash.
    pub(super) fn list(&mut self, closer: &str, method: &str) -> ParseResult<Args> {
        let mut list = Args::default();
        let mut pairs = Vec::new();
        loop {
            self.skip_lines();
            let at = self.rest;
            if !closer.is_empty() && at.starts_with(closer) {
                break;
            }
            if matches!(closer, ")" | "")
                && let Some(symbol) = self.take(preceded(tag("&:"), symbol_name))
            {
                list.block = Some(self.symbol_block(at, method, symbol)?);
                break;
            }
            if let Some(label) = self.take(terminated(method_name, (char(':'), not(char(':'))))) {
                pairs.push((Node::Symbol(label.into()), self.expression()?));
            } else {
                match self.expression()? {
                    Node::Str(label) if self.take(char(':')).is_some() => {
                        pairs.push((Node::Symbol(label), self.expression()?));
                    }
                    key if self.eat("=>") => pairs.push((key, self.expression()?)),
                    value if pairs.is_empty() => list.values.push(value),
                    _ => return Err(self.refuse(at, "a hash needs a key for each value")),
                }
            }
            if !self.eat(",") {
                break;
            }
        }
        if !closer.is_empty() {
            self.expect(closer)?;
        }
        list.ends_in_pairs = !pairs.is_empty();
        list.values.extend((!pairs.is_empty()).then_some(Node::Hash(pairs)));
        Ok(list)
    }

    /// The block that is equivalent to `&:symbol`.
    pub(super) fn symbol_block(&mut self, at: &str, method: &str, symbol: &str) -> ParseResult<RubyBlock> {
        let start = self.new_slot();
        let last = if matches!(method, "inject" | "reduce") { self.new_slot() } else { start };
        let slots = start..last + 1;
        let body = self.operator(at, Node::Local(start), symbol, slots.clone().skip(1).map(Node::Local).collect())?;
        Ok(RubyBlock { parameters: slots.clone().map(Assignee::Slot).collect(), slots, body })
    }

    fn block(&mut self, closer: &str) -> ParseResult<RubyBlock> {
        let start = self.slots.len();
        let outer_variables = self.variables.len();
        self.skip_lines();
        let parameters = if self.eat("|") { self.parameters("|")? } else { Vec::new() };
        self.open_blocks += 1;
        let body = self.nested(Self::statements)?;
        self.open_blocks -= 1;
        self.expect(closer)?;
        self.variables.truncate(outer_variables);
        Ok(RubyBlock { parameters, slots: start..self.slots.len(), body })
    }

    fn parameters(&mut self, closer: &str) -> ParseResult<Vec<Assignee>> {
        let mut targets = Vec::new();
        while !self.sees((spaces, peek(tag(closer)))) && (targets.is_empty() || self.eat(",")) {
            targets.push(if self.eat("(") {
                Assignee::Each(self.nested(|this| this.parameters(")"))?)
            } else {
                self.skip_spaces();
                let name = self.take(word).ok_or_else(|| self.unexpected())?;
                Assignee::Slot(self.declare(name)?)
            });
        }
        self.expect(closer).map(|()| targets)
    }
}
