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
    origin: Origin,
}

/// How a value relates to those of `prepare_value`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    #[default]
    Other,
    /// It was made from such a value, so its items may be parts of that.
    Derived,
    /// It may be such a value, or a part of one.
    Prepared,
}

impl Known {
    pub fn of(class: Option<Class>) -> Self {
        Self { class, origin: Origin::Other }
    }
}

impl Grammar<'_> {
    pub(super) fn known(&self, node: &Node) -> Known {
        let class = match node {
            Node::Local(slot) => return self.slots[*slot],
            Node::Assign(_, value) => return self.known(value),
            Node::Prepared(value) => return Known { origin: Origin::Prepared, ..self.known(value) },
            Node::Call(site) => {
                let origin = match (self.known(&site.receiver).origin, &*site.name) {
                    (Origin::Other, _) => Origin::Other,
                    (_, "[]" | "fetch" | "dig" | "first" | "last" | "find" | "detect" | "min" | "max") => {
                        Origin::Prepared
                    }
                    (origin, "to_s" | "to_a" | "to_h" | "itself" | "tap" | "each") => origin,
                    _ => Origin::Derived,
                };
                return Known { class: site.gives, origin };
            }
            Node::Or(options) | Node::And(options) => return self.known_of_any(options.iter()),
            Node::Sequence(statements) => return self.known_of_any(statements.last().into_iter()),
            Node::Branches(branches, otherwise) => {
                return self.known_of_any(branches.iter().map(|(_, result)| result).chain([&**otherwise]));
            }
            Node::IpAddr(_) => Class::IpAddr,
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

    fn known_of_any<'n>(&self, nodes: impl Iterator<Item = &'n Node>) -> Known {
        Known { class: None, origin: nodes.map(|node| self.known(node).origin).max().unwrap_or_default() }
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
        let name = self.name_on_enumerator(at, &receiver, name, &arguments)?;
        let named = Named::method(name).ok_or_else(|| self.unsupported(at, format_args!("the method `{name}`")))?;
        let Known { class, origin } = self.known(&receiver);
        let site = self.call_site(at, named, receiver, name, arguments)?;
        if site.dispatch.mutates(class) && !keeps_utf8(&site) {
            // Nothing is carried from one record to the next, so such a change would be lost.
            if origin == Origin::Prepared {
                return Err(self.unsupported(at, "changing a value from `prepare_value`"));
            }
            self.traits.mutates = true;
        }
        Ok(Node::Call(Box::new(CallSite { skips_nil, ..site })))
    }

    /// An enumerator is an array here. Returns the method that does on that array what `name` does on the enumerator.
    fn name_on_enumerator<'n>(
        &self,
        at: &str,
        receiver: &Node,
        name: &'n str,
        arguments: &Args,
    ) -> ParseResult<&'n str> {
        /// A block with one parameter gets only the item from these, and not the pair of item and index.
        const SPREADING: &str = "map collect flat_map filter_map count any? all? none? one? take_while find_index";
        let source = match receiver {
            Node::Call(site) if site.block.is_none() => &*site.name,
            _ => "",
        };
        let parameters = arguments.block.as_ref().map(|block| block.parameters.len());
        match (source, name, parameters) {
            ("map" | "collect", "with_index" | "each_with_index", Some(_)) => Ok("with_index"),
            (_, "with_index", _) => Err(self.unsupported(at, "`with_index`, unless it follows `map` and has a block,")),
            ("each_with_index", _, Some(1)) if SPREADING.split(' ').any(|known| known == name) => {
                Err(self.unsupported(at, "a block with one parameter after `each_with_index`"))
            }
            _ => Ok(name),
        }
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
