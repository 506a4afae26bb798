//! The `secondary_file` output.

use schemars::JsonSchema;
use serde::Deserialize;

use super::file::{FileNames, FileOutput};
use crate::config;
use crate::event::Compression;
use crate::plugin::{Destination, Flat, Plugin, Profile, Setup};

/// Writes the chunks that the primary output could not deliver to files, unchanged. It works only in a `<secondary>`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The folder of the files. It may contain placeholders for the primary's chunk keys.
    directory: String,
    /// The name of the files, with the same placeholders.
    #[serde(default = "default_basename")]
    basename: String,
    /// Append all chunks to one file, instead of writing each to a new numbered file.
    #[serde(default)]
    append: bool,
    /// How the files are compressed.
    #[serde(default)]
    compress: Compression,
}

fn default_basename() -> String {
    "dump.bin".into()
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "secondary_file";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        if !setup.is_secondary() {
            return Err(section.error("`secondary_file` works only in a <secondary> section").with_help("use `file`"));
        }
        if self.basename.contains('/') {
            return Err(section.error_at("basename", "`basename` cannot hold a `/`"));
        }
        let template = |text: &str| setup.template("basename", text, &Profile::default());
        let path = format!("{}/{}", self.directory, self.basename);
        let suffix = self.compress.suffix();
        let names = if self.append {
            FileNames::One(template(&(path + suffix))?)
        } else {
            FileNames::Numbered(template(&(path + "."))?, template(suffix)?)
        };
        let output = FileOutput::new(names, self.compress, setup);
        Ok(Destination::Buffered(Profile::default(), Box::new(output)))
    }
}
