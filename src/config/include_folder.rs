//! `config_include_dir`: which folder it means, and the files in it.

use std::io;
use std::path::{Path, PathBuf};

use super::loader::{FolderDefaults, MAX_INCLUDE_DEPTH};
use super::section::IncludeFolder;
use super::{Error, Place, Section};

/// The variable that sets the folder if `<system>` does not.
pub const INCLUDE_FOLDER_VARIABLE: &str = "FLUENT_CONF_INCLUDE_DIR";
/// The folder of fluent-package.
pub const USUAL_FOLDER: &str = "/etc/fluent/conf.d";
const KEY: &str = "config_include_dir";

impl IncludeFolder {
    /// The files to read after the configuration `config`, which gave `root` and has read those that `is_read` knows.
    pub(super) fn find(
        &mut self,
        root: &Section,
        config: &Path,
        defaults: FolderDefaults<'_>,
        is_read: impl Fn(&Path) -> bool,
    ) -> Result<Vec<PathBuf>, Error> {
        let written = root.children.iter().find(|child| child.name == "system").and_then(|system| system.param(KEY));
        let place = written.map(|param| param.place.clone()).unwrap_or_default();
        let named = written.map(|param| Path::new(&param.value)).or(defaults.variable.map(Path::new));
        let Some(folder) = named.or(defaults.usual).filter(|folder| !folder.as_os_str().is_empty()) else {
            return Ok(Vec::new());
        };
        let mut files = Vec::new();
        let listed = add_files(folder, 0, &mut files);
        files.retain(|file| !is_read(file));
        let shown = folder.display();
        // Fluentd reads the usual folder for any configuration. A trial or a second agent would then run the host's
        // sources too, and move their positions.
        if named.is_none() && !is_beside(config, folder) {
            let warning =
                Error::new(place, format!("the files in {shown} are not read, since this configuration is elsewhere"));
            let help = format!("set `{KEY}` in <system> to that folder to read them, or to \"\" to end this warning");
            self.warnings.extend((!files.is_empty()).then(|| warning.with_help(help)));
            return Ok(Vec::new());
        }
        match listed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let warning = Error::new(place, format!("the `{KEY}` {shown} does not exist"));
                self.warnings.extend(named.map(|_| warning));
            }
            Err(error) => return Err(Error::new(place, format!("cannot read the `{KEY}` {shown}: {error}"))),
            Ok(()) => {}
        }
        // An editor's lock file is such a link.
        for link in files.extract_if(.., |file| matches!(file.try_exists(), Ok(false))) {
            self.warnings.push(Error::new(Place::default(), format!("{} is a broken link", link.display())));
        }
        Ok(files)
    }
}

/// Whether the configuration is in the parent of `folder`, by its path or through a link such as `/etc/td-agent`.
fn is_beside(config: &Path, folder: &Path) -> bool {
    let parent = folder.parent().unwrap_or(folder);
    let real = |path: &Path| path.canonicalize().ok();
    let config = std::path::absolute(config).unwrap_or_else(|_| config.into());
    let mut places = config.ancestors().take(2).filter_map(real);
    real(parent).is_some_and(|parent| places.any(|place| place.starts_with(&parent)))
}

/// Adds the files in name order, with each subfolder at its place in that order. As in Fluentd, a link to a subfolder
/// is not followed.
fn add_files(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let metadata = if depth == 0 { path.metadata()? } else { path.symlink_metadata()? };
    if !metadata.is_dir() {
        let is_configuration =
            path.extension().is_some_and(|end| ["conf", "yaml", "yml"].iter().any(|own| end == *own));
        files.extend((is_configuration && !path.is_dir()).then(|| path.to_owned()));
        return Ok(());
    }
    if depth > MAX_INCLUDE_DEPTH {
        return Err(io::Error::other(format!("its folders nest more than {MAX_INCLUDE_DEPTH} deep")));
    }
    let mut names = crate::disk::list(path)?;
    names.sort();
    names.iter().try_for_each(|name| match add_files(&path.join(name), depth + 1, files) {
        // It was removed after the listing.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        added => added,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::config::{Options, load};

    struct Host(tempfile::TempDir);

    impl Host {
        fn with(files: &[(&str, &str)]) -> Self {
            let host = Self(tempfile::tempdir().unwrap());
            for (name, text) in files {
                fs::create_dir_all(host.path(name).parent().unwrap()).unwrap();
                fs::write(host.path(name), text.replace("{DIR}", host.0.path().to_str().unwrap())).unwrap();
            }
            host
        }

        fn path(&self, name: &str) -> PathBuf {
            self.0.path().join(name)
        }

        /// The patterns of the matches, and the warnings. The usual folder is `fluent/conf.d`.
        fn load(&self, config: &str, variable: Option<&Path>) -> Result<(String, String), Error> {
            let usual = self.path("fluent/conf.d");
            let include_folder = FolderDefaults { variable: variable.map(Path::as_os_str), usual: Some(&usual) };
            let root =
                load(&self.path(config), &Options { include_folder, ..Options::default() }, &mut |_| Ok("".into()))?;
            let matches = root.children.iter().filter(|child| child.name == "match");
            let warnings = root.include_folder.warnings.iter().map(Error::one_line).collect();
            Ok((Vec::from_iter(matches.map(|child| &*child.arg)).join(" "), warnings))
        }
    }

    #[test]
    fn files_follow_the_configuration_in_name_order_and_each_is_read_once() {
        let host = Host::with(&[
            ("a.conf", "<system>\nconfig_include_dir {DIR}/d\n</system>\n@include d/z.conf\n<match main>\n</match>"),
            ("d/z.conf", "<match z>\n</match>"),
            ("d/b.yaml", "config:\n- match:\n    $tag: b\n    $type: stdout"),
            ("d/a/x.conf", "<match x>\n@include ../0.conf\n</match>"),
            ("d/0.conf", "@type stdout"),
            ("d/c.conf", "<system>\nworkers 2\n</system>\n<match c>\n</match>"),
            ("d/c.conf.bak", "<match old>\n</match>"),
        ]);
        symlink("c.conf", host.path("d/link.conf")).unwrap();
        symlink("gone", host.path("d/.#c.conf")).unwrap();
        let (matches, warnings) = host.load("a.conf", None).unwrap();
        assert_eq!(matches, "z main x b c");
        assert!(warnings.contains(".#c.conf is a broken link"), "{warnings}");
        assert!(warnings.contains("c.conf:1: a <system> in `config_include_dir` has no effect"), "{warnings}");

        fs::write(host.path("d/e.conf"), "<match e>").unwrap();
        assert!(host.load("a.conf", None).unwrap_err().one_line().contains("e.conf"));
    }

    #[test]
    fn the_usual_folder_is_read_only_for_the_configuration_beside_it() {
        let main = "<match main>\n</match>";
        let host = Host::with(&[
            ("fluent/fluent.conf", main),
            ("fluent/off.conf", "<system>\nconfig_include_dir \"\"\n</system>"),
            ("fluent/conf.d/a.conf", "<match usual>\n</match>"),
            ("trial.conf", main),
            ("other/a.conf", "<match other>\n</match>"),
        ]);
        symlink("fluent", host.path("td-agent")).unwrap();
        let quiet = |matches: &str| (matches.to_owned(), String::new());
        assert_eq!(host.load("fluent/fluent.conf", None).unwrap(), quiet("main usual"));
        assert_eq!(host.load("td-agent/fluent.conf", None).unwrap(), quiet("main usual"));
        assert_eq!(host.load("fluent/off.conf", Some(&host.path("other"))).unwrap(), quiet(""));
        assert_eq!(host.load("trial.conf", Some(&host.path("other"))).unwrap(), quiet("main other"));
        assert_eq!(host.load("fluent/fluent.conf", Some(Path::new(""))).unwrap(), quiet("main"));

        let (matches, warnings) = host.load("trial.conf", None).unwrap();
        assert!(matches == "main" && warnings.contains("conf.d are not read"), "{matches}: {warnings}");
        assert!(host.load("trial.conf", Some(&host.path("absent"))).unwrap().1.contains("absent does not exist"));
        fs::remove_dir_all(host.path("fluent/conf.d")).unwrap();
        assert_eq!(host.load("fluent/fluent.conf", None).unwrap(), quiet("main"));
    }
}
