//! Statements, their modifiers, and the constructs that run to an `end`.

use nom::branch::alt;
use nom::character::complete::{char, one_of};
use nom::combinator::{eof, not, recognize, verify};
use nom::multi::{many0_count, separated_list1};
use nom::sequence::{delimited, preceded, terminated};

use super::resolve::Known;
use super::{Grammar, ParseResult, is_keyword, lines, method_name, spaces, word};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::tree::{Assignee, Node, RescueClause};

impl Grammar<'_> {
    /// Reads up to whatever closes a body, which is left for the caller.
    pub(super) fn statements(&mut self) -> ParseResult {
        let mut statements = Vec::new();
        loop {
            self.take((lines, many0_count((char(';'), lines))));
            if self.sees_closer() {
                break;
            }
            statements.push(self.nested(Self::statement)?);
            self.skip_spaces();
            if !self.sees(one_of(";\n")) && !self.sees_closer() {
                return Err(self.unexpected());
            }
        }
        Ok(if statements.len() == 1 { statements.remove(0) } else { Node::Sequence(statements) })
    }

    fn sees_closer(&self) -> bool {
        let closing = verify(method_name, |word: &str| matches!(word, "end" | "else" | "elsif" | "when" | "rescue"));
        self.sees(alt((eof, recognize(one_of(")}")), closing)))
    }

    fn statement(&mut self) -> ParseResult {
        let mut node = self.multiple_assignment()?.map_or_else(|| self.condition(), Ok)?;
        loop {
            node = if self.eat_word("if") {
                Node::Branches(vec![(self.nested(Self::condition)?, node)], Box::new(Node::Nil))
            } else if self.eat_word("unless") {
                Node::Branches(vec![(self.nested(Self::condition)?, Node::Nil)], Box::new(node))
            } else if self.eat_word("rescue") {
                self.rescue_modifier(node, |this| this.nested(Self::condition))?
            } else {
                return Ok(node);
            };
            self.link()?;
        }
    }

    /// `a, b = value`
    fn multiple_assignment(&mut self) -> ParseResult<Option<Node>> {
        let name = delimited(spaces, verify(word, |name: &str| !is_keyword(name)), spaces);
        let names = verify(separated_list1(char(','), name), |names: &Vec<&str>| names.len() > 1);
        let Some(names) = self.take(terminated(names, (char('='), not(one_of("=~>"))))) else { return Ok(None) };
        let targets = names.iter().map(|name| self.variable_or_declare(name));
        let slots: Vec<_> = targets.collect::<ParseResult<_>>()?;
        let mut values = self.comma_separated()?;
        let mut value = if values.len() == 1 { values.remove(0) } else { Node::Array(values) };
        if self.eat_word("rescue") {
            value = self.rescue_modifier(value, Self::expression)?;
        }
        slots.iter().for_each(|&slot| drop(self.assign(slot, Node::Nil)));
        Ok(Some(Node::Assign(Assignee::Each(slots.into_iter().map(Assignee::Slot).collect()), Box::new(value))))
    }

    fn comma_separated(&mut self) -> ParseResult<Vec<Node>> {
        let mut values = vec![self.expression()?];
        while self.eat(",") {
            values.push(self.expression()?);
        }
        Ok(values)
    }

    /// Expressions joined by `and` and `or`, which have the same precedence.
    fn condition(&mut self) -> ParseResult {
        let mut node = self.negation()?;
        loop {
            node = if self.eat_word("and") {
                Node::And(vec![node, self.negation()?])
            } else if self.eat_word("or") {
                Node::Or(vec![node, self.negation()?])
            } else {
                return Ok(node);
            };
            self.link()?;
        }
    }

    fn negation(&mut self) -> ParseResult {
        self.skip_lines();
        if self.eat_word("not") { Ok(Node::Not(Box::new(self.nested(Self::negation)?))) } else { self.expression() }
    }

    /// Reads what follows `if`, or what follows `unless` if `is_negated`.
    pub(super) fn conditional(&mut self, mut is_negated: bool) -> ParseResult {
        let mut branches = Vec::new();
        loop {
            let condition = self.nested(Self::condition)?;
            let condition = if is_negated { Node::Not(Box::new(condition)) } else { condition };
            branches.push((condition, self.consequence()?));
            is_negated = false;
            if !self.eat_word("elsif") {
                return self.otherwise(branches);
            }
        }
    }

    pub(super) fn case(&mut self) -> ParseResult {
        self.skip_spaces();
        let has_subject = !self.sees(one_of(";\n")) && !self.sees_closer();
        let subject = if has_subject { self.nested(Self::condition)? } else { Node::Nil };
        let slot = self.new_slot();
        let mut branches = Vec::new();
        self.take((lines, many0_count((char(';'), lines))));
        while self.eat_word("when") {
            let at = self.rest;
            let mut tests = self.comma_separated()?;
            if has_subject {
                let compare = |test| self.operator(at, test, "===", vec![Node::Local(slot)]);
                tests = tests.into_iter().map(compare).collect::<ParseResult<_>>()?;
            }
            branches.push((Node::Or(tests), self.consequence()?));
        }
        Ok(Node::Sequence(vec![Node::Assign(Assignee::Slot(slot), Box::new(subject)), self.otherwise(branches)?]))
    }

    fn consequence(&mut self) -> ParseResult {
        let has_separator = self.take((spaces, one_of(";\n"), lines)).is_some();
        if self.eat_word("then") || has_separator { self.statements() } else { Err(self.unexpected()) }
    }

    fn otherwise(&mut self, branches: Vec<(Node, Node)>) -> ParseResult {
        let otherwise = if self.eat_word("else") { self.statements()? } else { Node::Nil };
        self.expect("end")?;
        Ok(Node::Branches(branches, Box::new(otherwise)))
    }

    pub(super) fn begin(&mut self) -> ParseResult {
        let body = self.statements()?;
        let mut clauses = Vec::new();
        while self.eat_word("rescue") {
            let classes = self.rescued_classes()?;
            let name = if self.eat("=>") { self.take(preceded(spaces, word)) } else { None };
            let variable = name.map(|name| self.variable_or_declare(name)).transpose()?;
            self.eat_word("then");
            clauses.push(self.rescue_clause(classes, |this| {
                let exception = this.rescued.map_or(Node::Nil, Node::Local);
                let binding = variable.map(|slot| this.assign(slot, exception));
                Ok(Node::Sequence(binding.into_iter().chain([this.statements()?]).collect()))
            })?);
        }
        self.expect("end")?;
        Ok(if clauses.is_empty() { body } else { Node::Rescue(Box::new(body), clauses) })
    }

    fn rescued_classes(&mut self) -> ParseResult<Vec<Class>> {
        let mut classes = Vec::new();
        while classes.is_empty() || self.eat(",") {
            self.skip_spaces();
            let at = self.rest;
            if self.take(verify(word, |name: &str| name.starts_with(char::is_uppercase))).is_none() {
                return if classes.is_empty() { Ok(vec![Class::StandardError]) } else { Err(self.unexpected()) };
            }
            let path = self.constant_path(at);
            classes.push(self.class(at, path)?);
        }
        Ok(classes)
    }

    /// `body rescue handler`
    pub(super) fn rescue_modifier(&mut self, body: Node, handler: fn(&mut Self) -> ParseResult) -> ParseResult {
        Ok(Node::Rescue(Box::new(body), vec![self.rescue_clause(vec![Class::StandardError], handler)?]))
    }

    fn rescue_clause(
        &mut self,
        classes: Vec<Class>,
        handler: impl FnOnce(&mut Self) -> ParseResult,
    ) -> ParseResult<RescueClause> {
        let slot = self.new_slot();
        self.slots[slot] = Known::of(classes.first().copied().filter(|_| classes.len() == 1));
        let outer = self.rescued.replace(slot);
        let handler = handler(self)?;
        self.rescued = outer;
        Ok(RescueClause { classes, slot, handler })
    }

    /// The value after `return` or `next`.
    pub(super) fn jump_value(&mut self) -> ParseResult<Box<Node>> {
        self.skip_spaces();
        let modifier = verify(method_name, |word: &str| matches!(word, "if" | "unless"));
        let is_bare = self.sees(one_of(";\n")) || self.sees(modifier) || self.sees_closer();
        Ok(Box::new(if is_bare { Node::Nil } else { self.expression()? }))
    }
}
