//! Runs the image's files and entry point with bubblewrap, as a container runtime would: as PID 1, with a read-only
//! root and no capabilities. The network is the host's, so that the agent reaches the test's servers on loopback.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;

use crate::support::{Agent, wait_until};

pub const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");

/// What a command prints. It must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn strings(list: &Json) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

/// Dropping it kills it.
pub struct Container {
    /// Only its folder is used. It has the image's files in `root`, and the node's files in `node`.
    pub files: Agent,
    pub env: Vec<(String, String)>,
    pub args: Vec<String>,
    settings: Json,
    mounts: Vec<(&'static str, PathBuf, String)>,
    process: Option<Child>,
}

impl Container {
    /// Unpacks the archive that `TAILFWD_IMAGE` names, or else one that is built from the binary under test.
    pub fn new() -> Self {
        let files = Agent::new("");
        let archive = std::env::var_os("TAILFWD_IMAGE").map(PathBuf::from).unwrap_or_else(|| {
            let mut build = Command::new(format!("{PACKAGING}/image/build"));
            // A debug binary is over the size limit.
            build.arg(&files.executable).arg("--max-bytes=1000000000").arg("--output").arg(files.dir());
            output_of(&mut build).rsplit_once(": ").unwrap().0.into()
        });
        let unpack = |archive: &Path, folder: &str| {
            fs::create_dir(files.path(folder)).unwrap();
            output_of(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(files.path(folder)));
        };
        let blob =
            |descriptor: &Json| format!("image/blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"));
        let json = |name: &str| serde_json::from_slice::<Json>(&files.read(name)).unwrap();
        unpack(&archive, "image");
        let manifest = json(&blob(&json("image/index.json")["manifests"][0]));
        unpack(&files.path(&blob(&manifest["layers"][0])), "root");
        let settings = json(&blob(&manifest["config"]))["config"].clone();
        let variable = |text: &String| text.split_once('=').map(|(name, value)| (name.into(), value.into())).unwrap();
        let env = strings(&settings["Env"]).iter().map(variable).collect();
        files.write("root/etc/hosts", "127.0.0.1 localhost\n");
        Self { files, env, args: Vec::new(), settings, mounts: Vec::new(), process: None }
    }

    /// Mounts a folder of `files` at `target`.
    pub fn mount(&mut self, folder: &str, target: &str, is_read_only: bool) {
        fs::create_dir_all(self.files.path(folder)).unwrap();
        fs::create_dir_all(self.files.path(&format!("root{target}"))).unwrap();
        self.mounts.push((if is_read_only { "--ro-bind" } else { "--bind" }, self.files.path(folder), target.into()));
    }

    /// Writes a ConfigMap's or Secret's files as kubelet does: into a new folder, to which the link `..data` is moved.
    pub fn project(&self, folder: &str, entries: &[(&str, &str)]) {
        let path = |name: &str| self.files.path(&format!("{folder}/{name}"));
        let old = fs::read_link(path("..data"));
        let version = old.as_ref().map_or("..version".into(), |old| format!("{}+", old.display()));
        entries.iter().for_each(|(name, text)| self.files.write(&format!("{folder}/{version}/{name}"), text));
        symlink(&version, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        for (name, _) in entries.iter().filter(|(name, _)| !path(name).exists()) {
            symlink(format!("..data/{name}"), path(name)).unwrap();
        }
        if let Ok(old) = old {
            fs::remove_dir_all(path(old.to_str().unwrap())).unwrap();
        }
    }

    /// A command in the container's file system.
    pub fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new("bwrap");
        command.args(["--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--die-with-parent"]);
        command.args(["--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", "agent-x7k2p", "--clearenv"]);
        command.arg("--ro-bind").arg(self.files.path("root")).args(["/", "--proc", "/proc", "--dev", "/dev"]);
        for (flag, folder, target) in &self.mounts {
            command.arg(flag).arg(folder).arg(target);
        }
        for (name, value) in &self.env {
            command.args(["--setenv", name, value]);
        }
        command.args(["--chdir", "/"]).args(words).stdin(Stdio::null());
        command
    }

    /// The image's entry point with these arguments.
    pub fn entry_point(&self, args: &[String]) -> Command {
        self.command(&[&strings(&self.settings["Entrypoint"]), args].concat())
    }

    #[track_caller]
    pub fn start(&mut self) {
        let log = File::create(self.files.path("container.log")).unwrap();
        let spawned = self.entry_point(&self.args).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.process = Some(spawned.expect("cannot run bwrap"));
        self.wait_for_log("is now running");
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.files.read("container.log")).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log holds {text:?}"), || self.log().contains(text));
    }

    /// Sends TERM to PID 1, and returns the exit code.
    pub fn stop(&mut self) -> Option<i32> {
        let process = self.process.as_mut().unwrap();
        let init = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.id())).unwrap();
        kill_process(Pid::from_raw(init.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
        wait_until("the container has stopped", || process.try_wait().unwrap().is_some());
        process.wait().unwrap().code()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
        if std::thread::panicking() {
            eprintln!("the container said:\n{}", self.log());
        }
    }
}
