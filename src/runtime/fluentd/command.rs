//! Finds the host's Fluentd, and puts together its command line.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::script;
use crate::runtime::program::{Child, SERVICE_VARIABLES};

/// The commands of fluent-package and td-agent, each with the folder of its package. The wrappers in `/usr/sbin` come
/// first, since they say where the gems are.
const PACKAGES: [(&str, &str); 5] = [
    ("/opt/fluent", "/usr/sbin/fluentd"),
    ("/opt/fluent", "/opt/fluent/bin/fluentd"),
    ("/opt/td-agent", "/usr/sbin/td-agent"),
    ("/opt/td-agent", "/opt/td-agent/bin/fluentd"),
    ("/opt/td-agent", "/opt/td-agent/embedded/bin/fluentd"),
];

const VERSION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_VERSION_BYTES: u64 = 4 << 10;

/// The Fluentd of this host's package, or else the one on the path.
pub fn find_command() -> Option<PathBuf> {
    let on_path = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    find_under(Path::new("/"), &on_path)
}

fn find_under(root: &Path, path_folders: &[PathBuf]) -> Option<PathBuf> {
    let under = |path: &str| root.join(path.trim_start_matches('/'));
    let packaged = PACKAGES.iter().filter(|(package, _)| under(package).is_dir()).map(|(_, command)| under(command));
    let on_path = path_folders.iter().filter(|folder| folder.is_absolute()).map(|folder| folder.join("fluentd"));
    // An operator may have linked the old name to tailfwd.
    let own = std::env::current_exe().and_then(|path| path.canonicalize()).ok();
    packaged.chain(on_path).find(|command| {
        command.is_file()
            && rustix::fs::access(command, rustix::fs::Access::EXEC_OK).is_ok()
            && command.canonicalize().ok() != own
    })
}

/// How to start Fluentd.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub program: OsString,
    /// The rest of the command, followed by the flags that are passed on, such as `-p` and `-r`.
    pub arguments: Vec<OsString>,
    /// The user and group, if the agent has yet to change to them.
    pub owner: (Option<u32>, Option<u32>),
    /// False for a subcommand. Fluentd then creates no folder before a plugin starts, and what it prints goes to
    /// standard error.
    pub is_for_agent: bool,
}

impl Launch {
    /// `system` is the body of a `<system>` section.
    pub(super) fn command(&self, system: &str) -> Command {
        let mut command = Command::new(&self.program);
        let configuration = format!("{}\n<system>\n{system}</system>\n", script::LOADER);
        command.args(&self.arguments).args(["--no-supervisor", "-qq", "-c", "/dev/null", "-i", &configuration]);
        // If the command leads back to tailfwd, that must not start another.
        command.env("TAILFWD_FLUENTD", "").env("SERVERENGINE_WORKER_ID", "0");
        // The agent has already read that folder.
        command.env(crate::config::INCLUDE_FOLDER_VARIABLE, "");
        SERVICE_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        self.owner.1.iter().for_each(|&group| _ = command.gid(group));
        self.owner.0.iter().for_each(|&user| _ = command.uid(user));
        command
    }

    /// Whether the command names Fluentd's own program, perhaps after `bundle exec` or with a version in its name.
    fn is_fluentd_itself(&self) -> bool {
        let words = std::iter::once(&self.program).chain(&self.arguments).map(|word| word.to_string_lossy());
        words.take_while(|word| !word.starts_with('-')).last().is_some_and(|word| {
            let name = word.rsplit('/').next().unwrap_or_default();
            ["fluentd", "td-agent"].contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || "-.".contains(c)))
        })
    }

    /// What `--version` prints. `None` if Fluentd cannot be run, or takes too long. Must not be called in a runtime.
    pub fn version(&self) -> Option<String> {
        // A wrapper script may ignore its arguments, and start a second agent on the live configuration.
        if !self.is_fluentd_itself() {
            return None;
        }
        let mut command = tokio::process::Command::new(&self.program);
        command.args(&self.arguments).arg("--version");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        SERVICE_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(async {
            let mut child = Child::spawn(&mut command).ok()?;
            let mut output = child.stdout().ok()?.take(MAX_VERSION_BYTES);
            let mut text = String::new();
            tokio::time::timeout(VERSION_TIMEOUT, output.read_to_string(&mut text)).await.ok()?.ok()?;
            Some(text)
        })
    }

    pub(super) fn name(&self) -> String {
        self.program.to_string_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_fluentd_itself_is_asked_for_its_version() {
        let is_asked = |command: &str| {
            let mut words = command.split(' ').map(OsString::from);
            Launch { program: words.next().unwrap(), arguments: words.collect(), ..Launch::default() }
                .version()
                .is_some()
        };
        assert!(["echo /usr/sbin/td-agent", "echo exec fluentd", "echo fluentd-0.12 -r a"].into_iter().all(is_asked));
        assert!(
            !["echo start-fluentd", "echo fluentd.sh", "echo -p /etc/td-agent", "echo td-agent ./start.sh"]
                .into_iter()
                .any(is_asked)
        );
    }

    #[test]
    fn fluent_package_comes_before_td_agent_and_that_before_the_path() {
        let root = tempfile::tempdir().unwrap();
        let install = |name: &str, mode| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            Some(path)
        };
        let find = || find_under(root.path(), &["bin".into(), root.path().join("bin")]);
        install("bin/fluentd", 0o644);
        assert_eq!(find(), None);
        let on_path = install("bin/fluentd", 0o755);
        // A wrapper that its package has left behind does not count.
        let td_agent = install("usr/sbin/td-agent", 0o755);
        assert_eq!(find(), on_path);
        install("opt/td-agent/bin/fluentd", 0o755);
        assert_eq!(find(), td_agent);
        assert_eq!(install("opt/fluent/bin/fluentd", 0o755), find());
        assert_eq!(install("usr/sbin/fluentd", 0o755), find());
    }
}
