//! Runs the shell commands that a configuration's own text names, within bounds of time and size.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::Size;
use crate::metrics::spawn_thread;

const COMMAND_DEADLINE: Duration = Duration::from_secs(30);
const MAX_COMMAND_OUTPUT: Size = Size::mib(1);

/// Runs a shell command and returns its output. As in Ruby, the exit status is ignored and stderr is inherited.
pub fn run_command(command: &str) -> Result<String, String> {
    run_within(command, COMMAND_DEADLINE)
}

fn run_within(command: &str, deadline: Duration) -> Result<String, String> {
    let mut shell = Command::new("/bin/sh");
    // The shell gets its own process group, so that a whole pipeline can be killed.
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
    let mut child = shell.spawn().map_err(|error| format!("cannot start /bin/sh: {error}"))?;
    let group = Pid::from_child(&child);
    let stdout = child.stdout.take().expect("stdout is piped");
    let (sender, finished) = mpsc::channel();
    let reader = spawn_thread("backticks", move || {
        let mut output = Vec::new();
        let read = stdout.take(MAX_COMMAND_OUTPUT.0 + 1).read_to_end(&mut output);
        if output.len() as u64 > MAX_COMMAND_OUTPUT.0 {
            _ = kill_process_group(group, Signal::KILL);
        }
        _ = sender.send(child.wait().and(read).map(|_| output));
    });
    reader.map_err(|error| format!("cannot start a thread: {error}"))?;
    match finished.recv_timeout(deadline) {
        Ok(Ok(output)) if output.len() as u64 > MAX_COMMAND_OUTPUT.0 => {
            Err(format!("the command printed more than {MAX_COMMAND_OUTPUT}"))
        }
        Ok(Ok(output)) => Ok(String::from_utf8_lossy(&output).into_owned()),
        Ok(Err(error)) => Err(format!("cannot read the command's output: {error}")),
        Err(_) => {
            _ = kill_process_group(group, Signal::KILL);
            Err(format!("the command did not finish within {deadline:?}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gives_its_output_or_is_stopped() {
        assert_eq!(run_command("echo a-b | cut -d- -f1; exit 3").unwrap(), "a\n");
        assert!(run_command("yes").unwrap_err().contains("more than 1m"));
        assert!(run_within("sleep 60 | cat", Duration::from_millis(10)).unwrap_err().contains("did not finish"));
    }
}
