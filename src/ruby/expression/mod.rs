//! The Ruby that configurations embed: `"#{…}"` at load, and `${…}` for each record.
//!
//! The `grammar` turns text into a `tree` and looks every method up in the tables of `methods`, so what is not
//! supported is refused before it runs. `evaluate` walks the tree on a `machine`, whose objects borrow from the record
//! or live in an arena that is reset for each event. All that it does is charged to one budget.
//! The simplest expressions skip all that, and run `direct`.

mod class;
mod collections;
mod compare;
mod direct;
mod evaluate;
mod exact;
mod fault;
mod grammar;
mod instant;
mod machine;
mod methods;
mod object;
mod output;
mod prepared;
mod regex_cache;
mod strings;
mod template;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::RefCell;

pub use self::direct::DirectExpression;
pub use self::fault::Fault;
use self::grammar::{Grammar, Scope};
pub use self::machine::{Evaluated, Machine, TimeAs, Workspace};
pub use self::prepared::Prepared;
pub use self::tree::{Expression, Traits};

/// Why an expression was refused, or failed at load.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ExpressionError(String);

impl From<Fault> for ExpressionError {
    fn from(fault: Fault) -> Self {
        Self(fault.to_string())
    }
}

/// The result of the code in `"#{…}"`.
#[derive(Debug, PartialEq, Eq)]
pub enum Loaded {
    Text(String),
    UseDefault,
    UseNil,
}

/// Runs the code between `#{` and `}`. `run_command` is given each command in backticks, and returns its output.
pub fn evaluate_in_worker(
    source: &str,
    worker: usize,
    run_command: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<Loaded, ExpressionError> {
    let mut grammar = Grammar::new(source, Scope::Load);
    grammar.worker = worker;
    let expression = grammar.program()?;
    let run_command = RefCell::new(run_command);
    let shell = |command: &str| run_command.borrow_mut()(command);
    let mut workspace = Workspace::default();
    match workspace.at_load(Some(&shell)).text_of(&expression) {
        Ok(text) => Ok(Loaded::Text(String::from_utf8_lossy(text).into())),
        Err(Fault::UseDefault) => Ok(Loaded::UseDefault),
        Err(Fault::UseNil) => Ok(Loaded::UseNil),
        Err(fault) => Err(fault.into()),
    }
}

/// The length of the code up to the `}` that closes an interpolation. Code that will be refused is measured by its
/// braces and quotes alone, so that the refusal can name the construct.
pub fn interpolation_length(text_after_the_opening_brace: &str) -> Option<usize> {
    let text = text_after_the_opening_brace;
    Grammar::new(text, Scope::Load).length_to_brace().or_else(|| {
        let mut depth = 0_usize;
        let mut quote = None;
        let mut bytes = text.bytes().enumerate();
        loop {
            match (bytes.next()?, quote) {
                ((_, b'\\'), _) => drop(bytes.next()),
                ((_, byte), Some(open)) if byte == open => quote = None,
                ((_, byte @ (b'"' | b'\'' | b'`')), None) => quote = Some(byte),
                ((_, b'{'), None) => depth += 1,
                ((at, b'}'), None) if depth == 0 => return Some(at),
                ((_, b'}'), None) => depth -= 1,
                _ => {}
            }
        }
    })
}
