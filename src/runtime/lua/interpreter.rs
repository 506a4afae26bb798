//! A sandboxed Lua state with one script loaded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mlua::state::{GcGenParams, GcMode};
use mlua::{Function, Lua, LuaOptions, LuaString, StdLib, Value};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::budget::Budget;
use super::decode::Decoder;
use super::emit::Outbox;
use super::encode::Encoder;
use super::fast_path::Caller;
use super::files::Files;
use super::state::{self, Snapshot};
use super::{Http, fail, globals, params, pattern};
use crate::config::{Section, Size};
use crate::event::EventTime;
use crate::metrics::{excerpt, warn_throttled};

/// The chunk name of the agent's own Lua code.
pub const OWN_CODE: &str = "=tailfwd";
const FAILURES_TO_CHOKE: u32 = 8;
const OUT_OF_MEMORY: &str = "the script has reached its `memory_limit`";

/// What bounds any plugin in Lua. These go into the plugin's own section.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    /// The Lua instructions of one call. It gets 32 more for each byte of its event.
    pub instruction_limit: u64,
    /// The memory of the script, `state` included.
    pub memory_limit: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self { instruction_limit: 10_000_000, memory_limit: Size::mib(64) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Parser,
    Filter,
    Formatter,
    Output,
    /// The script is only asked for its parameters.
    Unknown,
}

impl Role {
    /// The function that a script must define.
    pub fn function(self) -> &'static str {
        match self {
            Self::Input => "poll",
            Self::Parser => "parse",
            Self::Filter => "filter",
            Self::Formatter => "format",
            Self::Output => "write",
            Self::Unknown => "type",
        }
    }
}

/// What stays the same through edits.
pub struct Recipe {
    pub path: PathBuf,
    pub role: Role,
    pub memory_limit: usize,
    pub http: Option<Arc<Http>>,
    instruction_limit: u64,
    module_folders: Vec<PathBuf>,
    section: Option<Section>,
}

impl Recipe {
    pub fn new(
        path: &Path,
        plugin_folders: &[PathBuf],
        role: Role,
        Limits { instruction_limit, memory_limit }: Limits,
        section: Option<Section>,
        http: Option<Arc<Http>>,
    ) -> Self {
        let module_folders = path.parent().into_iter().map(PathBuf::from).chain(plugin_folders.to_vec()).collect();
        let memory_limit = memory_limit.0.min(isize::MAX as u64 / 4) as usize;
        Self { path: path.into(), role, memory_limit, http, instruction_limit, module_folders, section }
    }
}

pub struct Machine {
    pub(super) lua: Lua,
    pub(super) recipe: Arc<Recipe>,
    pub(super) budget: Arc<Budget>,
    pub(super) decoder: Decoder,
    pub(super) outbox: Arc<Mutex<Outbox>>,
    pub(super) files: Arc<Mutex<Files>>,
    pub(super) caller: Caller,
    /// The record that the last call of a filter returned, with its time, if it took the quick way.
    pub(super) returned: (EventTime, Vec<u8>),
    /// The function of the script's role.
    pub(super) entry: Function,
    pub(super) last_tag: (String, LuaString),
    /// What the script holds leaves its calls no memory.
    pub(super) is_choked: bool,
    /// How many of the latest calls have failed for want of memory.
    pub(super) memory_failures: u32,
}

impl Machine {
    /// Runs the script's top level. `files` and `outcome` are filled in even if that fails.
    pub fn load(
        recipe: &Arc<Recipe>,
        files: &Arc<Mutex<Files>>,
        outcome: &Arc<Mutex<params::Outcome>>,
        state: &[u8],
    ) -> Result<Self, String> {
        let mut machine = Self::bare(recipe, files, outcome).map_err(|error| message(&error))?;
        machine.entry = machine.run_top_level(state).map_err(|error| machine.explain(&error))?;
        Ok(machine)
    }

    fn run_top_level(&self, state: &[u8]) -> mlua::Result<Function> {
        let (lua, globals, name) = (&self.lua, self.lua.globals(), self.recipe.role.function());
        lua.set_memory_limit(self.recipe.memory_limit)?;
        globals.raw_set("state", state::restore(lua, &self.decoder, state)?)?;
        let script = self.files.lock().compile(lua, &self.recipe.path)?;
        self.budget.refill(0);
        script.call::<()>(())?;
        match globals.raw_get(name)? {
            Value::Function(entry) if self.budget.exhaustion().is_none() => Ok(entry),
            _ => fail(format_args!("it defines no global function `{name}`")),
        }
    }

    fn bare(
        recipe: &Arc<Recipe>,
        files: &Arc<Mutex<Files>>,
        outcome: &Arc<Mutex<params::Outcome>>,
    ) -> mlua::Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::OS;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        // Nearly all that a call makes is garbage by the next, and the rest need not be marked again and again.
        // A full collection comes early enough for a script that holds half of its limit.
        lua.gc_set_mode(GcMode::Generational(GcGenParams::default().minor_to_major(40)));
        let (decoder, caller) = Decoder::install(&lua)?;
        let budget = Budget::install(&lua, recipe.instruction_limit)?;
        let outbox = Arc::new(Mutex::new(Outbox::new(Encoder::new(decoder.clone(), budget.clone()))));
        let (recipe, files, entry) = (recipe.clone(), files.clone(), lua.create_function(|_, ()| Ok(()))?);
        let last_tag = (String::new(), lua.create_string("")?);
        let machine = Self {
            lua,
            recipe,
            budget,
            decoder,
            outbox,
            files,
            caller,
            returned: Default::default(),
            entry,
            last_tag,
            is_choked: false,
            memory_failures: 0,
        };
        pattern::install(&machine.lua, machine.budget.clone(), machine.recipe.memory_limit)?;
        globals::install(&machine)?;
        machine.seal(outcome.clone())?;
        Ok(machine)
    }

    /// Runs `sandbox.lua`, with the calls that only it gets.
    fn seal(&self, outcome: Arc<Mutex<params::Outcome>>) -> mlua::Result<()> {
        let (lua, host) = (&self.lua, self.lua.create_table()?);
        let budget = self.budget.clone();
        host.set("spend", lua.create_function(move |lua, amount: f64| budget.spend(lua, amount as u64))?)?;
        let budget = self.budget.clone();
        host.set("out_of_memory", lua.create_function(move |lua, ()| budget.exhaust::<()>(lua, OUT_OF_MEMORY))?)?;
        let plain_error = |lua: &Lua, problem| match problem {
            Value::Error(error) if matches!(root(&error), mlua::Error::MemoryError(_)) => lua.pack("not enough memory"),
            Value::Error(error) => lua.pack(message(&error)),
            other => Ok(other),
        };
        host.set("plain_error", lua.create_function(plain_error)?)?;
        let (files, recipe) = (self.files.clone(), self.recipe.clone());
        let compile = move |lua: &Lua, name: String| files.lock().compile_module(lua, &name, &recipe.module_folders);
        host.set("compile_module", lua.create_function(compile)?)?;
        let (outbox, recipe) = (self.outbox.clone(), self.recipe.clone());
        let configure = move |lua: &Lua, declared: Value| {
            let mut packed = Vec::new();
            outbox.lock().encoder.write(lua, &declared, recipe.memory_limit, &mut packed)?;
            let declared = rmp_serde::from_slice(&packed).or_else(|_| fail("`params` holds text that is not UTF-8"))?;
            let values = outcome.lock().configure(declared, recipe.section.as_ref())?.clone();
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
        let (limit, script) = (self.recipe.memory_limit, self.recipe.path.display().to_string());
        self.budget.refill(limit);
        // Even a script that has no memory left must be able to give up its state.
        let _ = self.lua.set_memory_limit(0);
        let mut outbox = self.outbox.lock();
        let taken = Snapshot::take(&self.lua, &self.decoder, &mut outbox.encoder, limit);
        let _ = self.lua.set_memory_limit(limit).and_then(|_| self.budget.revive(&self.lua));
        let Snapshot { bytes, left_out, .. } = taken.map_err(|error| message(&error))?;
        if left_out > 0 {
            warn_throttled!(script; script, left_out, "`state` cannot keep functions, or tables that nest deeper than 100");
        }
        Ok(bytes)
    }

    /// Readies the script for its next call, and says why this one failed.
    #[cold]
    pub(super) fn recover(&mut self, error: &mlua::Error) -> String {
        let explanation = self.explain(error);
        if self.budget.exhaustion().is_some() || matches!(root(error), mlua::Error::MemoryError(_)) {
            let is_sound = self.budget.revive(&self.lua).and_then(|()| self.lua.gc_collect()).is_ok();
            self.memory_failures += u32::from(explanation.ends_with(OUT_OF_MEMORY));
            self.is_choked = !is_sound || self.is_nearly_full();
        }
        explanation
    }

    fn explain(&self, error: &mlua::Error) -> String {
        let message = self.budget.exhaustion().map_or_else(|| message(error), str::to_owned);
        placed(message, &error.to_string(), &self.recipe.path)
    }

    /// A table that has to double fails long before the memory is full, and then does so for every event.
    pub(super) fn is_nearly_full(&self) -> bool {
        let eighths = if self.memory_failures >= FAILURES_TO_CHOKE { 3 } else { 7 };
        self.lua.used_memory() > self.recipe.memory_limit / 8 * eighths
    }
}

fn root(error: &mlua::Error) -> &mlua::Error {
    if let mlua::Error::CallbackError { cause, .. } = error { root(cause) } else { error }
}

const TRACEBACK: &str = "\nstack traceback:";

fn message(error: &mlua::Error) -> String {
    let text = match root(error) {
        mlua::Error::MemoryError(_) => OUT_OF_MEMORY.into(),
        mlua::Error::RuntimeError(text) | mlua::Error::SyntaxError { message: text, .. } => text.clone(),
        mlua::Error::BadArgument { pos, cause, .. } => format!("bad argument #{pos}: {}", message(cause)),
        mlua::Error::FromLuaConversionError { from, message, .. } => {
            format!(
                "this {from} is of no use here{}",
                message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default()
            )
        }
        other => other.to_string(),
    };
    excerpt(text.split(TRACEBACK).next().unwrap_or_default().as_bytes())
}

/// One line that starts with the file and, where Lua knows it, the line.
fn placed(message: String, traceback: &str, script: &Path) -> String {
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
