//! What all grammars share while a configuration loads: reading files, includes, embedded Ruby and the size limits.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};

use super::template::{RunCommand, Template};
use super::{EmbeddedRuby, Snippet};
use super::{Error, Place, Section, Size};
use crate::ruby::expression::{self, Loaded};

pub const MAX_NESTING: usize = 64;
pub const MAX_INCLUDE_DEPTH: usize = 32;
/// These count over a whole configuration, since a few files that include each other twice grow without bound.
const MAX_FILES: usize = 10_000;
pub const MAX_BYTES: Size = Size::mib(16);
/// Statements or YAML nodes, each of which takes hundreds of bytes however short its text is.
pub const MAX_ITEMS: usize = 500_000;

/// How to read a configuration.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Use the grammar of v0.10.
    pub v0: bool,
    /// The file is YAML, whatever its name.
    pub yaml: bool,
    /// The encoding, if it is not UTF-8. As in Fluentd, it does not apply to included files.
    pub encoding: Option<&'static Encoding>,
    /// Statements that follow those of the file.
    pub inline: Option<&'a str>,
    /// For the embedded Ruby that the agent cannot run itself.
    pub ruby: Option<&'a dyn EmbeddedRuby>,
    pub include_folder: FolderDefaults<'a>,
}

/// The `config_include_dir` of a configuration that sets none.
#[derive(Clone, Copy, Default)]
pub struct FolderDefaults<'a> {
    /// The folder that the environment names.
    pub variable: Option<&'a OsStr>,
    /// The folder for a configuration that lies in its parent folder.
    pub usual: Option<&'a Path>,
}

pub struct Loader<'a> {
    pub options: Options<'a>,
    run_command: &'a mut RunCommand<'a>,
    /// Finds the files that an include names.
    pub find: fn(&str, &Path) -> Result<Vec<PathBuf>, String>,
    /// The real paths of the files being read, outermost first.
    reading: Vec<PathBuf>,
    /// The real paths of all files that have been read, each with whether an include has named it.
    read: HashMap<PathBuf, bool>,
    files: usize,
    pub items: usize,
    pub nesting: usize,
    /// The current value of `worker_id`.
    pub worker: usize,
    /// The bytes that files, embedded Ruby and YAML's aliases may still add.
    pub bytes_left: u64,
    pub snippets: Vec<Snippet>,
}

impl<'a> Loader<'a> {
    pub fn new(options: Options<'a>, run_command: &'a mut RunCommand<'a>) -> Self {
        Self {
            options,
            run_command,
            find: included_files,
            reading: Vec::new(),
            read: HashMap::new(),
            files: 0,
            items: 0,
            nesting: 0,
            worker: 0,
            bytes_left: MAX_BYTES.0,
            snippets: Vec::new(),
        }
    }

    pub fn find(&self, target: &str, including_file: &Path, place: &Place) -> Result<Vec<PathBuf>, Error> {
        (self.find)(target, including_file).map_err(|why| Error::new(place, why))
    }

    pub fn count_item(&mut self) -> Result<(), String> {
        self.items += 1;
        if self.items > MAX_ITEMS {
            return Err(format!("a configuration may hold at most {MAX_ITEMS} statements or YAML nodes"));
        }
        Ok(())
    }

    pub fn expand(&mut self, template: &Template, place: &Place) -> Result<Option<String>, Error> {
        let mut bytes_left = self.bytes_left;
        let text = template.expand(&mut |code| self.evaluate(code, place), &mut bytes_left);
        self.bytes_left = bytes_left;
        text.map_err(|error| error.at(place))
    }

    /// Once a real Ruby has run some code, it also runs the rest, which may depend on what that code has changed.
    fn evaluate(&mut self, code: &str, place: &Place) -> Result<Option<String>, String> {
        let own = self.snippets.is_empty().then(|| expression::evaluate_in_worker(code, self.worker, self.run_command));
        match (own, self.options.ruby) {
            (Some(Ok(Loaded::Text(text))), _) => Ok(Some(text)),
            (Some(Ok(Loaded::UseDefault | Loaded::UseNil)), _) | (None, None) => Ok(None),
            (Some(Err(error)), None) => Err(error.to_string()),
            (own, Some(ruby)) => {
                let (text, snippet) = ruby.evaluate(code, self.worker, place).map_err(|in_ruby| match own {
                    Some(Err(error)) => format!("{error}; in Fluentd: {in_ruby}"),
                    _ => in_ruby,
                })?;
                self.snippets.push(snippet);
                Ok(text)
            }
        }
    }

    /// Makes the first worker of a `<worker>` the current one. Returns the previous worker, for the caller to restore.
    pub fn enter(&mut self, section: &Section) -> usize {
        let first = section.arg.split('-').next().filter(|_| section.name == "worker");
        let worker = first.and_then(|first| first.trim().parse().ok()).unwrap_or(self.worker);
        std::mem::replace(&mut self.worker, worker)
    }

    pub fn has_read(&self, path: &Path) -> bool {
        self.read.contains_key(&real_path(path))
    }

    pub fn has_included(&self, path: &Path) -> bool {
        self.read.get(&real_path(path)) == Some(&true)
    }

    /// Passes a file's text to `read`. `from` is the line that includes it.
    pub fn with_file<T>(
        &mut self,
        path: &Path,
        from: &Place,
        read: impl FnOnce(&mut Self, &str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let refuse = |why: &dyn std::fmt::Display| Error::new(from, format!("cannot read {}: {why}", path.display()));
        let real_path = real_path(path);
        if self.reading.contains(&real_path) {
            return Err(refuse(&"it includes itself"));
        }
        if self.reading.len() > MAX_INCLUDE_DEPTH {
            return Err(refuse(&format_args!("includes nest more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let mut bytes = Vec::new();
        crate::disk::open_stream(path)
            .and_then(|file| file.take(self.bytes_left + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error))?;
        self.files += 1;
        if self.files > MAX_FILES || bytes.len() as u64 > self.bytes_left {
            return Err(refuse(&format_args!("a configuration may hold at most {MAX_FILES} files and {MAX_BYTES}")));
        }
        self.bytes_left -= bytes.len() as u64;
        let encoding = self.options.encoding.filter(|_| self.reading.is_empty()).unwrap_or(UTF_8);
        *self.read.entry(real_path.clone()).or_default() |= !self.reading.is_empty();
        self.reading.push(real_path);
        let result = read(self, &clean(&bytes, encoding));
        self.reading.pop();
        result
    }
}

/// A pipe can be read, but has no real path.
fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

pub fn other_language(path: &Path) -> Error {
    let help = "a configuration is in Fluentd's language, with <source> and <match> sections, or in Fluentd's YAML, \
        with a `config` list in a .yaml file; TOML, JSON and the files of other agents are not read";
    Error::new(Place::default(), format!("{} has statements, but no section and no include", path.display()))
        .with_help(help)
}

/// The files that an include names, in byte order of their paths. As in Fluentd, there may be none.
pub fn included_files(target: &str, including_file: &Path) -> Result<Vec<PathBuf>, String> {
    let target = target.strip_prefix("file://").unwrap_or(target);
    if target.is_empty() {
        return Err("@include needs a path".into());
    }
    if target.contains("://") {
        return Err("@include reads files only, not URLs".into());
    }
    if target.split_once('{').is_some_and(|(_, rest)| rest.contains('}')) {
        return Err("braces are not expanded in an include; write one include for each path".into());
    }
    let target = target.replace("[^", "[!");
    let folder = glob::Pattern::escape(&including_file.parent().unwrap_or(including_file).to_string_lossy());
    // To Ruby, `**` is a plain `*` unless a slash follows it.
    let parts =
        target.split_inclusive('/').map(|part| if part == "**/" { part.into() } else { part.replace("**", "*") });
    let pattern = Path::new(&folder).join(parts.collect::<String>());
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut paths = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("invalid pattern: {}", error.msg))?
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?;
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

/// A file's text without its BOM, and with `\n` for every line end.
pub fn clean(bytes: &[u8], encoding: &'static Encoding) -> String {
    encoding.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}
