//! `check --as`: asks the kernel whether a user may open what the agent would, and changes and binds nothing.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access as Mode, AtFlags, CWD};
use rustix::process::geteuid;
use serde::Serialize;

use crate::cli::console::Failure;
use crate::cli::process::Account;
use crate::config::Section;
use crate::disk::{self, Access, folder_of};
use crate::metrics::redact;
use crate::pipeline::Pipeline;
use crate::pipeline::system::System;
use crate::plugin::Need;

/// What kernels without `net.ipv4.ip_unprivileged_port_start` use.
const USUAL_FIRST_PORT: u16 = 1024;
const CAP_NET_BIND_SERVICE: u32 = 10;
const READ_WRITE: Mode = Mode::READ_OK.union(Mode::WRITE_OK);
/// The agent also lists and syncs the folders in which it creates files.
const CHANGE_FOLDER: Mode = READ_WRITE.union(Mode::EXEC_OK);
/// The agent's own folders are no deeper than this.
const STATE_DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Log,
    LogFolder,
    PosFile,
    Buffer,
    StateFolder,
    Output,
    Port,
    Socket,
}

#[derive(Serialize)]
pub struct Problem {
    pub kind: Resource,
    /// A path, or a port's number.
    pub name: String,
    /// The file and line of the section that needs it.
    pub place: Option<String>,
    pub reason: String,
}

impl Problem {
    pub fn one_line(&self) -> String {
        let action = match self.kind {
            Resource::Log => "read the log",
            Resource::LogFolder => "look for logs in",
            Resource::PosFile => "write the pos file",
            Resource::Buffer => "write the buffer",
            Resource::StateFolder => "write the state folder",
            Resource::Output => "write the output",
            Resource::Port => "listen on port",
            Resource::Socket => "listen on the socket",
        };
        let place = self.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        format!("{place}cannot {action} {}: {}", self.name, self.reason)
    }
}

/// Makes this process the user for good. Call it before the configuration is read, so that the user reads that too.
pub fn become_user(user: &str, groups: &[String]) -> Result<(), Failure> {
    let mut account = Account::find(Some(user), None)?;
    // The process would otherwise keep root's group.
    let (Some(uid), Some(_)) = account.owner() else { return Err(format!("there is no user `{user}`").into()) };
    match geteuid() {
        own if own.is_root() => {
            groups.iter().try_for_each(|group| account.add_group(group))?;
            account.switch_to()
        }
        own if own.as_raw() != uid => Err(format!("only root or {user} can check as {user}; try it with sudo").into()),
        _ if groups.is_empty() => Ok(()),
        _ => Err("only root can use --groups; try it with sudo".into()),
    }
}

/// What this process could not open.
pub fn problems(pipeline: &Pipeline, root: &Section) -> Vec<Problem> {
    let mut found = Problems(Vec::new());
    let by_line = |place: &str| {
        let (file, line) = place.rsplit_once(':').unwrap_or((place, ""));
        (file.to_owned(), line.parse::<usize>().ok())
    };
    let plugins = BTreeMap::from_iter(pipeline.plugins.iter().map(|plugin| (by_line(plugin.0), plugin)));
    for (place, facts) in plugins.values() {
        facts.description.needs.iter().for_each(|need| found.check(need, place));
    }

    let manifest = pipeline.manifest_path();
    let state = folder_of(&manifest);
    // A `root_dir` may hold other programs' files.
    let is_shared = System::of(root.untracked()).is_ok_and(|system| system.root_dir.is_some());
    let contents = || if is_shared { writable(&manifest, READ_WRITE) } else { writable_tree(state, STATE_DEPTH) };
    let state_outcome = writable_folder(state).and_then(|()| contents());
    let is_state_reported = state_outcome.is_err();
    found.add(Resource::StateFolder, state.display(), None, state_outcome);

    for buffer in pipeline.buffers() {
        // The last layout is the one for new chunks.
        let own = buffer.layouts().last().filter(|own| !(is_state_reported && own.folder.starts_with(state)));
        let Some(own) = own else { continue };
        let names = disk::list(&own.folder).unwrap_or_default();
        let mut chunks = names.iter().filter(|name| name.to_str().and_then(|name| own.read_name(name)).is_some());
        let outcome = writable_folder(&own.folder)
            .and_then(|()| chunks.try_for_each(|name| writable_entry(&own.folder.join(name), READ_WRITE)));
        let identity = &buffer.settings().identity;
        let output = plugins.values().find(|(_, facts)| facts.buffer.iter().any(|own| own.identity == *identity));
        found.add(Resource::Buffer, own.folder.display(), output.map(|(place, _)| place.as_str()), outcome);
    }
    found.0
}

struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, kind: Resource, name: impl ToString, place: Option<&str>, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            let [name, reason] = [name.to_string(), error.to_string()].map(|text| redact(&text));
            self.0.push(Problem { kind, name, place: place.map(str::to_owned), reason });
        }
    }

    fn check(&mut self, need: &Need, place: &str) {
        let place = Some(place);
        match need {
            Need::Logs(search) => {
                let mut logs = search.search();
                logs.unlisted.dedup();
                for folder in logs.unlisted {
                    self.add(Resource::LogFolder, folder.display(), place, unless_absent(disk::list(&folder)));
                }
                // A pattern may match folders and devices, which are not followed.
                for log in logs.files.iter().filter(|log| !log.metadata().is_ok_and(|found| !found.is_file())) {
                    self.add(Resource::Log, log.display(), place, unless_absent(disk::open(log, Access::Read)));
                }
            }
            Need::PosFile(path) => self.add(Resource::PosFile, path.display(), place, writable(path, READ_WRITE)),
            // These lead to the descriptors of this process, which are not the agent's.
            Need::OutputFile(path) if ["/dev/stdout", "/dev/stderr"].iter().any(|own| path == Path::new(own)) => {}
            Need::OutputFile(path) => self.add(Resource::Output, path.display(), place, writable(path, Mode::WRITE_OK)),
            Need::OutputFolder(path) => self.add(Resource::Output, path.display(), place, writable_folder(path)),
            Need::Port(port) => self.add(Resource::Port, port, place, may_listen(*port)),
            Need::Socket(path) => self.add(Resource::Socket, path.display(), place, replaceable(path)),
        }
    }
}

/// A log that does not exist is followed once it does.
fn unless_absent<T>(result: io::Result<T>) -> io::Result<()> {
    match result {
        Err(error) if ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => Err(error),
        _ => Ok(()),
    }
}

/// The path is resolved as the agent would, which refuses some symbolic links. Nothing is opened for writing, since
/// programs that watch the file would take that for a change.
fn permits(path: &Path, mode: Mode) -> io::Result<()> {
    Ok(rustix::fs::accessat(CWD, disk::resolve(path)?, mode, AtFlags::EACCESS)?)
}

/// Whether a file can be opened in this mode, or else created.
fn writable(path: &Path, mode: Mode) -> io::Result<()> {
    match permits(path, mode) {
        Err(error) if error.kind() == ErrorKind::NotFound => creatable(path),
        Ok(()) if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
        outcome => outcome,
    }
}

fn writable_folder(path: &Path) -> io::Result<()> {
    match permits(path, CHANGE_FOLDER) {
        Err(error) if error.kind() == ErrorKind::NotFound => creatable(path),
        _ if path.is_file() => Err(ErrorKind::NotADirectory.into()),
        outcome => outcome,
    }
}

/// The agent creates missing folders, so the nearest one that exists decides.
fn creatable(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    let explain = |error| io::Error::other(format!("it cannot be created in {}: {error}", folder.display()));
    permits(folder, CHANGE_FOLDER).map_err(explain)
}

/// Names the entry in the error. A running agent may have removed it since its folder was listed.
fn writable_entry(path: &Path, mode: Mode) -> io::Result<()> {
    unless_absent(permits(path, mode)).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

fn writable_tree(folder: &Path, depth: usize) -> io::Result<()> {
    let entries: Vec<PathBuf> = disk::list(folder).unwrap_or_default().iter().map(|name| folder.join(name)).collect();
    entries.iter().try_for_each(|entry| {
        if !entry.is_dir() {
            return writable_entry(entry, READ_WRITE);
        }
        writable_entry(entry, CHANGE_FOLDER)?;
        depth.checked_sub(1).map_or(Ok(()), |depth| writable_tree(entry, depth))
    })
}

fn replaceable(path: &Path) -> io::Result<()> {
    let folder = folder_of(path);
    writable_folder(folder)?;
    let (Ok(old), Ok(folder)) = (path.symlink_metadata(), folder.metadata()) else { return Ok(()) };
    if folder.mode() & libc::S_ISVTX != 0 && ![0, old.uid(), folder.uid()].contains(&geteuid().as_raw()) {
        return Err(io::Error::other("another user's file has that name, in a folder with the sticky bit"));
    }
    Ok(())
}

/// Does not bind the port, since the agent that is to be replaced has it or may want it at any moment.
fn may_listen(port: u16) -> io::Result<()> {
    let setting = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    let first = setting.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_FIRST_PORT);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let capabilities =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let is_privileged = capabilities.map_or(geteuid().is_root(), |bits| bits & (1 << CAP_NET_BIND_SERVICE) != 0);
    if port == 0 || port >= first || is_privileged {
        return Ok(());
    }
    Err(io::Error::other(format!("a port below {first} needs the capability CAP_NET_BIND_SERVICE")))
}
