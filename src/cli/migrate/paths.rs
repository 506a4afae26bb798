//! The unit and the files of tailfwd's own service.

use std::path::PathBuf;

use super::systemd::Unit;

/// For tests: a folder that is used instead of `/`.
pub const SCRATCH_ROOT: &str = "TAILFWD_TEST_ROOT";

pub fn own_unit() -> Unit {
    Unit("tailfwd.service".into())
}

pub fn in_root(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(SCRATCH_ROOT).unwrap_or("/".into())).join(path)
}

pub fn drop_in_path() -> PathBuf {
    in_root("etc/systemd/system/tailfwd.service.d/migrate.conf")
}

pub fn log_path() -> PathBuf {
    in_root("var/log/tailfwd/tailfwd.log")
}

pub fn state_path() -> PathBuf {
    in_root("var/lib/tailfwd")
}
