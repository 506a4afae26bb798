//! Flags and subcommands.

mod log;

/// Runs the `tailfwd` command line.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
