//! Errors of scripts: how they are raised, and how they become one-line messages.

use std::path::Path;

use mlua::{Value, Variadic};

use crate::metrics::excerpt;

/// The chunk name of the agent's own Lua code, which messages leave out.
pub const OWN_CODE: &str = "=tailfwd";
pub const OUTPUT_TOO_LARGE: &str = "the script's output is larger than its `memory_limit` allows";
const TRACEBACK: &str = "\nstack traceback:";

/// Why a call was ended in a way that the script cannot catch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
pub enum Abort {
    #[default]
    #[error("the call has used up its `instruction_limit`")]
    Instructions,
    #[error("the call has used up the CPU time of its `instruction_limit`")]
    CpuTime,
    #[error("stack overflow: calls nest too deep, or a table contains itself")]
    Stack,
    #[error("the script has reached its `memory_limit`")]
    Memory,
    #[error("the call has made too many requests")]
    Requests,
    #[error("the agent is shutting down")]
    Shutdown,
}

pub fn fail<T>(message: impl std::fmt::Display) -> mlua::Result<T> {
    Err(mlua::Error::runtime(message))
}

/// Returns a value alone, or `nil` and the reason. A trailing `nil` would break calls such as `table.insert`.
pub fn with_reason(result: Result<Value, String>) -> (Value, Variadic<String>) {
    result.map_or_else(|reason| (Value::Nil, Variadic::from_iter([reason])), |value| (value, Variadic::new()))
}

pub fn root(error: &mlua::Error) -> &mlua::Error {
    if let mlua::Error::CallbackError { cause, .. } = error { root(cause) } else { error }
}

pub fn message(error: &mlua::Error) -> String {
    let text = match root(error) {
        mlua::Error::MemoryError(_) => Abort::Memory.to_string(),
        mlua::Error::RuntimeError(text) | mlua::Error::SyntaxError { message: text, .. } => text.clone(),
        mlua::Error::BadArgument { pos, cause, .. } => format!("bad argument #{pos}: {}", message(cause)),
        mlua::Error::FromLuaConversionError { from, message, .. } => {
            let detail = message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            format!("a value of type {from} is not valid here{detail}")
        }
        other => other.to_string(),
    };
    excerpt(text.split(TRACEBACK).next().unwrap_or_default().as_bytes())
}

/// Prefixes the message with the script's file and, if Lua knows it, the line.
pub fn with_location(message: String, traceback: &str, script: &Path) -> String {
    /// The `FILE:LINE` that a text starts with.
    fn place_in(text: &str) -> Option<&str> {
        let place = text.trim_start().split_once(": ")?.0;
        place.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok()).then_some(place)
    }
    let is_own = |place: &&str| place.split(':').next() == OWN_CODE.strip_prefix('=');
    let message = match place_in(&message) {
        Some(place) if is_own(&place) => message[place.len() + 2..].to_owned(),
        Some(_) => return message,
        None => message,
    };
    let mut places = traceback.split(TRACEBACK).skip(1).flat_map(str::lines).filter_map(place_in);
    match places.find(|place| !is_own(place)) {
        Some(place) => format!("{place}: {message}"),
        None => format!("{}: {message}", script.display()),
    }
}
