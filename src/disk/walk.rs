//! Follows a path one component at a time, and refuses the symbolic links with which one user could reach another's
//! files.
//!
//! A link is followed only if it belongs to root, to the agent's user or to the owner of its target. Each step starts
//! from a descriptor and lets the kernel follow no link, so nothing that was checked can be swapped before it is used.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// The kernel's own limits.
const MAX_LINKS: u32 = 40;
const MAX_PATH: usize = libc::PATH_MAX as usize;
/// The flags that open a folder without needing permission to read it.
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// Why a path was not opened although the system would have allowed it.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the symbolic link {} is not followed: it belongs to {}, and its target {}",
        .link.path.display(),
        user_name(.link.owner),
        .target_owner.map_or("does not exist".into(), |owner| format!("to {}", user_name(owner)))
    )]
    Link { link: ForeignLink, target_owner: Option<u32> },
    #[error("the symbolic link {} is not followed: it belongs to {}, and leads into /proc", .0.path.display(), user_name(.0.owner))]
    LinkIntoProc(ForeignLink),
    #[error("the named pipe {} is not opened: it belongs to {}", .path.display(), user_name(*.owner))]
    Pipe { path: PathBuf, owner: u32 },
    #[error("{} is not a regular file", .0.display())]
    NotAFile(PathBuf),
}

impl Refusal {
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(ErrorKind::PermissionDenied, refusal)
    }
}

/// Names a user by number, since a look-up of the name may wait for a directory server.
fn user_name(user: u32) -> String {
    if user == 0 { "root".into() } else { format!("user {user}") }
}

/// A link that belongs neither to root nor to the agent's user.
#[derive(Clone, Debug)]
pub struct ForeignLink {
    path: PathBuf,
    owner: u32,
}

/// Refuses any link that the target's owner does not own. `target_owner` is `None` if the target does not exist.
fn check(links: &[ForeignLink], target_owner: Option<u32>) -> io::Result<()> {
    let refused = links.iter().find(|link| Some(link.owner) != target_owner);
    refused.map_or(Ok(()), |link| Err(Refusal::Link { link: link.clone(), target_owner }.into()))
}

/// Resolves one path, holding a descriptor of the folder that it has reached.
pub struct PathWalk {
    /// `None` is the working folder.
    folder: Option<OwnedFd>,
    /// The path of that folder, with symbolic links resolved.
    path: PathBuf,
    user: u32,
    links_left: u32,
}

/// What a name leads to once its links are followed.
pub struct Resolved {
    name: OsString,
    /// The path with symbolic links resolved.
    pub path: PathBuf,
    /// `None` if it does not exist.
    stat: Option<Stat>,
    /// Whether the last link is one of `/proc`, such as that of an open descriptor.
    pub is_behind_proc: bool,
    /// The untrusted links that led here. Their owner must also own the file that is opened.
    links: Vec<ForeignLink>,
}

impl Resolved {
    pub fn stat(&self) -> io::Result<&Stat> {
        Ok(self.stat.as_ref().ok_or(Errno::NOENT)?)
    }

    pub fn is_behind_foreign_link(&self) -> bool {
        !self.links.is_empty()
    }
}

impl PathWalk {
    pub fn new() -> Self {
        Self::as_user(rustix::process::geteuid().as_raw())
    }

    pub fn as_user(user: u32) -> Self {
        Self { folder: None, path: PathBuf::new(), user, links_left: MAX_LINKS }
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_ref().map_or(CWD, AsFd::as_fd)
    }

    pub fn trusts(&self, owner: u32) -> bool {
        owner == 0 || owner == self.user
    }

    /// Enters the folder that holds the last component of `path`, and returns that component.
    pub fn enter_parent<'a>(&mut self, path: &'a Path) -> io::Result<&'a OsStr> {
        let mut names = components_of(path)?;
        let last = names.next_back().ok_or(Errno::NOENT)?;
        names.try_for_each(|name| self.enter(name))?;
        Ok(last)
    }

    /// Resolves `path`, and enters the folder that holds its target.
    pub fn find(&mut self, path: &Path) -> io::Result<Resolved> {
        let name = self.enter_parent(path)?;
        self.follow(name)
    }

    /// Opens the target that was just found.
    pub fn open(&self, target: &Resolved, mut flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
        if target.stat.is_none() {
            if !flags.contains(OFlags::CREATE) {
                return Err(Errno::NOENT.into());
            }
            check(&target.links, None)?;
        }
        if !target.links.is_empty() {
            // The target may have been deleted since the check, and must not be created through an untrusted link.
            flags.remove(OFlags::CREATE);
        }
        flags.set(OFlags::NOFOLLOW, !target.is_behind_proc);
        let opened = self.open_name(&target.name, flags, mode)?;
        if !target.links.is_empty() {
            check(&target.links, Some(sys::fstat(&opened)?.st_uid))?;
        }
        Ok(opened)
    }

    /// Enters a folder, durably creating it and any missing parents.
    pub fn create_folders(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        for name in components_of(path)? {
            match sys::statat(self.folder(), name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => match sys::mkdirat(self.folder(), name, Mode::from_raw_mode(mode)) {
                    Ok(()) | Err(Errno::EXIST) => sys::fsync(self.open_name(".".as_ref(), OFlags::RDONLY, 0)?)?,
                    Err(error) => return Err(error.into()),
                },
                found => _ = found?,
            }
            let target = self.follow(name)?;
            if target.stat.is_none() {
                check(&target.links, None)?;
                return Err(Errno::EXIST.into());
            }
            self.enter_target(target)?;
        }
        Ok(())
    }

    fn open_name(&self, name: &OsStr, flags: OFlags, mode: u32) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::io::retry_on_intr(|| sys::openat(self.folder(), name, flags, Mode::from_raw_mode(mode)))
    }

    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        match self.open_name(name, FOLDER | OFlags::NOFOLLOW, 0) {
            Ok(folder) => {
                self.folder = Some(folder);
                self.path = self.path_of(name.as_ref());
                Ok(())
            }
            Err(Errno::NOTDIR | Errno::LOOP) => self.follow(name).and_then(|target| self.enter_target(target)),
            Err(error) => Err(error.into()),
        }
    }

    fn enter_target(&mut self, target: Resolved) -> io::Result<()> {
        // A user owns the folders of their processes, and decides where the links in them lead.
        if let (Some(link), Some(stat)) = (target.links.first(), &target.stat)
            && self.is_in_proc(stat)
        {
            return Err(Refusal::LinkIntoProc(link.clone()).into());
        }
        self.folder = Some(self.open(&target, FOLDER, 0)?);
        self.path = target.path;
        Ok(())
    }

    fn follow(&mut self, name: &OsStr) -> io::Result<Resolved> {
        let mut name = name.to_owned();
        let mut links = Vec::new();
        loop {
            let path = self.path_of(name.as_ref());
            let stat = match sys::statat(self.folder(), &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => return Ok(Resolved { name, path, stat: None, is_behind_proc: false, links }),
                stat => stat?,
            };
            if kind_of(&stat) != FileType::Symlink {
                check(&links, Some(stat.st_uid))?;
                return Ok(Resolved { name, path, stat: Some(stat), is_behind_proc: false, links });
            }
            self.links_left = self.links_left.checked_sub(1).ok_or(Errno::LOOP)?;
            let Some((owner, text)) = self.read_link(&name)? else { continue };
            if self.is_in_proc(&stat) {
                // The text of a link in `/proc` need not be a path, so the kernel follows it.
                let stat = sys::statat(self.folder(), &name, AtFlags::empty())?;
                check(&links, Some(stat.st_uid))?;
                return Ok(Resolved { name, path: self.path_of(&text), stat: Some(stat), is_behind_proc: true, links });
            }
            if !self.trusts(owner) {
                links.push(ForeignLink { path, owner });
            }
            name = match self.enter_parent(&text) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    // The empty name makes sure that the target can be neither opened nor created.
                    return Ok(Resolved {
                        name: OsString::new(),
                        path: text,
                        stat: None,
                        is_behind_proc: false,
                        links,
                    });
                }
                name => name?.into(),
            };
        }
    }

    /// The owner and the text of a link, both read through one descriptor. `None` if the name is no longer a link.
    fn read_link(&self, name: &OsStr) -> io::Result<Option<(u32, PathBuf)>> {
        let link = self.open_name(name, OFlags::PATH | OFlags::NOFOLLOW, 0)?;
        let stat = sys::fstat(&link)?;
        if kind_of(&stat) != FileType::Symlink {
            return Ok(None);
        }
        let text = sys::readlinkat(&link, "", Vec::new())?;
        Ok(Some((stat.st_uid, OsString::from_vec(text.into_bytes()).into())))
    }

    fn is_in_proc(&self, entry: &Stat) -> bool {
        // Before Linux 3.12, `fstatfs` works only on a folder that is open for reading.
        let reopened = |_| sys::fstatfs(self.open_name(".".as_ref(), OFlags::RDONLY, 0)?);
        sys::major(entry.st_dev) == 0
            && sys::fstatfs(self.folder()).or_else(reopened).is_ok_and(|system| system.f_type == sys::PROC_SUPER_MAGIC)
    }

    fn path_of(&self, rest: &Path) -> PathBuf {
        let mut path = self.path.clone();
        for component in rest.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if path.has_root() || path.file_name().is_some() => _ = path.pop(),
                name => path.push(name),
            }
        }
        path
    }
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The first component of an absolute path is `/`.
fn components_of(path: &Path) -> Result<std::path::Iter<'_>, Errno> {
    if path.as_os_str().len() < MAX_PATH { Ok(path.iter()) } else { Err(Errno::NAMETOOLONG) }
}

#[cfg(test)]
mod tests;
