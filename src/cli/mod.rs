//! The command line, and the way from a configuration file to a running agent.

mod log;
mod process;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

use crate::config::{self, Section};
use crate::engine::{Pipeline, reference};
use log::Level;

/// A log agent that runs Fluentd and td-agent configurations.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    after_help = "TERM and INT stop the agent. USR1 flushes its buffers."
)]
struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    /// The configuration file
    #[arg(short, long, value_name = "FILE", env = "FLUENT_CONF", default_value = "/etc/tailfwd/tailfwd.conf")]
    config: PathBuf,
    /// Check the configuration and exit, without starting anything
    #[arg(long)]
    dry_run: bool,
    /// Log more: -v for debug, -vv for trace
    #[arg(short, long, action = ArgAction::Count, conflicts_with = "quiet")]
    verbose: u8,
    /// Log less: -q for warnings and errors, -qq for errors
    #[arg(short, long, action = ArgAction::Count)]
    quiet: u8,
}

#[derive(Subcommand)]
enum Command {
    /// List the plugins, or print the parameters of one
    Plugins {
        /// A plugin, or a shared section such as `buffer`
        name: Option<String>,
    },
}

impl Flags {
    /// The flags win over `log_level` in `<system>`.
    fn log_level(&self, root: &Section) -> Result<Level, config::Error> {
        let configured = root.child("system").map(|system| system.value("log_level")).transpose()?.flatten();
        Ok(match (self.verbose, self.quiet) {
            (0, 0) => configured.unwrap_or(Level::Info),
            (1, _) => Level::Debug,
            (2.., _) => Level::Trace,
            (0, 1) => Level::Warn,
            (0, 2..) => Level::Error,
        })
    }
}

/// Runs the `tailfwd` command line.
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    match &flags.command {
        None => run(&flags),
        Some(Command::Plugins { name }) => print_reference(name.as_deref()),
    }
}

fn print_reference(name: Option<&str>) -> ExitCode {
    let pages = reference::pages();
    match name.map_or_else(|| Ok(reference::index(&pages, false)), |name| reference::find(&pages, name)) {
        Ok(text) => {
            _ = std::io::stdout().write_all(text.as_bytes());
            ExitCode::SUCCESS
        }
        Err(message) => {
            _ = writeln!(std::io::stderr(), "{message}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: &Flags) -> ExitCode {
    let pipeline = match build(flags) {
        Ok(pipeline) => pipeline,
        Err(errors) => {
            errors.iter().for_each(|error| _ = writeln!(std::io::stderr(), "{}", error.render()));
            return ExitCode::FAILURE;
        }
    };
    pipeline.warnings().iter().for_each(|warning| tracing::warn!("{}", warning.one_line()));
    if flags.dry_run {
        tracing::info!("the configuration is valid");
        return ExitCode::SUCCESS;
    }
    match process::run(pipeline) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("cannot start: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build(flags: &Flags) -> Result<Pipeline, Vec<config::Error>> {
    let root = config::load(&flags.config).map_err(|error| vec![error])?;
    log::start(flags.log_level(&root).map_err(|error| vec![error])?);
    Pipeline::build(&root, &flags.config)
}
