//! Decides whether tailfwd may run another file than the old service does (`migrate -c`).
//!
//! Each agent must resume where the other has stopped, so both must use the same pos files and file buffers.

use std::collections::BTreeSet;

use super::old_service::OldService;
use super::survey::Survey;
use crate::cli::console::Failure;
use crate::disk::{Disk, RealDisk};

/// Returns the reasons why a switch or a rollback would lose lines or read them twice. `chosen` must have loaded.
pub fn conflicts(old: &OldService, chosen: &Survey, of_service: &Survey) -> Result<Vec<String>, Failure> {
    match (&chosen.stores, &of_service.stores) {
        (Some(own), Some(theirs)) => {
            let only_in = |survey: &Survey, stores: &BTreeSet<String>, others: &BTreeSet<String>| {
                let config = survey.config.display();
                Vec::from_iter(stores.difference(others).map(|store| format!("only {config} has {store}")))
            };
            Ok([only_in(of_service, theirs, own), only_in(chosen, own, theirs)].concat())
        }
        // There is nothing to compare with, so the pos files must show that the service uses them.
        _ => {
            let unit = &old.unit.0;
            let is_running = old.unit.is_running()?;
            let conflicts = chosen.pos_files.iter().filter_map(|path| match path.try_exists() {
                Ok(false) => Some(format!("{unit} has never written the pos file {}", path.display())),
                _ if is_running && RealDisk.other_writer(path).is_none() => Some(format!(
                    "{unit} does not seem to have the pos file {} open; only root sees other users' open files",
                    path.display()
                )),
                _ => None,
            });
            Ok(conflicts.collect())
        }
    }
}
