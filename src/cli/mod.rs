//! The command line, and the way from a configuration file to a running agent.

mod buffer;
mod check;
mod log;
mod process;
mod source;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

use crate::config::{self, Section};
use crate::engine::{Pipeline, reference};
use check::Check;
use log::Level;
use source::{DEFAULT_CONFIG, PluginFolders, Source};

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
    #[command(flatten)]
    source: Source,
    /// As `tailfwd check --run-commands`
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
    /// See and resend chunks, those that were set aside included
    #[command(subcommand)]
    Buffer(buffer::Command),
    /// Check a configuration and draw its routes, without opening or writing anything
    Check(Check),
    /// List the plugins, or print the parameters of one
    Plugins {
        /// A plugin, or a shared section such as `buffer`
        name: Option<String>,
        /// The configuration beside which `plugin` is looked for
        #[arg(short, long, value_name = "FILE", env = "FLUENT_CONF", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
        #[command(flatten)]
        plugins: PluginFolders,
    },
}

impl Flags {
    /// The flags win over `log_level` in `<system>`.
    fn log_level(&self, root: &Section) -> Result<Level, config::Error> {
        let configured = log::level_in(root)?;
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
        None if flags.dry_run => conclude(Check { source: flags.source, run_commands: true, json: false }.run()),
        None => run(&flags),
        Some(Command::Check(check)) => conclude(check.run()),
        Some(Command::Buffer(command)) => conclude(command.run()),
        Some(Command::Plugins { name, config, plugins }) => {
            conclude(print_reference(name.as_deref(), &Source::at(config, plugins)))
        }
    }
}

/// Why a subcommand failed, ready to be shown.
type Failure = Box<dyn std::error::Error>;

fn conclude(result: Result<(), Failure>) -> ExitCode {
    let Err(failure) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if failure.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    _ = writeln!(io::stderr(), "{failure}");
    ExitCode::FAILURE
}

fn refusal(errors: Vec<config::Error>) -> Failure {
    errors.iter().map(config::Error::render).collect::<Vec<_>>().join("\n").into()
}

fn print_reference(name: Option<&str>, source: &Source) -> Result<(), Failure> {
    let pages = reference::pages(&source.registry());
    let text = name.map_or_else(|| Ok(reference::index(&pages, false)), |name| reference::find(&pages, name))?;
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn run(flags: &Flags) -> ExitCode {
    let pipeline = match build(flags) {
        Ok(pipeline) => pipeline,
        Err(errors) => return conclude(Err(refusal(errors))),
    };
    pipeline.warnings.iter().for_each(|warning| tracing::warn!("{}", warning.one_line()));
    match process::run(pipeline) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("cannot start: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build(flags: &Flags) -> Result<Pipeline, Vec<config::Error>> {
    let root = flags.source.load(&mut config::run_command).map_err(|error| vec![error])?;
    log::start(flags.log_level(&root).map_err(|error| vec![error])?);
    flags.source.build(&root)
}
