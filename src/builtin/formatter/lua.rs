//! The `lua` formatter.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::Event;
use crate::plugin::{Formatter, Plugin, Setup};
use crate::runtime::lua::{Script, ScriptKind, ScriptOptions};

/// Writes the string that the function `format` of a Lua script returns. See `docs/lua.md`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The path of the script.
    path: Option<PathBuf>,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "lua";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let script = Script::new(setup, ScriptOptions { kind: ScriptKind::Formatter, path: self.path, http: None })?;
        Ok(Box::new(LuaFormatter { script, written: 0 }))
    }
}

struct LuaFormatter {
    script: Script,
    /// The number of bytes written for the current batch.
    written: usize,
}

impl Formatter for LuaFormatter {
    fn begin_batch(&mut self) {
        self.written = 0;
    }

    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.script.locked(|script| script.interpreter().format(tag, event, self.written, out))?;
        self.written += out.len() - start;
        Ok(())
    }
}
