//! A parsed expression.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use ipnet::IpNet;

use super::class::Class;
use super::methods::Dispatch;
use crate::text::{Encoding, Flags, Matcher, Strftime};

pub type RegexCell = RefCell<Matcher>;

#[derive(Clone)]
pub struct Expression {
    pub(super) root: Node,
    /// Nothing recurses, so each local variable has one fixed slot.
    pub(super) slots: usize,
    pub traits: Traits,
}

/// What is known of an expression before it runs.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// Two events with the same tag may give different results.
    pub varies: bool,
    pub reads_record: bool,
    /// The expression may change a string, an array or a hash in place.
    pub mutates: bool,
}

impl Traits {
    pub fn and(self, other: Self) -> Self {
        Self {
            varies: self.varies || other.varies,
            reads_record: self.reads_record || other.reads_record,
            mutates: self.mutates || other.mutates,
        }
    }
}

#[derive(Clone)]
pub enum Node {
    Nil,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Vec<u8>),
    Symbol(Vec<u8>),
    Regex(Box<RegexCell>),
    /// A regex whose source has `#{…}` in it.
    ComputedRegex(Box<Node>, Flags),
    Class(Class),
    Encoding(Encoding),
    IpAddr(IpNet),
    /// A value that `prepare_value` has set.
    Prepared(Box<Node>),
    /// A constant in msgpack.
    Packed(Vec<u8>),
    Interpolation(Vec<Node>),
    Command(Box<Node>),
    Array(Vec<Node>),
    Hash(Vec<(Node, Node)>),
    Range {
        ends: Box<[Node; 2]>,
        is_exclusive: bool,
    },
    Predefined(Predefined),
    /// `record["name"]`
    Field(Vec<u8>),
    /// A field by its bare name, as in Fluentd 0.12. It must exist.
    BareField(String),
    Local(usize),
    Assign(Assignee, Box<Node>),
    LastMatch,
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
    /// Conditions with their results, and the result if none holds.
    Branches(Vec<(Node, Node)>, Box<Node>),
    Sequence(Vec<Node>),
    Rescue(Box<Node>, Vec<RescueClause>),
    Return(Box<Node>),
    Next(Box<Node>),
    Call(Box<CallSite>),
    /// An expression with local variables of its own.
    Nested(Box<Expression>),
}

#[derive(Clone)]
pub struct RescueClause {
    pub classes: Vec<Class>,
    /// The variable `$!`, which gets the exception.
    pub slot: usize,
    pub handler: Node,
}

/// The names that Fluentd defines.
#[derive(Clone, Copy)]
pub enum Predefined {
    Record,
    Time,
    Tag,
    TagParts,
    TagPrefix,
    TagSuffix,
    Hostname,
}

impl Predefined {
    pub const COUNT: usize = Self::Hostname as usize + 1;
}

/// The left side of an assignment: one variable, or several that destructure an array.
#[derive(Clone)]
pub enum Assignee {
    Slot(usize),
    Each(Vec<Assignee>),
}

#[derive(Clone)]
pub struct CallSite {
    pub name: String,
    pub dispatch: Dispatch,
    pub receiver: Node,
    pub arguments: Vec<Node>,
    pub keywords: Vec<(String, Node)>,
    pub block: Option<RubyBlock>,
    /// Written with `&.`.
    pub skips_nil: bool,
    /// The class of the result, if that is known at load.
    pub gives: Option<Class>,
    /// Caches the first `strftime` format that this call was given.
    pub time_format: OnceCell<(Vec<u8>, Strftime)>,
}

#[derive(Clone)]
pub struct RubyBlock {
    pub parameters: Vec<Assignee>,
    /// The block's own variables, which start as nil in each run.
    pub slots: Range<usize>,
    pub body: Node,
}
