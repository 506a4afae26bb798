//! A sandboxed Lua state with one script loaded.

use std::sync::Arc;

use mlua::state::{GcGenParams, GcMode};
use mlua::{Function, Lua, LuaOptions, LuaString, StdLib, Value};
use parking_lot::Mutex;

use super::budget::Budget;
use super::decode::Decoder;
use super::emit::EmitBuffer;
use super::encode::Encoder;
use super::error::{Abort, OWN_CODE, message, root, with_location};
use super::fast_path::{Caller, Entry};
use super::files::Files;
use super::globals::{self, HostContext};
use super::settings::ScriptSettings;
use super::state::{self, StateWriter};
use super::{crypto, lookup, networks};
use super::{fail, params, pattern};
use crate::event::EventTime;
use crate::metrics::warn_throttled;

/// Once `memory_failures` reaches this, the memory threshold for restarting a script is lowered.
const REPEATED_MEMORY_FAILURES: u32 = 8;

pub struct Interpreter {
    pub(super) lua: Lua,
    pub(super) settings: Arc<ScriptSettings>,
    pub(super) budget: Arc<Budget>,
    pub(super) decoder: Decoder,
    pub(super) emitted: Arc<Mutex<EmitBuffer>>,
    pub(super) files: Arc<Mutex<Files>>,
    pub(super) caller: Caller,
    /// The time and record that the last call of a filter returned, if it took the fast path.
    pub(super) returned: (EventTime, Vec<u8>),
    pub(super) entry: Entry,
    pub(super) last_tag: (String, LuaString),
    /// Whether the script keeps so much memory that further calls would fail.
    pub(super) needs_restart: bool,
    /// Goes up for each call that runs out of memory, and down for each call that succeeds.
    pub(super) memory_failures: u32,
}

impl Interpreter {
    /// Runs the script's top level. `files` and `params_result` are filled in even if that fails.
    pub fn load(
        settings: &Arc<ScriptSettings>,
        files: &Arc<Mutex<Files>>,
        params_result: &Arc<Mutex<params::ParamsResult>>,
        state: &[u8],
    ) -> Result<Self, String> {
        let mut interpreter = Self::without_script(settings, files, params_result).map_err(|error| message(&error))?;
        interpreter.entry = Entry::new(interpreter.run_top_level(state).map_err(|error| interpreter.explain(&error))?);
        Ok(interpreter)
    }

    fn run_top_level(&self, state: &[u8]) -> mlua::Result<Function> {
        let lua = &self.lua;
        let name = self.settings.kind.function();
        lua.set_memory_limit(self.settings.memory_limit)?;
        lua.globals().raw_set("state", state::restore(lua, &self.decoder, state)?)?;
        let script = self.files.lock().compile(lua, &self.settings.path)?;
        self.budget.refill(self.files.lock().lookups.size().or_else(fail)?);
        script.call::<()>(())?;
        match lua.globals().raw_get(name)? {
            Value::Function(entry) if self.budget.exhaustion().is_none() => Ok(entry),
            _ => fail(format_args!("it defines no global function `{name}`")),
        }
    }

    fn without_script(
        settings: &Arc<ScriptSettings>,
        files: &Arc<Mutex<Files>>,
        params_result: &Arc<Mutex<params::ParamsResult>>,
    ) -> mlua::Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::OS;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        // Generational collection suits scripts: nearly all that a call allocates is garbage by the next call. With
        // this setting a full collection still comes in time for a script that uses half of its limit.
        lua.gc_set_mode(GcMode::Generational(GcGenParams::default().minor_to_major(40)));
        let decoder = Decoder::install(&lua)?;
        let caller = Caller::install(&lua, &decoder.record)?;
        let budget = Budget::install(&lua, settings.instruction_limit)?;
        let encoder = Encoder::new(decoder.clone(), budget.clone());
        let emitted = Arc::new(Mutex::new(EmitBuffer::new(encoder, settings.memory_limit)));
        pattern::install(&lua, budget.clone(), settings.memory_limit)?;
        globals::install(HostContext { lua: &lua, settings, budget: &budget, decoder: &decoder, emitted: &emitted })?;
        crypto::install(&lua, &budget)?;
        networks::install(&lua, &budget)?;
        lookup::install(&lua, &budget, files.lock().lookups.clone(), settings.kind)?;
        let interpreter = Self {
            entry: Entry::new(lua.create_function(|_, ()| Ok(()))?),
            last_tag: (String::new(), lua.create_string("")?),
            lua,
            settings: settings.clone(),
            budget,
            decoder,
            emitted,
            files: files.clone(),
            caller,
            returned: Default::default(),
            needs_restart: false,
            memory_failures: 0,
        };
        interpreter.install_sandbox(params_result.clone())?;
        Ok(interpreter)
    }

    /// Runs `sandbox.lua`, and passes it the host functions that scripts must not reach.
    fn install_sandbox(&self, params_result: Arc<Mutex<params::ParamsResult>>) -> mlua::Result<()> {
        let lua = &self.lua;
        let host = lua.create_table()?;
        let budget = self.budget.clone();
        host.set("spend", lua.create_function(move |lua, amount: f64| budget.spend(lua, amount as u64))?)?;
        let budget = self.budget.clone();
        host.set("out_of_memory", lua.create_function(move |lua, ()| budget.exhaust::<()>(lua, Abort::Memory))?)?;
        let plain_error = |lua: &Lua, problem| match problem {
            Value::Error(error) if matches!(root(&error), mlua::Error::MemoryError(_)) => lua.pack("not enough memory"),
            Value::Error(error) => lua.pack(message(&error)),
            other => Ok(other),
        };
        host.set("plain_error", lua.create_function(plain_error)?)?;
        let files = self.files.clone();
        let settings = self.settings.clone();
        let compile = move |lua: &Lua, name: String| files.lock().compile_module(lua, &name, &settings.module_folders);
        host.set("compile_module", lua.create_function(compile)?)?;
        let emitted = self.emitted.clone();
        let settings = self.settings.clone();
        let configure = move |lua: &Lua, declared: Value| {
            let packed = emitted.lock().encoder.encode(lua, &declared, settings.memory_limit)?;
            let declared = rmp_serde::from_slice(&packed).or_else(|_| fail("`params` holds text that is not UTF-8"))?;
            let section = settings.section.as_ref().map(|(section, usage)| section.tracked(usage));
            let values = params_result.lock().configure(declared, section)?.clone();
            params::to_lua(lua, &values.into())
        };
        host.set("configure", lua.create_function(configure)?)?;
        lua.load(include_str!("sandbox.lua")).set_name(OWN_CODE).call(host)
    }

    /// Whether `state` holds anything.
    pub fn has_state(&self) -> bool {
        matches!(self.lua.globals().raw_get("state"), Ok(Value::Table(state)) if !state.is_empty())
    }

    pub fn has_function(&self, name: &str) -> bool {
        matches!(self.lua.globals().raw_get(name), Ok(Value::Function(_)))
    }

    /// The `state` table as bytes.
    pub fn snapshot(&mut self) -> Result<Vec<u8>, String> {
        let limit = self.settings.memory_limit;
        self.budget.refill(limit);
        // Lift the memory limit, so that `state` can be saved even if the script has no memory left.
        let _ = self.lua.set_memory_limit(0);
        let mut emitted = self.emitted.lock();
        let taken = StateWriter::take(&self.lua, &self.decoder, &mut emitted.encoder, limit);
        let _ = self.lua.set_memory_limit(limit).and_then(|_| self.budget.revive(&self.lua));
        let StateWriter { bytes, left_out, .. } = taken.map_err(|error| message(&error))?;
        if left_out > 0 {
            let script = self.settings.path.display().to_string();
            warn_throttled!(script; script, left_out, "`state` cannot keep functions, or tables that nest deeper than 100");
        }
        Ok(bytes)
    }

    /// Prepares the script for its next call, and returns the reason why this call failed.
    #[cold]
    pub(super) fn recover(&mut self, error: &mlua::Error) -> String {
        let explanation = self.explain(error);
        let lacks_memory = matches!(root(error), mlua::Error::MemoryError(_));
        if let Some(abort) = self.budget.exhaustion().or(lacks_memory.then_some(Abort::Memory)) {
            let is_usable = self.budget.revive(&self.lua).and_then(|()| self.lua.gc_collect()).is_ok();
            self.memory_failures += u32::from(abort == Abort::Memory);
            self.needs_restart = !is_usable || self.is_nearly_full();
        }
        explanation
    }

    fn explain(&self, error: &mlua::Error) -> String {
        let message = self.budget.exhaustion().map_or_else(|| message(error), |abort| abort.to_string());
        with_location(message, &error.to_string(), &self.settings.path)
    }

    /// A table that must double in size fails long before the memory is full, and then fails for every event. So the
    /// threshold is lower after repeated failures.
    pub(super) fn is_nearly_full(&self) -> bool {
        let eighths = if self.memory_failures >= REPEATED_MEMORY_FAILURES { 3 } else { 7 };
        self.lua.used_memory() > self.settings.memory_limit / 8 * eighths
    }
}
