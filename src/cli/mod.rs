//! The command line: the flags of the agent, and the subcommands.

mod agent;
mod buffer;
mod check;
mod config_flags;
mod config_watch;
mod console;
mod container;
mod control;
mod flags;
mod generate;
mod log;
mod migrate;
mod old_fluentd;
mod once;
mod plugin_flags;
mod plugins;
mod preview;
mod process;
mod reference;
mod rpc;
mod ruby_uses;
mod shadow;
mod systemd;
mod threads;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::plugin::Registry;
use check::Check;
use config_flags::{ConfigFlags, DEFAULT_CONFIG};
use console::{Failure, exit_code};
use flags::Flags;
use plugin_flags::PluginFlags;

/// A log agent that runs Fluentd and td-agent configurations.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    after_help = "TERM and INT stop the agent. HUP and USR2 reload it. USR1 flushes its buffers and reopens its log. WINCH ends --with-source-only."
)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// List, print and resend buffer chunks and dead letters
    #[command(subcommand)]
    Buffer(buffer::Command),
    /// Check a configuration and draw its routes, without starting any plugin
    Check(Check),
    /// Run as a container's entry point, with the paths and variables of Fluentd's DaemonSet image
    Container(container::Container),
    /// Print the man page, or a shell's completions
    Generate { product: generate::Product },
    /// Report on this host's td-agent or fluent-package, switch from it, or switch back
    Migrate(migrate::Migrate),
    #[command(hide = true, args_override_self = true)]
    Survey(Box<migrate::survey::SurveyCommand>),
    /// List the plugins, or print the parameters of one
    Plugins {
        /// A plugin, or a shared section such as `buffer`
        name: Option<String>,
        /// The configuration beside which `plugin` is looked for
        #[arg(short, long, value_name = "FILE", env = "FLUENT_CONF", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
        #[command(flatten)]
        plugins: PluginFlags,
    },
    /// Follow the live logs in private copies of tailfwd and Fluentd, and compare their events; sends nothing
    Shadow(shadow::Shadow),
    /// Show a running agent's files, buffers and servers, and any problems
    Status(control::status::StatusCommand),
    /// Show a running agent's events as they pass
    Tap(control::tap::Tap),
    /// Show what a configuration makes of sample lines, without sending or storing anything
    Try(preview::Try),
}

/// Runs the `tailfwd` command line with further plugins, which `add_plugins` registers. Call it once, from `main`.
pub fn main_with(add_plugins: fn(&mut Registry)) -> ExitCode {
    config_flags::OWN_PLUGINS.get_or_init(|| add_plugins);
    main()
}

/// Runs the `tailfwd` command line.
pub fn main() -> ExitCode {
    let CommandLine { command, flags } = CommandLine::parse();
    exit_code(match command {
        None if flags.dry_run => Check::dry_run(flags.source).run(),
        None if let Some(plugin) = &flags.show_plugin_config => {
            plugins::print(plugin.rsplit(':').next(), &flags.source)
        }
        None if let Some(input) = shadow::private_agent::input() => shadow::private_agent::run(&flags.source, input),
        None => agent::run(&flags),
        Some(Command::Check(check)) => check.run(),
        Some(Command::Buffer(command)) => command.run(),
        Some(Command::Container(container)) => container.run(),
        Some(Command::Plugins { name, config, plugins }) => {
            plugins::print(name.as_deref(), &ConfigFlags::at(config, &plugins))
        }
        Some(Command::Shadow(shadow)) => shadow.run(),
        Some(Command::Status(status)) => status.run(),
        Some(Command::Generate { product }) => generate::print(product, CommandLine::command()).map_err(Failure::from),
        Some(Command::Migrate(migrate)) => migrate.run(),
        Some(Command::Survey(survey)) => survey.run(),
        Some(Command::Tap(tap)) => tap.run(),
        Some(Command::Try(command)) => command.run(),
    })
}
