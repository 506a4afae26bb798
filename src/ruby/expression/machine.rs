//! The interpreter's state for one event: its memory and its budget.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::LazyLock;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::collections::Dict;
use super::fault::{Fault, Outcome};
use super::methods::RubyTime;
use super::object::{IntoObject, Object};
use super::regex_cache::RegexCache;
use super::tree::{Expression, Predefined};
use crate::event::{Event, EventTime, Raw};

/// The budget for one event. Creating a byte costs 1 and reading a byte costs 1/8, so this bounds memory too.
const BUDGET: usize = 256 << 20;
/// The cost of a node or an item, which is the size of an object.
pub const STEP: usize = 32;
/// Memory beyond this is freed after the event that needed it.
pub const MAX_RETAINED_BYTES: usize = 1 << 20;

pub static HOSTNAME: LazyLock<Vec<u8>> = LazyLock::new(|| hostname::get().unwrap_or_default().into_encoded_bytes());

type Shell<'a> = &'a dyn Fn(&str) -> Result<String, String>;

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
    regexes: RegexCache,
}

/// A workspace holds nothing that changes a result, so its clone is empty.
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
        self.machine(tag, (event.time, time_as), event.record.raw(), may_mutate, None)
    }

    pub(super) fn at_load<'a>(&'a mut self, shell: Option<Shell<'a>>) -> &'a Machine<'a> {
        self.machine("", (EventTime::default(), TimeAs::Time), Raw::new(&[0x80]), true, shell)
    }

    #[inline]
    fn machine<'a>(
        &'a mut self,
        tag: &'a str,
        time: (EventTime, TimeAs),
        packed_record: Raw<'a>,
        may_mutate: bool,
        shell: Option<Shell<'a>>,
    ) -> &'a Machine<'a> {
        if self.arena.allocated_bytes() > MAX_RETAINED_BYTES {
            self.arena = Bump::new();
            self.buffers.take();
        }
        self.arena.reset();
        self.regexes.trim();
        let arena = &self.arena;
        arena.alloc(Machine {
            arena,
            buffers: &self.buffers,
            regexes: &self.regexes,
            budget: BUDGET.into(),
            tag,
            time,
            packed_record,
            record: OnceCell::new(),
            predefined: Default::default(),
            may_mutate,
            shell,
            locals: ArenaVec::new_in(arena).into(),
            last_match: Object::Nil.into(),
            returned: Object::Nil.into(),
            is_comparing_keys: false.into(),
        })
    }
}

/// Like every object, the machine lives in the arena and is never dropped.
pub struct Machine<'a> {
    pub(super) arena: &'a Bump,
    pub(super) buffers: &'a RefCell<Vec<Vec<u8>>>,
    pub(super) regexes: &'a RegexCache,
    budget: Cell<usize>,
    tag: &'a str,
    time: (EventTime, TimeAs),
    packed_record: Raw<'a>,
    record: OnceCell<&'a Dict<'a>>,
    /// Each of Fluentd's names is one object for the whole event, so that a change to it lasts.
    predefined: [Cell<Option<&'a Object<'a>>>; Predefined::COUNT],
    pub(super) may_mutate: bool,
    pub(super) shell: Option<Shell<'a>>,
    pub(super) locals: RefCell<ArenaVec<'a, Object<'a>>>,
    pub(super) last_match: Cell<Object<'a>>,
    /// The value of the `return` or `next` that is under way.
    pub(super) returned: Cell<Object<'a>>,
    pub(super) is_comparing_keys: Cell<bool>,
}

/// An object that is not written yet, so it shows the changes that later expressions make to it.
#[derive(Clone, Copy)]
pub struct Evaluated<'a>(Object<'a>);

impl<'a> Machine<'a> {
    #[inline]
    pub fn result_of(&'a self, expression: &'a Expression) -> Outcome<Evaluated<'a>> {
        self.run(expression).map(Evaluated)
    }

    /// Appends the result as msgpack. If it is a time, which is written as text, returns that as well.
    #[inline]
    pub fn write(&self, Evaluated(result): Evaluated<'a>, out: &mut Vec<u8>) -> Outcome<Option<EventTime>> {
        self.encode(result, out)?;
        Ok(match result {
            Object::Time(time) => Some(time.get().time),
            Object::EventTime(time) => Some(time),
            Object::Date(date) => Some(date.instant()),
            _ => None,
        })
    }

    pub fn text_of(&'a self, expression: &'a Expression) -> Outcome<&'a [u8]> {
        self.for_record(self.to_s(self.run(expression)?)?)
    }

    /// Stores the result in the record, where later expressions see it.
    pub fn set_field(&'a self, name: &'a [u8], expression: &'a Expression) -> Outcome<()> {
        self.record().set(self, self.object(name).frozen(), self.run(expression)?)
    }

    /// A copy of the record's top level, which shares the strings, arrays and hashes below it.
    pub fn snapshot(&self) -> Outcome<Evaluated<'a>> {
        self.hash(self.record().pairs(self)?.iter().copied().map(Ok)).map(Evaluated)
    }

    /// Appends the snapshot, or else the record, with the changes that expressions have made.
    pub fn write_record(&self, snapshot: Option<Evaluated<'a>>, out: &mut Vec<u8>) -> Outcome<()> {
        self.encode(snapshot.map_or_else(|| Object::Hash(self.record()), |snapshot| snapshot.0), out)
    }

    #[inline]
    pub(super) fn record(&self) -> &'a Dict<'a> {
        self.record.get_or_init(|| self.new_dict(Some(self.packed_record)))
    }

    pub(super) fn predefined(&self, name: Predefined) -> Outcome<Object<'a>> {
        let known = &self.predefined[name as usize];
        if let Some(&object) = known.get() {
            return Ok(object);
        }
        let tag = self.tag.trim_end_matches('.').as_bytes();
        let dots = || memchr::memchr_iter(b'.', tag);
        let object = match (name, self.time) {
            (Predefined::Record, _) => Object::Hash(self.record()),
            (Predefined::Time, (time, TimeAs::Time)) => self.object(RubyTime::local(time)),
            (Predefined::Time, (time, TimeAs::EventTime)) => Object::EventTime(time),
            (Predefined::Hostname, _) => self.object(HOSTNAME.as_slice()),
            (Predefined::Tag, _) => self.object(self.tag.as_bytes()),
            _ if tag.is_empty() => self.try_array([])?,
            (Predefined::TagParts, _) => self.array(tag.split(|&byte| byte == b'.'))?,
            (Predefined::TagPrefix, _) => self.array(dots().chain([tag.len()]).map(|end| &tag[..end]))?,
            (Predefined::TagSuffix, _) => self.array([tag].into_iter().chain(dots().map(|dot| &tag[dot + 1..])))?,
        };
        known.set(Some(self.arena.alloc(object)));
        Ok(object)
    }

    #[inline]
    pub(super) fn object(&self, value: impl IntoObject<'a>) -> Object<'a> {
        value.into_object(self)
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
}
