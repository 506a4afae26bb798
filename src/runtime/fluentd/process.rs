//! One run of Fluentd: its process group, its connections, and what it prints.

use std::collections::{HashSet, VecDeque};
use std::io::{self, BufRead, BufReader, IoSlice, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::command::Launch;
use super::connection::{Connection, RequestError, Timeout};
use super::protocol::Id;
use super::script;
use crate::metrics::{Meter, excerpt, spawn_thread};

/// How many of the last printed lines explain a failed start.
const KEPT_LINES: usize = 3;
const LONGEST_LINE: u64 = 64 << 10;
/// How long the child may take to accept its script or a connection.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Process {
    /// `None` once it is reaped, after which its id may be reused.
    child: Mutex<Option<Child>>,
    /// The child's standard input.
    control: Mutex<UnixStream>,
    idle: Mutex<Vec<Connection>>,
    /// See `kill_when_closed`.
    _pipe: PipeWriter,
    /// Set when the process is killed or found dead, with the reason if the agent had one.
    end: OnceLock<Option<String>>,
    has_worked: AtomicBool,
    /// The plugins that are configured in it, and have not been started.
    configured: Mutex<HashSet<Id>>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    /// Disconnects once all that the child has printed is passed on.
    printing: Mutex<mpsc::Receiver<()>>,
}

impl Process {
    /// `system` is the body of Fluentd's `<system>` section.
    pub fn spawn(launch: &Launch, system: &str) -> io::Result<Self> {
        let (mut control, standard_input) = UnixStream::pair()?;
        control.set_write_timeout(Some(CONTROL_TIMEOUT))?;
        let (pipe_reader, pipe) = io::pipe()?;
        // The script and the pipe wait in the socket, so the child is tied to the agent before it has read anything.
        control.write_all(script::text().as_bytes())?;
        send_descriptor(&control, pipe_reader.as_fd())?;
        let mut command = launch.command(system);
        command.stdin(OwnedFd::from(standard_input)).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn()?;
        let group = Pid::from_child(&child);
        let output = child.stdout.take().map(OwnedFd::from);
        let errors = child.stderr.take().map(OwnedFd::from);
        let (is_printing, printing) = mpsc::channel();
        let process = Self {
            child: Mutex::new(Some(child)),
            control: Mutex::new(control),
            idle: Mutex::default(),
            _pipe: pipe,
            end: OnceLock::new(),
            has_worked: false.into(),
            configured: Mutex::default(),
            last_lines: Arc::default(),
            printing: Mutex::new(printing),
        };
        kill_when_closed(pipe_reader.as_fd(), group)?;
        process.relay(output, if launch.is_for_agent { print } else { print_to_stderr }, is_printing.clone())?;
        process.relay(errors, log, is_printing)?;
        Ok(process)
    }

    fn relay(&self, stream: Option<OwnedFd>, pass_on: fn(&[u8]), is_printing: mpsc::Sender<()>) -> io::Result<()> {
        let Some(mut reader) = stream.map(io::PipeReader::from).map(BufReader::new) else { return Ok(()) };
        let last_lines = self.last_lines.clone();
        spawn_thread("fluentd-print", move || {
            let _context = (Meter::agent().enter(), is_printing);
            let mut line = Vec::new();
            while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                pass_on(&line);
                // A backtrace follows the line that matters.
                if !line.starts_with(b"\tfrom ") && !line.starts_with(b"  ") {
                    let mut last_lines = last_lines.lock();
                    last_lines.truncate(KEPT_LINES - 1);
                    last_lines.push_front(excerpt(line.trim_ascii()));
                }
                line.clear();
            }
        })
    }

    pub fn connect(&self) -> io::Result<Connection> {
        let (own, theirs) = UnixStream::pair()?;
        send_descriptor(&self.control.lock(), theirs.as_fd())?;
        Connection::new(own)
    }

    /// Runs one request on a connection that no other is using. `Err` means that nothing was sent.
    pub fn request<T>(
        &self,
        timeout: impl Into<Timeout>,
        exchange: impl FnOnce(&mut Connection) -> Result<T, RequestError>,
    ) -> io::Result<Result<T, RequestError>> {
        let idle = self.idle.lock().pop();
        let mut connection = idle.map_or_else(|| self.connect(), Ok)?;
        connection.set_timeout(timeout);
        let result = exchange(&mut connection);
        if !matches!(result, Err(RequestError::Io(_))) {
            self.idle.lock().push(connection);
        }
        Ok(result)
    }

    pub fn note_configured(&self, id: Id) {
        self.configured.lock().insert(id);
    }

    /// True once after each `note_configured`, since a plugin can be started only once.
    pub fn take_configured(&self, id: Id) -> bool {
        self.configured.lock().remove(&id)
    }

    /// Notes that the process has dealt with events, so it was not in a loop of crashes.
    pub fn note_work(&self) {
        self.has_worked.store(true, Relaxed);
    }

    pub fn has_worked(&self) -> bool {
        self.has_worked.load(Relaxed)
    }

    pub fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// Whether the command has exited. Its sockets may still be open in a process that it has forked.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_running = |child: &Child| matches!(waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None));
        !self.child.lock().as_ref().is_some_and(is_running)
    }

    /// Kills the whole process group. Only the first reason is kept.
    pub fn kill(&self, reason: Option<String>) {
        self.end.get_or_init(|| reason);
        self.child.lock().iter().for_each(|child| _ = kill_process_group(Pid::from_child(child), Signal::KILL));
    }

    /// Kills the process after an error on one of its connections.
    pub fn kill_after(&self, error: &io::Error) {
        self.kill(match error.kind() {
            io::ErrorKind::TimedOut => Some(format!("it hung: {error}")),
            io::ErrorKind::InvalidData => Some(format!("it broke the protocol: {error}")),
            _ => None,
        });
    }

    /// Kills the process if it still runs, waits for it, and says why it has ended.
    pub fn reap(&self) -> String {
        self.kill(None);
        let child = self.child.lock().take();
        let status = child.and_then(|mut child| child.wait().ok());
        self.idle.lock().clear();
        // A program that has left the process group may keep the pipes open.
        let _ = self.printing.lock().recv_timeout(Duration::from_secs(1));
        self.end.get().cloned().flatten().or(status.map(|status| status.to_string())).unwrap_or_default()
    }

    pub fn last_lines(&self) -> Vec<String> {
        self.last_lines.lock().iter().rev().cloned().collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.reap();
    }
}

fn print(line: &[u8]) {
    let _ = io::stdout().write_all(line);
}

fn print_to_stderr(line: &[u8]) {
    let _ = io::stderr().write_all(line);
}

fn log(line: &[u8]) {
    tracing::warn!("Fluentd: {}", String::from_utf8_lossy(line.trim_ascii_end()));
}

fn send_descriptor(socket: &UnixStream, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [descriptor];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    let mut send = || rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(&mut send).map(drop)?)
}

/// Has the kernel kill `group` when the pipe's other end is closed, as it is when the agent ends in any way. Unlike a
/// parent-death signal, this also reaches a Ruby behind a wrapper script, and the programs that plugins have started.
#[expect(unsafe_code, reason = "neither std nor rustix has a safe call for this")]
fn kill_when_closed(reader: BorrowedFd<'_>, group: Pid) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    let settings = [(F_SETSIG, libc::SIGKILL), (libc::F_SETOWN, -group.as_raw_pid()), (libc::F_SETFL, libc::O_ASYNC)];
    for (command, value) in settings {
        // SAFETY: the descriptor is open, and each of these commands takes an integer.
        if unsafe { libc::fcntl(reader.as_raw_fd(), command, value) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
