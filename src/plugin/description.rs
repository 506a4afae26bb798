//! What a plugin tells the agent about itself, so that the agent needs no table of plugin names.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::RubyPlugin;
use crate::config;

/// Facts that a plugin declares about itself. Set them with [`Setup::describe`](super::Setup::describe).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// For an input: its events cannot be read again after a crash. `tailfwd check` warns about a memory buffer.
    pub cannot_replay: bool,
    /// It writes events to standard output, which a daemon does not have.
    pub writes_to_stdout: bool,
    /// The tags of the events that it emits, for the routes that `tailfwd check` draws. With `None`, an input uses its
    /// `tag` parameter, and an output emits no events.
    pub tags: Option<Tags>,
    /// Settings that work as written but can lose events. Only `tailfwd check` prints these.
    pub risks: Vec<config::Error>,
    /// What may stop working on a host whose Fluentd is 0.12 or older. `check` and `migrate` print these on such a host.
    pub(crate) risks_after_0_12: Vec<config::Error>,
    /// For an output that chooses among labels: each label, or `None` for the output's own, with the tags sent there.
    pub(crate) branches: Vec<(Option<String>, Tags)>,
    /// For an input: it reads files, and can stop at their ends. `--once` runs only such inputs.
    pub(crate) reads_files: bool,
    /// For an input: `Input::sample_reader` returns a reader, so `tailfwd try` need not build one.
    pub(crate) has_sample_reader: bool,
    /// For an output: its format writes the bytes of a string as they are, in any encoding.
    pub(crate) writes_raw_text: bool,
    /// For a filter whose result depends on whether the outputs after it write raw text.
    pub(crate) raw_text_query: Option<RawTextQuery>,
    /// The plugin itself, its parser and its formatter, as far as they run in Ruby.
    pub(crate) ruby_plugins: Vec<RubyPlugin>,
    /// What it opens once it runs, for `tailfwd check --as`. Files that it reads while it is built are not listed.
    pub(crate) needs: Vec<Need>,
}

/// Something that the agent's user must be allowed to open.
#[derive(Clone, Debug)]
pub(crate) enum Need {
    /// Logs to read.
    Logs(Arc<dyn LogSearch>),
    /// A file of positions, which is read and written, or else created.
    PosFile(PathBuf),
    /// A file that is appended to, or else created.
    OutputFile(PathBuf),
    /// A folder in or below which files are created.
    OutputFolder(PathBuf),
    /// A TCP or UDP port to listen on.
    Port(u16),
    /// A Unix socket to listen on, which replaces any file at the path.
    Socket(PathBuf),
}

pub(crate) trait LogSearch: Debug + Send + Sync {
    /// Looks at the disk, with the permissions that the process has at the time of the call.
    fn search(&self) -> FoundLogs;
}

#[derive(Default)]
pub(crate) struct FoundLogs {
    /// These need not exist.
    pub files: Vec<PathBuf>,
    /// The folders that had to be listed, and could not be.
    pub unlisted: Vec<PathBuf>,
}

/// The pipeline answers this once all outputs are built.
#[derive(Clone, Debug)]
pub(crate) struct RawTextQuery {
    /// Set if every output that the filter's events may reach writes raw text.
    pub answer: Arc<AtomicBool>,
    /// The warning for when only some do, or the outputs cannot be told.
    pub in_doubt: config::Error,
}

/// The tags that a plugin gives to the events that it emits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tags {
    /// Each event keeps its tag.
    Unchanged,
    /// The event's tag, or an input's `tag` parameter, followed by a dot and more.
    Suffixed,
    /// Always this tag.
    Exactly(String),
    /// Any tag.
    Any,
}
