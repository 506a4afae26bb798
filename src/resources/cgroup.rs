//! Reads the memory limit that a container or a systemd unit puts on this process.

use std::path::Path;

use crate::disk;

/// The lowest limit of the process's control group and its ancestors, in cgroup v1 or v2.
pub fn memory_limit() -> Option<u64> {
    lowest_limit(&disk::read_to_string("/proc/self/cgroup".as_ref()).ok()?, Path::new("/sys/fs/cgroup"))
}

/// A container may see only its own group, at the root of the mount, and that is found as the last ancestor.
fn lowest_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let files = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, names): (_, &[&str]) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join(controllers), &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        let folders = Path::new(group).ancestors().map(move |ancestor| root.join(ancestor));
        Some(folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))))
    });
    files.flatten().filter_map(|file| disk::read_to_string(&file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn limit_with(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        lowest_limit(memberships, mount.path())
    }

    #[test]
    fn the_lowest_limit_of_the_group_and_its_ancestors_counts() {
        let files = [("a/b/memory.max", "max\n"), ("a/memory.max", "900\n"), ("other/memory.max", "1\n")];
        assert_eq!(limit_with("0::/a/b\n", &files), Some(900));
        assert_eq!(limit_with("0::/a\n", &[("a/memory.max", "900\n"), ("a/memory.high", "700\n")]), Some(700));
        assert_eq!(limit_with("0::/a\n", &[("a/memory.max", "max\n")]), None);
    }

    #[test]
    fn a_container_of_cgroup_v1_has_its_limit_at_the_root() {
        let memberships = "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n";
        assert_eq!(limit_with(memberships, &[("memory/memory.limit_in_bytes", "800\n")]), Some(800));
    }
}
