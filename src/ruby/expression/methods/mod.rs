//! The methods that code may call, and how a call finds its method. To support another, add a row to the table of its
//! class. `tests/against_ruby.rs` then compares it with Ruby on every kind of receiver and argument.

mod any;
mod arithmetic;
mod array;
mod array_changes;
mod case;
mod char_set;
mod codec;
mod conversion;
mod date;
mod encoding;
mod enumerable;
mod file;
mod format;
mod hash;
mod ip_address;
mod json;
mod kernel;
mod network;
mod number;
mod range;
#[cfg(test)]
pub mod reference;
mod regex;
mod search;
mod sorting;
mod string;
mod string_changes;
mod substitution;
mod successor;
mod table;
mod text;
mod time;
mod time_parsing;
mod uri;

pub use self::date::RubyDate;
pub use self::file::OpenFile;
pub use self::ip_address::IpAddress;
pub use self::network::Addrinfo;
pub use self::regex::{write_match, write_regex};
pub use self::search::MatchData;
pub use self::table::{Call, Keywords};
use self::table::{MANY, Row, Table, functions, gap, methods, row};
pub use self::time::RubyTime;
use super::class::{Class, ClassSet};
use super::fault::{Fault, Outcome};
use super::object::Object;
use super::tree::Node;

/// The first row that matches a call is used, so specific tables come before general ones.
static METHODS: &[Table] = &[
    string::METHODS,
    string::SYMBOL_METHODS,
    text::METHODS,
    case::METHODS,
    char_set::METHODS,
    encoding::METHODS,
    encoding::ENCODING_METHODS,
    substitution::METHODS,
    string_changes::METHODS,
    regex::STRING_METHODS,
    regex::METHODS,
    regex::MATCH_METHODS,
    number::INTEGER_METHODS,
    number::FLOAT_METHODS,
    number::METHODS,
    array::METHODS,
    array_changes::METHODS,
    range::METHODS,
    hash::METHODS,
    file::METHODS,
    enumerable::METHODS,
    sorting::METHODS,
    time::EVENT_TIME_METHODS,
    time::METHODS,
    date::DATE_TIME_METHODS,
    date::METHODS,
    uri::METHODS,
    ip_address::METHODS,
    network::METHODS,
    any::NIL_METHODS,
    any::LOGIC_METHODS,
    any::NAME_METHODS,
    any::CLASS_METHODS,
    any::EXCEPTION_METHODS,
    any::KEY_ERROR_METHODS,
    any::NAME_ERROR_METHODS,
    any::COMPARABLE_METHODS,
    any::METHODS,
];

static FUNCTIONS: &[Table] = &[
    kernel::FUNCTIONS,
    conversion::FUNCTIONS,
    regex::FUNCTIONS,
    time::FUNCTIONS,
    time_parsing::FUNCTIONS,
    date::FUNCTIONS,
    file::FUNCTIONS,
    codec::FUNCTIONS,
    json::FUNCTIONS,
    uri::FUNCTIONS,
    ip_address::FUNCTIONS,
    network::FUNCTIONS,
];

/// All rows of one name.
pub struct Named(Vec<(ClassSet, &'static Row)>);

impl Named {
    pub fn method(name: &str) -> Option<Self> {
        Self::find(METHODS, name)
    }

    pub fn function(name: &str) -> Option<Self> {
        Self::find(FUNCTIONS, name)
    }

    fn find(tables: &'static [Table], name: &str) -> Option<Self> {
        let rows = tables.iter().flat_map(|table| table.rows.iter().map(|row| (table.receivers, row)));
        let rows: Vec<_> = rows.filter(|(_, row)| row.names.split(' ').any(|known| known == name)).collect();
        rows.iter().any(|(_, row)| !row.is_gap).then_some(Self(rows))
    }

    pub fn keywords(&self) -> Keywords {
        self.0
            .iter()
            .map(|(_, row)| row.keywords)
            .find(|&keywords| keywords != Keywords::None)
            .unwrap_or(Keywords::None)
    }

    /// `None` if no class has the method in this form.
    pub fn in_form(self, arguments: usize, has_block: bool) -> Option<Dispatch> {
        let fits = |(_, row): &(_, &Row)| {
            row.arguments.contains(&arguments) && if has_block { row.with_block } else { row.without_block }
        };
        let (rows, others): (Vec<_>, Vec<_>) = self.0.into_iter().partition(fits);
        let other_forms = others.into_iter().map(|(receivers, _)| receivers).collect();
        rows.iter().any(|(_, row)| !row.is_gap).then_some(Dispatch { rows, other_forms })
    }
}

/// The rows that one call may mean. The class of the receiver chooses among them when it runs.
#[derive(Clone)]
pub struct Dispatch {
    rows: Vec<(ClassSet, &'static Row)>,
    /// The classes that have the method, but not with these arguments.
    other_forms: Vec<ClassSet>,
}

impl Dispatch {
    #[inline]
    fn choose(&self, class: Class) -> Option<&'static Row> {
        self.rows.iter().find(|(receivers, _)| receivers.contains(class)).map(|&(_, row)| row)
    }

    /// The rows that remain if the receiver's class is known.
    fn candidates(&self, class: Option<Class>) -> Vec<&'static Row> {
        match class.and_then(|class| self.choose(class)) {
            Some(row) => vec![row],
            None => self.rows.iter().map(|&(_, row)| row).filter(|row| !row.is_gap).collect(),
        }
    }

    pub fn is_gap_in(&self, class: Class) -> bool {
        self.choose(class).is_some_and(|row| row.is_gap)
    }

    pub fn gives(&self, class: Option<Class>) -> Option<Class> {
        self.candidates(class).into_iter().map(|row| row.gives).reduce(|a, b| a.filter(|_| a == b)).flatten()
    }

    pub fn mutates(&self, class: Option<Class>) -> bool {
        self.candidates(class).iter().any(|row| row.mutates)
    }

    pub fn varies(&self) -> bool {
        self.rows.iter().any(|(_, row)| row.varies)
    }

    pub fn opens_a_path(&self) -> bool {
        self.rows.iter().any(|(_, row)| row.opens_a_path)
    }

    pub fn check(&self, class: Option<Class>, receiver: &Node, arguments: &[Node]) -> Result<(), String> {
        self.candidates(class).iter().filter_map(|row| row.check).try_for_each(|check| check(receiver, arguments))
    }

    #[inline]
    pub fn run<'a>(&self, call: &Call<'a>) -> Outcome<Object<'a>> {
        match self.choose(call.this.class()) {
            Some(row) if row.mutates && call.this.is_frozen() => {
                Err(Class::FrozenError.with(format_args!("can't modify frozen {}", call.this.class().name())))
            }
            Some(row) => (row.run)(call),
            None => self.run_on_converted(call),
        }
    }

    /// An EventTime passes other calls on to its seconds. Where Ruby then finds no method, it and the dates have those
    /// of Time.
    #[cold]
    fn run_on_converted<'a>(&self, call: &Call<'a>) -> Outcome<Object<'a>> {
        let converted = match call.this {
            Object::EventTime(_) if self.choose(Class::Integer).is_some() => call.this.coerced(),
            Object::EventTime(time) => call.machine.object(RubyTime::local(time)),
            Object::Date(date) => call.machine.object(date.at_own_offset()),
            this => this,
        };
        self.choose(converted.class()).map_or_else(|| Err(self.undefined(call)), |row| (row.run)(&call.on(converted)))
    }

    fn undefined(&self, call: &Call<'_>) -> Fault {
        let class = call.this.class();
        let name = &call.site.name;
        if self.other_forms.iter().any(|receivers| receivers.contains(class)) {
            return Class::ArgumentError
                .with(format_args!("wrong number of arguments for `{name}' of {}", class.name()));
        }
        let shown = if call.this.is_nil() { "nil:" } else { "" };
        Class::NoMethodError.with(format_args!("undefined method `{name}' for {shown}{}", class.name()))
    }
}
