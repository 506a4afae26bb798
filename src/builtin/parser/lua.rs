//! The `lua` parser.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::FieldWriter;
use crate::config;
use crate::event::{Batch, Entries, Guarantee, Receipt, Record, Text, encode};
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{Emitter, ParseError, Parsed, Parser, Plugin, Pressure, Reading, Setup};
use crate::runtime::lua::{Script, ScriptKind, ScriptOptions};

/// Passes each line to the function `parse` of a Lua script. See `docs/lua.md`. The record has a time field only
/// if the section sets `time_key`, `time_format` or `time_type`.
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
        let fields = field_writer(setup, script.parameter_names())?;
        Ok(Box::new(LuaParser { script, fields, rejects, reading: Reading::default() }))
    }
}

/// `None` if records stay as the script returns them. A parameter that the script declares is left to the script.
fn field_writer(setup: &Setup<'_>, declared: &[String]) -> Result<Option<FieldWriter>, config::Error> {
    const TIME_SYNTAX: [&str; 3] = ["time_format", "time_type", "time_format_fallbacks"];
    const TIME_OPTIONS: [&str; 4] = ["keep_time_key", "timezone", "utc", "localtime"];
    let mut section = setup.section().raw.clone();
    let is_declared = |key: &str| declared.iter().any(|name| name == key);
    let is_left = |key: &str| section.has(key) && !is_declared(key);
    let takes_time = !is_declared("time_key") && (is_left("time_key") || TIME_SYNTAX.into_iter().any(is_left));
    section.params.retain(|param| match param.key.as_str() {
        key if TIME_SYNTAX.contains(&key) => takes_time,
        key => !is_declared(key) || (takes_time && TIME_OPTIONS.contains(&key)),
    });
    // Without a format this type reads both seconds and the common shapes of a date.
    let fields = FieldWriter::read(&setup.with_section(&section), if takes_time { "time" } else { "" }, ReadAs::Float)?;
    Ok((takes_time || fields.converts()).then_some(fields))
}

struct LuaParser {
    script: Script,
    fields: Option<FieldWriter>,
    /// `None` if there is no `@ERROR` label. The source then keeps the text as a dead letter.
    rejects: Option<Emitter>,
    reading: Reading,
}

impl Parser for LuaParser {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let parsed = self.script.locked(|script| {
            let interpreter = script.interpreter();
            let has_any = interpreter.parse(text.bytes(), out.now, out.entries.bytes().len())?;
            let mut result = has_any.then_some(()).ok_or(ParseError::NoMatch);
            interpreter.each_emitted(|emitted| {
                let tag = emitted.tag.filter(|_| !self.reading.keeps_tag);
                let entries = if let Some(tag) = tag { out.entries_under(tag) } else { &mut out.entries };
                let Some(fields) = &mut self.fields else {
                    emitted.add_to(entries);
                    return;
                };
                let write = |out: &mut Vec<u8>| fields.write_record(Record::new(emitted.record), emitted.time, out);
                if let Err(error) = entries.try_push(write) {
                    result = Err(error);
                }
            });
            Ok::<_, String>(result)
        });
        match parsed {
            Ok(result) => result,
            Err(reason) => {
                // A filter rejects its own event, and a source that keeps unmatched lines passes this one on. In
                // `multi_format` the next pattern gets it.
                if let Some(rejects) = &self.rejects
                    && !self.reading.keeps_tag
                    && !self.reading.keeps_unmatched
                    && !self.reading.expects_misses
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
