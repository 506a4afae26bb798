//! `tailfwd shadow`: runs a configuration in private copies of tailfwd and Fluentd, and compares what their outputs get.
//!
//! - `plan` rewrites the configuration so that it sends nothing, by the tables in `plugin_types`, and with `varying`.
//!   `positions` says where in each log both agents start.
//! - `processes` starts the agents, and `usage` measures them. Inside them, `private_agent` and `capture`, or
//!   the Ruby in `script`, report each event in the `protocol`.
//! - `session` reads those reports, and `window` matches them after `normalize`. `partners` pairs the rest, and
//!   `difference` and `improvements` say how two events differ.
//! - `report` counts the outcomes and gives the verdict, and `printing` shows it.

mod capture;
mod difference;
mod improvements;
mod normalize;
mod partners;
mod plan;
mod plugin_types;
mod positions;
mod printing;
pub mod private_agent;
mod processes;
mod protocol;
mod report;
mod session;
mod usage;
mod varying;
mod window;

use std::io::{self, Write};

use clap::Args;

use super::config_flags::ConfigFlags;
use super::console::{ExitStatus, Failure};
use super::log::{printable, printable_json};
use crate::config::{self, Seconds, Section};
use crate::plugin::Purpose;
pub use plan::Sample;
use plan::{Plan, Scope};
use processes::Commands;
use report::{OutputReport, Report, Verdict};

#[derive(Args)]
#[command(after_help = "The exit status is 0 if the events are the same, 1 if they differ, and 3 without a verdict.")]
pub struct Shadow {
    #[command(flatten)]
    source: ConfigFlags,
    /// How long to compare, such as 10m or 24h. The default is until Ctrl-C or TERM
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Seconds>,
    /// The Fluentd to compare with. The default is the one of --fluentd
    #[arg(long, value_name = "FLUENTD")]
    against: Option<String>,
    /// Run this filter, parser or formatter, although it may store something or talk to a service; may be repeated
    #[arg(long, value_name = "TYPE")]
    allow: Vec<String>,
    /// Print the result as one JSON object, without the text of logs
    #[arg(long)]
    json: bool,
    /// With --json, include the examples, which are text from the logs
    #[arg(long, requires = "json")]
    examples: bool,
}

impl Shadow {
    pub fn run(&self) -> Result<(), Failure> {
        let mut report = self.compare().unwrap_or_else(|failure| Report::of_failure(&failure));
        report.config = Some(self.source.config.display().to_string());
        if self.json {
            // The agents' own messages may quote logs, so they are in the object only with the examples.
            report.agent_output.iter().for_each(|line| _ = writeln!(io::stderr(), "{}", printable(line)));
            if !self.examples {
                report.remove_log_text();
            }
            let _ = writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(&report)?));
        } else {
            printing::print(&report);
        }
        exit_status(report.verdict)
    }

    fn compare(&self) -> Result<Report, Failure> {
        let source = self.source.against(self.against.as_deref())?;
        let root = source.load(&mut config::run_command).map_err(|error| refused(vec![error]))?;
        // The private agents have no real outputs, so they could agree on a configuration that tailfwd cannot run.
        drop(source.build(&root, Purpose::Preview).map_err(refused)?);
        let registry = source.registry();
        let commands = Commands::new(self.against.as_deref(), &source.plugins, registry.script_folders())?;
        let plan = Plan::new(&root, registry.script_folders(), Scope::Logs { allowed: &self.allow });
        session::run(plan, &commands, self.duration.map(|duration| duration.0))
    }
}

fn refused(errors: Vec<config::Error>) -> Failure {
    let errors = Vec::from_iter(errors.iter().map(config::Error::one_line));
    format!("tailfwd refuses the configuration: {}", errors.join("; ")).into()
}

/// Compares both agents on a sample, and prints the result.
pub fn compare_sample(root: &Section, flags: &ConfigFlags, fluentd: &str, sample: Sample<'_>) -> Result<(), Failure> {
    let registry = flags.registry();
    let plugin_folders = registry.script_folders();
    let mut report = Commands::new(Some(fluentd), &flags.plugins, plugin_folders)
        .and_then(|commands| session::run(Plan::new(root, plugin_folders, Scope::Sample(sample)), &commands, None))
        .unwrap_or_else(|failure| Report::of_failure(&failure));
    // A sample reaches only the outputs of one source.
    report.outputs.retain(OutputReport::has_events);
    printing::print(&report);
    exit_status(report.verdict)
}

fn exit_status(verdict: Verdict) -> Result<(), Failure> {
    match verdict {
        Verdict::Same => Ok(()),
        Verdict::Different => Err(ExitStatus(1).into()),
        Verdict::Inconclusive => Err(ExitStatus(3).into()),
    }
}
