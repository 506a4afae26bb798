//! The only calls that open or change the host's files. Each reaches its path through a `PathWalk`, and none blocks on
//! a pipe or a device that has replaced a file.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{self as sys, AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::Access;
use super::walk::{PathWalk, Refusal, Resolved, kind_of};

/// The longest path that the address of a Unix socket holds.
const MAX_SOCKET_PATH: usize = 107;

/// The file types that a call accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Accepted {
    Regular,
    /// Regular files, devices, and pipes that belong to root or to the agent's user.
    Streams,
}

/// Opens a regular file.
pub fn open(path: &Path, access: Access) -> io::Result<File> {
    let direction = if access == Access::Read { OFlags::RDONLY } else { OFlags::RDWR };
    open_as(path, access, direction, Accepted::Regular)
}

/// Opens a file, a pipe or a device, to be read in sequence.
pub fn open_stream(path: &Path) -> io::Result<File> {
    let file = open_as(path, Access::Read, OFlags::RDONLY, Accepted::Streams)?;
    if kind_of(&sys::fstat(&file)?) == FileType::Fifo {
        // A pipe reads as end of file until a writer has opened it.
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::IN)], None))?;
    }
    Ok(file)
}

/// Opens a file to write at its end. With `Access::Create` it may be a pipe or a device, and cannot be read.
pub fn append(path: &Path, access: Access) -> io::Result<File> {
    match access {
        Access::Create(_) => open_as(path, access, OFlags::WRONLY | OFlags::APPEND, Accepted::Streams),
        _ => open_as(path, access, OFlags::RDWR | OFlags::APPEND, Accepted::Regular),
    }
}

fn open_as(path: &Path, access: Access, flags: OFlags, kinds: Accepted) -> io::Result<File> {
    let mut walk = PathWalk::new();
    let (creation, mode) = match access {
        Access::Read | Access::Update => (OFlags::empty(), 0),
        Access::Create(mode) => (OFlags::CREATE, mode),
        Access::New(mode) => {
            let name = walk.enter_parent(path)?;
            let flags = flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            return Ok(sys::openat(walk.folder(), name, flags, Mode::from_raw_mode(mode))?.into());
        }
    };
    let target = walk.find(path)?;
    // The type is checked before opening, which can affect a device, and again after, since the file may be swapped.
    if let Ok(stat) = target.stat() {
        check_kind(stat, kinds, &target, &walk)?;
    }
    let file = match walk.open(&target, flags | creation | OFlags::NONBLOCK, mode) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => {
            return Err(io::Error::other("it is a pipe that nobody reads, a socket or a missing device"));
        }
        file => file?,
    };
    check_kind(&sys::fstat(&file)?, kinds, &target, &walk)?;
    if kinds == Accepted::Streams {
        sys::fcntl_setfl(&file, flags)?;
    }
    Ok(file.into())
}

fn check_kind(stat: &Stat, kinds: Accepted, target: &Resolved, walk: &PathWalk) -> io::Result<()> {
    // An inherited descriptor such as standard output may be a pipe of whichever user started the agent.
    let is_inherited = target.is_behind_proc && !target.is_behind_foreign_link();
    match kind_of(stat) {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder, not a regular file")),
        _ if kinds == Accepted::Regular => Err(Refusal::NotAFile(target.path.clone()).into()),
        FileType::Fifo if !is_inherited && !walk.trusts(stat.st_uid) => {
            Err(Refusal::Pipe { path: target.path.clone(), owner: stat.st_uid }.into())
        }
        _ => Ok(()),
    }
}

/// Reads a whole regular file.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path, Access::Read)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_to_string(path: &Path) -> io::Result<String> {
    io::read_to_string(open(path, Access::Read)?)
}

/// Overwrites a file in place, and syncs it.
pub fn write(path: &Path, access: Access, bytes: &[u8]) -> io::Result<()> {
    let mut file = open(path, access)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

pub(super) fn open_folder(path: &Path) -> io::Result<File> {
    let mut walk = PathWalk::new();
    let target = walk.find(path)?;
    Ok(walk.open(&target, OFlags::RDONLY | OFlags::DIRECTORY, 0)?.into())
}

/// The names in a folder, in no order.
pub fn list(folder: &Path) -> io::Result<Vec<OsString>> {
    let entries = Dir::new(open_folder(folder)?)?;
    let names = entries.map(|entry| Ok(OsString::from_vec(entry?.file_name().to_bytes().into())));
    names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).collect()
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    open_folder(folder)?.sync_all()
}

/// The absolute path, free of symbolic links, of something that exists.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let target = PathWalk::new().find(&std::path::absolute(path)?)?;
    target.stat()?;
    Ok(target.path)
}

/// Makes the folder and its parents where they are missing, durably.
pub fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    // The links to a folder that exists are checked when something in it is opened.
    if folder.is_dir() { Ok(()) } else { PathWalk::new().create_folders(folder, mode) }
}

/// Runs `call` on the last component of a path, which is not followed if it is a link.
fn in_parent<T>(path: &Path, call: impl FnOnce(&PathWalk, &Path) -> io::Result<T>) -> io::Result<T> {
    let mut walk = PathWalk::new();
    let name = walk.enter_parent(path)?;
    call(&walk, name.as_ref())
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    in_parent(from, |source, old_name| match to.file_name().filter(|_| to.parent() == from.parent()) {
        Some(new_name) => Ok(sys::renameat(source.folder(), old_name, source.folder(), new_name)?),
        None => in_parent(to, |walk, new_name| Ok(sys::renameat(source.folder(), old_name, walk.folder(), new_name)?)),
    })
}

pub fn remove(path: &Path) -> io::Result<()> {
    in_parent(path, |walk, name| Ok(sys::unlinkat(walk.folder(), name, AtFlags::empty())?))
}

/// Removes a folder, which must be empty.
pub fn remove_folder(path: &Path) -> io::Result<()> {
    in_parent(path, |walk, name| Ok(sys::unlinkat(walk.folder(), name, AtFlags::REMOVEDIR)?))
}

pub fn create_link(link: &Path, target: &Path) -> io::Result<()> {
    in_parent(link, |walk, name| Ok(sys::symlinkat(target, walk.folder(), name)?))
}

/// Calls `bind` to create a Unix socket at `path`, with an address that leads there through the checked folder.
pub fn bind_socket(path: &Path, bind: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    in_parent(path, |walk, name| {
        // Linux has no `bindat`, so the folder's descriptor is named through `/proc`.
        let folder = PathBuf::from(format!("/proc/self/fd/{}", walk.folder().as_raw_fd()));
        let address = folder.join(name);
        let fits = |path: &Path| path.as_os_str().len() <= MAX_SOCKET_PATH;
        bind(if fits(path) && fits(&address) && folder.is_dir() { &address } else { path })
    })
}

/// A file with a second hard link may be another user's, linked here to have its owner or mode changed.
fn has_one_name(stat: &Stat) -> bool {
    kind_of(stat) == FileType::Directory || (kind_of(stat) == FileType::RegularFile && stat.st_nlink == 1)
}

/// Changes the user, the group or both that own a file or folder.
pub fn set_owner(path: &Path, (user, group): (Option<u32>, Option<u32>)) -> io::Result<()> {
    let mut walk = PathWalk::new();
    let target = walk.find(path)?;
    let opened = walk.open(&target, OFlags::PATH, 0)?;
    if !has_one_name(&sys::fstat(&opened)?) {
        return Err(io::Error::other(format!("{} is neither a folder nor a file with one name", path.display())));
    }
    Ok(sys::chownat(&opened, "", user.map(Uid::from_raw), group.map(Gid::from_raw), AtFlags::EMPTY_PATH)?)
}

/// Makes a world-accessible file or folder private to its owner. A mode such as 0640 is deliberate and is kept, as
/// is the mode of a shared folder such as `/tmp`, of a device, and of whatever `/dev/stdout` leads to.
pub fn make_private(path: &Path) -> io::Result<()> {
    let is_exposed = |stat: &Stat| stat.st_mode & 0o007 != 0 && stat.st_mode & 0o1000 == 0 && has_one_name(stat);
    let mut walk = PathWalk::new();
    let target = walk.find(path)?;
    if target.is_behind_proc || !is_exposed(target.stat()?) {
        return Ok(());
    }
    let opened = walk.open(&target, OFlags::RDONLY | OFlags::NONBLOCK, 0)?;
    let stat = sys::fstat(&opened)?;
    if is_exposed(&stat) {
        sys::fchmod(&opened, Mode::from_raw_mode(stat.st_mode & 0o7700))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
