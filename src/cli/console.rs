//! What subcommands print: lines of text, and the reason why they failed.

use std::io::{self, Write};
use std::process::ExitCode;

use super::log;
use crate::config;
use crate::metrics::redact;

/// Why a subcommand failed, ready to be shown.
pub type Failure = Box<dyn std::error::Error>;

/// Ends a subcommand that has already printed its result, with this exit status and no message.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct ExitStatus(pub u8);

pub fn exit_code(result: Result<(), Failure>) -> ExitCode {
    let Err(failure) = result else { return ExitCode::SUCCESS };
    if let Some(&ExitStatus(status)) = failure.downcast_ref() {
        return ExitCode::from(status);
    }
    // A reader such as `head` has closed the pipe.
    if failure.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    redact(&failure.to_string()).lines().for_each(|line| _ = writeln!(io::stderr(), "{}", log::printable(line)));
    ExitCode::FAILURE
}

/// Prints a line. A failure is ignored, since a reader such as `head` may have closed the pipe.
pub fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{}", log::printable(line));
}

pub fn refusal(errors: Vec<config::Error>) -> Failure {
    errors.iter().map(config::Error::render).collect::<Vec<_>>().join("\n").into()
}

/// Such as `1 event` or `2 events`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
