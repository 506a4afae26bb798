//! The way back to the old service. Fluentd sees neither the state folder nor the rest of a rotated file.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::health::{self, HEALTHY_LOOKS, wait_for};
use super::old::Old;
use super::paths::{drop_in_path, own_unit};
use super::survey::Survey;
use super::systemd;
use crate::cli::console::{Failure, say};
use crate::disk::{self, Access, Modes, folder_of, with_suffix};

/// In the state folder. The lines are in the log files too, so nothing sends these chunks.
const HANDED_BACK: &str = "handed-back";

pub fn go_back(old: &Old, pos_files: &[PathBuf], timeout: Duration, whatever_is_left: bool) -> Result<(), Failure> {
    let new = own_unit();
    if !old.unit.is_running()?
        && let Some(left) = empty_and_stop(old, pos_files, timeout)?
    {
        if !whatever_is_left {
            new.order("start")?;
            return Err(format!("{left}, so tailfwd runs on; try again once its outputs are up, or use --force").into());
        }
        say(&left);
    }
    let survey = Survey::of(old)?;
    if let Err(why) = start(old) {
        new.order("enable")?;
        old.unit.order("disable")?;
        old.unit.order("stop")?;
        new.order("start")?;
        return Err(format!("{why}, so tailfwd has been started again").into());
    }
    disk::remove(&drop_in_path()).or_else(|error| if drop_in_path().exists() { Err(error) } else { Ok(()) })?;
    let _ = disk::remove_folder(folder_of(&drop_in_path()));
    systemd::reload_units()?;
    say(&format!("{} runs again.", old.unit.0));
    // td-agent 2, which has the script, cannot read today's chunk files.
    let unseen = survey.outputs.iter().filter(|output| output.is_in_memory || old.has_init_script);
    for folder in BTreeSet::from_iter(unseen.flat_map(|output| &output.chunks).map(|chunk| folder_of(chunk))) {
        let (config, folder) = (survey.config.display(), folder.display());
        say(&format!(
            "It may not see some undelivered chunks; send them with `tailfwd buffer replay -c {config} {folder}`"
        ));
    }
    Ok(())
}

fn start(old: &Old) -> Result<(), Failure> {
    old.unit.order("enable")?;
    own_unit().order("disable")?;
    old.unit.order("start")?;
    // Fluentd misses a TERM that comes in its first moments, and is then killed with what it has buffered.
    let first = old.unit.pid()?;
    let stays_up = || {
        let is_up = old.unit.is_running().unwrap_or(false) && old.unit.pid().ok() == Some(first);
        is_up.then_some(()).ok_or_else(|| format!("{} does not stay up", old.unit.0))
    };
    Ok(wait_for(Duration::ZERO, HEALTHY_LOOKS, stays_up)?)
}

/// Returns what is left that Fluentd would miss.
fn empty_and_stop(old: &Old, pos_files: &[PathBuf], timeout: Duration) -> Result<Option<String>, Failure> {
    let new = own_unit();
    // After a crash, only tailfwd can mend its chunks.
    let pid = new.order("start").and_then(|()| new.flush()).and_then(|()| new.pid()).ok().flatten();
    if pid.is_some() {
        let rotations_are_over = || health::unfinished_rotation(pid)?.map_or(Ok(()), Err);
        let _ = wait_for(timeout, 2, || health::has_empty_queues(pid).and_then(|()| rotations_are_over()));
    }
    // The positions come first: what holds after they were read, held when they were written.
    let positions = io::Result::<Vec<_>>::from_iter(pos_files.iter().map(|path| Ok((disk::read(path)?, path))));
    let (before, rotation) = (Survey::of(old)?, health::unfinished_rotation(pid));
    let covers_all = before.spilled().next().is_none() && before.positions_hold_all && rotation == Ok(None);
    new.order("stop")?;
    let spilled = Vec::from_iter(Survey::of(old)?.spilled().cloned());
    Ok(match (positions, rotation) {
        (_, Ok(Some(path))) => Some(format!("Fluentd would skip undelivered lines in a rotated file of {path}")),
        _ if spilled.is_empty() => None,
        (Ok(positions), _) if covers_all => {
            say("hand the undelivered lines back, by setting the pos files to where they begin");
            positions.iter().try_for_each(|(content, path)| disk::write(path, Access::Update, content))?;
            spilled.iter().try_for_each(|chunk| put_away(chunk))?;
            None
        }
        _ => Some(format!("{} chunks could not be delivered, and Fluentd would not see them", spilled.len())),
    })
}

/// `chunk` lies in `STATE/spill/OUTPUT`.
fn put_away(chunk: &Path) -> io::Result<()> {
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
