//! The command line, and the way from a configuration file to a running agent.

mod log;
mod process;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, Parser};

use crate::config::{self, Section};
use crate::engine::Pipeline;
use log::Level;

/// A log agent that runs Fluentd and td-agent configurations.
#[derive(Parser)]
#[command(version, after_help = "TERM and INT stop the agent. USR1 flushes its buffers.")]
struct Flags {
    /// The configuration file
    #[arg(short, long, value_name = "FILE")]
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
    let pipeline = match build(&flags) {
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
