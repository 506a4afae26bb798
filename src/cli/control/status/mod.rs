//! `tailfwd status`: its flags, its forms of output, and its exit status.

mod dead_letters;
mod details;
mod fit;
mod page;
mod rates;
mod render;
mod since;
mod snapshot;
mod terminal;
mod watch;

use std::io::{self, IsTerminal, Write};

use clap::Args;
use serde_json::{Map, Value as Json, json};

use self::page::Page;
use self::render::Renderer;
pub use self::since::Summary;
pub use self::snapshot::Status;
use self::snapshot::{NoAnswer, ask};
use super::client::AgentSelector;
use crate::cli::console::{ExitStatus, Failure, say};
use crate::cli::log::{printable, printable_json};
use crate::config::Seconds;

const HAS_PROBLEMS: u8 = 1;
/// What an init script's `status` gives for a service that is not running. 2 is for a wrong command line.
const NO_ANSWER: u8 = 3;

#[derive(Args)]
#[command(after_help = "The exit status is 0 without problems, 1 with a problem, and 3 if no agent answers.")]
pub struct StatusCommand {
    /// Redraw each second, with rates, until q is pressed
    #[arg(short, long)]
    watch: bool,
    /// Print one JSON object, for scripts
    #[arg(long)]
    json: bool,
    /// List every file, partition, sender and held record, and not only the first ten
    #[arg(short, long)]
    all: bool,
    /// Only check that the agent answers, and succeed even if it has problems. For liveness probes
    #[arg(long, conflicts_with_all = ["watch", "json", "all", "since"])]
    ping: bool,
    /// Say what was read, delivered, kept and lost in this time, such as 12h or 7d, across restarts
    #[arg(long, value_name = "TIME", conflicts_with_all = ["watch", "all"])]
    since: Option<Seconds>,
    #[command(flatten)]
    target: AgentSelector,
}

impl StatusCommand {
    pub fn run(&self) -> Result<(), Failure> {
        match self.show() {
            Ok(false) => Ok(()),
            Ok(true) => Err(ExitStatus(HAS_PROBLEMS).into()),
            Err(failure) if failure.is::<NoAnswer>() => {
                let _ = writeln!(io::stderr(), "{}", printable(&failure.to_string()));
                Err(ExitStatus(NO_ANSWER).into())
            }
            Err(failure) => Err(failure),
        }
    }

    /// Returns whether the last status that was shown had a problem.
    fn show(&self) -> Result<bool, Failure> {
        let mut answer = ask(&self.target)?;
        if self.ping {
            say("the agent answers");
            return Ok(false);
        }
        let mut renderer = Renderer::new(self.all);
        if let Some(Seconds(period)) = self.since {
            let mut status: Status = serde_json::from_str(&answer)?;
            // The summary has its own lines for them.
            status.plugins.iter_mut().for_each(|report| report.dead_letters.clear());
            return since::show(&self.target, period, &renderer.render(&status), self.json);
        }
        if self.watch && !self.json && io::stdout().is_terminal() {
            return watch::run(&self.target, renderer, &answer);
        }
        loop {
            let status = serde_json::from_str(&answer)?;
            let page = renderer.render(&status);
            let text = if self.json { as_json(&answer, &status, &page)? } else { page.text() };
            match writeln!(io::stdout(), "{text}") {
                Ok(()) if self.watch => std::thread::sleep(watch::PERIOD),
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
                // A reader such as `head` that closes the pipe must not turn a problem into a success.
                _ => return Ok(page.has_problems()),
            }
            answer = ask(&self.target)?;
        }
    }
}

/// Starts from the agent's own text, so that the fields of a newer agent are kept.
fn as_json(answer: &str, status: &Status, page: &Page) -> serde_json::Result<String> {
    let mut object: Map<String, Json> = serde_json::from_str(answer)?;
    let problems = page.problems().map(|(section, text)| json!({"plugin_id": section.plugin_id, "text": text}));
    object.insert("configuration".into(), serde_json::to_value(status.configuration())?);
    object.insert("problems".into(), problems.collect());
    Ok(printable_json(&serde_json::to_string(&object)?))
}
