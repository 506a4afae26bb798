//! Walks the tree of an expression.

use super::class::Class;
use super::fault::{Fault, Outcome};
use super::machine::{Machine, STEP};
use super::methods::{Call, IpAddress};
use super::object::{Object, RubyRange};
use super::tree::{Assignee, CallSite, Expression, Node, RescueClause, RubyBlock};
use crate::event::Raw;

impl<'a> Machine<'a> {
    pub(super) fn run(&'a self, expression: &'a Expression) -> Outcome<Object<'a>> {
        self.last_match.set(Object::Nil);
        if expression.slots > 0 {
            let mut locals = self.locals.borrow_mut();
            locals.clear();
            locals.resize(expression.slots, Object::Nil);
        }
        match self.evaluate(&expression.root) {
            Err(Fault::Return) => Ok(self.returned.get()),
            outcome => outcome,
        }
    }

    fn evaluate(&'a self, node: &'a Node) -> Outcome<Object<'a>> {
        self.spend(STEP)?;
        match node {
            Node::Nil => Ok(Object::Nil),
            Node::Bool(value) => Ok(Object::Bool(*value)),
            Node::Int(number) => Ok(Object::Int(*number)),
            Node::Float(number) => Ok(Object::Float(*number)),
            Node::Str(text) => Ok(self.object(text.as_slice())),
            Node::Symbol(name) => Ok(Object::Symbol(name)),
            Node::Regex(pattern) => Ok(Object::Regex(pattern)),
            Node::ComputedRegex(source, flags) => self.compile_regex(self.evaluate(source)?.bytes()?, *flags),
            Node::Class(class) => Ok(Object::Class(*class)),
            Node::Encoding(encoding) => Ok(Object::Encoding(*encoding)),
            Node::IpAddr(network) => Ok(self.object(IpAddress::from(*network))),
            Node::Prepared(value) => self.evaluate(value),
            Node::Packed(bytes) => Ok(self.unpack(Raw::new(bytes))),
            Node::Interpolation(parts) => {
                self.build(|out| parts.iter().try_for_each(|part| self.write_to_s(self.evaluate(part)?, out)))
            }
            Node::Command(command) => self.run_command(self.evaluate(command)?),
            Node::Array(items) => self.try_array(items.iter().map(|item| self.evaluate(item))),
            Node::Hash(pairs) => {
                self.hash(pairs.iter().map(|(key, value)| Ok((self.evaluate(key)?, self.evaluate(value)?))))
            }
            Node::Range { ends, is_exclusive } => self.range(ends, *is_exclusive),
            Node::Predefined(name) => self.predefined(*name),
            Node::Field(name) => self.record().field(self, name).map(Object::from),
            Node::BareField(name) => self.record().field(self, name.as_bytes())?.ok_or_else(|| {
                Class::NameError.with(format_args!("`{name}` is neither a variable nor a field of the record"))
            }),
            Node::Local(slot) => Ok(self.locals.borrow()[*slot]),
            Node::Assign(target, value) => self.evaluate(value).and_then(|value| self.assign(target, value)),
            Node::LastMatch => Ok(self.last_match.get()),
            Node::Not(operand) => self.evaluate(operand).map(|operand| Object::Bool(!operand.is_truthy())),
            Node::And(operands) => self.until(operands, |value| !value.is_truthy()),
            Node::Or(operands) => self.until(operands, Object::is_truthy),
            Node::Sequence(statements) => self.until(statements, |_| false),
            Node::Branches(branches, otherwise) => self.branch(branches, otherwise),
            Node::Rescue(body, clauses) => self.rescue(body, clauses),
            Node::Return(value) => self.leave(value, Fault::Return),
            Node::Next(value) => self.leave(value, Fault::Next),
            Node::Call(site) => self.call(site),
            Node::Nested(expression) => self.run(expression),
        }
    }

    /// Evaluates nodes until `stops` is true of a value, and returns the last value.
    fn until(&'a self, nodes: &'a [Node], stops: impl Fn(Object<'a>) -> bool) -> Outcome<Object<'a>> {
        let mut value = Object::Nil;
        for node in nodes {
            value = self.evaluate(node)?;
            if stops(value) {
                break;
            }
        }
        Ok(value)
    }

    fn branch(&'a self, branches: &'a [(Node, Node)], otherwise: &'a Node) -> Outcome<Object<'a>> {
        for (condition, result) in branches {
            if self.evaluate(condition)?.is_truthy() {
                return self.evaluate(result);
            }
        }
        self.evaluate(otherwise)
    }

    fn rescue(&'a self, body: &'a Node, clauses: &'a [RescueClause]) -> Outcome<Object<'a>> {
        let outcome = self.evaluate(body);
        let Err(Fault::Raised(class, message)) = &outcome else { return outcome };
        let catches = |clause: &&RescueClause| clause.classes.iter().any(|&caught| class.is_a(caught));
        let Some(clause) = clauses.iter().find(catches) else { return outcome };
        self.spend(4 * STEP + message.len())?;
        self.locals.borrow_mut()[clause.slot] =
            Object::Exception(*class, self.arena.alloc_slice_copy(message.as_bytes()));
        self.evaluate(&clause.handler)
    }

    fn leave(&'a self, value: &'a Node, jump: Fault) -> Outcome<Object<'a>> {
        self.returned.set(self.evaluate(value)?);
        Err(jump)
    }

    fn range(&'a self, [start, end]: &'a [Node; 2], is_exclusive: bool) -> Outcome<Object<'a>> {
        let start = self.evaluate(start)?;
        let end = self.evaluate(end)?;
        if !start.is_nil() && !end.is_nil() {
            self.compare(start, end)?.ok_or_else(|| Class::ArgumentError.with("bad value for range"))?;
        }
        Ok(Object::Range(self.arena.alloc(RubyRange { start, end, is_exclusive })))
    }

    fn run_command(&self, command: Object<'a>) -> Outcome<Object<'a>> {
        let shell = self.shell.ok_or(Fault::Limit("commands run only at load"))?;
        self.string(shell(command.utf8()?).map_err(Fault::raised)?)
    }

    fn assign(&self, target: &Assignee, value: Object<'a>) -> Outcome<Object<'a>> {
        match target {
            Assignee::Slot(slot) => self.locals.borrow_mut()[*slot] = value,
            Assignee::Each(targets) => self.destructure(targets, value)?,
        }
        Ok(value)
    }

    fn destructure(&self, targets: &[Assignee], value: Object<'a>) -> Outcome<()> {
        for (target, at) in targets.iter().zip(0..) {
            let item = if let Object::Array(list) = value { list.get(self, at)? } else { (at == 0).then_some(value) };
            self.assign(target, item.into())?;
        }
        Ok(())
    }

    fn call(&'a self, site: &'a CallSite) -> Outcome<Object<'a>> {
        let this = self.evaluate(&site.receiver)?;
        if site.skips_nil && this.is_nil() {
            return Ok(this);
        }
        let values = self.arena.alloc_slice_fill_copy(site.arguments.len() + site.keywords.len(), Object::Nil);
        let nodes = site.arguments.iter().chain(site.keywords.iter().map(|(_, node)| node));
        for (value, node) in values.iter_mut().zip(nodes) {
            *value = self.evaluate(node)?;
        }
        let (arguments, keywords) = values.split_at(site.arguments.len());
        site.dispatch.run(&Call { machine: self, site, this, arguments, keywords })
    }

    pub(super) fn run_block(&'a self, block: &'a RubyBlock, values: &[Object<'a>]) -> Outcome<Object<'a>> {
        self.spend(block.slots.len())?;
        self.locals.borrow_mut()[block.slots.clone()].fill(Object::Nil);
        if let ([value], [_, _, ..]) = (values, &block.parameters[..]) {
            self.destructure(&block.parameters, *value)?;
        } else {
            for (parameter, &value) in block.parameters.iter().zip(values) {
                self.assign(parameter, value)?;
            }
        }
        match self.evaluate(&block.body) {
            Err(Fault::Next) => Ok(self.returned.get()),
            outcome => outcome,
        }
    }
}
