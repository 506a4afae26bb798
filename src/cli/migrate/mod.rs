//! `tailfwd migrate`: replaces td-agent or fluent-package with tailfwd, and rolls that back.
//!
//! It changes only which unit is enabled and running, one drop-in, and the owner of tailfwd's own folders. The
//! unit that is to run is always enabled before the other is disabled, and the drop-in makes the two conflict, so a
//! reboot at any point starts exactly one.

mod flush;
mod health;
mod json;
mod old_service;
mod other_config;
mod paths;
mod report;
mod rollback;
mod steps;
pub mod survey;
mod systemd;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use self::health::{HEALTHY_POLLS, is_healthy, wait_for};
use self::json::{Findings, Outcome};
use self::old_service::{OldService, recorded_config};
use self::paths::{SCRATCH_ROOT, drop_in_path, log_path, own_unit, state_path};
use self::rollback::roll_back;
use self::steps::Steps;
use self::survey::Surveys;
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
    /// The configuration for tailfwd, if the old service's is not found or is not to be used. It must have the same pos
    /// files and file buffers
    #[arg(short, long, value_name = "FILE", conflicts_with = "rollback")]
    config: Option<PathBuf>,
    /// Print one JSON object, for scripts
    #[arg(long)]
    json: bool,
}

impl Migrate {
    pub fn run(&self) -> Result<(), Failure> {
        let mut findings = Findings::default();
        let mut steps = Steps { is_quiet: self.json, ..Steps::default() };
        let result = self.act(&mut findings, &mut steps);
        if self.json {
            let action = match (self.apply, self.rollback) {
                (true, _) => "apply",
                (_, true) => "rollback",
                _ => "report",
            };
            json::print(action, &result, &findings, &steps);
        }
        result.map(drop)
    }

    fn act(&self, findings: &mut Findings, steps: &mut Steps) -> Result<Outcome, Failure> {
        let changes = self.apply || self.rollback;
        if changes && !rustix::process::geteuid().is_root() && std::env::var_os(SCRATCH_ROOT).is_none() {
            return Err("only root can switch services; nothing was changed".into());
        }
        let drop_in = systemd::Properties(disk::read_to_string(&drop_in_path()).unwrap_or_default());
        let replaced = drop_in.get("Conflicts");
        let recorded = recorded_config(&drop_in);
        let old = findings.old.insert(OldService::find(self.unit.as_deref().or(replaced))?);
        old.chosen_config = self.chosen_config()?.or(recorded.clone());
        let surveys = &*findings.surveys.insert(Surveys::of(old)?);
        let loads = surveys.chosen.errors.is_empty();
        if let Some(other) = surveys.other.as_ref().filter(|_| loads) {
            findings.conflicts = other_config::conflicts(old, &surveys.chosen, other)?;
        }
        if !self.rollback && !self.json {
            report::print(old, surveys, &findings.conflicts)?;
            say("");
        }
        if old.unit.is_running()? && own_unit().is_running()? {
            return Err(
                format!("both {} and tailfwd are running; stop one of them. Nothing was changed", old.unit.0).into()
            );
        }
        let must_roll_back = self.rollback && self.force;
        // Without a recorded file, tailfwd runs the service's own.
        let is_other_than_switched = old.chosen_config != recorded && (recorded.is_some() || surveys.other.is_some());
        match (self.apply, self.rollback) {
            (_, true) if replaced.is_none() => {
                steps.note(&format!("{} has not been replaced, so there is nothing to undo", old.unit.0));
                Ok(Outcome::NothingToUndo)
            }
            _ if !(loads || must_roll_back) => Err("the configuration does not load; nothing was changed".into()),
            _ if !(findings.conflicts.is_empty() || must_roll_back) => Err(format!(
                "the agents would not share their positions and chunks, so lines would be lost or read twice: {}. \
                 Nothing was changed",
                findings.conflicts.join("; ")
            )
            .into()),
            (_, true) => {
                let _ignored = Interruptions::catch()?;
                roll_back(old, surveys, self.timeout(), self.force, steps).map(|()| Outcome::RolledBack)
            }
            (true, _) if replaced.is_none() && own_unit().is_running()? => {
                Err("tailfwd is running on a configuration of its own; stop it first. Nothing was changed".into())
            }
            (true, _) if replaced.is_some() && is_other_than_switched => {
                Err("the switch was made with another configuration; roll back first. Nothing was changed".into())
            }
            (true, _) => self.switch(old, surveys, steps),
            _ => {
                let flag = self.config.as_ref().map(|path| format!(" -c {}", path.display())).unwrap_or_default();
                if !self.json {
                    say(&format!("Nothing was changed. Run `tailfwd migrate --apply{flag}` to switch."));
                }
                Ok(Outcome::Ready)
            }
        }
    }

    /// It is made absolute, since the service has another working folder.
    fn chosen_config(&self) -> Result<Option<String>, Failure> {
        let Some(path) = &self.config else { return Ok(None) };
        Ok(Some(std::path::absolute(path)?.to_str().ok_or("the path of -c must be UTF-8")?.into()))
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    fn switch(&self, old: &OldService, surveys: &Surveys, steps: &mut Steps) -> Result<Outcome, Failure> {
        let new = own_unit();
        if new.show()?.get("LoadState") != Some("loaded") {
            return Err("tailfwd.service is not installed; nothing was changed".into());
        }
        if new.is_running()? && new.is_enabled()? && !old.unit.is_enabled()? {
            steps.note(&format!("tailfwd has already replaced {}", old.unit.0));
            return Ok(Outcome::AlreadySwitched);
        }
        if old.unit.is_running()? {
            flush::flush(old, surveys.of_service(), self.timeout(), steps)
                .or_else(|why| if self.force { Ok(()) } else { Err(why) })?;
        }
        // A lost terminal must not leave both services stopped.
        let _ignored = Interruptions::catch()?;
        let mut switch = || {
            prepare(old)?;
            steps.run("enable", &new)?;
            steps.run("disable", &old.unit)?;
            steps.run("stop", &old.unit)?;
            steps.run("start", &new)?;
            steps.flush(&new)?;
            let pid = new.pid()?;
            Ok::<_, Failure>(wait_for(self.timeout(), HEALTHY_POLLS, || is_healthy(pid, self.force))?)
        };
        if let Err(why) = switch() {
            steps.note(&format!("tailfwd is not healthy: {why}"));
            roll_back(old, surveys, self.timeout(), true, steps)?;
            return Err(format!("the switch was undone: {why}; {} may say more", log_path().display()).into());
        }
        steps.note(&format!("tailfwd has replaced {}. `tailfwd migrate --rollback` undoes this.", old.unit.0));
        Ok(Outcome::Switched)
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
