//! The process as a service: its user, its limits, its pid file, and running as a daemon.

use std::ffi::CString;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::select_all;
use nix::unistd::{self, Gid, Group, Uid, User};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::console::Failure;
use crate::disk::{self, Access, Modes, Stat};

/// Marks a process as the daemon. It holds the parent's process id, so that the daemon's children, which inherit it,
/// are not marked too.
const PARENT_VARIABLE: &str = "TAILFWD_STARTER";
const READY: &str = "ready";

/// The user and group that the agent runs as.
#[derive(Default)]
pub struct Account {
    user: Option<(Uid, Option<User>)>,
    group: Option<Gid>,
    /// Supplementary groups, beside those that the user database gives.
    further_groups: Vec<Gid>,
}

impl Account {
    /// `user` and `group` are each a name or a number.
    pub fn find(user: Option<&str>, group: Option<&str>) -> Result<Self, Failure> {
        let user = user.map(|name| match name.parse().map(Uid::from_raw) {
            Ok(uid) => Ok::<_, Failure>((uid, User::from_uid(uid)?)),
            Err(_) => Ok(User::from_name(name)?
                .map(|user| (user.uid, Some(user)))
                .ok_or(format!("there is no user `{name}`"))?),
        });
        let group = group.map(|name| match name.parse() {
            Ok(gid) => Ok::<_, Failure>(Gid::from_raw(gid)),
            Err(_) => Ok(Group::from_name(name)?.ok_or(format!("there is no group `{name}`"))?.gid),
        });
        let user = user.transpose()?;
        let group = group.transpose()?.or_else(|| Some(user.as_ref()?.1.as_ref()?.gid));
        Ok(Self { user, group, ..Self::default() })
    }

    /// The owner of a file. If its group is root, that is usually an accident, so the user's primary group is taken.
    pub fn of_file(file: &Stat) -> Result<Self, Failure> {
        let uid = Uid::from_raw(file.user);
        let user = User::from_uid(uid)?;
        let group = user.as_ref().filter(|_| file.group == 0).map_or(Gid::from_raw(file.group), |user| user.gid);
        Ok(Self { user: Some((uid, user)), group: Some(group), ..Self::default() })
    }

    /// Adds a supplementary group, as `SupplementaryGroups=` of a systemd unit does.
    pub fn add_group(&mut self, name: &str) -> Result<(), Failure> {
        self.further_groups.extend(Self::find(None, Some(name))?.group);
        Ok(())
    }

    /// The user and group ids for files that are created before `switch_to`.
    pub fn owner(&self) -> (Option<u32>, Option<u32>) {
        (self.user.as_ref().map(|(uid, _)| uid.as_raw()), self.group.map(Gid::as_raw))
    }

    pub fn switch_to(&self) -> Result<(), Failure> {
        let change = || {
            match (&self.user, self.group) {
                _ if !unistd::geteuid().is_root() => {}
                (Some((_, Some(user))), Some(group)) => unistd::initgroups(&CString::new(&*user.name)?, group)?,
                (Some(_), group) => unistd::setgroups(group.as_slice())?,
                (None, _) => {}
            }
            if !self.further_groups.is_empty() {
                unistd::setgroups(&[unistd::getgroups()?, self.further_groups.clone()].concat())?;
            }
            self.group.map_or(Ok(()), unistd::setgid)?;
            Ok::<_, Failure>(self.user.as_ref().map_or(Ok(()), |(uid, _)| unistd::setuid(*uid))?)
        };
        change().map_err(|error| format!("cannot change to that user and group, which needs root: {error}").into())
    }
}

/// Every tailed file, chunk and connection takes a descriptor, and the usual soft limit is only 1,024.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit of open files: {error}");
    }
}

/// Catches INT, HUP and TERM while a subcommand has work that it must finish or clean up.
pub struct Interruptions(Vec<Signal>, Runtime);

impl Interruptions {
    pub fn catch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let hangup = (!is_hangup_ignored()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        let signals = runtime.block_on(async { kinds.map(signal).collect::<io::Result<_>>() })?;
        Ok(Self(signals, runtime))
    }

    /// Waits up to `time`, and returns whether a signal has arrived.
    pub fn arrive_within(&mut self, time: Duration) -> bool {
        let Self(signals, runtime) = self;
        let arrival = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
        runtime.block_on(async { tokio::time::timeout(time, arrival).await.is_ok() })
    }
}

/// True under `nohup`. A handler would undo that.
fn is_hangup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (libc::SIGHUP - 1)) != 0)
}

/// Locked while the agent runs, and removed when it ends.
pub struct PidFile(PathBuf, File);

impl PidFile {
    pub fn write(path: &Path) -> Result<Self, Failure> {
        let write = || {
            disk::create_folder(disk::folder_of(path), Modes::default().folder)?;
            let try_lock = || {
                let file = disk::open(path, Access::Create(Modes::default().file))?;
                match file.try_lock() {
                    // An agent that stops deletes the file before it releases the lock.
                    Ok(()) => Ok((file.metadata()?.nlink() > 0).then_some(file)),
                    Err(TryLockError::WouldBlock) => Ok(None),
                    Err(TryLockError::Error(error)) => Err(error),
                }
            };
            let mut file = disk::wait_for_lock(path, try_lock)?
                .ok_or_else(|| io::Error::other("the agent that it names is still running"))?;
            file.set_len(0)?;
            writeln!(file, "{}", std::process::id()).map(|()| Self(path.into(), file))
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()).into())
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // After `--user` the agent may lack the permission to delete it.
        let _ = disk::remove(&self.0).or_else(|_| self.1.set_len(0));
    }
}

/// The daemon's connection to the command that started it, which waits for the result of startup.
pub struct ParentProcess(UnixStream);

impl ParentProcess {
    /// `None` unless this process is the daemon.
    pub fn find() -> io::Result<Option<Self>> {
        if std::env::var(PARENT_VARIABLE).ok() != Some(std::os::unix::process::parent_id().to_string()) {
            return Ok(None);
        }
        let line = io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::process::setsid()?;
        Ok(Some(Self(line.into())))
    }

    pub fn report(mut self, outcome: Result<(), &Failure>) {
        let _ = self.0.write_all(outcome.map_or_else(ToString::to_string, |()| READY.into()).as_bytes());
    }
}

/// Runs the same command line in the background, and returns when that is running or has failed.
pub fn start_daemon() -> Result<(), Failure> {
    let (mut own, theirs) = UnixStream::pair()?;
    let mut arguments = std::env::args_os();
    let mut answer = String::new();
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(PARENT_VARIABLE, std::process::id().to_string());
    let mut daemon = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    drop(command);
    own.read_to_string(&mut answer)?;
    match &*answer {
        READY => Ok(()),
        "" => Err(format!("the agent ended before it was running: {}", daemon.wait()?).into()),
        _ => Err(daemon.wait().map(|_| answer)?.into()),
    }
}
