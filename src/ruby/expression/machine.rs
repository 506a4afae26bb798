//! Runs expressions for one event, within a budget.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::LazyLock;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::collections::Dict;
use super::methods::{Call, RubyTime};
use super::object::{Object, RubyRange};
use super::tree::{Assignee, CallSite, Expression, Node, Predefined, RubyBlock};
use crate::event::{Event, EventTime, Raw};
use crate::text::BacktrackLimit;

/// The budget for one event. Creating a byte costs 1 and reading a byte costs 1/8, so this bounds memory too.
const BUDGET: usize = 256 << 20;
/// The cost of a node or an item, which is the size of an object.
pub const STEP: usize = 32;
/// Memory beyond this is freed after the event that needed it.
const MAX_RETAINED_BYTES: usize = 1 << 20;

pub static HOSTNAME: LazyLock<Vec<u8>> = LazyLock::new(|| hostname::get().unwrap_or_default().into_encoded_bytes());

pub type Outcome<T> = Result<T, Fault>;
type Shell<'a> = &'a dyn Fn(&str) -> Result<String, String>;

/// The reason why an expression ends early. `rescue` catches only `Raised`.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Raised(String),
    #[error("{0}")]
    Limit(&'static str),
    #[error("return")]
    Return,
    #[error("use_default")]
    UseDefault,
    #[error("use_nil")]
    UseNil,
}

impl Fault {
    pub const TOO_DEEP: Self = Self::Limit("a value nests too deep");

    #[cold]
    pub fn raised(message: impl ToString) -> Self {
        Self::Raised(message.to_string())
    }
}

/// `rescue` must not catch this, since a handler often returns the original text, which the regex was to mask.
impl From<BacktrackLimit> for Fault {
    fn from(_: BacktrackLimit) -> Self {
        Self::Limit(BacktrackLimit::REASON)
    }
}

/// The class of `time`.
#[derive(Clone, Copy)]
pub enum TimeAs {
    Time,
    EventTime,
}

/// The memory that is reused for the `Machine` of each event.
#[derive(Default)]
pub struct Workspace {
    arena: Bump,
    buffers: RefCell<Vec<Vec<u8>>>,
}

/// A workspace keeps nothing from one event to the next, so its clone is empty.
impl Clone for Workspace {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Workspace {
    /// `may_mutate` must be set if any expression that the machine will run mutates.
    #[inline]
    pub fn start<'a>(
        &'a mut self,
        tag: &'a str,
        event: Event<'a>,
        time_as: TimeAs,
        may_mutate: bool,
    ) -> &'a Machine<'a> {
        self.machine(tag, RubyTime::of_event(event.time, time_as), event.record.raw(), may_mutate, None)
    }

    pub(super) fn at_load<'a>(&'a mut self, shell: Option<Shell<'a>>) -> &'a Machine<'a> {
        self.machine("", RubyTime::of_event(EventTime::default(), TimeAs::Time), Raw::new(&[0x80]), true, shell)
    }

    #[inline]
    fn machine<'a>(
        &'a mut self,
        tag: &'a str,
        time: RubyTime,
        packed_record: Raw<'a>,
        may_mutate: bool,
        shell: Option<Shell<'a>>,
    ) -> &'a Machine<'a> {
        if self.arena.allocated_bytes() > MAX_RETAINED_BYTES {
            *self = Self::default();
        }
        self.arena.reset();
        let arena = &self.arena;
        arena.alloc(Machine {
            arena,
            buffers: &self.buffers,
            budget: BUDGET.into(),
            tag,
            time: time.into(),
            packed_record,
            record: OnceCell::new(),
            may_mutate,
            shell,
            locals: ArenaVec::new_in(arena).into(),
            last_match: Object::Nil.into(),
            returned: Object::Nil.into(),
            is_comparing_keys: false.into(),
        })
    }
}

/// The interpreter's state for one event. Like every object, it lives in the arena and is never dropped.
pub struct Machine<'a> {
    pub(super) arena: &'a Bump,
    buffers: &'a RefCell<Vec<Vec<u8>>>,
    budget: Cell<usize>,
    tag: &'a str,
    time: Cell<RubyTime>,
    packed_record: Raw<'a>,
    record: OnceCell<&'a Dict<'a>>,
    pub(super) may_mutate: bool,
    shell: Option<Shell<'a>>,
    pub(super) locals: RefCell<ArenaVec<'a, Object<'a>>>,
    pub(super) last_match: Cell<Object<'a>>,
    returned: Cell<Object<'a>>,
    pub(super) is_comparing_keys: Cell<bool>,
}

/// A copy of the record's top level, which shares the arrays and hashes below it.
pub struct RecordCopy<'a>(Object<'a>);

impl<'a> Machine<'a> {
    /// Appends the result as msgpack. If it is a time, which is written as text, returns that as well.
    pub fn write(&'a self, expression: &'a Expression, out: &mut Vec<u8>) -> Outcome<Option<EventTime>> {
        let result = self.run(expression)?;
        self.encode(result, out)?;
        Ok(if let Object::Time(moment) = result { Some(moment.get().time) } else { None })
    }

    pub fn text_of(&'a self, expression: &'a Expression) -> Outcome<&'a [u8]> {
        self.to_s(self.run(expression)?)
    }

    /// Stores the result in the record, where later expressions see it.
    pub fn set_field(&'a self, name: &'a [u8], expression: &'a Expression) -> Outcome<()> {
        self.record().set(self, Object::Str(name), self.run(expression)?)
    }

    pub fn snapshot(&self) -> Outcome<RecordCopy<'a>> {
        self.hash(self.record().pairs(self)?.iter().copied().map(Ok)).map(RecordCopy)
    }

    /// Appends the snapshot, or else the record, with the changes that expressions have made.
    pub fn write_record(&self, snapshot: Option<RecordCopy<'a>>, out: &mut Vec<u8>) -> Outcome<()> {
        self.encode(snapshot.map_or_else(|| Object::Hash(self.record()), |snapshot| snapshot.0), out)
    }

    #[inline]
    fn record(&self) -> &'a Dict<'a> {
        self.record.get_or_init(|| self.new_dict(Some(self.packed_record)))
    }

    #[inline]
    pub(super) fn spend(&self, cost: usize) -> Outcome<()> {
        let left = self.budget.get().checked_sub(cost);
        self.budget.set(left.unwrap_or(0));
        if left.is_some() { Ok(()) } else { Err(Fault::Limit("the expression takes too much time or memory")) }
    }

    /// Charges the budget for one pass over the text.
    #[inline]
    pub(super) fn read<'t>(&self, text: &'t [u8]) -> Outcome<&'t [u8]> {
        self.spend(text.len() / 8).map(|()| text)
    }

    #[inline]
    pub(super) fn append(&self, out: &mut Vec<u8>, text: &[u8]) -> Outcome<()> {
        self.spend(1 + text.len()).map(|()| out.extend_from_slice(text))
    }

    /// Charges for what `write` appended. That happens afterwards, so the size must be proportional to existing data.
    pub(super) fn charged(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Outcome<()> {
        let start = out.len();
        write(out);
        self.spend(out.len() - start)
    }

    pub(super) fn string(&self, text: impl AsRef<[u8]>) -> Outcome<Object<'a>> {
        self.spend(text.as_ref().len())?;
        Ok(Object::Str(self.arena.alloc_slice_copy(text.as_ref())))
    }

    /// Builds a string from the bytes that `write` appends.
    pub(super) fn build(&self, write: impl FnOnce(&mut Vec<u8>) -> Outcome<()>) -> Outcome<Object<'a>> {
        let mut buffer = self.buffers.borrow_mut().pop().unwrap_or_default();
        let string = write(&mut buffer).and_then(|()| self.string(&buffer));
        if buffer.capacity() <= MAX_RETAINED_BYTES {
            buffer.clear();
            self.buffers.borrow_mut().push(buffer);
        }
        string
    }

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
            Node::Str(text) => Ok(Object::Str(text)),
            Node::Symbol(name) => Ok(Object::Symbol(name)),
            Node::Regex(pattern) => Ok(Object::Regex(pattern)),
            Node::Class(name) => Ok(Object::Class(name)),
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
            Node::Predefined(given) => self.predefined(*given),
            Node::Field(name) => self.record().get(self, Object::Str(name)).map(Object::from),
            Node::BareField(name) => self
                .record()
                .get(self, Object::Str(name.as_bytes()))?
                .ok_or_else(|| Fault::Raised(format!("`{name}` is neither a variable nor a field of the record"))),
            Node::Local(slot) => Ok(self.locals.borrow()[*slot]),
            Node::Assign(target, value) => self.evaluate(value).and_then(|value| self.assign(target, value)),
            Node::LastMatch => Ok(self.last_match.get()),
            Node::Not(operand) => self.evaluate(operand).map(|operand| Object::Bool(!operand.is_truthy())),
            Node::And(operands) => self.until(operands, |value| !value.is_truthy()),
            Node::Or(operands) => self.until(operands, Object::is_truthy),
            Node::Sequence(statements) => self.until(statements, |_| false),
            Node::Branches(branches, otherwise) => self.branch(branches, otherwise),
            Node::Rescue { body, message_slot, handler } => self.rescue(body, *message_slot, handler),
            Node::Return(value) => {
                self.returned.set(self.evaluate(value)?);
                Err(Fault::Return)
            }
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

    fn rescue(&'a self, body: &'a Node, message_slot: Option<usize>, handler: &'a Node) -> Outcome<Object<'a>> {
        match self.evaluate(body) {
            Err(Fault::Raised(message)) => {
                self.spend(4 * STEP + message.len())?;
                if let Some(slot) = message_slot {
                    self.assign(&Assignee::Slot(slot), self.string(message)?)?;
                }
                self.evaluate(handler)
            }
            outcome => outcome,
        }
    }

    fn range(&'a self, [start, end]: &'a [Node; 2], is_exclusive: bool) -> Outcome<Object<'a>> {
        let start = self.evaluate(start)?;
        let end = self.evaluate(end)?;
        if !start.is_nil() && !end.is_nil() {
            self.order(start, end)?;
        }
        Ok(Object::Range(self.arena.alloc(RubyRange { start, end, is_exclusive })))
    }

    fn run_command(&self, command: Object<'a>) -> Outcome<Object<'a>> {
        let shell = self.shell.ok_or(Fault::Limit("commands run only at load"))?;
        self.string(shell(command.utf8()?).map_err(Fault::Raised)?)
    }

    fn predefined(&'a self, given: Predefined) -> Outcome<Object<'a>> {
        let tag = self.tag.trim_end_matches('.').as_bytes();
        let dots = || memchr::memchr_iter(b'.', tag);
        match given {
            Predefined::Record => Ok(Object::Hash(self.record())),
            Predefined::Time => Ok(Object::Time(&self.time)),
            Predefined::Hostname => Ok(Object::Str(&HOSTNAME)),
            Predefined::Tag => Ok(Object::Str(self.tag.as_bytes())),
            _ if tag.is_empty() => self.try_array([]),
            Predefined::TagParts => self.array(tag.split(|&byte| byte == b'.')),
            Predefined::TagPrefix => self.array(dots().chain([tag.len()]).map(|end| &tag[..end])),
            Predefined::TagSuffix => self.array([tag].into_iter().chain(dots().map(|dot| &tag[dot + 1..]))),
        }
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
        let arguments = self.arena.alloc_slice_fill_copy(site.arguments.len(), Object::Nil);
        for (argument, node) in arguments.iter_mut().zip(&site.arguments) {
            *argument = self.evaluate(node)?;
        }
        let run = site.dispatch.choose(this).ok_or_else(|| {
            Fault::Raised(format!("the method `{}` is undefined or not supported for {}", site.name, this.class()))
        })?;
        run(&Call { machine: self, site, this, arguments })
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
        self.evaluate(&block.body)
    }
}
