//! The `lua` parser.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::{Batch, Entries, Guarantee, Receipt, Text, encode};
use crate::plugin::{Emitter, ParseError, Parsed, Parser, Plugin, Pressure, Reading, Setup};
use crate::runtime::lua::{Script, ScriptKind, ScriptOptions};

/// Passes each line to the function `parse` of a Lua script. See `docs/lua.md`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The path of the script.
    path: Option<PathBuf>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "lua";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let script = Script::new(setup, ScriptOptions { kind: ScriptKind::Parser, path: self.path, http: None })?;
        let rejects = setup.has_error_label().then(|| setup.rejects());
        Ok(Box::new(LuaParser { script, rejects, reading: Reading::default() }))
    }
}

struct LuaParser {
    script: Script,
    /// `None` if there is no `@ERROR` label. The source then keeps the text as a dead letter.
    rejects: Option<Emitter>,
    reading: Reading,
}

impl Parser for LuaParser {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let parsed = self.script.locked(|script| {
            let interpreter = script.interpreter();
            let has_any = interpreter.parse(text.bytes(), out.now, out.entries.bytes().len())?;
            interpreter.each_emitted(|emitted| {
                let tag = emitted.tag.filter(|_| !self.reading.keeps_tag);
                emitted.add_to(if let Some(tag) = tag { out.entries_under(tag) } else { &mut out.entries });
            });
            Ok::<_, String>(has_any)
        });
        match parsed {
            Ok(has_any) => has_any.then_some(()).ok_or(ParseError::NoMatch),
            Err(reason) => {
                // A filter rejects its own event, and a source that keeps unmatched lines passes this one on.
                if let Some(rejects) = &self.rejects
                    && !self.reading.keeps_tag
                    && !self.reading.keeps_unmatched
                    && !text.is_blank()
                {
                    let mut entries = Entries::default();
                    entries.push(out.now, |record| {
                        encode::map_header(record, 1);
                        encode::str(record, "message");
                        encode::text(record, text);
                    });
                    let batch = Batch { tag: out.tag.clone(), entries, receipt: Receipt::issue(Guarantee::Buffered).0 };
                    rejects.reject(batch, &reason, &mut Pressure::default());
                }
                Err(ParseError::Invalid(reason.into()))
            }
        }
    }

    fn adapt(&mut self, reading: Reading) {
        self.reading = reading;
    }
}
