//! The tables that methods are listed in, and one call as it runs.

use std::ops::RangeInclusive;

use crate::ruby::expression::class::{Class, ClassSet};
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::{IntoObject, Object};
use crate::ruby::expression::tree::{CallSite, Node};

pub(super) type MethodFn = for<'a> fn(&Call<'a>) -> Outcome<Object<'a>>;
/// Is given the receiver and the arguments as they are written, and says why they are not supported.
type LoadCheck = fn(&Node, &[Node]) -> Result<(), String>;

/// No upper limit.
pub(super) const MANY: usize = usize::MAX;

pub(super) struct Table {
    pub receivers: ClassSet,
    pub rows: &'static [Row],
}

/// A table for these classes and their descendants.
pub(super) const fn methods(classes: &[Class], rows: &'static [Row]) -> Table {
    Table { receivers: ClassSet::under(classes), rows }
}

/// A table of functions, whose receiver is nil.
pub(super) const fn functions(rows: &'static [Row]) -> Table {
    methods(&[Class::Nil], rows)
}

pub(super) struct Row {
    /// A name and its aliases, separated by spaces. A function's name includes its constant: `Time.now`, `ENV.[]`.
    pub names: &'static str,
    pub arguments: RangeInclusive<usize>,
    pub keywords: Keywords,
    pub run: MethodFn,
    pub without_block: bool,
    pub with_block: bool,
    pub mutates: bool,
    pub varies: bool,
    pub opens_a_path: bool,
    pub is_gap: bool,
    pub gives: Option<Class>,
    pub check: Option<LoadCheck>,
}

/// What `name: value` means at the end of the arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keywords {
    /// It is refused, since Ruby may have such an option.
    None,
    /// It is a hash like any other.
    AsHash,
    /// It is one of these options, which are separated by spaces.
    Options(&'static str),
}

/// A method that takes no block.
pub(super) const fn row(names: &'static str, arguments: RangeInclusive<usize>, run: MethodFn) -> Row {
    Row {
        names,
        arguments,
        keywords: Keywords::None,
        run,
        without_block: true,
        with_block: false,
        mutates: false,
        varies: false,
        opens_a_path: false,
        is_gap: false,
        gives: None,
        check: None,
    }
}

/// Methods that the class has in Ruby but not here, though other classes have them here. A call is refused at load if
/// the receiver's class is known by then. No class that a field can have may have a gap.
pub(super) const fn gap(names: &'static str) -> Row {
    let unsupported = row(names, 0..=MANY, |_| Err(Fault::Limit("the method is not supported for this class")));
    Row { is_gap: true, ..unsupported.may_take_block() }
}

impl Row {
    pub const fn needs_block(self) -> Self {
        Self { without_block: false, with_block: true, ..self }
    }

    pub const fn may_take_block(self) -> Self {
        Self { with_block: true, ..self }
    }

    pub const fn with_options(self, names: &'static str) -> Self {
        Self { keywords: Keywords::Options(names), ..self }
    }

    pub const fn taking_a_hash(self) -> Self {
        Self { keywords: Keywords::AsHash, ..self }
    }

    /// Marks a method that changes a string, an array or a hash in place.
    pub const fn mutating(self) -> Self {
        Self { mutates: true, ..self }
    }

    /// Marks a function that may give another result for the same arguments.
    pub const fn varying(self) -> Self {
        Self { varies: true, ..self }
    }

    /// Marks a function whose first argument is a path, which a record must not choose. It varies with the file.
    pub const fn opening_a_path(self) -> Self {
        Self { opens_a_path: true, ..self.varying() }
    }

    /// Names the class of the result, which matters if that class has a `gap`.
    pub const fn giving(self, class: Class) -> Self {
        Self { gives: Some(class), ..self }
    }

    pub const fn checked_at_load(self, check: LoadCheck) -> Self {
        Self { check: Some(check), ..self }
    }
}

/// One call as it runs. For a function, `this` is nil.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub machine: &'a Machine<'a>,
    pub site: &'a CallSite,
    pub this: Object<'a>,
    pub arguments: &'a [Object<'a>],
    /// The values of the site's keywords.
    pub keywords: &'a [Object<'a>],
}

impl<'a> Call<'a> {
    /// The argument at this position, or nil.
    #[inline]
    pub(super) fn argument(&self, at: usize) -> Object<'a> {
        self.optional(at).into()
    }

    #[inline]
    pub(super) fn optional(&self, at: usize) -> Option<Object<'a>> {
        self.arguments.get(at).copied()
    }

    pub(super) fn option(&self, name: &str) -> Option<Object<'a>> {
        self.site.keywords.iter().rposition(|(known, _)| known == name).map(|at| self.keywords[at])
    }

    /// The same call with another receiver.
    pub(super) fn on(&self, this: Object<'a>) -> Self {
        Self { this, ..*self }
    }

    #[inline]
    pub(super) fn give(&self, value: impl IntoObject<'a>) -> Outcome<Object<'a>> {
        Ok(self.machine.object(value))
    }

    pub(super) fn has_block(&self) -> bool {
        self.site.block.is_some()
    }

    /// Runs the block. If the call has no block, returns the first value.
    pub(super) fn block(&self, values: &[Object<'a>]) -> Outcome<Object<'a>> {
        match &self.site.block {
            Some(block) => self.machine.run_block(block, values),
            None => Ok(values.first().copied().into()),
        }
    }
}
