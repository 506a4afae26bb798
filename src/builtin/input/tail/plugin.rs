//! Checks the parameters of `tail`, and builds the input from them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::descriptors::Descriptors;
use super::discovery::{PathPatterns, Scanner, has_braces};
use super::env::{Now, TailEnv};
use super::framing::Framer;
use super::params::{GlobPolicy, Params};
use super::positions::PositionStore;
use super::reading::{Backlog, Batcher, GroupLimits, Scheduler};
use super::runner::TailInput;
use super::tailer::Tailer;
use crate::builtin::joining::UnreadLogs;
use crate::config::{self, SectionReader, Size};
use crate::event::EventTime;
use crate::plugin::{Flat, FoundLogs, Input, Need, Parser, Plugin, Purpose, Reading, Setup};
use crate::text::{Encoding, Zone};

const MIN_BYTES_PER_SECOND: u64 = 8192;

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "tail";
    const FLAT: &'static [Flat] = &[Flat::Parse, Flat::NumberedFormats];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let patterns = self.patterns(setup.section())?;
        setup.describe(|plugin| {
            plugin.reads_files = true;
            plugin.has_sample_reader = true;
            plugin.needs.push(Need::Logs(patterns.clone()));
            plugin.needs.extend(self.pos_file.clone().map(Need::PosFile));
        });
        let descriptors = Descriptors::within(setup.environment().resources.descriptors.clone());
        Ok(Box::new(TailInput::new(self.tailer(setup, patterns, setup.parser(None)?, descriptors)?, setup.meter())))
    }
}

impl Params {
    /// Builds the `Tailer`, without starting a thread.
    pub fn tailer(
        mut self,
        setup: &Setup<'_>,
        patterns: Arc<PathPatterns>,
        mut parser: Box<dyn Parser>,
        descriptors: Arc<Descriptors>,
    ) -> Result<Tailer, config::Error> {
        let section = setup.section();
        let environment = setup.environment();
        let groups = self.group.take().map(GroupLimits::new).transpose();
        let groups =
            groups.map_err(|why| section.child("group").unwrap_or(section).error(format!("<group>: {why}")))?;
        let env = TailEnv {
            disk: Arc::clone(&environment.disk),
            now: Now { uptime: Duration::ZERO, wall: UNIX_EPOCH },
            counters: setup.counters(),
            memory: setup.memory_account(),
            descriptors,
            unread_logs: UnreadLogs::of(setup),
            tag: self.tag.as_str().into(),
            encoding: self.encoding(section)?,
            bytes_per_second: self.bytes_per_second(section)?,
            is_once: environment.purpose == Purpose::Once,
            params: self,
        };
        let keeps_unmatched = env.params.emit_unmatched_lines;
        parser.adapt(Reading { by_byte: env.params.encoding.is_none(), keeps_unmatched, ..Reading::default() });
        let framer = Framer::new(parser, env.params.max_line_size.0, keeps_unmatched, setup.counters());
        let emitter = setup.emitter()?;
        let dead_letters = setup.dead_letters();
        let batcher = Batcher {
            buffer: Vec::new(),
            backlog: Backlog::new(&framer, emitter.clone(), dead_letters.clone(), environment.resources.cpu.clone()),
            framer,
            emitter,
            rejects: setup.rejects(),
            dead_letters,
            has_other_tags: None,
            memory: env.memory.share(),
        };
        let store = PositionStore::new(&env.params, setup);
        Ok(Tailer::new(env, Scanner::new(patterns), Scheduler::new(batcher, groups), store))
    }

    /// The paths that a source with this section would begin to follow now. A path without wildcards need not exist.
    /// Also returns its `exclude_path`.
    pub(crate) fn followed_paths(section: SectionReader<'_>) -> Result<(FoundLogs, Vec<String>), config::Error> {
        let params: Self = section.parse()?;
        let selection = params.patterns(section)?.at(EventTime::now());
        let is_stale = |path: &PathBuf| {
            let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
            let is_old = params.limit_recently_modified.is_some_and(|limit| age().is_some_and(|age| age > limit.0));
            is_old && !selection.names_literally(path)
        };
        let mut logs = selection.find_logs();
        logs.files.retain(|path| !is_stale(path));
        Ok((logs, params.exclude_path.clone()))
    }

    pub fn patterns(&self, section: SectionReader<'_>) -> Result<Arc<PathPatterns>, config::Error> {
        let delimiter = self.path_delimiter.as_str();
        let policy = self.glob_policy;
        if ["", "/", "*", "%"].contains(&delimiter) {
            return Err(section.error_at("path_delimiter", format!("`{delimiter}` cannot be the path_delimiter")));
        }
        if policy == GlobPolicy::Always && delimiter == "," {
            let error = section.error_at("glob_policy", "`glob_policy always` needs the comma for `{a,b}`");
            return Err(error.with_help("set another path_delimiter, such as |"));
        }
        if policy == GlobPolicy::Extended && has_braces(&self.path) && policy.is_pattern(&self.path) {
            return Err(section.error_at("path", "a path with `{a,b}` needs `glob_policy always`"));
        }
        let included: Vec<&str> = self.path.split(delimiter).map(str::trim).filter(|path| !path.is_empty()).collect();
        if included.is_empty() {
            return Err(section.error_at("path", "`path` names no file"));
        }
        let zone = self.path_timezone.clone().unwrap_or_else(Zone::local);
        let patterns = PathPatterns::new(&included, &self.exclude_path, policy, zone);
        patterns.map(Arc::new).map_err(|why| section.error_at("path", why))
    }

    fn encoding(&self, section: SectionReader<'_>) -> Result<Encoding, config::Error> {
        let named = |key, name: &Option<String>| {
            name.as_deref().map(Encoding::named).transpose().map_err(|why| section.error_at(key, why))
        };
        match (named("from_encoding", &self.from_encoding)?, named("encoding", &self.encoding)?) {
            (Some(_), None) => {
                Err(section.error_at("from_encoding", "from_encoding needs encoding").with_help("add `encoding UTF-8`"))
            }
            (from, to) => Ok(from.or(to).unwrap_or(Encoding::UTF_8)),
        }
    }

    fn bytes_per_second(&self, section: SectionReader<'_>) -> Result<Option<u64>, config::Error> {
        let Some(text) = self.read_bytes_limit_per_second.as_ref().filter(|text| !text.starts_with('-')) else {
            return Ok(None);
        };
        let invalid = |why| format!("invalid `read_bytes_limit_per_second`: {why}");
        let Size(bytes) = text.parse().map_err(|why| section.error_at("read_bytes_limit_per_second", invalid(why)))?;
        Ok((bytes > 0).then_some(bytes.max(MIN_BYTES_PER_SECOND)))
    }
}
