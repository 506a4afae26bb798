//! What `migrate` has found, for the operator to read.

use std::path::PathBuf;

use super::old_service::{FLUENTD, OldService};
use super::paths::own_unit;
use super::survey::{self, Surveys};
use super::systemd::Unit;
use crate::cli::console::{Failure, say};
use crate::disk::folder_of;

pub fn print(old: &OldService, surveys: &Surveys, conflicts: &[String]) -> Result<(), Failure> {
    let survey = &surveys.chosen;
    let state = |unit: &Unit| {
        let running = if unit.is_running()? { "running" } else { "stopped" };
        let enabled = if unit.is_enabled()? { "enabled" } else { "disabled" };
        Ok::<_, Failure>(format!("{} ({running}, {enabled})", unit.0))
    };
    let list = |title: &str, items: Vec<String>| {
        let mut lines = items.into_iter();
        say(&format!("{title:19}{}", lines.next().unwrap_or("none".into())));
        lines.for_each(|line| say(&format!("{:19}{line}", "")));
    };
    let paths = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let verdict = if survey.errors.is_empty() { "loads" } else { "does not load" };
    let buffer = |output: &survey::OutputSurvey| match output.chunks.first() {
        _ if output.is_in_memory => format!("{}: memory buffer, which is flushed before the switch", output.name),
        Some(chunk) => format!("{}: {} chunks in {}", output.name, output.chunks.len(), folder_of(chunk).display()),
        None => format!("{}: no chunks", output.name),
    };
    list("services", vec![state(&old.unit)?, state(&own_unit())?]);
    list("user", vec![old.user.clone()]);
    list("options", Vec::from_iter((!old.options.is_empty()).then(|| old.shown_options().join(" "))));
    list("fluentd", Vec::from_iter(old.environment.get(FLUENTD).filter(|command| !command.is_empty()).cloned()));
    list("environment files", paths(&old.environment_files));
    list("configuration", vec![format!("{} {verdict}", survey.config.display())]);
    if let Some(other) = &surveys.other {
        let remark = if other.stores.is_some() { "" } else { " cannot be read, so the two are not compared" };
        list("old configuration", vec![format!("{}{remark}", other.config.display())]);
        list("conflicts", conflicts.into());
    }
    list("errors", survey.errors.clone());
    list("warnings", survey.warnings.clone());
    let found = |items: Vec<String>| match items.is_empty() && !survey.errors.is_empty() {
        true => vec!["unknown until it loads".into()],
        false => items,
    };
    list("pos files", found(paths(&survey.pos_files)));
    list("buffers", found(survey.outputs.iter().map(buffer).collect()));
    let mut uses = found(survey.package_uses.clone());
    match (uses.is_empty(), survey.errors.is_empty()) {
        (true, _) => uses.push("nothing, so the old package can go once you no longer want to roll back".into()),
        (false, true) => uses.push("keep the old package for these".into()),
        (false, false) => {}
    }
    list("needs Ruby", uses);
    Ok(())
}
