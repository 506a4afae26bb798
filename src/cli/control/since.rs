//! `tailfwd status --since`.

use clap::Args;

use super::client::AgentSelector;
use crate::cli::console::Failure;

#[derive(Args, Default)]
pub struct Since {
    #[arg(long)]
    since: Option<String>,
}

impl Since {
    /// `None` if the flag is not given.
    pub fn run(&self, _target: &AgentSelector, _json: bool) -> Option<Result<(), Failure>> {
        self.since.as_ref().map(|_| Ok(()))
    }
}
