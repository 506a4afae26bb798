//! The methods that code may call, in tables. To support another, add a row to the table of its class.

mod any;
mod array;
mod codec;
mod enumerable;
mod file;
mod format;
mod hash;
mod kernel;
mod number;
#[cfg(test)]
mod reference;
mod regex;
mod string;
mod text;
mod time;
mod uri;

use std::ops::RangeInclusive;

#[cfg(test)]
pub use self::reference::names;
pub use self::regex::MatchData;
pub use self::time::RubyTime;
use super::machine::{Machine, Outcome};
use super::object::Object;
use super::tree::CallSite;

type MethodFn = for<'a> fn(&Call<'a>) -> Outcome<Object<'a>>;

/// The first row that matches a call is used, so specific tables come before general ones.
const TABLES: &[Table] = &[
    string::METHODS,
    string::SYMBOL_METHODS,
    text::METHODS,
    text::CASE_METHODS,
    regex::STRING_METHODS,
    regex::METHODS,
    regex::MATCH_METHODS,
    number::INTEGER_METHODS,
    number::METHODS,
    array::METHODS,
    array::RANGE_METHODS,
    hash::METHODS,
    enumerable::METHODS,
    time::EVENT_TIME_METHODS,
    time::METHODS,
    file::METHODS,
    uri::METHODS,
    any::NIL_METHODS,
    any::LOGIC_METHODS,
    any::CLASS_METHODS,
    any::METHODS,
];

struct Table {
    receives: fn(Object<'_>) -> bool,
    rows: &'static [Row],
}

/// A table of functions, which have no receiver.
const fn functions(rows: &'static [Row]) -> Table {
    Table { receives: |_| true, rows }
}

struct Row {
    /// A name and its aliases, separated by spaces. A function's name includes its constant: `Time.now`, `ENV.[]`.
    names: &'static str,
    arguments: RangeInclusive<usize>,
    run: MethodFn,
    without_block: bool,
    with_block: bool,
    mutates: bool,
    varies: bool,
    opens_a_path: bool,
}

/// No upper limit.
const MANY: usize = usize::MAX;

/// A method that takes no block.
const fn row(names: &'static str, arguments: RangeInclusive<usize>, run: MethodFn) -> Row {
    Row {
        names,
        arguments,
        run,
        without_block: true,
        with_block: false,
        mutates: false,
        varies: false,
        opens_a_path: false,
    }
}

impl Row {
    const fn needs_block(self) -> Self {
        Self { without_block: false, with_block: true, ..self }
    }

    const fn may_take_block(self) -> Self {
        Self { with_block: true, ..self }
    }

    /// Marks a method that changes an array or a hash in place.
    const fn mutating(self) -> Self {
        Self { mutates: true, ..self }
    }

    /// Marks a function that may give another result for the same arguments.
    const fn varying(self) -> Self {
        Self { varies: true, ..self }
    }

    /// Marks a function whose first argument is a path, which a record must not choose. It varies with the file.
    const fn opening_a_path(self) -> Self {
        Self { opens_a_path: true, ..self.varying() }
    }
}

/// One call as it runs. For a function, `this` is nil.
pub struct Call<'a> {
    pub machine: &'a Machine<'a>,
    pub site: &'a CallSite,
    pub this: Object<'a>,
    pub arguments: &'a [Object<'a>],
}

impl<'a> Call<'a> {
    /// The argument at this position, or nil.
    fn argument(&self, at: usize) -> Object<'a> {
        self.optional(at).into()
    }

    fn optional(&self, at: usize) -> Option<Object<'a>> {
        self.arguments.get(at).copied()
    }

    fn has_block(&self) -> bool {
        self.site.block.is_some()
    }

    /// Runs the block. If the call has no block, returns the first value.
    fn block(&self, values: &[Object<'a>]) -> Outcome<Object<'a>> {
        match &self.site.block {
            Some(block) => self.machine.run_block(block, values),
            None => Ok(values.first().copied().into()),
        }
    }
}

/// The rows that one call may mean. The class of the receiver chooses among them when it runs.
#[derive(Clone)]
pub struct Dispatch(Vec<(&'static Table, MethodFn)>);

impl Dispatch {
    #[inline]
    pub fn choose(&self, this: Object<'_>) -> Option<MethodFn> {
        self.0.iter().find(|(table, _)| (table.receives)(this)).map(|&(_, run)| run)
    }
}

pub enum Unknown {
    Name,
    /// The name is known, but not with these arguments or this block.
    Form,
}

const FUNCTIONS: &[Table] = &[kernel::FUNCTIONS, time::FUNCTIONS, file::FUNCTIONS, codec::FUNCTIONS, uri::FUNCTIONS];

fn rows(tables: &'static [Table], name: &str) -> impl Iterator<Item = (&'static Table, &'static Row)> {
    let all = tables.iter().flat_map(|table| table.rows.iter().map(move |row| (table, row)));
    all.filter(move |(_, row)| row.names.split(' ').any(|known| known == name))
}

fn look_up(tables: &'static [Table], name: &str, arguments: usize, has_block: bool) -> Result<Dispatch, Unknown> {
    rows(tables, name).next().ok_or(Unknown::Name)?;
    let fitting: Vec<_> = rows(tables, name)
        .filter(|(_, row)| row.arguments.contains(&arguments))
        .filter(|(_, row)| if has_block { row.with_block } else { row.without_block })
        .map(|(table, row)| (table, row.run))
        .collect();
    if fitting.is_empty() { Err(Unknown::Form) } else { Ok(Dispatch(fitting)) }
}

pub fn method(name: &str, arguments: usize, has_block: bool) -> Result<Dispatch, Unknown> {
    look_up(TABLES, name, arguments, has_block)
}

pub fn function(name: &str, arguments: usize, has_block: bool) -> Result<Dispatch, Unknown> {
    look_up(FUNCTIONS, name, arguments, has_block)
}

pub fn mutates(name: &str) -> bool {
    rows(TABLES, name).any(|(_, row)| row.mutates)
}

pub fn is_function(name: &str) -> bool {
    rows(FUNCTIONS, name).next().is_some()
}

pub fn is_steady(name: &str) -> bool {
    rows(FUNCTIONS, name).all(|(_, row)| !row.varies)
}

pub fn opens_a_path(name: &str) -> bool {
    rows(FUNCTIONS, name).any(|(_, row)| row.opens_a_path)
}
