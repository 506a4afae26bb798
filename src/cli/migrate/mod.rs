//! `tailfwd migrate`: replaces td-agent or fluent-package with tailfwd, and rolls that back.
//!
//! It changes only which unit is enabled and running, one drop-in, and the owner of tailfwd's own folders. The
//! unit that is to run is always enabled before the other is disabled, and the drop-in makes the two conflict, so a
//! reboot at any point starts exactly one.

mod flush;
mod health;
mod old_service;
mod paths;
mod report;
mod rollback;
pub mod survey;
mod systemd;

use std::time::Duration;

use clap::Args;

use self::health::{HEALTHY_POLLS, is_healthy, wait_for};
use self::old_service::OldService;
use self::paths::{SCRATCH_ROOT, drop_in_path, log_path, own_unit, state_path};
use self::rollback::roll_back;
use self::survey::Survey;
use super::console::{Failure, say};
use super::process::{Account, Interruptions};
use crate::disk::{self, Access, Modes, folder_of};

#[derive(Args)]
pub struct Migrate {
    /// Switch to tailfwd. The old service comes back if tailfwd is not healthy
    #[arg(long, conflicts_with = "rollback")]
    apply: bool,
    /// Switch back to the old service
    #[arg(long)]
    rollback: bool,
    /// The old service, if it is neither td-agent.service nor fluentd.service
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// How long to wait for a flush, and for tailfwd to be healthy
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    timeout: u64,
    /// Continue even if buffers cannot be flushed
    #[arg(long)]
    force: bool,
}

impl Migrate {
    pub fn run(&self) -> Result<(), Failure> {
        let changes = self.apply || self.rollback;
        if changes && !rustix::process::geteuid().is_root() && std::env::var_os(SCRATCH_ROOT).is_none() {
            return Err("only root can switch services; nothing was changed".into());
        }
        let replaced = disk::read_to_string(&drop_in_path())
            .ok()
            .and_then(|text| Some(systemd::Properties(text).get("Conflicts")?.to_owned()));
        let old = OldService::find(self.unit.as_deref().or(replaced.as_deref()))?;
        let survey = Survey::of(&old)?;
        if !self.rollback {
            report::print(&old, &survey)?;
            say("");
        }
        if old.unit.is_running()? && own_unit().is_running()? {
            return Err(
                format!("both {} and tailfwd are running; stop one of them. Nothing was changed", old.unit.0).into()
            );
        }
        match (self.apply, self.rollback) {
            (_, true) if replaced.is_none() => {
                say(&format!("{} has not been replaced, so there is nothing to undo", old.unit.0))
            }
            _ if !(survey.errors.is_empty() || (self.rollback && self.force)) => {
                return Err("the configuration does not load; nothing was changed".into());
            }
            (_, true) => {
                let _ignored = Interruptions::catch()?;
                roll_back(&old, &survey.pos_files, self.timeout(), self.force)?;
            }
            (true, _) if replaced.is_none() && own_unit().is_running()? => {
                return Err(
                    "tailfwd is running on a configuration of its own; stop it first. Nothing was changed".into()
                );
            }
            (true, _) => self.switch(&old, &survey)?,
            _ => say("Nothing was changed. Run `tailfwd migrate --apply` to switch."),
        }
        Ok(())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    fn switch(&self, old: &OldService, survey: &Survey) -> Result<(), Failure> {
        let new = own_unit();
        if new.show()?.get("LoadState") != Some("loaded") {
            return Err("tailfwd.service is not installed; nothing was changed".into());
        }
        if new.is_running()? && new.is_enabled()? && !old.unit.is_enabled()? {
            say(&format!("tailfwd has already replaced {}", old.unit.0));
            return Ok(());
        }
        if old.unit.is_running()? {
            flush::flush(old, survey, self.timeout()).or_else(|why| if self.force { Ok(()) } else { Err(why) })?;
        }
        // A lost terminal must not leave both services stopped.
        let _ignored = Interruptions::catch()?;
        let switch = || {
            prepare(old)?;
            new.run("enable")?;
            old.unit.run("disable")?;
            old.unit.run("stop")?;
            new.run("start")?;
            new.flush()?;
            let pid = new.pid()?;
            Ok::<_, Failure>(wait_for(self.timeout(), HEALTHY_POLLS, || is_healthy(pid, self.force))?)
        };
        if let Err(why) = switch() {
            say(&format!("tailfwd is not healthy: {why}"));
            roll_back(old, &survey.pos_files, self.timeout(), true)?;
            return Err(format!("the switch was undone: {why}; {} may say more", log_path().display()).into());
        }
        say(&format!("tailfwd has replaced {}. `tailfwd migrate --rollback` undoes this.", old.unit.0));
        Ok(())
    }
}

fn prepare(old: &OldService) -> Result<(), Failure> {
    let owner = Account::find(Some(&old.user), old.group.as_deref())?.owner();
    for folder in [&state_path(), folder_of(&log_path())] {
        disk::create_folder(folder, Modes::default().folder)?;
        disk::set_owner(folder, owner)?;
    }
    let _ = disk::set_owner(&log_path(), owner);
    disk::create_folder(folder_of(&drop_in_path()), Modes::default().folder)?;
    // The environment may hold secrets.
    let drop_in = old.drop_in(&std::env::current_exe()?.to_string_lossy());
    disk::write(&drop_in_path(), Access::Create(Modes::PRIVATE.file), drop_in.as_bytes())?;
    systemd::reload_units()
}
