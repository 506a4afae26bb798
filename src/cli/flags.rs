//! The flags of a running agent. They are the same as Fluentd's.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{ArgAction, Args};
use serde_json::Value as Json;

use super::config_flags::ConfigFlags;
use super::log::{LogFileOptions, Style};
use crate::config::{Mode, Size};
use crate::disk::Modes;
use crate::pipeline::system::{Level, RotateAge, System};

#[derive(Args, Clone)]
pub struct Flags {
    #[command(flatten)]
    pub source: ConfigFlags,

    /// The same as `tailfwd check --run-commands`
    #[arg(long)]
    pub dry_run: bool,

    /// The same as `tailfwd plugins NAME`
    #[arg(long, value_name = "[KIND:]NAME")]
    pub show_plugin_config: Option<String>,
    /// Read the tailed files to their ends, deliver and exit; status 0 means that everything was delivered
    #[arg(long, conflicts_with = "daemon")]
    pub once: bool,

    /// With --once, give up when an output has delivered nothing for this many seconds
    #[arg(long, value_name = "SECONDS", default_value = "30", requires = "once")]
    pub once_timeout: u64,

    /// Reload when the configuration, or a configuration file or script under its folder, changes
    #[arg(long, conflicts_with = "once")]
    pub watch_config: bool,

    /// Go into the background once running, and write the process id to this file
    #[arg(short, long, value_name = "PIDFILE")]
    pub daemon: Option<PathBuf>,

    /// Run as this user
    #[arg(long)]
    pub user: Option<String>,

    /// Run as this group
    #[arg(long)]
    pub group: Option<String>,

    /// The umask, in octal
    #[arg(long)]
    pub umask: Option<Mode>,

    /// Write the log to this file
    #[arg(short = 'o', long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// How many log files to keep, or daily, weekly or monthly
    #[arg(long, value_name = "AGE", value_parser = |text: &str| RotateAge::try_from(text.to_owned()))]
    log_rotate_age: Option<RotateAge>,

    /// The size at which the log is rotated
    #[arg(long, value_name = "BYTES")]
    log_rotate_size: Option<Size>,

    /// Log more: -v for debug, -vv for trace
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,

    /// Log less: -q for warnings and errors, -qq for errors
    #[arg(short, long, action = ArgAction::Count)]
    quiet: u8,

    /// Start no source, so that only buffered events are delivered
    #[arg(long)]
    without_source: bool,

    /// Start the sources, but hold their events on disk until the signal WINCH
    #[arg(long, conflicts_with = "once")]
    with_source_only: bool,
    /// The most cores that work on one source or route at once; overrides `workers` in <system>
    #[arg(long, value_name = "COUNT", overrides_with = "workers")]
    workers: Option<NonZeroU16>,

    #[command(flatten)]
    ignored: IgnoredFlags,
}

macro_rules! ignored {
    (switches: $($switch:ident)*; values: $($value:ident)*;) => {
        /// Fluentd's flags for its engine and its worker processes.
        #[derive(Args, Clone)]
        struct IgnoredFlags {
            $(#[arg(long, hide = true)] $switch: bool,)*
            $(#[arg(long, hide = true)] $value: Vec<String>,)*
            #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "true")]
            suppress_repeated_stacktrace: Option<String>,
        }

        impl IgnoredFlags {
            fn given(&self) -> impl Iterator<Item = &'static str> {
                let stacktrace = ("suppress_repeated_stacktrace", self.suppress_repeated_stacktrace.is_some());
                let all = [$((stringify!($switch), self.$switch),)* $((stringify!($value), !self.$value.is_empty()),)* stacktrace];
                all.into_iter().filter_map(|(name, is_given)| is_given.then_some(name))
            }
        }
    };
}

ignored! {
    switches: no_supervisor under_supervisor log_event_verbose strict_config_value enable_input_metrics
        disable_input_metrics enable_size_metrics suppress_config_dump disable_shared_socket;
    values: emit_error_log_interval;
}

impl Flags {
    /// The given flags that are accepted but have no effect.
    pub fn ignored(&self) -> Vec<String> {
        self.ignored.given().map(|name| format!("--{}", name.replace('_', "-"))).collect()
    }

    /// The parameters of `<system>` that the flags set.
    pub fn system_params(&self) -> Vec<(&'static str, String)> {
        let switches = [("without_source", self.without_source), ("with_source_only", self.with_source_only)];
        let switches = switches.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| (key, "true".into()));
        switches.chain(self.workers.map(|count| ("workers", count.to_string()))).collect()
    }

    pub fn monitor_options(&self, system: &System) -> [(&'static str, Json); 5] {
        let text = |path: &PathBuf| Json::from(path.to_string_lossy());
        [
            ("config_path", text(&self.source.config)),
            ("pid_file", self.daemon.as_ref().map(text).into()),
            ("plugin_dirs", self.source.registry().script_folders().iter().map(text).collect()),
            ("log_path", self.log_file(system).map(|options| text(&options.path)).into()),
            ("root_dir", system.root_dir.as_ref().map(text).into()),
        ]
    }

    pub fn log_style(&self, system: &System) -> Style {
        Style::new(self.log_level(system), &system.log.clone().unwrap_or_default())
    }

    /// The flags override `<system>`.
    pub fn log_level(&self, system: &System) -> Level {
        match i16::from(self.verbose) - i16::from(self.quiet) {
            // The progress bar and the summary replace the info messages.
            0 if self.once => Level::Warn,
            0 => system.log_level.unwrap_or(Level::Info),
            1 => Level::Debug,
            2.. => Level::Trace,
            -1 => Level::Warn,
            ..-1 => Level::Error,
        }
    }

    pub fn log_file(&self, system: &System) -> Option<LogFileOptions> {
        let log = system.log.clone().unwrap_or_default();
        Some(LogFileOptions {
            path: self.log.clone().or(log.path).filter(|path| path.as_os_str() != "-")?,
            age: self.log_rotate_age.or(log.rotate_age),
            size: self.log_rotate_size.or(log.rotate_size).map(|size| size.0),
            modes: Modes { file: system.private_modes().file, ..system.modes() },
            replaces_stderr: self.daemon.is_some(),
        })
    }
}
