//! The `file` output: its parameters, and the names that they give its files.

mod symlink;
mod torn;
mod write_start;
mod writer;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use writer::{FileNames, FileOutput};

use crate::builtin::defaults;
use crate::config;
use crate::event::Compression;
use crate::plugin::{Chunking, Destination, Flat, Plugin, Profile, Setup, Template};
use symlink::Symlink;

/// Marks the position of a file's number in a path, until the path is split there.
const NUMBER: &str = "_\0";

/// Writes events to files, by default one for each day, ten minutes after that day has ended. Takes a `<format>`, by
/// default `out_file`, and a `<buffer>`, by default a file buffer in a folder at `path`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The start of the files' names. It may hold `${tag}`, `${FIELD}` and strftime directives for the chunk keys.
    /// The time slice and the file's number are appended, or replace a `*`.
    path: String,
    /// Add each chunk to the slice's file, not to a new numbered one.
    #[serde(default)]
    append: bool,
    /// How the files are compressed.
    #[serde(default)]
    compress: Compression,
    /// End the names with `path_suffix`.
    #[serde(default = "defaults::yes")]
    add_path_suffix: bool,
    /// The end of the names, unless `path` holds a `*`.
    #[serde(default = "default_suffix")]
    path_suffix: String,
    /// The strftime format of the slice in the names. By default it fits `timekey`.
    time_slice_format: Option<String>,
    /// A link that is kept pointing at the file buffer's newest chunk. Chunks then have the mode of output files.
    symlink_path: Option<String>,
    /// Make that link relative.
    #[serde(default)]
    symlink_path_use_relative: bool,
    /// Compress a chunk again even if the buffer has compressed it, which gives a smaller file.
    #[serde(default)]
    recompress: bool,
}

fn default_suffix() -> String {
    ".log".into()
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "file";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format, Flat::Buffer("time")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let profile = Profile {
            chunk_keys: &["time"],
            timekey: Some(Duration::from_secs(86_400)),
            buffer_path: Some(self.path.as_str().into()),
            shows_chunks: self.symlink_path.is_some(),
            formatter: Some(setup.formatter(Some("out_file"))?),
            ..Profile::default()
        };
        let chunking = setup.chunking(&profile)?;
        let names = self.names(&chunking, setup.is_secondary()).map_err(|error| setup.error_at("path", error))?;
        let mut output = FileOutput::new(names, self.compress, setup);
        output.recompress = self.recompress;
        if let Some(link) = &self.symlink_path {
            let link = setup.template("symlink_path", link, &profile)?;
            output.symlink = Some(Symlink::new(link, self.symlink_path_use_relative));
        }
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

impl Params {
    fn names(&self, chunking: &Chunking, is_secondary: bool) -> Result<FileNames, String> {
        // Checked first as it was written, so that a refusal quotes the operator's own text.
        Template::new(&self.path, chunking)?;
        let pattern = self.pattern(chunking)? + self.compress.suffix();
        if !is_secondary {
            Template::new(&pattern.replace(NUMBER, "_N"), chunking)?.check_has_all_keys(chunking)?;
        }
        Ok(match pattern.split_once(NUMBER) {
            Some((before, after)) => {
                let after = Template::new(&after.replace(NUMBER, "_**"), chunking)?;
                FileNames::Numbered(Template::new(&format!("{before}_"), chunking)?, after)
            }
            None => FileNames::One(Template::new(&pattern, chunking)?),
        })
    }

    fn pattern(&self, chunking: &Chunking) -> Result<String, String> {
        let Self { path, time_slice_format, .. } = self;
        let number = if self.append { "" } else { NUMBER };
        let suffix = if self.add_path_suffix { &self.path_suffix } else { "" };
        let usual = match &chunking.by_time {
            None if path.contains('*') => return Err(format!("the `*` in `{path}` needs the chunk key `time`")),
            None => return Ok(format!("{path}{number}{suffix}")),
            Some(slicing) => slicing.usual_format(),
        };
        let slice = time_slice_format.as_deref().unwrap_or(usual);
        let directives = || (0..usual.len()).step_by(2).map(|at| &usual[at..at + 2]);
        if path.contains('*') {
            Ok(path.replace('*', &format!("{slice}{number}")))
        } else if time_slice_format.is_some() || !directives().any(|directive| path.contains(directive)) {
            Ok(format!("{path}.{slice}{number}{suffix}"))
        } else if let Some(missing) = directives().find(|directive| !path.contains(directive)) {
            Err(format!("`{path}` needs all of {usual} for this timekey, and lacks {missing}"))
        } else {
            Ok(format!("{path}{number}{suffix}"))
        }
    }
}
