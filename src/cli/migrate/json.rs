//! The object that `migrate --json` prints. It has the same fields after a failure, with null for what is not known.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::old_service::{FLUENTD, OldService};
use super::paths::own_unit;
use super::steps::Steps;
use super::survey::{OutputSurvey, Surveys};
use super::systemd::Unit;
use crate::cli::console::{Failure, say};
use crate::cli::log::printable_json;
use crate::config;
use crate::disk::folder_of;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ready,
    Switched,
    AlreadySwitched,
    RolledBack,
    NothingToUndo,
}

/// What is known of the host so far.
#[derive(Default)]
pub struct Findings {
    pub old: Option<OldService>,
    pub surveys: Option<Surveys>,
    pub conflicts: Vec<String>,
}

pub fn print(action: &str, result: &Result<Outcome, Failure>, findings: &Findings, steps: &Steps) {
    let old = findings.old.as_ref();
    let surveys = findings.surveys.as_ref();
    let survey = surveys.map(|surveys| &surveys.chosen);
    let loaded = survey.filter(|survey| survey.errors.is_empty());
    // Unlike a path, its text can always be written as JSON.
    let paths = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let object = json!({
        "host": hostname::get().unwrap_or_default().to_string_lossy(),
        "action": action,
        "ok": result.is_ok(),
        "outcome": result.as_ref().map_or(json!("failed"), |outcome| json!(outcome)),
        "error": result.as_ref().err().map(|error| config::mask_urls(&error.to_string())),
        "old_service": old.map(|old| state(&old.unit)),
        "new_service": old.map(|_| state(&own_unit())),
        "user": old.map(|old| &old.user),
        "options": old.map(OldService::shown_options),
        "fluentd": old.and_then(|old| old.environment.get(FLUENTD)).map(|command| config::shown_command(command)),
        "environment_files": old.map(|old| paths(&old.environment_files)),
        "configuration": survey.map(|survey| survey.config.display().to_string()),
        "old_configuration": surveys.map(|surveys| surveys.of_service().config.display().to_string()),
        "loads": survey.map(|survey| survey.errors.is_empty()),
        "errors": survey.map(|survey| &survey.errors),
        "warnings": survey.map(|survey| &survey.warnings),
        "conflicts": loaded.map(|_| &findings.conflicts),
        "pos_files": loaded.map(|survey| paths(&survey.pos_files)),
        "buffers": loaded.map(|survey| Vec::from_iter(survey.outputs.iter().map(buffer))),
        "needs_ruby": loaded.map(|survey| &survey.package_uses),
        "steps": steps.lines,
        "replay_commands": steps.replay_commands,
    });
    say(&printable_json(&object.to_string()));
}

/// Asked at the end, so that it shows which agent runs after a failure too.
fn state(unit: &Unit) -> Value {
    json!({"unit": unit.0, "running": unit.is_running().ok(), "enabled": unit.is_enabled().ok()})
}

fn buffer(output: &OutputSurvey) -> Value {
    json!({
        "output": output.name,
        "type": if output.is_in_memory { "memory" } else { "file" },
        "chunks": output.chunks.len(),
        "folder": output.chunks.first().map(|chunk| folder_of(chunk).display().to_string()),
    })
}
