//! One section's script for the life of a pipeline: reloads it when its files change, and saves its `state`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value as Json};
use twox_hash::XxHash3_64;

use super::files::Files;
use super::interpreter::Interpreter;
use super::settings::{CommonParams, ScriptKind, ScriptSettings};
use super::{Http, params, state};
use crate::config::{self, Seconds, SectionReader, Size};
use crate::event::{Batch, Guarantee};
use crate::metrics::{Meter, spawn_blocking, spawn_waiting, warn_throttled};
use crate::plugin::{Checkpoint, Emitter, HELD_TAG, SCRIPT_KEY, Service, Setup, Snapshot, held_event};

const EDIT_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_WAIT: Duration = Duration::from_millis(20);
const SAVE_PERIOD: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub struct ScriptOptions {
    pub kind: ScriptKind,
    /// The section's `path`. A script that was found in a plugin folder has none.
    pub path: Option<PathBuf>,
    pub http: Option<Arc<Http>>,
}

#[derive(Clone)]
pub struct Script(Arc<ScriptInner>);

struct ScriptInner {
    settings: Arc<ScriptSettings>,
    name: String,
    /// The values of `params` at the load of the configuration.
    params: Map<String, Json>,
    /// The names of all declared parameters, including those without a value.
    parameter_names: Vec<String>,
    loaded: Mutex<LoadedScript>,
    /// Saves `state`.
    checkpoint: Arc<Checkpoint>,
    dead_letters: Emitter,
    /// Lock this before `loaded`.
    maintenance: Mutex<Maintenance>,
}

struct LoadedScript {
    interpreter: Interpreter,
    /// Whether the script has run since `state` was last saved.
    is_dirty: bool,
}

struct Maintenance {
    /// The files of the last attempt at a load, whether it succeeded or not.
    tried: Arc<Mutex<Files>>,
    next_save: Instant,
}

impl Script {
    /// Loads the script with an empty `state`. The stored one is read in `start`, once the old pipeline has saved it.
    pub fn new(setup: &Setup<'_>, ScriptOptions { kind, path, http }: ScriptOptions) -> Result<Self, config::Error> {
        let section = setup.section();
        let (key, path) = section.get(SCRIPT_KEY).map_or(("path", path), |found| ("@type", Some(found.into())));
        let path = path.ok_or_else(|| section.error("`path` is required"))?;
        let folders = setup.registry().script_folders();
        let settings = Arc::new(ScriptSettings::new(
            &path,
            folders,
            kind,
            common_params(section)?,
            Some(section.to_parts()),
            http,
        ));
        let files = settings.fresh_files();
        files.lock().lookups.size().map_err(|why| section.error_at("lookup_files", why))?;
        let params_result = Arc::default();
        let result = Interpreter::load(&settings, &files, &params_result, state::EMPTY);
        let params::ParamsResult { declarations, values, config_error } =
            std::mem::take(&mut *Mutex::lock(&params_result));
        let interpreter = config_error.map_or(result.map_err(|why| section.error_at(key, why)), Err)?;

        // The identity alone is not unique: a source shares it with its parser, and two scripts may swap places.
        let file = XxHash3_64::oneshot(path.file_name().unwrap_or_default().as_encoded_bytes());
        let stored_name = format!("{}-{file:016x}.state", kind.function());
        let script = Self(Arc::new(ScriptInner {
            settings,
            name: path.display().to_string(),
            params: values,
            parameter_names: declarations.unwrap_or_default().into_keys().collect(),
            loaded: Mutex::new(LoadedScript { interpreter, is_dirty: false }),
            checkpoint: Checkpoint::new(setup.stored_state(&stored_name)),
            dead_letters: setup.dead_letters_for("a script's `state` had filled its memory"),
            maintenance: Mutex::new(Maintenance { tried: files, next_save: Instant::now() }),
        }));
        setup.add_service(Arc::new(script.clone()));
        script.report_memory(&setup.meter());
        Ok(script)
    }

    /// A report does not wait for a script that is busy, and shows the previous figure instead.
    fn report_memory(&self, meter: &Meter) {
        let script = Arc::downgrade(&self.0);
        let last_bytes = Mutex::new(0);
        meter.add_probe(move |report| {
            let mut bytes = last_bytes.lock();
            if let Some(script) = script.upgrade()
                && let Some(loaded) = script.loaded.try_lock_for(REPORT_WAIT)
            {
                *bytes = loaded.interpreter.lua.used_memory() as u64;
            }
            *report.script_memory_bytes.get_or_insert(0) += *bytes;
        });
    }

    pub fn path(&self) -> &Path {
        &self.0.settings.path
    }

    pub fn parameter_names(&self) -> &[String] {
        &self.0.parameter_names
    }

    /// The section's `tag`, or else the default that the script declares for it.
    pub fn tag(&self, given: Option<String>) -> Option<String> {
        given.or_else(|| Some(self.0.params.get("tag")?.as_str()?.into())).filter(|tag| !tag.is_empty())
    }

    /// The section's `interval`, or else the default that the script declares for it, or else a minute.
    pub fn interval(&self, given: Option<Seconds>, section: SectionReader<'_>) -> Result<Duration, config::Error> {
        let declared = || match self.0.params.get("interval")? {
            Json::String(text) => text.parse().ok(),
            other => other.to_string().parse().ok(),
        };
        match given.or_else(declared).unwrap_or(Seconds::new(60)) {
            Seconds(interval) if interval >= SHORTEST_INTERVAL => Ok(interval),
            _ => Err(section.error_at("interval", "`interval` must be at least 0.01s")),
        }
    }

    /// Runs `calls` with the script locked, so that it is not reloaded in between.
    #[inline]
    pub fn locked<T>(&self, calls: impl FnOnce(&mut ScriptGuard<'_>) -> T) -> T {
        let mut loaded = self.0.loaded.lock();
        loaded.is_dirty = true;
        calls(&mut ScriptGuard { script: &self.0, loaded: &mut loaded })
    }

    /// Like `locked`, but on a thread where the script may block on HTTP requests.
    pub async fn locked_blocking<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&mut ScriptGuard<'_>) -> T + Send + 'static,
    ) -> Result<T, String> {
        let script = self.clone();
        let http = script.0.settings.http.clone().ok_or("the script has no HTTP client")?;
        let call = move || script.locked(|guard| http.enabled(|| calls(guard)));
        spawn_waiting("lua", call).await.map_err(|error| error.to_string())
    }
}

fn common_params(section: SectionReader<'_>) -> Result<CommonParams, config::Error> {
    let params: CommonParams = section.parse()?;
    if params.instruction_limit < 10_000 {
        return Err(section.error_at("instruction_limit", "`instruction_limit` must be at least 10000"));
    }
    if params.memory_limit.0 < Size::mib(1).0 {
        return Err(section.error_at("memory_limit", "`memory_limit` must be at least 1m"));
    }
    Ok(params)
}

pub struct ScriptGuard<'a> {
    script: &'a ScriptInner,
    loaded: &'a mut LoadedScript,
}

impl ScriptGuard<'_> {
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.script.checkpoint
    }

    /// The interpreter for the next call. Take the events of the previous call first, because this may restart it.
    #[inline]
    pub fn interpreter(&mut self) -> &mut Interpreter {
        if self.loaded.interpreter.needs_restart {
            self.script.restart_with_free_memory(&mut self.loaded.interpreter);
        }
        &mut self.loaded.interpreter
    }
}

impl ScriptInner {
    /// Loads the code that `interpreter` is running, even if the files have changed since.
    fn restart(&self, interpreter: &Interpreter, state: &[u8]) -> Result<Interpreter, String> {
        Interpreter::load(&self.settings, &interpreter.files, &Arc::default(), state)
    }

    /// Restarts a script that has filled its memory, because every later call would fail otherwise.
    #[cold]
    fn restart_with_free_memory(&self, interpreter: &mut Interpreter) {
        interpreter.needs_restart = false;
        let script = self.name.as_str();
        let current = interpreter.snapshot().ok();
        let restart_if_it_fits = |state: &[u8]| {
            let fresh =
                Interpreter { memory_failures: interpreter.memory_failures, ..self.restart(interpreter, state).ok()? };
            (fresh.lua.gc_collect().is_ok() && !fresh.is_nearly_full())
                .then_some(Interpreter { memory_failures: 0, ..fresh })
        };
        let saved = || self.checkpoint.file().load().ok().flatten();
        let warn = |state: &str| {
            warn_throttled!((script, state); script, "a script had filled its memory, and starts again with `state` {state}");
        };
        if let Some(fresh) = current.as_deref().and_then(restart_if_it_fits) {
            *interpreter = fresh;
            return warn("kept");
        }
        let from_saved =
            saved().and_then(|state| restart_if_it_fits(&state)).map(|fresh| (fresh, "as it was last saved"));
        if let Some((fresh, state)) = from_saved.or_else(|| Some((restart_if_it_fits(state::EMPTY)?, "emptied"))) {
            *interpreter = fresh;
            warn(state);
            if current.is_none() {
                // Fail the held receipts, because the changes to `state` since the last save are lost.
                self.checkpoint.take_all();
            }
            current.or_else(saved).into_iter().for_each(|snapshot| self.keep_as_dead_letter(&snapshot));
        }
    }

    /// A discarded `state` may hold events. The checkpoint saves no newer snapshot until this dead letter is safe.
    fn keep_as_dead_letter(&self, snapshot: &[u8]) {
        let receipt = self.checkpoint.release(Guarantee::Buffered);
        _ = self.dead_letters.emit(Batch { tag: HELD_TAG.into(), entries: held_event(snapshot), receipt });
    }

    /// Restarts the script with the stored `state`, and returns that state.
    fn resume(&self) -> Vec<u8> {
        let mut loaded = self.loaded.lock();
        let file = self.checkpoint.file();
        let resumed = file.load().map_err(|error| error.to_string()).and_then(|stored| {
            let Some(stored) = stored else { return Ok(state::EMPTY.into()) };
            // Keep a copy of a state that does not load, because the next save overwrites the file.
            let interpreter = self.restart(&loaded.interpreter, &stored);
            loaded.interpreter = interpreter.inspect_err(|_| drop(file.beside("unread").save(&stored)))?;
            Ok(stored)
        });
        resumed.unwrap_or_else(|cause| {
            tracing::warn!(script = self.name, cause, "a script starts without its stored `state`");
            state::EMPTY.into()
        })
    }

    fn reload_if_edited(&self, maintenance: &mut Maintenance) {
        // Check a copy of the list, so that a script which calls `require` does not wait for these reads.
        let mut tried = maintenance.tried.lock().clone();
        if !tried.lookups.have_changed() && !tried.has_code_changed() {
            maintenance.tried.lock().lookups = tried.lookups;
            return;
        }
        maintenance.tried = self.settings.fresh_files();
        let script = self.name.as_str();
        let mut loaded = self.loaded.lock();
        let state = loaded.interpreter.snapshot().unwrap_or_else(|cause| {
            tracing::warn!(script, cause, "the edited script gets `state` as it was last saved");
            self.checkpoint.file().load().ok().flatten().unwrap_or(state::EMPTY.into())
        });
        match Interpreter::load(&self.settings, &maintenance.tried, &Arc::default(), &state) {
            Ok(interpreter) => {
                *loaded = LoadedScript { interpreter, is_dirty: true };
                tracing::info!(script, "the edited script has been reloaded");
            }
            Err(cause) => {
                tracing::error!(script, "the edited script does not load, and the old one keeps running: {cause}")
            }
        }
    }

    fn maintain(&self) {
        let mut maintenance = self.maintenance.lock();
        self.reload_if_edited(&mut maintenance);
        if Instant::now() >= maintenance.next_save && std::mem::take(&mut self.loaded.lock().is_dirty) {
            maintenance.next_save = Instant::now() + SAVE_PERIOD;
            self.checkpoint.note_change();
        }
    }
}

impl Snapshot for ScriptInner {
    fn snapshot(&self, _: bool) -> Result<Vec<u8>, String> {
        self.loaded.lock().interpreter.snapshot()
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
            tokio::time::sleep(EDIT_CHECK_INTERVAL).await;
            let script = self.0.clone();
            let _ = spawn_blocking(move || script.maintain()).await;
        }
    }

    async fn close(&self) {
        self.0.settings.http.iter().for_each(|http| http.stop());
        self.0.checkpoint.close(self.0.clone()).await;
    }
}

#[cfg(test)]
impl Script {
    pub fn look_for_edit(&self) {
        self.0.reload_if_edited(&mut self.0.maintenance.lock());
    }
}
