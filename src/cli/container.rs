//! `tailfwd container`: the image's entry point, which honours the variables of Fluentd's DaemonSet image.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use clap::Args;

use super::console::Failure;

const CONFIG_FOLDER: &str = "/fluentd/etc";
const PLUGIN_FOLDER: &str = "/fluentd/plugins";
const LOG_FOLDER: &str = "/var/log/containers";
const EXCLUDE_VARIABLE: &str = "FLUENT_CONTAINER_TAIL_EXCLUDE_PATH";

#[derive(Args)]
pub struct Container {
    /// Flags for the agent, or a subcommand with its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Container {
    /// Replaces this process, and so returns only on failure.
    pub fn run(self) -> Result<(), Failure> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let mut command = Command::new(env::current_exe()?);
        let config = variable("FLUENTD_CONF").unwrap_or("fluent.conf".into());
        command.env("FLUENT_CONF", Path::new(CONFIG_FOLDER).join(config.trim_start_matches('/')));
        command.env("FLUENT_PLUGIN", PLUGIN_FOLDER);
        let tailed = variable("FLUENT_CONTAINER_TAIL_PATH");
        let excluded = variable(EXCLUDE_VARIABLE);
        if let Some(paths) = exclusions(tailed.as_deref(), excluded.as_deref(), &hostname::get()?.to_string_lossy()) {
            command.env(EXCLUDE_VARIABLE, paths);
        }
        let is_agent = self.arguments.first().is_none_or(|first| first.starts_with('-'));
        if is_agent {
            // As a flag too, since a `-p` in FLUENTD_OPT would override the variable.
            command.args(["-p", PLUGIN_FOLDER]);
            command.args(variable("FLUENTD_OPT").unwrap_or_default().split_whitespace());
        }
        Err(format!("cannot start the agent: {}", command.args(self.arguments).exec()).into())
    }
}

/// The paths to exclude from tailing, or `None` to leave the variable as it is. An agent that tails its own log can
/// feed on its own warnings. Fluentd's image excludes the pods named `fluentd*`; this pod may have another name.
fn exclusions(tailed: Option<&str>, excluded: Option<&str>, pod: &str) -> Option<String> {
    let all_logs = format!("{LOG_FOLDER}/*.log");
    let tails_all = tailed.is_none_or(|paths| paths.split(',').any(|path| path.trim() == all_logs));
    if !tails_all && excluded.is_none() {
        return None;
    }
    let own = [format!("{LOG_FOLDER}/fluentd*.log"), format!("{LOG_FOLDER}/{pod}_*.log")];
    Some(match excluded.map(serde_json::from_str::<Vec<String>>) {
        Some(Ok(list)) => serde_json::Value::from_iter(list.into_iter().chain(own)).to_string(),
        _ => Vec::from_iter(excluded.map(str::to_owned).into_iter().chain(own)).join(","),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_own_log_is_excluded_unless_the_user_picked_the_logs() {
        let own = "/var/log/containers/fluentd*.log,/var/log/containers/pod_*.log";
        assert_eq!(exclusions(None, None, "pod").unwrap(), own);
        assert_eq!(exclusions(Some("/a.log, /var/log/containers/*.log"), None, "pod").unwrap(), own);
        assert_eq!(exclusions(Some("/a/*"), Some("/a/b"), "pod").unwrap(), format!("/a/b,{own}"));
        assert_eq!(exclusions(Some("/var/log/containers/fluentd-hub*.log"), None, "pod"), None);
        assert_eq!(
            exclusions(None, Some(r#"["/a"]"#), "pod").unwrap(),
            r#"["/a","/var/log/containers/fluentd*.log","/var/log/containers/pod_*.log"]"#
        );
    }
}
