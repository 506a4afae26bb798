//! The flags that choose an agent and some of its chunks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::cli::config_flags::ConfigFlags;
use crate::cli::console::{Failure, refusal};
use crate::cli::control::{AgentSelector, Request};
use crate::cli::plugin_flags::PluginFlags;
use crate::config::{self, Section};
use crate::metrics::dead_letters::DeadLetterReason;
use crate::pipeline::Pipeline;
use crate::pipeline::buffer::{ChunkFile, chunk_files};
use crate::pipeline::dead_letters::{ChunkFolders, Group, OutputNames, Selection};
use crate::plugin::Purpose;

#[derive(Args)]
pub struct DeadLetterSelection {
    /// The agent's configuration. It is needed only if the agent is stopped, or if several are running
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The agent with this process id
    #[arg(long, conflicts_with = "config")]
    pid: Option<u32>,
    #[command(flatten)]
    plugins: PluginFlags,
    /// Only the dead letters with these reasons
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = reason_parser())]
    reason: Vec<DeadLetterReason>,
    /// Only the dead letters from this origin, as `buffer dead-letters` shows it
    #[arg(long)]
    origin: Option<String>,
}

fn reason_parser() -> impl TypedValueParser<Value = DeadLetterReason> {
    let named =
        |name: String| DeadLetterReason::ALL.into_iter().find(|reason| reason.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(DeadLetterReason::ALL.map(DeadLetterReason::name))
        .try_map(move |name| named(name).ok_or("no such reason"))
}

impl DeadLetterSelection {
    pub fn selection(&self) -> Selection {
        Selection { reasons: self.reason.clone(), origin: self.origin.clone() }
    }

    pub fn agent(&self) -> AgentSelector {
        AgentSelector { config: self.config.clone(), pid: self.pid }
    }

    /// Fails if there is neither a running agent nor a configuration.
    pub fn has_agent(&self) -> Result<bool, Failure> {
        match self.agent().is_running()? {
            false if self.config.is_none() => Err("no such agent is running; give its configuration with -c".into()),
            is_running => Ok(is_running),
        }
    }

    pub fn load(&self) -> Result<Option<(ConfigFlags, Section)>, Failure> {
        let Some(source) = self.config.as_ref().map(|path| ConfigFlags::at(path, &self.plugins)) else {
            return Ok(None);
        };
        let root = source.load(&mut config::run_command).map_err(|error| refusal(vec![error]))?;
        Ok(Some((source, root)))
    }

    pub fn pipeline(&self) -> Result<Option<Pipeline>, Failure> {
        build(self.load()?.as_ref())
    }

    /// Without a pipeline, the running agent is asked.
    pub fn folders(&self, pipeline: Option<&Pipeline>) -> Result<ChunkFolders, Failure> {
        match pipeline {
            Some(pipeline) => Ok(pipeline.chunk_folders()),
            None => self.has_agent().and_then(|_| self.agent().ask_for(&Request::ChunkFolders)),
        }
    }
}

pub fn build(configuration: Option<&(ConfigFlags, Section)>) -> Result<Option<Pipeline>, Failure> {
    configuration.map(|(source, root)| source.build(root, Purpose::Run)).transpose().map_err(refusal)
}

#[derive(Args)]
pub struct ChunkSelection {
    #[command(flatten)]
    pub source: DeadLetterSelection,
    /// Chunk files, or folders to search. The default is all of the agent's
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

impl ChunkSelection {
    /// Also returns the names of the outputs, as far as they are known.
    pub fn find(&self, pipeline: Option<&Pipeline>) -> Result<(Vec<ChunkFile>, OutputNames), Failure> {
        self.find_in((self.paths.is_empty() || pipeline.is_some()).then(|| self.source.folders(pipeline)).transpose()?)
    }

    /// As `find`. The configuration is loaded only if its agent does not answer, since it may need the agent's
    /// environment.
    pub fn find_to_read(&self) -> Result<(Vec<ChunkFile>, OutputNames), Failure> {
        const TIMEOUT: Duration = Duration::from_secs(5);
        let ask = |_| self.source.agent().ask_within(&Request::ChunkFolders, Some(TIMEOUT)).ok();
        match self.source.config.as_ref().and_then(ask) {
            Some(folders) => self.find_in(Some(folders)),
            None => self.find(self.source.pipeline()?.as_ref()),
        }
    }

    fn find_in(&self, folders: Option<ChunkFolders>) -> Result<(Vec<ChunkFile>, OutputNames), Failure> {
        let mut files = Vec::new();
        let mut paths = self.paths.clone();
        if let Some(folders) = folders.as_ref().filter(|_| paths.is_empty()) {
            files.extend(folders.layouts.iter().flat_map(|layout| layout.chunk_files()));
            paths.extend(folders.parts(&["spill", "aside", "rejected"]).into_iter().filter(|folder| folder.exists()));
        }
        for path in paths {
            files.extend(chunk_files(&path)?);
        }
        files.sort_by(|a, b| (a.info().id, a.path()).cmp(&(b.info().id, b.path())));
        let is_same =
            |a: &Path, b: &Path| a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b));
        files.dedup_by(|a, b| a.info().id == b.info().id && is_same(a.path(), b.path()));
        // Without a configuration, each chunk's output is assumed to exist.
        let name = |identity: String| (identity.clone(), identity.strip_prefix("id-").unwrap_or(&identity).into());
        let assumed = || files.iter().filter_map(|file| file.info().output.clone()).map(name).collect();
        let outputs = folders.map_or_else(assumed, |folders| folders.outputs);
        let selection = self.source.selection();
        if selection != Selection::default() {
            files.retain(|file| Group::of(file.info(), &outputs).is_some_and(|group| selection.includes(&group)));
        }
        Ok((files, outputs))
    }
}
