//! The flags that say where plugins are: the plugin folders, and the Fluentd that runs those in Ruby.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use crate::runtime::fluentd::{Launch, find_command};

#[derive(Args, Clone, Default)]
pub struct PluginFlags {
    /// A folder of Lua or Ruby plugins, besides `plugin` beside the configuration; may be repeated
    #[arg(short = 'p', long = "plugin", value_name = "DIR", env = "FLUENT_PLUGIN")]
    pub folders: Vec<PathBuf>,
    /// The command of the Fluentd that runs Ruby plugins, or "" for none; by default that of fluent-package or
    /// td-agent, or `fluentd` on the path
    #[arg(long, value_name = "COMMAND", env = "TAILFWD_FLUENTD", value_parser = words)]
    fluentd: Option<Words>,
    /// A library that Fluentd loads at its start; may be repeated
    #[arg(short, long, value_name = "NAME")]
    require: Vec<OsString>,
    /// A folder to add to Fluentd's load path; may be repeated
    #[arg(short = 'I', long, value_name = "DIR")]
    library_path: Vec<OsString>,
    /// The Gemfile with which Fluentd runs
    #[arg(short, long, value_name = "FILE")]
    gemfile: Option<OsString>,
    /// Where the gems of that Gemfile are installed
    #[arg(short = 'G', long, value_name = "DIR")]
    gem_path: Option<OsString>,
}

/// A command, split as a shell would.
#[derive(Clone)]
struct Words(Vec<String>);

fn words(command: &str) -> Result<Words, &'static str> {
    shlex::split(command).map(Words).ok_or("a quote is not closed")
}

impl PluginFlags {
    /// `None` if there is no Fluentd. `folders` are all plugin folders.
    pub fn launch(&self, folders: &[PathBuf]) -> Option<Launch> {
        let mut words = match &self.fluentd {
            Some(Words(words)) => Vec::from_iter(words.iter().map(OsString::from)).into_iter(),
            None => vec![find_command()?.into()].into_iter(),
        };
        let program = words.next()?;
        let folders = folders.iter().flat_map(|folder| [folder.clone(), folder.join("fluent/plugin")]);
        let folders = folders.filter(|folder| folder.is_dir()).flat_map(|folder| ["-p".into(), folder.into()]);
        let arguments = words.chain(folders).chain(self.library_flags()).collect();
        Some(Launch { program, arguments, ..Launch::default() })
    }

    /// Uses `command` unless `--fluentd` or its variable is set.
    pub fn set_default_fluentd(&mut self, command: Option<&str>) -> Result<(), &'static str> {
        if self.fluentd.is_none() {
            self.fluentd = command.map(words).transpose()?;
        }
        Ok(())
    }

    /// The value of `--fluentd`, if it is given.
    pub fn command(&self) -> Result<Option<String>, shlex::QuoteError> {
        self.fluentd.as_ref().map(|Words(words)| shlex::try_join(words.iter().map(String::as_str))).transpose()
    }

    /// The flags that say where Ruby's libraries are. They are the same for Fluentd and for tailfwd.
    pub fn library_flags(&self) -> impl Iterator<Item = OsString> {
        let flags = [
            ("-I", &self.library_path[..]),
            ("-r", &self.require),
            ("--gemfile", self.gemfile.as_slice()),
            ("--gem-path", self.gem_path.as_slice()),
        ];
        flags.into_iter().flat_map(|(flag, values)| values.iter().flat_map(move |value| [flag.into(), value.clone()]))
    }
}
