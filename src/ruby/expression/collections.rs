//! Arrays and hashes. A collection from a record stays msgpack until it is needed, and then one level is decoded.

use std::cell::{Cell, RefCell, RefMut};

use bumpalo::collections::Vec as ArenaVec;
use twox_hash::XxHash3_64;

use super::exact::BigInteger;
use super::fault::{Fault, Outcome};
use super::machine::{Machine, STEP};
use super::object::{IntoObject, Object};
use crate::event::{EventTime, Raw, Record, Value, decode, position};

pub type Pair<'a> = (Object<'a>, Object<'a>);

/// A hash with more keys gets an index.
const MAX_LINEAR_SEARCH: usize = 16;

pub struct List<'a> {
    packed: Cell<Option<Raw<'a>>>,
    items: RefCell<ArenaVec<'a, Object<'a>>>,
    pub is_frozen: Cell<bool>,
}

pub struct Dict<'a> {
    packed: Cell<Option<Raw<'a>>>,
    pairs: RefCell<ArenaVec<'a, Pair<'a>>>,
    /// Open addressing over `pairs`, by position plus one. Empty until a search needs it.
    index: RefCell<ArenaVec<'a, u32>>,
    /// What `[]` gives for a missing key, as `Hash.new(0)` sets it.
    pub default: Cell<Option<&'a Object<'a>>>,
    pub is_frozen: Cell<bool>,
}

fn children(packed: Raw<'_>) -> usize {
    decode::head(packed.bytes()).map_or(0, |head| head.children)
}

impl<'a> Machine<'a> {
    #[inline]
    pub(super) fn unpack(&self, raw: Raw<'a>) -> Object<'a> {
        match raw.value() {
            Value::Nil => Object::Nil,
            Value::Bool(value) => Object::Bool(value),
            Value::Int(number) => Object::Int(number.into()),
            Value::BigInt(number) => Object::Int(number.into()),
            Value::Float(number) => Object::Float(number),
            Value::Text(text) => self.object(text),
            Value::Array(_) => Object::Array(self.new_list(Some(raw))),
            Value::Map(_) => Object::Hash(self.new_dict(Some(raw))),
            value @ Value::Ext(..) => EventTime::from_value(value).map_or(Object::Ext(raw), Object::EventTime),
        }
    }

    pub(super) fn new_list(&self, packed: Option<Raw<'a>>) -> &'a List<'a> {
        self.arena.alloc(List {
            packed: packed.into(),
            items: ArenaVec::new_in(self.arena).into(),
            is_frozen: false.into(),
        })
    }

    pub(super) fn new_dict(&self, packed: Option<Raw<'a>>) -> &'a Dict<'a> {
        let pairs = ArenaVec::new_in(self.arena).into();
        self.arena.alloc(Dict {
            packed: packed.into(),
            pairs,
            index: ArenaVec::new_in(self.arena).into(),
            default: None.into(),
            is_frozen: false.into(),
        })
    }

    pub(super) fn try_array(&self, items: impl IntoIterator<Item = Outcome<Object<'a>>>) -> Outcome<Object<'a>> {
        let list = self.new_list(None);
        self.spend(2 * STEP)?;
        items.into_iter().try_for_each(|item| list.push(self, item?))?;
        Ok(Object::Array(list))
    }

    pub(super) fn array(&self, items: impl IntoIterator<Item: IntoObject<'a>>) -> Outcome<Object<'a>> {
        self.try_array(items.into_iter().map(|item| Ok(self.object(item))))
    }

    pub(super) fn hash(&self, pairs: impl IntoIterator<Item = Outcome<Pair<'a>>>) -> Outcome<Object<'a>> {
        let dict = self.new_dict(None);
        self.spend(3 * STEP)?;
        pairs.into_iter().try_for_each(|pair| pair.and_then(|(key, value)| dict.set(self, key, value)))?;
        Ok(Object::Hash(dict))
    }
}

impl<'a> List<'a> {
    pub fn packed(&self) -> Option<Raw<'a>> {
        self.packed.get()
    }

    pub fn len(&self) -> usize {
        self.packed().map_or_else(|| self.items.borrow().len(), children)
    }

    /// Borrows the items mutably. No other method may be called until the borrow ends.
    pub fn open(&self, machine: &Machine<'a>) -> Outcome<RefMut<'_, ArenaVec<'a, Object<'a>>>> {
        let mut items = self.items.borrow_mut();
        if let Some(Value::Array(packed)) = self.packed().map(Raw::value) {
            machine.spend(packed.len() * 3 * STEP)?;
            items.reserve(packed.len());
            items.extend(packed.iter().map(|item| machine.unpack(item)));
            self.packed.set(None);
        }
        Ok(items)
    }

    /// Visits the items by index, so that it sees the changes that a block makes on the way, as Ruby does.
    pub fn iter(&self, machine: &Machine<'a>) -> Outcome<impl Iterator<Item = Object<'a>> + use<'_, 'a>> {
        machine.spend(self.open(machine)?.len() * STEP)?;
        Ok((0..).map_while(|at| self.items.borrow().get(at).copied()))
    }

    /// A copy of the items.
    pub fn items(&self, machine: &Machine<'a>) -> Outcome<&'a [Object<'a>]> {
        machine.spend(self.len() * STEP)?;
        Ok(machine.arena.alloc_slice_copy(&self.open(machine)?))
    }

    /// A negative index counts from the end.
    pub fn get(&self, machine: &Machine<'a>, index: i64) -> Outcome<Option<Object<'a>>> {
        let items = self.open(machine)?;
        Ok(position(index, items.len()).and_then(|at| items.get(at).copied()))
    }

    pub fn push(&self, machine: &Machine<'a>, item: Object<'a>) -> Outcome<()> {
        machine.spend(2 * STEP)?;
        self.open(machine)?.push(item);
        Ok(())
    }
}

impl<'a> Dict<'a> {
    pub fn packed(&self) -> Option<Raw<'a>> {
        self.packed.get()
    }

    pub fn len(&self) -> usize {
        self.packed().map_or_else(|| self.pairs.borrow().len(), |packed| children(packed) / 2)
    }

    fn open(&self, machine: &Machine<'a>) -> Outcome<()> {
        if let Some(packed) = self.packed() {
            machine.spend(children(packed) * 3 * STEP)?;
            let fields = Record::new(packed.bytes()).fields();
            let mut pairs = self.pairs.borrow_mut();
            pairs.reserve(children(packed) / 2);
            pairs.extend(fields.map(|(key, value)| (machine.unpack(key).frozen(), machine.unpack(value))));
            self.packed.set(None);
        }
        Ok(())
    }

    /// A copy of the pairs, so that a block may change the hash during an iteration.
    pub fn pairs(&self, machine: &Machine<'a>) -> Outcome<&'a [Pair<'a>]> {
        self.open(machine)?;
        machine.spend(self.len() * 2 * STEP)?;
        Ok(machine.arena.alloc_slice_copy(&self.pairs.borrow()))
    }

    /// The msgpack to search, if there is no need to decode it. A value that may be changed must be the same object
    /// each time it is looked up.
    #[inline]
    fn searchable(&self, machine: &Machine<'a>) -> Option<Raw<'a>> {
        self.packed().filter(|&packed| !machine.may_mutate && children(packed) <= 8 * MAX_LINEAR_SEARCH)
    }

    /// Like `get`, for a key that is a string.
    #[inline]
    pub fn field(&self, machine: &Machine<'a>, name: &'a [u8]) -> Outcome<Option<Object<'a>>> {
        let Some(packed) = self.searchable(machine) else { return self.get(machine, machine.object(name)) };
        machine.spend(STEP + packed.bytes().len() / 64)?;
        Ok(Record::new(packed.bytes()).get(name).map(|value| machine.unpack(value)))
    }

    pub fn get(&self, machine: &Machine<'a>, key: Object<'a>) -> Outcome<Option<Object<'a>>> {
        if let (Object::Str(name), Some(_)) = (key, self.searchable(machine)) {
            return self.field(machine, name.text().bytes);
        }
        Ok(self.find(machine, key)?.map(|at| self.pairs.borrow()[at].1))
    }

    /// Ruby's `[]`.
    #[inline]
    pub fn get_or_default(&self, machine: &Machine<'a>, key: Object<'a>) -> Outcome<Object<'a>> {
        Ok(self.get(machine, key)?.or_else(|| self.default.get().copied()).into())
    }

    pub fn set(&self, machine: &Machine<'a>, key: Object<'a>, value: Object<'a>) -> Outcome<()> {
        if let Some(at) = self.find(machine, key)? {
            self.pairs.borrow_mut()[at].1 = value;
            return Ok(());
        }
        machine.spend(5 * STEP)?;
        // A key keeps its text, whatever happens to the string that it was made from.
        let key = match key {
            Object::Str(string) if !key.is_frozen() => machine.object(string.text()).frozen(),
            _ => key,
        };
        self.pairs.borrow_mut().push((key, value));
        let mut index = self.index.borrow_mut();
        if index.len() >= 2 * self.len() {
            enter(&mut index, key, self.len() - 1)
        } else {
            index.clear()
        }
        Ok(())
    }

    pub fn clear(&self) {
        self.packed.set(None);
        self.pairs.borrow_mut().clear();
        self.index.borrow_mut().clear();
    }

    pub fn remove(&self, machine: &Machine<'a>, key: Object<'a>) -> Outcome<Option<Object<'a>>> {
        let Some(at) = self.find(machine, key)? else { return Ok(None) };
        machine.spend(self.len())?;
        self.index.borrow_mut().clear();
        Ok(Some(self.pairs.borrow_mut().remove(at).1))
    }

    fn find(&self, machine: &Machine<'a>, key: Object<'a>) -> Outcome<Option<usize>> {
        self.open(machine)?;
        if let Object::Hash(_) | Object::Array(_) | Object::Range(_) = key {
            // Comparing such keys looks up keys in turn, perhaps in this very hash.
            if machine.is_comparing_keys.replace(true) {
                return Err(Fault::Limit("a key holds a hash whose keys are containers too"));
            }
            let found = self.search(machine, key, 0..self.len());
            machine.is_comparing_keys.set(false);
            return found;
        }
        if self.len() <= MAX_LINEAR_SEARCH {
            return self.search(machine, key, 0..self.len());
        }
        if self.index.borrow().is_empty() {
            machine.spend(self.len() * STEP)?;
            let mut index = self.index.borrow_mut();
            index.resize((4 * self.len()).next_power_of_two(), 0);
            self.pairs.borrow().iter().enumerate().for_each(|(at, &(key, _))| enter(&mut index, key, at));
        }
        let index = self.index.borrow();
        let entries = probes(key, index.len()).map(|slot| index[slot] as usize);
        self.search(machine, key, entries.map_while(|entry| entry.checked_sub(1)))
    }

    fn search(
        &self,
        machine: &Machine<'a>,
        key: Object<'a>,
        at: impl Iterator<Item = usize>,
    ) -> Outcome<Option<usize>> {
        for at in at {
            let candidate = self.pairs.borrow()[at].0;
            machine.spend(1)?;
            if machine.same(key, candidate)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }
}

fn probes(key: Object<'_>, size: usize) -> impl Iterator<Item = usize> {
    let hash = match key {
        Object::Str(string) => XxHash3_64::oneshot(string.text().bytes),
        Object::Symbol(bytes) | Object::BigInt(BigInteger(bytes)) => XxHash3_64::oneshot(bytes),
        Object::Int(number) => XxHash3_64::oneshot(&number.to_le_bytes()),
        Object::Float(number) => XxHash3_64::oneshot(&number.to_le_bytes()),
        Object::Time(moment) => XxHash3_64::oneshot(&moment.get().time.seconds().to_le_bytes()),
        _ => 0,
    };
    (0..size).map(move |step| (hash as usize).wrapping_add(step) & (size - 1))
}

fn enter(index: &mut [u32], key: Object<'_>, at: usize) {
    if !matches!(key, Object::Hash(_) | Object::Array(_) | Object::Range(_))
        && let Some(slot) = probes(key, index.len()).find(|&slot| index[slot] == 0)
    {
        index[slot] = at as u32 + 1;
    }
}
