//! The flags that say where the configuration is and how to read it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

use super::plugin_flags::PluginFlags;
use crate::builtin;
use crate::config::{self, Section};
use crate::pipeline::{Pipeline, plugin_folders};
use crate::plugin::{Handover, Purpose, Registry};
use crate::runtime::fluentd::{Evaluator, Launch};

pub const DEFAULT_CONFIG: &str = "/etc/tailfwd/tailfwd.conf";

/// The argument of `main_with`. It is set once, before the command line is parsed.
pub static OWN_PLUGINS: OnceLock<fn(&mut Registry)> = OnceLock::new();

#[derive(Args, Clone, Default)]
pub struct ConfigFlags {
    /// The configuration file, or a folder whose .conf, .yaml and .yml files are read in name order
    #[arg(short, long, value_name = "FILE", env = "FLUENT_CONF", default_value = DEFAULT_CONFIG)]
    pub config: PathBuf,
    #[command(flatten)]
    pub plugins: PluginFlags,

    /// Configuration to add after the file's; \n is a line end, and - reads standard input
    #[arg(short, long, value_name = "TEXT", value_parser = inline_text)]
    inline_config: Option<String>,
    /// Read the grammar of Fluentd v0.10, in which quotes are plain characters
    #[arg(long, overrides_with = "use_v1_config")]
    use_v0_config: bool,
    /// Read the usual grammar (the default)
    #[arg(long)]
    use_v1_config: bool,
    /// Whether the file is YAML; by default its name decides
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    config_file_type: Option<FileType>,
    /// The encoding of the file, if it is not UTF-8
    #[arg(long, value_name = "ENCODING", value_parser = encoding)]
    conf_encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FileType {
    Guess,
    #[value(alias = "yml")]
    Yaml,
}

fn inline_text(text: &str) -> std::io::Result<String> {
    let text = if text == "-" { std::io::read_to_string(std::io::stdin())? } else { text.to_owned() };
    Ok(text.replace("\\n", "\n"))
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    let label = if name.eq_ignore_ascii_case("cp932") { "shift_jis" } else { name };
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("unknown encoding")
}

impl ConfigFlags {
    /// The configuration at `path`, as `-c` and `-p` alone would read it.
    pub fn at(path: impl Into<PathBuf>, plugins: &PluginFlags) -> Self {
        Self { config: path.into(), plugins: plugins.clone(), ..Self::default() }
    }

    /// For a comparison: the Fluentd of `--against` also runs the Ruby plugins, unless another is named for them.
    pub fn against(&self, fluentd: Option<&str>) -> Result<Self, &'static str> {
        let mut flags = self.clone();
        flags.plugins.set_default_fluentd(fluentd).map(|()| flags)
    }

    /// The built-in plugins, the binary's own, and those in the plugin folders.
    pub fn registry(&self) -> Registry {
        let mut registry = builtin::registry();
        OWN_PLUGINS.get().into_iter().for_each(|add| add(&mut registry));
        plugin_folders::add_to(registry, plugin_folders::of(&self.plugins.folders, &self.config))
    }

    /// How to start the host's Fluentd for a subcommand. `None` if there is none.
    pub fn fluentd(&self) -> Option<Launch> {
        self.plugins.launch(&plugin_folders::of(&self.plugins.folders, &self.config))
    }

    pub fn build(&self, root: &Section, purpose: Purpose) -> Result<Pipeline, Vec<config::Error>> {
        Pipeline::build(root, &self.config, (self.registry(), self.fluentd()), purpose, Handover::default())
    }

    pub fn build_for_agent(
        &self,
        root: &Section,
        purpose: Purpose,
        handover: Handover,
    ) -> Result<Pipeline, Vec<config::Error>> {
        let fluentd = self.fluentd().map(|launch| Launch { is_for_agent: true, ..launch });
        Pipeline::build(root, &self.config, (self.registry(), fluentd), purpose, handover)
    }

    /// Reads the configuration. `run_command` is called for each command in backticks, and returns its output.
    pub fn load(&self, run_command: &mut dyn FnMut(&str) -> Result<String, String>) -> Result<Section, config::Error> {
        self.load_with(run_command, self.fluentd().map(|launch| Evaluator::new(launch, None)).as_ref())
    }

    /// As `load`, where `ruby` runs the embedded Ruby that the agent cannot.
    pub fn load_with(
        &self,
        run_command: &mut dyn FnMut(&str) -> Result<String, String>,
        ruby: Option<&Evaluator>,
    ) -> Result<Section, config::Error> {
        let variable = std::env::var_os(config::INCLUDE_FOLDER_VARIABLE);
        let usual = Some(Path::new(config::USUAL_FOLDER));
        let options = config::Options {
            include_folder: config::FolderDefaults { variable: variable.as_deref(), usual },
            v0: self.use_v0_config && !self.use_v1_config,
            yaml: self.config_file_type == Some(FileType::Yaml),
            encoding: self.conf_encoding,
            inline: self.inline_config.as_deref(),
            ruby: ruby.map(|ruby| ruby as _),
        };
        config::load(&self.config, &options, run_command)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::config::run_command;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        source: ConfigFlags,
    }

    fn outline(text: &[u8], flags: &[&str]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [b"include none*\n", text].concat()).unwrap();
        let Flags { source } = Flags::parse_from([&["tailfwd", "-c", file.path().to_str().unwrap()], flags].concat());
        source.load(&mut run_command).unwrap().outline()
    }

    #[test]
    fn flags_say_how_the_file_is_read() {
        assert_eq!(outline(b"a 1", &["-i", r"<b>\n</b>"]), "<ROOT> a=1 <b> </> </>");
        assert_eq!(outline(b"a '1'", &["--use-v0-config"]), "<ROOT> a='1' </>");
        assert_eq!(outline(b"a '1'", &["--use-v0-config", "--use-v1-config"]), "<ROOT> a=1 </>");
        assert_eq!(outline(b"a \x82\xa0", &["--conf-encoding", "CP932"]), "<ROOT> a=あ </>");
    }
}
