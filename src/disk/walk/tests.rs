//! Which links are followed. The walks pretend to be a third user's, so the links are foreign without root too.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use tempfile::TempDir;

use super::*;

const AGENT: u32 = 54_321;
const ROOTS_FILE: &str = "/etc/passwd";

/// A folder of files that belong neither to root nor to the agent.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn adopt(&self, name: &str) {
        if rustix::process::geteuid().is_root() {
            lchown(self.path(name), Some(65_534), None).unwrap();
        }
    }

    fn file(&self, name: &str) {
        fs::write(self.path(name), name).unwrap();
        self.adopt(name);
    }

    fn link(&self, name: &str, target: &str) {
        symlink(target, self.path(name)).unwrap();
        self.adopt(name);
    }

    fn open(&self, name: &str, flags: OFlags) -> io::Result<String> {
        let mut walk = PathWalk::as_user(AGENT);
        let target = walk.find(&self.path(name))?;
        io::read_to_string(fs::File::from(walk.open(&target, flags, 0o600)?))
    }

    /// The link that a refusal names.
    #[track_caller]
    fn refused<T: std::fmt::Debug>(&self, result: io::Result<T>) -> String {
        let error = result.unwrap_err();
        let Some(Refusal::Link { link, .. }) = Refusal::of(&error) else { panic!("{error}") };
        assert!(error.to_string().contains(&format!("belongs to user {}", link.owner)), "{error}");
        link.path.strip_prefix(self.path("")).unwrap().display().to_string()
    }
}

#[test]
fn a_link_to_its_owners_file_or_folder_is_followed() {
    let home = Home::new();
    fs::create_dir(home.path("logs")).unwrap();
    home.adopt("logs");
    home.file("logs/a");
    home.link("folder", "logs/../logs/.");
    home.link("logs/first", "../folder/a");
    home.link("second", home.path("folder/first").to_str().unwrap());
    for name in ["folder/a", "logs/first", "second", "folder/../second"] {
        assert_eq!(home.open(name, OFlags::RDONLY).unwrap(), "logs/a");
        assert_eq!(PathWalk::as_user(AGENT).find(&home.path(name)).unwrap().path, home.path("logs/a"));
    }
}

#[test]
fn a_link_to_another_users_file_is_refused_anywhere_on_the_way() {
    let home = Home::new();
    home.link("file", ROOTS_FILE);
    home.link("chain", "file");
    home.link("folder", "/etc");
    home.link("through", "folder/passwd");
    home.link("by_proc", "/proc/self/root/etc/passwd");
    for (name, link) in [
        ("file", "file"),
        ("chain", "chain"),
        ("folder/passwd", "folder"),
        ("through", "folder"),
        ("by_proc", "by_proc"),
    ] {
        assert_eq!(home.refused(home.open(name, OFlags::RDONLY)), link);
    }
}

#[test]
fn the_agents_own_link_leads_anywhere() {
    let home = Home::new();
    home.link("file", ROOTS_FILE);
    let owner = sys::lstat(home.path("file")).unwrap().st_uid;
    assert_eq!(PathWalk::as_user(owner).find(&home.path("file")).unwrap().stat().unwrap().st_uid, 0);
}

#[test]
fn a_dangling_link_creates_nothing() {
    let home = Home::new();
    home.link("near", "missing");
    home.link("far", "missing/deeper");
    for name in ["near", "far"] {
        assert_eq!(home.open(name, OFlags::RDONLY).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(home.refused(home.open(name, OFlags::RDWR | OFlags::CREATE)), name);
        assert_eq!(home.refused(PathWalk::as_user(AGENT).create_folders(&home.path(name).join("below"), 0o700)), name);
    }
    assert!(!home.path("missing").exists());
}

#[test]
fn a_swap_after_the_check_leads_nowhere() {
    let home = Home::new();
    home.file("a");
    home.link("link", "a");
    let mut walk = PathWalk::as_user(AGENT);
    let target = walk.find(&home.path("link")).unwrap();
    fs::remove_file(home.path("a")).unwrap();
    assert_eq!(walk.open(&target, OFlags::RDWR | OFlags::CREATE, 0o600).unwrap_err().kind(), ErrorKind::NotFound);
    home.link("a", ROOTS_FILE);
    assert_eq!(Errno::from_io_error(&walk.open(&target, OFlags::RDONLY, 0).unwrap_err()), Some(Errno::LOOP));
}

#[test]
fn a_loop_and_an_endless_path_are_errors() {
    let home = Home::new();
    home.link("a", "b/x");
    home.link("b", "a");
    assert_eq!(Errno::from_io_error(&home.open("a", OFlags::RDONLY).unwrap_err()), Some(Errno::LOOP));
    assert_eq!(home.open(&"x/".repeat(3000), OFlags::RDONLY).unwrap_err().kind(), ErrorKind::InvalidFilename);
}

#[test]
fn a_link_to_the_folder_of_its_owners_process_leads_no_further() {
    let home = Home::new();
    let mut cat = std::process::Command::new("cat");
    if rustix::process::geteuid().is_root() {
        std::os::unix::process::CommandExt::uid(&mut cat, 65_534);
    }
    let mut process = cat.current_dir("/etc").stdin(std::process::Stdio::piped()).spawn().unwrap();
    home.link("process", &format!("/proc/{}", process.id()));
    let refusal = home.open("process/cwd/passwd", OFlags::RDONLY).unwrap_err().to_string();
    assert!(refusal.contains("is not followed"), "{refusal}");
    process.wait().unwrap();
}
