//! One section's script through the life of a pipeline: its edits, and the keeping of its `state`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value as Json};
use twox_hash::XxHash3_64;

use super::files::Files;
use super::interpreter::{Limits, Machine, Recipe, Role};
use super::{Http, params, state};
use crate::config::{self, Seconds, Section, Size};
use crate::event::{Batch, Guarantee};
use crate::metrics::{spawn_blocking, warn_throttled};
use crate::plugin::{Checkpoint, Emitter, HELD_TAG, Holder, SCRIPT_KEY, Service, Setup, held_event};

const EDIT_CHECK: Duration = Duration::from_millis(500);
const SAVE_PERIOD: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LEAST_LIMITS: Limits = Limits { instruction_limit: 10_000, memory_limit: Size::mib(1) };

pub struct Options {
    pub role: Role,
    /// The section's `path`. A script that was found in a plugin folder has none.
    pub path: Option<PathBuf>,
    pub http: Option<Arc<Http>>,
}

#[derive(Clone)]
pub struct Script(Arc<Shared>);

struct Shared {
    recipe: Arc<Recipe>,
    name: String,
    /// The values of `params` at the load of the configuration.
    params: Map<String, Json>,
    /// Those without a value too.
    parameter_names: Vec<String>,
    running: Mutex<Running>,
    /// Saves `state`.
    checkpoint: Arc<Checkpoint>,
    dead_letters: Emitter,
    /// Taken before `running`.
    keeper: Mutex<Keeper>,
}

struct Running {
    machine: Machine,
    /// Whether the script has run since `state` was last saved.
    is_dirty: bool,
}

struct Keeper {
    /// The files of the last attempt at a load, whether it succeeded or not.
    tried: Arc<Mutex<Files>>,
    next_save: Instant,
}

impl Script {
    /// Loads the script with an empty `state`. The stored one is read at the start, when the last owner has saved it.
    pub fn new(setup: &Setup<'_>, Options { role, path, http }: Options) -> Result<Self, config::Error> {
        let section = setup.section;
        let (key, path) = section.get(SCRIPT_KEY).map_or(("path", path), |found| ("@type", Some(found.into())));
        let path = path.ok_or_else(|| section.error("`path` is required"))?;
        let folders = setup.host.registry().script_folders();
        let recipe = Arc::new(Recipe::new(&path, folders, role, limits(section)?, Some(section.clone()), http));
        let (files, outcome) = Default::default();
        let loaded = Machine::load(&recipe, &files, &outcome, state::EMPTY);
        let params::Outcome { declarations, values, refusal } = std::mem::take(&mut *Mutex::lock(&outcome));
        let machine = refusal.map_or(loaded.map_err(|why| section.error_at(key, why)), Err)?;

        // A source and its parser have one identity, and so have two scripts that change places.
        let file = XxHash3_64::oneshot(path.file_name().unwrap_or_default().as_encoded_bytes());
        let stored_name = format!("{}-{file:016x}.state", role.function());
        let script = Self(Arc::new(Shared {
            recipe,
            name: path.display().to_string(),
            params: values,
            parameter_names: declarations.unwrap_or_default().into_keys().collect(),
            running: Mutex::new(Running { machine, is_dirty: false }),
            checkpoint: Checkpoint::new(setup.stored_state(&stored_name)),
            dead_letters: setup.host.dead_letters("a script's `state` had filled its memory"),
            keeper: Mutex::new(Keeper { tried: files, next_save: Instant::now() }),
        }));
        setup.host.add_service(Arc::new(script.clone()));
        Ok(script)
    }

    pub fn path(&self) -> &Path {
        &self.0.recipe.path
    }

    pub fn parameter_names(&self) -> &[String] {
        &self.0.parameter_names
    }

    /// The section's `tag`, or else the default that the script declares for it.
    pub fn tag(&self, given: Option<String>) -> Option<String> {
        given.or_else(|| Some(self.0.params.get("tag")?.as_str()?.into())).filter(|tag| !tag.is_empty())
    }

    /// The section's `interval`, or else the default that the script declares for it, or else a minute.
    pub fn interval(&self, given: Option<Seconds>, section: &Section) -> Result<Duration, config::Error> {
        let declared = || match self.0.params.get("interval")? {
            Json::String(text) => text.parse().ok(),
            other => other.to_string().parse().ok(),
        };
        match given.or_else(declared).unwrap_or(Seconds::new(60)) {
            Seconds(interval) if interval >= SHORTEST_INTERVAL => Ok(interval),
            _ => Err(section.error_at("interval", "`interval` must be 0.01s at least")),
        }
    }

    /// No edit takes over during `calls`.
    #[inline]
    pub fn hold<T>(&self, calls: impl FnOnce(&mut Held<'_>) -> T) -> T {
        let mut running = self.0.running.lock();
        running.is_dirty = true;
        calls(&mut Held { script: &self.0, running: &mut running })
    }

    /// As `hold`, on a thread where the script may wait for HTTP.
    pub async fn hold_blocking<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&mut Held<'_>) -> T + Send + 'static,
    ) -> Result<T, String> {
        let script = self.clone();
        let http = script.0.recipe.http.clone().ok_or("the script has no HTTP client")?;
        let call = move || script.hold(|held| http.enabled(|| calls(held)));
        spawn_blocking(call).await.map_err(|panic| panic.to_string())
    }
}

fn limits(section: &Section) -> Result<Limits, config::Error> {
    match section.parse::<Limits>()? {
        Limits { instruction_limit, .. } if instruction_limit < LEAST_LIMITS.instruction_limit => {
            Err(section.error_at("instruction_limit", "`instruction_limit` must be 10000 at least"))
        }
        Limits { memory_limit, .. } if memory_limit.0 < LEAST_LIMITS.memory_limit.0 => {
            Err(section.error_at("memory_limit", "`memory_limit` must be 1m at least"))
        }
        limits => Ok(limits),
    }
}

pub struct Held<'a> {
    script: &'a Shared,
    running: &'a mut Running,
}

impl Held<'_> {
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.script.checkpoint
    }

    /// The machine for the next call. What the last one emitted must have been taken.
    #[inline]
    pub fn machine(&mut self) -> &mut Machine {
        if self.running.machine.is_choked {
            self.script.relieve(&mut self.running.machine);
        }
        &mut self.running.machine
    }
}

impl Shared {
    /// The same code as `interpreter` runs, whatever is on disk now.
    fn restart(&self, machine: &Machine, state: &[u8]) -> Result<Machine, String> {
        Machine::load(&self.recipe, &machine.files, &Arc::default(), state)
    }

    /// A script that keeps what it hogs would fail for every later event.
    #[cold]
    fn relieve(&self, machine: &mut Machine) {
        let (script, current) = (self.name.as_str(), machine.snapshot().ok());
        let roomy = |state: &[u8]| {
            let fresh = Machine { memory_failures: machine.memory_failures, ..self.restart(machine, state).ok()? };
            (fresh.lua.gc_collect().is_ok() && !fresh.is_nearly_full())
                .then_some(Machine { memory_failures: 0, ..fresh })
        };
        let saved = || self.checkpoint.file().load().ok().flatten();
        let restarted = (current.as_deref().and_then(roomy).map(|fresh| (fresh, "kept")))
            .or_else(|| Some((roomy(&saved()?)?, "as it was last saved")))
            .or_else(|| Some((roomy(state::EMPTY)?, "emptied")));
        machine.is_choked = false;
        let Some((fresh, state)) = restarted else { return };
        *machine = fresh;
        warn_throttled!((script, state); script, "a script had filled its memory, and starts again with `state` {state}");
        if state != "kept" {
            if current.is_none() {
                // They fail, since nothing is left of what came after the last save.
                self.checkpoint.take_all();
            }
            current.or_else(saved).into_iter().for_each(|snapshot| self.keep_as_dead_letter(&snapshot));
        }
    }

    /// `state` may hold events. No snapshot without them is saved until they are safe here.
    fn keep_as_dead_letter(&self, snapshot: &[u8]) {
        let receipt = self.checkpoint.release(Guarantee::Buffered);
        _ = self.dead_letters.emit(Batch { tag: HELD_TAG.into(), entries: held_event(snapshot), receipt });
    }

    /// Returns the stored `state`.
    fn resume(&self) -> Vec<u8> {
        let (mut running, file) = (self.running.lock(), self.checkpoint.file());
        let resumed = file.load().map_err(|error| error.to_string()).and_then(|stored| {
            let Some(stored) = stored else { return Ok(state::EMPTY.into()) };
            // One that cannot be read is copied before it is overwritten.
            let machine = self.restart(&running.machine, &stored);
            running.machine = machine.inspect_err(|_| drop(file.beside("unread").save(&stored)))?;
            Ok(stored)
        });
        resumed.unwrap_or_else(|cause| {
            tracing::warn!(script = self.name, cause, "a script starts without its stored `state`");
            state::EMPTY.into()
        })
    }

    fn take_up_edit(&self, keeper: &mut Keeper) {
        // A copy, so that a script which requires a module does not wait for the disk.
        let tried = keeper.tried.lock().clone();
        if !tried.have_changed() {
            return;
        }
        let (script, mut running) = (self.name.as_str(), self.running.lock());
        let state = running.machine.snapshot().unwrap_or_else(|cause| {
            tracing::warn!(script, cause, "the edited script gets `state` as it was last saved");
            self.checkpoint.file().load().ok().flatten().unwrap_or(state::EMPTY.into())
        });
        keeper.tried = Arc::default();
        match Machine::load(&self.recipe, &keeper.tried, &Arc::default(), &state) {
            Ok(machine) => {
                *running = Running { machine, is_dirty: true };
                tracing::info!(script, "the edited script has taken over");
            }
            Err(cause) => tracing::error!(script, "the edited script does not load, and the old one goes on: {cause}"),
        }
    }

    fn look_after(&self) {
        let mut keeper = self.keeper.lock();
        self.take_up_edit(&mut keeper);
        if Instant::now() >= keeper.next_save && std::mem::take(&mut self.running.lock().is_dirty) {
            keeper.next_save = Instant::now() + SAVE_PERIOD;
            self.checkpoint.note_change();
        }
    }
}

impl Holder for Shared {
    fn snapshot(&self, _: bool) -> Result<Vec<u8>, String> {
        self.running.lock().machine.snapshot()
    }
}

#[async_trait]
impl Service for Script {
    async fn start(&self) {
        let script = self.0.clone();
        if let Ok(stored) = spawn_blocking(move || script.resume()).await {
            self.0.checkpoint.start(self.0.clone(), &stored);
        }
    }

    async fn run(&self) {
        loop {
            tokio::time::sleep(EDIT_CHECK).await;
            let script = self.0.clone();
            let _ = spawn_blocking(move || script.look_after()).await;
        }
    }

    async fn close(&self) {
        self.0.recipe.http.iter().for_each(|http| http.stop());
        self.0.checkpoint.close(self.0.clone()).await;
    }
}

#[cfg(test)]
impl Script {
    pub fn look_for_edit(&self) {
        self.0.take_up_edit(&mut self.0.keeper.lock());
    }
}
