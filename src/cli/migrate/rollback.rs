//! Rolls back to the old service. Fluentd reads neither tailfwd's state folder nor the unread end of a rotated file, so
//! those must be delivered first.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::health::{self, HEALTHY_POLLS, wait_for};
use super::old_service::OldService;
use super::paths::{drop_in_path, own_unit};
use super::steps::Steps;
use super::survey::{OutputSurvey, Survey, Surveys};
use super::systemd;
use crate::cli::console::Failure;
use crate::disk::{self, Access, Modes, folder_of, with_suffix};

/// A folder in the state folder. Fluentd reads the lines of these chunks from the log files again, so nothing sends
/// them.
const HANDED_BACK: &str = "handed-back";

pub fn roll_back(
    old: &OldService,
    surveys: &Surveys,
    timeout: Duration,
    force: bool,
    steps: &mut Steps,
) -> Result<(), Failure> {
    let new = own_unit();
    if !old.unit.is_running()?
        && let Some(left) = empty_and_stop(old, surveys, timeout, steps)?
    {
        if !force {
            steps.run("start", &new)?;
            return Err(
                format!("{left}, so tailfwd keeps running; try again once its outputs are up, or use --force").into()
            );
        }
        steps.note(&left);
    }
    let Surveys { chosen: survey, other } = Surveys::of(old)?;
    let is_unknown_to_fluentd = |chunk: &PathBuf| {
        let loaded = other.as_ref().filter(|other| other.errors.is_empty());
        loaded.is_some_and(|other| !other.outputs.iter().any(|output| output.chunks.contains(chunk)))
    };
    if let Err(why) = start(old, steps) {
        steps.run("enable", &new)?;
        steps.run("disable", &old.unit)?;
        steps.run("stop", &old.unit)?;
        steps.run("start", &new)?;
        return Err(format!("{why}, so tailfwd has been started again").into());
    }
    disk::remove(&drop_in_path()).or_else(|error| if drop_in_path().exists() { Err(error) } else { Ok(()) })?;
    let _ = disk::remove_folder(folder_of(&drop_in_path()));
    systemd::reload_units()?;
    steps.note(&format!("{} runs again.", old.unit.0));
    // td-agent 2, which has an init script, cannot read today's chunk files.
    let is_unseen = |output: &&OutputSurvey| {
        output.is_in_memory || old.has_init_script || output.chunks.first().is_some_and(is_unknown_to_fluentd)
    };
    let unseen = survey.outputs.iter().filter(is_unseen);
    for folder in BTreeSet::from_iter(unseen.flat_map(|output| &output.chunks).map(|chunk| folder_of(chunk))) {
        let config = survey.config.display();
        let folder = folder.display();
        let command = format!("tailfwd buffer replay -c {config} {folder}");
        steps.note(&format!("It may not see some undelivered chunks; send them with `{command}`"));
        steps.replay_commands.push(command);
    }
    Ok(())
}

fn start(old: &OldService, steps: &mut Steps) -> Result<(), Failure> {
    steps.run("enable", &old.unit)?;
    steps.run("disable", &own_unit())?;
    steps.run("start", &old.unit)?;
    // Fluentd misses a TERM right after it starts, and is then killed, which loses its buffered events.
    let first = old.unit.pid()?;
    let stays_up = || {
        let is_up = old.unit.is_running().unwrap_or(false) && old.unit.pid().ok() == Some(first);
        is_up.then_some(()).ok_or_else(|| format!("{} does not stay up", old.unit.0))
    };
    Ok(wait_for(Duration::ZERO, HEALTHY_POLLS, stays_up)?)
}

/// Flushes and stops tailfwd. Returns a description of any undelivered events that Fluentd would not see.
fn empty_and_stop(
    old: &OldService,
    surveys: &Surveys,
    timeout: Duration,
    steps: &mut Steps,
) -> Result<Option<String>, Failure> {
    let new = own_unit();
    // After a crash, only tailfwd can repair its chunks.
    let pid = steps.run("start", &new).and_then(|()| steps.flush(&new)).and_then(|()| new.pid()).ok().flatten();
    if pid.is_some() {
        let rotations_are_over = || health::unfinished_rotation(pid)?.map_or(Ok(()), Err);
        let _ = wait_for(timeout, 2, || health::has_empty_queues(pid).and_then(|()| rotations_are_over()));
    }
    // The positions are read first. If nothing is spilled after that, every line before them has been delivered.
    let pos_files = &surveys.chosen.pos_files;
    let positions = io::Result::<Vec<_>>::from_iter(pos_files.iter().map(|path| Ok((disk::read(path)?, path))));
    let before = Survey::of(old)?;
    let rotation = health::unfinished_rotation(pid);
    // With another configuration, Fluentd might not send the lines to the outputs that lack them.
    let covers_all = surveys.other.is_none()
        && before.spilled().next().is_none()
        && before.positions_hold_all
        && rotation == Ok(None);
    steps.run("stop", &new)?;
    let spilled = Vec::from_iter(Survey::of(old)?.spilled().cloned());
    Ok(match (positions, rotation) {
        (_, Ok(Some(path))) => Some(format!("Fluentd would skip undelivered lines in a rotated file of {path}")),
        _ if spilled.is_empty() => None,
        (Ok(positions), _) if covers_all => {
            steps.note("rewind the pos files, so that Fluentd reads the undelivered lines again");
            positions.iter().try_for_each(|(content, path)| disk::write(path, Access::Update, content))?;
            spilled.iter().try_for_each(|chunk| move_to_handed_back(chunk))?;
            None
        }
        _ => Some(format!("{} chunks could not be delivered, and Fluentd would not see them", spilled.len())),
    })
}

/// Moves a chunk from `STATE/spill/OUTPUT` to `HANDED_BACK`.
fn move_to_handed_back(chunk: &Path) -> io::Result<()> {
    let spill = folder_of(folder_of(chunk));
    let folder = spill.with_file_name(HANDED_BACK);
    if !folder.exists() {
        let agents = spill.metadata()?;
        disk::create_folder(&folder, Modes::PRIVATE.folder)?;
        disk::set_owner(&folder, (Some(agents.uid()), Some(agents.gid())))?;
    }
    let files = [chunk.to_owned(), with_suffix(chunk, ".meta")];
    files.iter().try_for_each(|file| disk::rename(file, &folder.join(file.file_name().unwrap_or_default())))
}
