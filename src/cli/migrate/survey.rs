//! Loads the old service's configuration in a child process, as that service's user and with its environment.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clap::Args;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;

use super::old_service::OldService;
use crate::cli::console::Failure;
use crate::cli::flags::Flags;
use crate::cli::old_fluentd;
use crate::cli::process::Account;
use crate::cli::ruby_uses::RubyUse;
use crate::config::{self, Section};
use crate::metrics::redact;
use crate::pipeline::Pipeline;
use crate::pipeline::system::System;
use crate::plugin::Purpose;

/// The folders of td-agent's and fluent-package's Ruby.
const PACKAGE_FOLDERS: [&str; 2] = ["/opt/td-agent/", "/opt/fluent/"];

#[derive(Default, Deserialize, Serialize)]
pub struct Survey {
    pub config: PathBuf,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// What still needs the old package, each with its place and the reason.
    pub package_uses: Vec<String>,
    pub pos_files: Vec<PathBuf>,
    pub outputs: Vec<OutputSurvey>,
    /// The address of a `monitor_agent`.
    pub monitor: Option<String>,
    /// Whether every source has a pos file, and a position moves past a line only once all its events are delivered or
    /// saved.
    pub positions_hold_all: bool,
    /// Whether the log level keeps an output's failures out of the log.
    pub hides_warnings: bool,
    /// The settings that say where positions and chunks are kept. `None` if the file cannot even be read.
    pub stores: Option<BTreeSet<String>>,
}

pub struct Surveys {
    /// Of the configuration that tailfwd runs.
    pub chosen: Survey,
    /// Of the old service's configuration, if that is another file.
    pub other: Option<Survey>,
}

impl Surveys {
    pub fn of(old: &OldService) -> Result<Self, Failure> {
        let chosen = Survey::of(old)?;
        let own = old.chosen_config.as_ref().map(|_| Survey::with_options(old, &old.options)).transpose()?;
        let real = |survey: &Survey| old.folder.join(&survey.config).canonicalize().ok();
        let other = own.filter(|own| real(own).is_none() || real(own) != real(&chosen));
        Ok(Self { chosen, other })
    }

    /// What the old service runs. If its file cannot be read, the operator's word is taken that it is the chosen one.
    pub fn of_service(&self) -> &Survey {
        self.other.as_ref().filter(|other| other.stores.is_some()).unwrap_or(&self.chosen)
    }
}

#[derive(Deserialize, Serialize)]
pub struct OutputSurvey {
    /// Its `@id`, if it has one.
    pub name: String,
    pub is_in_memory: bool,
    pub chunks: Vec<PathBuf>,
}

/// The hidden subcommand that the child process runs. It prints a `Survey` as JSON.
#[derive(Args)]
pub struct SurveyCommand {
    #[command(flatten)]
    flags: Flags,
}

impl SurveyCommand {
    pub fn run(&self) -> Result<(), Failure> {
        let Flags { source, user, group, .. } = &self.flags;
        if rustix::process::geteuid().is_root() {
            Account::find(user.as_deref(), group.as_deref())?.switch_to()?;
        }
        let mut survey = Survey { config: source.config.clone(), ..Survey::default() };
        let root = source.load(&mut config::run_command).map_err(|error| vec![error]);
        let loaded = root.and_then(|root| {
            survey.read_settings(&root, &self.flags);
            let pipeline = source.build(&root, Purpose::Run)?;
            survey.fill_in(&pipeline, &root);
            survey.warnings.extend(old_fluentd::warnings(&pipeline, source).iter().map(config::Error::one_line));
            Ok(())
        });
        survey.errors = loaded.err().iter().flatten().map(config::Error::one_line).collect();
        // Only this process knows the configuration's secrets.
        let texts = [&mut survey.errors, &mut survey.warnings, &mut survey.package_uses];
        texts.into_iter().flatten().for_each(|text| *text = redact(text));
        Ok(serde_json::to_writer(std::io::stdout(), &survey)?)
    }
}

impl Survey {
    /// Surveys the configuration that tailfwd runs.
    pub fn of(old: &OldService) -> Result<Self, Failure> {
        Self::with_options(old, &old.new_options())
    }

    fn with_options(old: &OldService, options: &[String]) -> Result<Self, Failure> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["survey", "--user", &old.user])
            .args(old.group.iter().flat_map(|group| ["--group", group]))
            .args(options);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs(&old.environment);
        // Ctrl-C must not fail a survey that is taken while both services are stopped.
        command.process_group(0);
        let output = command
            .env("STATE_DIRECTORY", super::paths::state_path())
            .current_dir(&old.folder)
            .stdin(Stdio::null())
            .output()?;
        let problem =
            || format!("the service's options are not understood: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).map_err(|_| problem().into())
    }

    /// Fills in what is known even if tailfwd cannot build the configuration.
    fn read_settings(&mut self, root: &Section, flags: &Flags) {
        let is_quiet = |level: &str| ["error", "fatal"].iter().any(|quiet| level.eq_ignore_ascii_case(quiet));
        self.hides_warnings = flags.log_level(&System::of(root.untracked()).unwrap_or_default()).filter()
            < LevelFilter::WARN
            || any_output(root, &|output| {
                ["@log_level", "log_level"].iter().any(|key| output.untracked().get(key).is_some_and(is_quiet))
            });
        for source in sources(root).map(Section::untracked) {
            self.pos_files.extend(source.get("pos_file").map(|path| absolute(path.into())));
            if source.written_type() == Some("monitor_agent") && source.child("transport").is_none() {
                let host = source.get("bind").filter(|bind| !["0.0.0.0", "::"].contains(bind)).unwrap_or("127.0.0.1");
                self.monitor = Some(format!("{host}:{}", source.get("port").unwrap_or("24220")));
            }
        }
        add_stores(root, self.stores.insert(BTreeSet::new()));
    }

    fn fill_in(&mut self, pipeline: &Pipeline, root: &Section) {
        self.warnings = pipeline.warnings.iter().map(config::Error::one_line).collect();
        self.warnings.extend(root.include_folder.files.iter().map(|file| {
            format!("{} is read through `config_include_dir`, which Fluentd has only since 1.19", file.display())
        }));
        // The last buffer holds the dead letters.
        for buffer in pipeline.buffers().split_last().map_or(&[][..], |(_, outputs)| outputs) {
            let files = buffer.layouts().iter().flat_map(|layout| layout.chunk_files());
            let mut chunks = Vec::from_iter(files.map(|file| absolute(file.path().into())));
            chunks.sort();
            chunks.dedup();
            self.outputs.push(OutputSurvey {
                name: buffer.name().into(),
                is_in_memory: !buffer.settings().is_persistent(),
                chunks,
            });
        }
        let makes_events = |kind: &str| ["exec_filter", "aggregate"].iter().any(|name| config::same_name(name, kind));
        self.positions_hold_all = !any_output(root, &|output| output.written_type().is_some_and(makes_events));
        let in_ruby = RubyUse::all(root, &pipeline.plugins);
        self.positions_hold_all &= !in_ruby.iter().any(|ruby| may_hold_events(ruby, pipeline));
        self.package_uses = in_ruby.iter().map(RubyUse::one_line).collect();
        add_package_paths(root, &mut self.package_uses);
        self.positions_hold_all &= sources(root).all(|source| {
            let kind = source.written_type().unwrap_or_default();
            let is_harmless = ["monitor_agent", "debug_agent", "gc_stat", "object_space"].contains(&kind)
                || kind.starts_with("prometheus");
            source.has("pos_file") || is_harmless
        });
    }

    /// What memory buffers have left in the state folder, where Fluentd does not look.
    pub fn spilled(&self) -> impl Iterator<Item = &PathBuf> {
        self.outputs.iter().filter(|output| output.is_in_memory).flat_map(|output| &output.chunks)
    }
}

fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}

fn sources(root: &Section) -> impl Iterator<Item = &Section> {
    let parents = root.children.iter().filter(|child| child.name == "worker").chain([root]);
    parents.flat_map(|parent| &parent.children).filter(|child| child.name == "source")
}

/// Goes by the written settings, since the old service may use plugins that tailfwd cannot build.
fn add_stores(section: &Section, stores: &mut BTreeSet<String>) {
    let value = |section: &Section, key| section.param(key).map(|param| param.value.clone());
    let path = |section: &Section, key| value(section, key).map(|path| absolute(path.into()).display().to_string());
    let child = |name: &str| section.children.iter().find(|child| child.name == name);
    let id = || value(section, "@id");
    let store = match &*section.name {
        "system" => path(section, "root_dir").map(|path| format!("the root_dir {path}")),
        "source" => {
            let storage = child("storage").and_then(|storage| path(storage, "path").or_else(id));
            stores.extend(storage.map(|name| format!("the storage {name}")));
            path(section, "pos_file").map(|path| format!("the pos file {path}"))
        }
        "match" | "store" => {
            let buffer = child("buffer");
            let written = buffer.and_then(Section::written_type).map(str::to_owned).or(value(section, "buffer_type"));
            // A `file` output has a file buffer by default, at its own path.
            let kind = written.as_deref().or(section.written_type().filter(|kind| *kind == "file"));
            let own = buffer.and_then(|buffer| path(buffer, "path")).or(path(section, "buffer_path"));
            let name = match kind {
                Some("memory") => None,
                Some(_) => {
                    own.or(Some([id(), path(section, "path")].into_iter().flatten().collect::<Vec<_>>().join(" at ")))
                }
                None => own,
            };
            name.map(|name| format!("the file buffer {name}"))
        }
        _ => None,
    };
    stores.extend(store);
    section.children.iter().for_each(|child| add_stores(child, stores));
}

/// Whether a Ruby plugin may keep or make events that no position of the agent's waits for.
fn may_hold_events(ruby: &RubyUse, pipeline: &Pipeline) -> bool {
    let emits = || pipeline.plugins.get(&ruby.place).is_some_and(|facts| facts.description.tags.is_some());
    ["input", "filter"].contains(&&*ruby.kind) || ruby.has_own_buffer || (ruby.kind == "output" && emits())
}

/// A `command` often runs a script with the package's Ruby.
fn add_package_paths(section: &Section, uses: &mut Vec<String>) {
    for param in &section.params {
        let folder = PACKAGE_FOLDERS.iter().find(|folder| param.value.contains(**folder));
        uses.extend(folder.map(|folder| format!("{}: `{}` names a path in {folder}", param.place, param.key)));
    }
    section.children.iter().for_each(|child| add_package_paths(child, uses));
}

fn any_output(section: &Section, holds: &dyn Fn(&Section) -> bool) -> bool {
    (["match", "store"].contains(&&*section.name) && holds(section))
        || section.children.iter().any(|child| any_output(child, holds))
}
