//! Variables, constants and the names that Fluentd defines.

use nom::branch::alt;
use nom::bytes::complete::tag;
use nom::character::complete::{char, one_of, u8 as small_number};
use nom::combinator::{recognize, verify};
use nom::multi::many0_count;
use nom::sequence::preceded;

use super::calls::Args;
use super::operators::assignment;
use super::{Grammar, ParseResult, Scope, method_name, word};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::methods::Named;
use crate::ruby::expression::tree::{Node, Predefined};
use crate::text::Encoding;

/// Names that Ruby defines, which are therefore never read as a field of the record.
const RESERVED: &str = "_1 _2 __FILE__ __dir__ __method__ abort binding caller eval exec exit fork gets it lambda loop \
    open print proc puts sleep spawn srand system use_default use_nil worker_id";

impl<'s> Grammar<'s> {
    /// A variable such as `$1`, `$~` or `@name`.
    pub(super) fn sigil_variable(&mut self) -> ParseResult<Option<Node>> {
        let at = self.rest;
        if let Some(number) = self.take(preceded(char('$'), verify(small_number, |number| *number > 0))) {
            return self.last_match(at, Node::Int(number.into())).map(Some);
        }
        if let Some(sign) = self.take(preceded(char('$'), one_of("~&`'!"))) {
            let part = match sign {
                '~' => return Ok(Some(Node::LastMatch)),
                '!' => return Ok(Some(self.rescued.map_or(Node::Nil, Node::Local))),
                '&' => "to_s",
                '`' => "pre_match",
                _ => "post_match",
            };
            return self.method(at, Node::LastMatch, part, Args::default(), true).map(Some);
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
        self.method(at, Node::LastMatch, "[]", Args::of(vec![group]), true)
    }

    pub(super) fn name(&mut self, at: &str, name: &str) -> ParseResult {
        if let Some(operator) = self.take(assignment) {
            let current = self.known_name(name).unwrap_or(Node::Nil);
            let slot = self.variable_or_declare(name)?;
            let value = self.assigned_value(operator, current)?;
            return Ok(self.assign(slot, value));
        }
        if !self.rest.starts_with('(') {
            if let Some(node) = self.known_name(name) {
                return Ok(node);
            }
            if matches!(self.scope, Scope::Record(_))
                && Named::function(name).is_none()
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

    /// A class or another constant as a value, or a function such as `Time.now` or `ENV[…]`.
    pub(super) fn constant(&mut self, at: &'s str) -> ParseResult {
        let path = self.constant_path(at);
        if let Some(value) = constant_value(path) {
            return Ok(value);
        }
        if self.take(char('[')).is_some() {
            let keys = self.list("]", "[]")?;
            return self.function_call(at, &format!("{path}.[]"), keys);
        }
        if let Some(name) = self.take(preceded(alt((tag("."), tag("::"))), method_name)) {
            return self.function(at, &format!("{path}.{name}"));
        }
        self.class(at, path).map(Node::Class)
    }

    /// Reads on after the first word of a constant, which starts at `at`.
    pub(super) fn constant_path(&mut self, at: &'s str) -> &'s str {
        self.take(many0_count((tag("::"), verify(word, |name: &str| name.starts_with(char::is_uppercase)))));
        &at[..at.len() - self.rest.len()]
    }

    pub(super) fn class(&self, at: &str, path: &str) -> ParseResult<Class> {
        Class::named(path).ok_or_else(|| self.unsupported(at, format_args!("`{path}`")))
    }
}

fn constant_value(path: &str) -> Option<Node> {
    match path {
        "Socket::AF_INET" => Some(Node::Int(libc::AF_INET.into())),
        "Socket::AF_INET6" => Some(Node::Int(libc::AF_INET6.into())),
        _ => path.strip_prefix("Encoding::").and_then(Encoding::constant).map(Node::Encoding),
    }
}
