//! Starts the private agents, and makes sure that they and their scratch folder are gone when `shadow` is.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, setpriority_pgrp};
use tempfile::TempDir;

use super::protocol::{self, Input, Side};
use crate::cli::console::Failure;
use crate::cli::plugin_flags::PluginFlags;
use crate::config::{self, Section};
use crate::disk::{self, Access, Modes};
use crate::metrics::spawn_thread;
use crate::runtime::fluentd::find_command;
use crate::runtime::program::SERVICE_VARIABLES;

/// Fluentd loads the first, which loads one of the others.
const SCRIPTS: [(&str, &str); 3] = [
    ("common.rb", include_str!("script/common.rb")),
    ("v1.rb", include_str!("script/v1.rb")),
    ("v012.rb", include_str!("script/v012.rb")),
];
/// Reads process groups until its standard input is closed, as it is when `shadow` ends in any way. A process that is
/// being killed may still create a file, hence the second attempt.
const CLEANER: &str = r#"trap '' INT TERM HUP; kill -s KILL -- $(cat); rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }"#;
const NICENESS: i32 = 15;
const KEPT_LINES: usize = 20;
const LONGEST_LINE: u64 = 2 << 10;

/// How to start each agent.
pub struct Commands {
    /// The program and its first arguments, for each side.
    programs: [Vec<OsString>; 2],
    /// The flags that say where plugins and libraries are.
    flags: Vec<OsString>,
}

impl Commands {
    pub fn new(against: Option<&str>, plugins: &PluginFlags, folders: &[PathBuf]) -> Result<Self, Failure> {
        let named = plugins.command()?;
        let fluentd = match against.or(named.as_deref()) {
            Some(command) => {
                shlex::split(command).ok_or("a quote is not closed")?.into_iter().map(Into::into).collect()
            }
            None => Vec::from_iter(find_command().map(OsString::from)),
        };
        if fluentd.is_empty() {
            return Err("there is no Fluentd to compare with; name its command with --against".into());
        }
        let mut tailfwd = vec![std::env::current_exe()?.into()];
        tailfwd.extend(named.into_iter().flat_map(|command| ["--fluentd".into(), command.into()]));
        let folders = folders.iter().flat_map(|folder| [folder.clone(), folder.join("fluent/plugin")]);
        let folders = folders.filter(|folder| folder.is_dir()).flat_map(|folder| ["-p".into(), folder.into()]);
        Ok(Self { programs: [fluentd, tailfwd], flags: folders.chain(plugins.library_flags()).collect() })
    }
}

/// The scratch folder, and the processes that work in it.
pub struct Workspace {
    folder: TempDir,
    cleaner: Child,
    /// None is reaped before the cleaner has ended, so the ids of their groups cannot be reused.
    agents: Vec<Child>,
}

pub struct Process {
    pub pid: u32,
    pub socket: UnixStream,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    /// Disconnects once all that the agent has printed is read.
    printing: mpsc::Receiver<()>,
}

impl Workspace {
    pub fn new() -> io::Result<Self> {
        let private = Permissions::from_mode(Modes::PRIVATE.folder);
        let folder = tempfile::Builder::new().prefix("tailfwd-shadow-").permissions(private).tempdir()?;
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", CLEANER]).arg(folder.path()).process_group(0);
        let cleaner = cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let workspace = Self { folder, cleaner, agents: Vec::new() };
        for (name, code) in SCRIPTS {
            workspace.write(name, code.as_bytes())?;
        }
        Ok(workspace)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> io::Result<PathBuf> {
        let path = self.path(name);
        disk::create_folder(disk::folder_of(&path), Modes::PRIVATE.folder)?;
        disk::write(&path, Access::New(Modes::PRIVATE.file), bytes).map(|()| path)
    }

    /// `home` is the agent's own folder within the workspace.
    pub fn start(
        &mut self,
        commands: &Commands,
        side: Side,
        home: &Path,
        mut configuration: Section,
        input: Input,
    ) -> Result<Process, Failure> {
        let state = self.path(home).join("state");
        let systems = configuration.children.iter_mut().filter(|child| child.name == "system");
        systems.for_each(|system| system.set("root_dir", state.to_string_lossy()));
        let file = self.write(home.join("private.conf"), configuration.text().as_bytes())?;
        disk::create_folder(&state, Modes::PRIVATE.folder)?;
        let (program, arguments) = commands.programs[side as usize].split_first().ok_or("the command is empty")?;
        let (socket, standard_input) = UnixStream::pair()?;
        let (printed, standard_output) = io::pipe()?;
        let mut command = Command::new(program);
        command.args(arguments).args(["--no-supervisor", "-c"]).arg(file).arg("-qq").args(&commands.flags);
        command.arg("-r").arg(self.path(SCRIPTS[0].0));
        // The host's real sources and outputs must not join through the include folder.
        command.env(config::INCLUDE_FOLDER_VARIABLE, "").env(protocol::VARIABLE, input.name());
        command.env("STATE_DIRECTORY", &state).env("TMPDIR", &state).env("SERVERENGINE_WORKER_ID", "0");
        SERVICE_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        command.stdin(OwnedFd::from(standard_input)).stdout(standard_output.try_clone()?).stderr(standard_output);
        let agent = command.process_group(0).spawn();
        let agent = agent.map_err(|error| format!("cannot start {}: {error}", program.to_string_lossy()))?;
        let pid = agent.id();
        self.cleaner.stdin.iter_mut().try_for_each(|groups| writeln!(groups, "-{pid}"))?;
        // It fails only if the priority is lower already, or the agent has ended.
        let _ = setpriority_pgrp(Some(Pid::from_child(&agent)), NICENESS);
        self.agents.push(agent);
        Ok(Process::new(pid, socket, printed)?)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // This closes the cleaner's standard input first.
        let _ = self.cleaner.wait();
        self.agents.iter_mut().for_each(|agent| _ = agent.kill().and_then(|()| agent.wait()));
    }
}

impl Process {
    fn new(pid: u32, socket: UnixStream, printed: PipeReader) -> io::Result<Self> {
        let last_lines = Arc::<Mutex<VecDeque<String>>>::default();
        let kept = last_lines.clone();
        let (is_printing, printing) = mpsc::channel();
        spawn_thread("shadow-print", move || {
            let _is_printing = is_printing;
            let mut printed = BufReader::new(printed);
            let mut line = Vec::new();
            while printed.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                if !line.trim_ascii().is_empty() && !is_backtrace(&line) {
                    let mut kept = kept.lock();
                    kept.truncate(KEPT_LINES - 1);
                    kept.push_front(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
                }
                line.clear();
            }
        })?;
        Ok(Self { pid, socket, last_lines, printing })
    }

    /// The last lines that the agent has printed, which may quote logs.
    pub fn last_lines(&self) -> Vec<String> {
        let _ = self.printing.recv_timeout(Duration::from_secs(1));
        self.last_lines.lock().iter().rev().cloned().collect()
    }
}

/// Whether Ruby or Fluentd has printed the line as part of a backtrace, which follows the line that matters.
fn is_backtrace(line: &[u8]) -> bool {
    line.starts_with(b"\tfrom ") || (line.starts_with(b"  ") && memchr::memmem::find(line, b":in ").is_some())
}
