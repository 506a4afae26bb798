//! The `@` variables that `prepare_value` sets. Each event gets a fresh copy of their values.

use std::cell::RefCell;

use super::fault::Outcome;
use super::grammar::{Grammar, Scope};
use super::machine::STEP;
use super::object::{Object, inside};
use super::tree::Node;
use super::{ExpressionError, Machine, Workspace};

#[derive(Default)]
pub struct Prepared(pub(super) Vec<(String, Node)>);

impl Prepared {
    pub fn new(source: &str) -> Result<Self, ExpressionError> {
        let mut grammar = Grammar::new(source, Scope::Preparation);
        let mut workspace = Workspace::default();
        let expression = grammar.program()?;
        let machine = workspace.at_load(None);
        machine.run(&expression)?;
        let mut constants = Vec::new();
        for (name, slot) in grammar.variables.into_iter().filter(|(name, _)| name.starts_with('@')) {
            let value = machine.locals.borrow()[slot];
            let refusal =
                || format!("`{name}` can hold only what JSON can hold, symbols, regexes, ranges, encodings and IPAddr");
            let node = literal(machine, value, 0)?.ok_or_else(|| ExpressionError(refusal()))?;
            constants.push((name, node));
        }
        Ok(Self(constants))
    }

    pub(super) fn node(&self, name: &str) -> Option<Node> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, node)| Node::Prepared(Box::new(node.clone())))
    }
}

/// Code that gives the value, if there is any. What JSON can hold becomes msgpack, which is decoded only where it is used.
fn literal<'a>(machine: &Machine<'a>, value: Object<'a>, depth: usize) -> Outcome<Option<Node>> {
    machine.spend(8 * STEP)?;
    let literals = |values: &mut dyn Iterator<Item = Object<'a>>| {
        values.map(|value| literal(machine, value, inside(depth)?)).collect::<Outcome<Option<Vec<_>>>>()
    };
    let packed = || Ok(Some(Node::Packed(machine.build(|out| machine.encode(value, out))?.bytes()?.into())));
    let are_packed = |nodes: &[Node]| nodes.iter().all(|node| matches!(node, Node::Packed(_)));
    Ok(match value {
        Object::Nil | Object::Bool(_) | Object::Float(_) => return packed(),
        Object::Int(number) if i64::try_from(number).is_ok() => return packed(),
        Object::Str(string) if string.text().needs_no_conversion() => return packed(),
        Object::Int(number) => Some(Node::Int(number)),
        Object::Symbol(name) => Some(Node::Symbol(name.into())),
        Object::Encoding(encoding) => Some(Node::Encoding(encoding)),
        Object::IpAddr(address) => address.without_zone().map(Node::IpAddr),
        Object::Regex(pattern) => Some(Node::Regex(Box::new(RefCell::new(pattern.borrow().regex().matcher())))),
        Object::Range(range) => literals(&mut [range.start, range.end].into_iter())?
            .and_then(|ends| Some(Node::Range { ends: ends.try_into().ok()?, is_exclusive: range.is_exclusive })),
        Object::Array(list) => match literals(&mut list.iter(machine)?)? {
            Some(items) if are_packed(&items) => return packed(),
            items => items.map(Node::Array),
        },
        Object::Hash(dict) if dict.default.get().is_none() => {
            match literals(&mut dict.pairs(machine)?.iter().flat_map(|&(key, value)| [key, value]))? {
                Some(nodes) if are_packed(&nodes) => return packed(),
                nodes => nodes.map(|nodes| {
                    Node::Hash(nodes.as_chunks().0.iter().cloned().map(|[key, value]| (key, value)).collect())
                }),
            }
        }
        _ => None,
    })
}
