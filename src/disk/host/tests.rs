//! Pipes, descriptors, drafts and modes on the real file system.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};

use super::*;
use crate::disk::{Disk, RealDisk};

fn pipe_in(folder: &Path) -> PathBuf {
    sys::mkfifoat(sys::CWD, folder.join("pipe"), Mode::from_raw_mode(0o600)).unwrap();
    folder.join("pipe")
}

#[test]
fn no_open_waits_for_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = pipe_in(folder.path());
    for path in [&pipe, Path::new("/dev/zero")] {
        for access in [Access::Read, Access::Update, Access::Create(0o600)] {
            assert!(open(path, access).unwrap_err().to_string().ends_with("is not a regular file"));
        }
    }
    assert!(append(&pipe, Access::Create(0o600)).unwrap_err().to_string().contains("nobody reads"));
    assert_eq!(list(&pipe).unwrap_err().kind(), io::ErrorKind::NotADirectory);
}

#[test]
fn an_own_pipe_is_read_once_its_writer_has_come() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = pipe_in(folder.path());
    std::thread::scope(|scope| {
        // This open waits for the reader's.
        scope.spawn(|| fs::write(&pipe, "text").unwrap());
        assert_eq!(io::read_to_string(open_stream(&pipe).unwrap()).unwrap(), "text");
    });
}

#[test]
fn descriptors_are_opened_by_their_links() {
    let (mut reader, writer) = io::pipe().unwrap();
    for folder in ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"] {
        let path = Path::new(folder).join(writer.as_raw_fd().to_string());
        append(&path, Access::Create(0o600)).unwrap().write_all(b"x").unwrap();
        reader.read_exact(&mut [0]).unwrap();
    }
    let mut deleted = tempfile::tempfile().unwrap();
    deleted.write_all(b"text").unwrap();
    assert_eq!(read(format!("/dev/fd/{}", deleted.as_raw_fd()).as_ref()).unwrap(), b"text");
}

#[test]
fn a_draft_is_a_new_file_whatever_had_its_name() {
    let plants: [fn(&Path, &Path) -> io::Result<()>; 3] = [
        |victim, draft| symlink(victim, draft),
        |victim, draft| fs::hard_link(victim, draft),
        |victim, draft| fs::rename(pipe_in(victim.parent().unwrap()), draft),
    ];
    for plant in plants {
        let folder = tempfile::tempdir().unwrap();
        let [victim, state, draft] = ["victim", "state", "state.new"].map(|name| folder.path().join(name));
        fs::write(&victim, "precious").unwrap();
        plant(&victim, &draft).unwrap();
        RealDisk.replace(&state, b"new", 0o600).unwrap();
        assert_eq!([read_to_string(&victim).unwrap(), read_to_string(&state).unwrap()], ["precious", "new"]);
    }
}

#[test]
fn only_what_is_open_to_everyone_and_not_shared_is_made_private() {
    let folder = tempfile::tempdir().unwrap();
    let after = |path: &Path, mode| {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        make_private(path).unwrap();
        path.metadata().unwrap().permissions().mode() & 0o7777
    };
    let file = folder.path().join("file");
    let opened = File::create(&file).unwrap();
    assert_eq!([0o644, 0o640].map(|mode| after(&file, mode)), [0o600, 0o640]);
    assert_eq!([0o755, 0o750, 0o1777].map(|mode| after(folder.path(), mode)), [0o700, 0o750, 0o1777]);
    assert_eq!(after(format!("/dev/fd/{}", opened.as_raw_fd()).as_ref(), 0o644), 0o644);
    fs::hard_link(&file, folder.path().join("second")).unwrap();
    assert_eq!(after(&file, 0o644), 0o644);
    assert!(set_owner(&file, (None, None)).is_err());
}

#[test]
fn a_socket_is_bound_in_the_folder_that_was_checked() {
    let root = tempfile::tempdir().unwrap();
    let [folder, moved] = ["folder", "moved"].map(|name| root.path().join(name));
    create_folder(&folder, 0o700).unwrap();
    let mut listener = None;
    let bind = |address: &Path| {
        fs::rename(&folder, &moved)?;
        UnixListener::bind(address).map(|bound| listener = Some(bound))
    };
    bind_socket(&folder.join("socket"), bind).unwrap();
    UnixStream::connect(moved.join("socket")).unwrap();
}

#[test]
fn reading_a_log_leaves_its_access_time() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    fs::write(&path, "line\n").unwrap();
    let long_ago = std::time::UNIX_EPOCH;
    File::open(&path).unwrap().set_times(fs::FileTimes::new().set_accessed(long_ago)).unwrap();
    assert_eq!(RealDisk.open(&path, Access::Read).unwrap().read_at(&mut [0; 9], 0).unwrap(), 5);
    assert_eq!(fs::metadata(&path).unwrap().accessed().unwrap(), long_ago);
}
