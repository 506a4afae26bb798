//! Finds the rows that a call may mean, and refuses the call if it could not give Ruby's result.

use std::cell::OnceCell;

use super::calls::Args;
use super::{Grammar, ParseResult, Scope};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::methods::{Dispatch, Keywords, Named};
use crate::ruby::expression::tree::{Assignee, CallSite, Node, Predefined};

/// What is known at load about a value.
#[derive(Clone, Copy, Default)]
pub struct Known {
    class: Option<Class>,
    /// The value was set by `prepare_value`, or is part of such a value.
    is_prepared: bool,
}

impl Known {
    pub fn of(class: Option<Class>) -> Self {
        Self { class, is_prepared: false }
    }
}

impl Grammar<'_> {
    pub(super) fn known(&self, node: &Node) -> Known {
        let class = match node {
            Node::Local(slot) => return self.slots[*slot],
            Node::Assign(_, value) => return self.known(value),
            Node::Packed(_) => return Known { class: None, is_prepared: true },
            Node::Call(site) => {
                let gives_a_part = matches!(&*site.name, "[]" | "fetch" | "dig" | "first" | "last");
                return Known {
                    class: site.gives,
                    is_prepared: gives_a_part && self.known(&site.receiver).is_prepared,
                };
            }
            Node::Str(_) | Node::Interpolation(_) | Node::Predefined(Predefined::Tag | Predefined::Hostname) => {
                Class::String
            }
            Node::Regex(_) | Node::ComputedRegex(..) => Class::Regexp,
            Node::Range { .. } => Class::Range,
            Node::Class(_) => Class::OfClasses,
            Node::Encoding(_) => Class::Encoding,
            _ => return Known::default(),
        };
        Known::of(Some(class))
    }

    /// A variable that gets several values may hold any of them, so only what they have in common stays known.
    pub(super) fn assign(&mut self, slot: usize, value: Node) -> Node {
        let new = self.known(&value);
        let is_first = !std::mem::replace(&mut self.is_assigned[slot], true);
        let old = self.slots[slot];
        self.slots[slot] = Known { class: new.class.filter(|_| is_first || old.class == new.class), ..new };
        Node::Assign(Assignee::Slot(slot), Box::new(value))
    }

    pub(super) fn function_call(&mut self, at: &str, name: &str, arguments: Args) -> ParseResult {
        let named = Named::function(name).ok_or_else(|| self.unsupported(at, format_args!("`{name}`")))?;
        let site = self.call_site(at, named, Node::Nil, name, arguments)?;
        if matches!(self.scope, Scope::Record(_))
            && site.dispatch.opens_a_path()
            && !matches!(site.arguments.first(), Some(Node::Str(_)))
        {
            return Err(self.unsupported(at, format_args!("`{name}` of a path that is computed for each record")));
        }
        self.traits.varies |= site.dispatch.varies();
        Ok(Node::Call(Box::new(site)))
    }

    pub(super) fn operator(&mut self, at: &str, receiver: Node, name: &str, values: Vec<Node>) -> ParseResult {
        self.method(at, receiver, name, Args::of(values), false)
    }

    pub(super) fn method(
        &mut self,
        at: &str,
        receiver: Node,
        name: &str,
        mut arguments: Args,
        skips_nil: bool,
    ) -> ParseResult {
        if let ("inject" | "reduce", Some(Node::Symbol(symbol)), None) =
            (name, arguments.values.last(), &arguments.block)
        {
            arguments.block = Some(self.symbol_block(at, name, &String::from_utf8_lossy(symbol))?);
            arguments.values.pop();
        }
        // An enumerator is an array here, which `with_index` can only map.
        if name == "with_index"
            && !matches!(&receiver, Node::Call(site) if matches!(&*site.name, "map" | "collect") && site.block.is_none())
        {
            return Err(self.unsupported(at, "`with_index` that does not follow `map`"));
        }
        let named = Named::method(name).ok_or_else(|| self.unsupported(at, format_args!("the method `{name}`")))?;
        let Known { class, is_prepared } = self.known(&receiver);
        let site = self.call_site(at, named, receiver, name, arguments)?;
        if site.dispatch.mutates(class) && !keeps_utf8(&site) {
            // Nothing is carried from one record to the next, so such a change would be lost.
            if is_prepared {
                return Err(self.unsupported(at, "changing a value from `prepare_value`"));
            }
            self.traits.mutates = true;
        }
        Ok(Node::Call(Box::new(CallSite { skips_nil, ..site })))
    }

    fn call_site(
        &self,
        at: &str,
        named: Named,
        receiver: Node,
        name: &str,
        mut arguments: Args,
    ) -> ParseResult<CallSite> {
        let keywords = self.take_keywords(at, name, named.keywords(), &mut arguments)?;
        let Args { values: arguments, block, .. } = arguments;
        let dispatch: Dispatch = named.in_form(arguments.len(), block.is_some()).ok_or_else(|| {
            let block = if block.is_some() { "a" } else { "no" };
            self.unsupported(at, format_args!("`{name}` with {} argument(s) and {block} block", arguments.len()))
        })?;
        let class = self.known(&receiver).class;
        if let Some(class) = class.filter(|&class| dispatch.is_gap_in(class)) {
            return Err(self.unsupported(at, format_args!("the method `{name}` of {}", class.name())));
        }
        dispatch.check(class, &receiver, &arguments).map_err(|reason| self.refuse(at, reason))?;
        Ok(CallSite {
            name: name.into(),
            gives: dispatch.gives(class),
            dispatch,
            receiver,
            arguments,
            keywords,
            block,
            skips_nil: false,
            time_format: OnceCell::new(),
        })
    }

    /// Takes a hash of options off the end of the arguments.
    fn take_keywords(
        &self,
        at: &str,
        name: &str,
        accepted: Keywords,
        arguments: &mut Args,
    ) -> ParseResult<Vec<(String, Node)>> {
        let Some(Node::Hash(pairs)) = arguments.values.last() else { return Ok(Vec::new()) };
        let keyword = |(key, value): &(Node, Node)| match key {
            Node::Symbol(key) => Some((String::from_utf8_lossy(key).into_owned(), value.clone())),
            _ => None,
        };
        let options = match accepted {
            _ if pairs.is_empty() => return Ok(Vec::new()),
            Keywords::Options(options) => options,
            Keywords::None if arguments.ends_in_pairs => "",
            Keywords::None | Keywords::AsHash => return Ok(Vec::new()),
        };
        let Some(keywords) = pairs.iter().map(keyword).collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
        if let Some((unknown, _)) = keywords.iter().find(|(key, _)| !options.split(' ').any(|option| option == key)) {
            return Err(self.unsupported(at, format_args!("the option `{unknown}:` of `{name}`")));
        }
        arguments.values.pop();
        Ok(keywords)
    }
}

/// Whether the call is `force_encoding("UTF-8")`. That changes no string of a record, so the record need not be decoded.
fn keeps_utf8(site: &CallSite) -> bool {
    site.name == "force_encoding"
        && match &site.arguments[..] {
            [Node::Str(name)] => name.eq_ignore_ascii_case(b"UTF-8"),
            [Node::Encoding(encoding)] => *encoding == crate::text::Encoding::UTF_8,
            _ => false,
        }
}
