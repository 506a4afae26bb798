//! Names, method calls, their arguments and blocks.

use std::cell::OnceCell;

use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::{char, none_of, one_of, space1, u8 as small_number};
use nom::combinator::{not, peek, recognize, verify};
use nom::multi::many0_count;
use nom::sequence::{preceded, terminated};

use super::literals::symbol_name;
use super::operators::assignment;
use super::{Grammar, ParseResult, Scope, is_keyword, lines, method_name, spaces, word};
use crate::ruby::expression::methods::{self, Dispatch, Unknown};
use crate::ruby::expression::object::CLASSES;
use crate::ruby::expression::tree::{Assignee, CallSite, Node, Predefined, RubyBlock};
use crate::text::Flags;

/// Names that Ruby defines, which are therefore never read as a field of the record.
const RESERVED: &str = "_1 _2 __FILE__ __dir__ __method__ abort binding caller eval exec exit fork gets it lambda loop \
    open print proc puts sleep spawn srand system use_default use_nil worker_id";

#[derive(Default)]
struct Args {
    values: Vec<Node>,
    block: Option<RubyBlock>,
}

impl<'s> Grammar<'s> {
    /// A value with the calls and indexes that follow it.
    pub(super) fn chain(&mut self) -> ParseResult {
        let mut node = self.primary()?;
        loop {
            let at = self.rest;
            if self.take((spaces, char('['))).is_some() {
                let mut keys = self.list("]", "[]")?.values;
                if keys.len() == 1
                    && let Some(operator) = self.take(assignment)
                {
                    return self.assign_item(at, node, keys.remove(0), operator);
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
            Some("return") => self.return_value(),
            Some(keyword) if is_keyword(keyword) => {
                Err(self.unsupported(at, format_args!("`{keyword}` in this place")))
            }
            Some(name) if name.starts_with(char::is_uppercase) && !self.rest.starts_with('(') => self.constant(at),
            Some(name) => self.name(at, name),
        }
    }

    /// `$1`, `$~` or `@name`.
    pub(super) fn sigil_variable(&mut self) -> ParseResult<Option<Node>> {
        let at = self.rest;
        if let Some(number) = self.take(preceded(char('$'), verify(small_number, |number| *number > 0))) {
            return self.last_match(at, Node::Int(number.into())).map(Some);
        }
        if self.take(tag("$~")).is_some() {
            return Ok(Some(Node::LastMatch));
        }
        let Some(name) = self.take(recognize((one_of("@$"), word))) else { return Ok(None) };
        let node = match self.scope {
            Scope::Preparation if name.starts_with('@') => Some(self.name(at, name)?),
            Scope::Record(prepared) if !self.sees(assignment) => prepared.node(name),
            _ => None,
        };
        let refusal = || self.unsupported(at, format_args!("`{name}`, unless `prepare_value` alone sets it,"));
        node.map(Some).ok_or_else(refusal)
    }

    pub(super) fn last_match(&mut self, at: &str, group: Node) -> ParseResult {
        self.method(at, Node::LastMatch, "[]", Args { values: vec![group], block: None }, true)
    }

    fn name(&mut self, at: &str, name: &str) -> ParseResult {
        if let Some(operator) = self.take(assignment) {
            let current = self.known_name(name).unwrap_or(Node::Nil);
            let slot = self.variable_or_declare(name)?;
            return Ok(Node::Assign(Assignee::Slot(slot), Box::new(self.assigned_value(operator, current)?)));
        }
        if !self.rest.starts_with('(') {
            if let Some(node) = self.known_name(name) {
                return Ok(node);
            }
            if matches!(self.scope, Scope::Record(_))
                && !methods::is_function(name)
                && !RESERVED.split(' ').any(|reserved| reserved == name)
                && !self.sees_bare_argument()
            {
                self.known_name("record");
                return Ok(Node::BareField(name.into()));
            }
        }
        self.function(at, name)
    }

    fn known_name(&mut self, name: &str) -> Option<Node> {
        if let Some(slot) = self.variable(name) {
            return Some(Node::Local(slot));
        }
        let given = match (name, self.scope) {
            ("hostname", _) => Predefined::Hostname,
            ("worker_id", Scope::Load) => return Some(Node::Str(self.worker.to_string().as_bytes().into())),
            ("record", Scope::Record(_)) => Predefined::Record,
            ("time", Scope::Record(_)) => Predefined::Time,
            ("tag", Scope::Record(_)) => Predefined::Tag,
            ("tag_parts", Scope::Record(_)) => Predefined::TagParts,
            ("tag_prefix", Scope::Record(_)) => Predefined::TagPrefix,
            ("tag_suffix", Scope::Record(_)) => Predefined::TagSuffix,
            _ => return None,
        };
        self.traits.reads_record |= matches!(given, Predefined::Record);
        self.traits.varies |= matches!(given, Predefined::Record | Predefined::Time);
        Some(Node::Predefined(given))
    }

    /// A class as a value, or a function such as `Time.now` or `ENV[…]`.
    fn constant(&mut self, at: &'s str) -> ParseResult {
        self.take(many0_count((tag("::"), verify(word, |name: &str| name.starts_with(char::is_uppercase)))));
        let path = &at[..at.len() - self.rest.len()];
        if self.take(char('[')).is_some() {
            let keys = self.list("]", "[]")?;
            return self.function_call(at, &format!("{path}.[]"), keys);
        }
        if let Some(name) = self.take(preceded(alt((tag("."), tag("::"))), method_name)) {
            return self.function(at, &format!("{path}.{name}"));
        }
        let class = CLASSES.iter().find(|class| **class == path);
        class.map(|class| Node::Class(class)).ok_or_else(|| self.unsupported(at, format_args!("`{path}`")))
    }

    fn function(&mut self, at: &str, name: &str) -> ParseResult {
        if !methods::is_function(name) || name.starts_with("use_") && !matches!(self.scope, Scope::Load) {
            return Err(self.unsupported(at, format_args!("`{name}`")));
        }
        let arguments = self.arguments(name)?;
        self.function_call(at, name, arguments)
    }

    fn function_call(&mut self, at: &str, name: &str, arguments: Args) -> ParseResult {
        if matches!(self.scope, Scope::Record(_))
            && methods::opens_a_path(name)
            && !matches!(arguments.values.first(), Some(Node::Str(_)))
        {
            return Err(self.unsupported(at, format_args!("`{name}` of a path that is computed for each record")));
        }
        self.traits.varies |= !methods::is_steady(name);
        let dispatch = methods::function(name, arguments.values.len(), arguments.block.is_some());
        self.call_site(at, dispatch, Node::Nil, name, arguments, false)
    }

    pub(super) fn operator(&mut self, at: &str, receiver: Node, name: &str, values: Vec<Node>) -> ParseResult {
        self.method(at, receiver, name, Args { values, block: None }, false)
    }

    fn method(&mut self, at: &str, receiver: Node, name: &str, mut arguments: Args, skips_nil: bool) -> ParseResult {
        match (name, arguments.values.last()) {
            ("inject" | "reduce", Some(Node::Symbol(symbol))) if arguments.block.is_none() => {
                arguments.block = Some(self.symbol_block(at, name, &String::from_utf8_lossy(symbol))?);
                arguments.values.pop();
            }
            ("match" | "match?", Some(Node::Str(source))) if !matches!(receiver, Node::Regex(_) | Node::Local(_)) => {
                arguments.values = vec![self.regex(at, &String::from_utf8_lossy(source), Flags::default())?];
            }
            _ => {}
        }
        if methods::mutates(name) {
            self.refuse_to_change_constant(at, &receiver)?;
            self.traits.mutates = true;
        }
        let dispatch = methods::method(name, arguments.values.len(), arguments.block.is_some());
        self.call_site(at, dispatch, receiver, name, arguments, skips_nil)
    }

    /// Nothing is carried from one record to the next, so such a change would be lost.
    pub(super) fn refuse_to_change_constant(&self, at: &str, receiver: &Node) -> ParseResult<()> {
        match receiver {
            Node::Packed(_) => Err(self.unsupported(at, "changing a value from `prepare_value`")),
            _ => Ok(()),
        }
    }

    fn call_site(
        &self,
        at: &str,
        dispatch: Result<Dispatch, Unknown>,
        receiver: Node,
        name: &str,
        Args { values: arguments, block }: Args,
        skips_nil: bool,
    ) -> ParseResult {
        let dispatch = dispatch.map_err(|unknown| match unknown {
            Unknown::Name => self.unsupported(at, format_args!("the method `{name}`")),
            Unknown::Form => {
                let block = if block.is_some() { "a" } else { "no" };
                self.unsupported(at, format_args!("`{name}` with {} argument(s) and {block} block", arguments.len()))
            }
        })?;
        let name = name.into();
        let time_format = OnceCell::new();
        Ok(Node::Call(Box::new(CallSite { name, dispatch, receiver, arguments, block, skips_nil, time_format })))
    }

    /// Whether an argument follows without parentheses, as in `require "json"`.
    fn sees_bare_argument(&self) -> bool {
        let value = verify(method_name, |word: &str| !is_keyword(word) || matches!(word, "nil" | "true" | "false"));
        let sigil = alt((recognize(one_of("\"'@$0123456789")), recognize((char('/'), none_of(" =")))));
        self.sees((space1, alt((value, sigil, recognize((char(':'), word))))))
    }

    fn arguments(&mut self, method: &str) -> ParseResult<Args> {
        let mut arguments = if self.take(char('(')).is_some() {
            self.list(")", method)?
        } else if self.sees_bare_argument() || self.sees((space1, char('('))) {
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
    fn list(&mut self, closer: &str, method: &str) -> ParseResult<Args> {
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
        list.values.extend((!pairs.is_empty()).then_some(Node::Hash(pairs)));
        Ok(list)
    }

    /// The block that is equivalent to `&:symbol`.
    fn symbol_block(&mut self, at: &str, method: &str, symbol: &str) -> ParseResult<RubyBlock> {
        let start = self.slots;
        self.slots += if matches!(method, "inject" | "reduce") { 2 } else { 1 };
        let slots = start..self.slots;
        let body = self.operator(at, Node::Local(start), symbol, slots.clone().skip(1).map(Node::Local).collect())?;
        Ok(RubyBlock { parameters: slots.clone().map(Assignee::Slot).collect(), slots, body })
    }

    fn block(&mut self, closer: &str) -> ParseResult<RubyBlock> {
        let start = self.slots;
        let outer_variables = self.variables.len();
        self.skip_lines();
        let parameters = if self.eat("|") { self.parameters("|")? } else { Vec::new() };
        let body = self.nested(Self::statements)?;
        self.expect(closer)?;
        self.variables.truncate(outer_variables);
        Ok(RubyBlock { parameters, slots: start..self.slots, body })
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
