//! `tailfwd migrate`: puts tailfwd in the place of td-agent or fluent-package, and back.
//!
//! All that it changes is which unit is enabled and running, one drop-in, and the owner of tailfwd's own folders. The
//! unit that is to run is always enabled before the other is disabled, and the drop-in makes the two conflict, so a
//! reboot at any point starts exactly one.

mod flush;
mod old;
pub mod survey;
mod systemd;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;

use self::old::Old;
use self::survey::Survey;
use self::systemd::Unit;
use super::Failure;
use super::control::status::Status;
use super::process::Account;
use crate::disk::{folder_of, with_suffix};
use crate::metrics::Count;

const DROP_IN: &str = "/etc/systemd/system/tailfwd.service.d/migrate.conf";
const LOG: &str = "/var/log/tailfwd/tailfwd.log";
const STATE: &str = "/var/lib/tailfwd";
const LOOK_PERIOD: Duration = Duration::from_millis(500);
/// How many looks in a row must find the new agent healthy.
const HEALTHY_LOOKS: usize = 6;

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
    /// Go on although buffers cannot be flushed
    #[arg(long)]
    force: bool,
}

fn own_unit() -> Unit {
    Unit("tailfwd.service".into())
}

impl Migrate {
    pub fn run(&self) -> Result<(), Failure> {
        let changes = self.apply || self.rollback;
        if changes && !rustix::process::geteuid().is_root() {
            return Err("only root can switch services; nothing was changed".into());
        }
        let replaced = fs::read_to_string(DROP_IN)
            .ok()
            .and_then(|text| Some(systemd::Properties(text).get("Conflicts")?.to_owned()));
        let old = Old::find(self.unit.as_deref().or(replaced.as_deref()))?;
        let survey = Survey::of(&old)?;
        if !self.rollback {
            report(&old, &survey)?;
        }
        if old.unit.is_running()? && own_unit().is_running()? {
            return Err(
                format!("both {} and tailfwd are running; stop one of them. Nothing was changed", old.unit.0).into()
            );
        }
        match (self.apply, self.rollback) {
            (_, true) if replaced.is_none() => {
                println!("{} has not been replaced, so there is nothing to undo", old.unit.0)
            }
            (_, true) => self.go_back(&old, self.force)?,
            _ if !survey.errors.is_empty() => return Err("the configuration does not load; nothing was changed".into()),
            (true, _) if replaced.is_none() && own_unit().is_running()? => {
                return Err(
                    "tailfwd is running on a configuration of its own; stop it first. Nothing was changed".into()
                );
            }
            (true, _) => self.switch(&old, &survey)?,
            _ => println!("\nNothing was changed. `tailfwd migrate --apply` switches."),
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    fn switch(&self, old: &Old, survey: &Survey) -> Result<(), Failure> {
        let new = own_unit();
        if new.show()?.get("LoadState") != Some("loaded") {
            return Err("tailfwd.service is not installed; nothing was changed".into());
        }
        println!();
        if new.is_running()? && new.is_enabled()? && !old.unit.is_enabled()? {
            println!("tailfwd already runs in the place of {}", old.unit.0);
            return Ok(());
        }
        if old.unit.is_running()? {
            flush::flush(old, survey, self.patience()).or_else(|why| if self.force { Ok(()) } else { Err(why) })?;
        }
        let switch = || {
            prepare(old)?;
            new.order("enable")?;
            old.unit.order("disable")?;
            old.unit.order("stop")?;
            new.order("start")?;
            new.flush()?;
            let pid = new.pid()?;
            Ok::<_, Failure>(wait_for(self.patience(), HEALTHY_LOOKS, || is_healthy(pid, self.force))?)
        };
        if let Err(why) = switch() {
            println!("tailfwd is not healthy: {why}");
            self.go_back(old, true)?;
            return Err(format!("the switch was undone: {why}; {LOG} may say more").into());
        }
        println!("tailfwd runs in the place of {}. `tailfwd migrate --rollback` undoes this.", old.unit.0);
        Ok(())
    }

    fn go_back(&self, old: &Old, whatever_is_left: bool) -> Result<(), Failure> {
        let new = own_unit();
        if !old.unit.is_running()? {
            self.empty_and_stop(old, whatever_is_left)?;
        }
        old.unit.order("enable")?;
        new.order("disable")?;
        old.unit.order("start")?;
        fs::remove_file(DROP_IN).or_else(|error| if Path::new(DROP_IN).exists() { Err(error) } else { Ok(()) })?;
        let _ = fs::remove_dir(folder_of(Path::new(DROP_IN)));
        systemd::reload_units()?;
        // Fluentd misses a TERM that comes in its first moments, and is then killed with what it has buffered.
        let (first, ended) = (old.unit.pid()?, format!("{} does not stay up", old.unit.0));
        let stays_up = || {
            (old.unit.is_running().unwrap_or(false) && old.unit.pid().ok() == Some(first))
                .then_some(())
                .ok_or(ended.clone())
        };
        wait_for(Duration::ZERO, HEALTHY_LOOKS, stays_up)?;
        println!("{} runs again.", old.unit.0);
        Ok(())
    }

    /// Fluentd takes over file buffers, but sees neither the state folder nor the rest of a rotated file.
    fn empty_and_stop(&self, old: &Old, whatever_is_left: bool) -> Result<(), Failure> {
        let new = own_unit();
        // After a crash, only tailfwd can mend its chunks.
        if new.order("start").and_then(|()| new.flush()).is_ok() {
            let pid = new.pid()?;
            let _ = wait_for(self.patience(), 2, || is_drained(pid));
        }
        // Unless chunks have spilled, these positions have passed nothing that is undelivered.
        let positions = Vec::from_iter(
            Survey::of(old)?.pos_files.into_iter().filter_map(|path| Some((fs::read(&path).ok()?, path))),
        );
        let before = Survey::of(old)?;
        new.order("stop")?;
        let spilled = Vec::from_iter(Survey::of(old)?.spilled().cloned());
        if spilled.is_empty() {
            return Ok(());
        }
        if before.spilled().next().is_none() && !before.has_other_sources {
            println!("hand the undelivered lines back, by setting the pos files to where they begin");
            positions.iter().try_for_each(|(content, path)| fs::write(path, content))?;
            return Ok(spilled
                .iter()
                .flat_map(|chunk| [chunk.clone(), with_suffix(chunk, ".meta")])
                .try_for_each(fs::remove_file)?);
        }
        let folder = folder_of(folder_of(&spilled[0])).display();
        let left =
            format!("{} chunks in {folder} could not be delivered, and Fluentd would not see them", spilled.len());
        if !whatever_is_left {
            new.order("start")?;
            return Err(
                format!("{left}, so tailfwd runs on; try again once their destination is up, or use --force").into()
            );
        }
        println!("{left}; send them with `tailfwd buffer replay -c {} {folder}`", before.config.display());
        Ok(())
    }
}

fn prepare(old: &Old) -> Result<(), Failure> {
    let (user, group) = Account::find(Some(&old.user), old.group.as_deref())?.owner();
    for folder in [Path::new(STATE), folder_of(Path::new(LOG))] {
        fs::create_dir_all(folder)?;
        std::os::unix::fs::chown(folder, user, group)?;
    }
    let _ = std::os::unix::fs::lchown(LOG, user, group);
    fs::create_dir_all(folder_of(Path::new(DROP_IN)))?;
    // The environment may hold secrets.
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(DROP_IN)?;
    file.write_all(old.drop_in(&std::env::current_exe()?.to_string_lossy()).as_bytes())
        .and_then(|()| file.sync_all())?;
    systemd::reload_units()
}

/// Until `look` has succeeded so many times in a row. Fails with its last complaint.
fn wait_for(patience: Duration, times: usize, mut look: impl FnMut() -> Result<(), String>) -> Result<(), String> {
    let (start, mut successes) = (Instant::now(), 0);
    while successes < times {
        match look() {
            Ok(()) => successes += 1,
            Err(why) if start.elapsed() > patience => return Err(why),
            Err(_) => successes = 0,
        }
        std::thread::sleep(LOOK_PERIOD);
    }
    Ok(())
}

fn status(pid: Option<u32>) -> Result<Status, String> {
    Status::of(pid.ok_or("it is not running")?).map_err(|_| "it has ended".into())
}

fn is_healthy(pid: Option<u32>, outputs_may_fail: bool) -> Result<(), String> {
    let complaint = status(pid)?.plugins.into_iter().find_map(|plugin| {
        let unreadable =
            plugin.files.iter().find_map(|file| Some(format!("cannot read {}: {}", file.path, file.error.as_ref()?)));
        let is_failing =
            |buffer: &crate::metrics::report::BufferReport| !plugin.troubles.is_empty() || buffer.stuck_seconds > 1;
        let failing = plugin.buffer.as_ref().filter(|buffer| !outputs_may_fail && is_failing(buffer));
        let failure = failing.and_then(|buffer| plugin.troubles.first().or(buffer.waiting.as_ref()).cloned());
        let given_up = (plugin.get(Count::SetAside) > 0 && !outputs_may_fail).then(|| "it has set chunks aside".into());
        Some(format!("{}: {}", plugin.about.title(), unreadable.or(failure).or(given_up)?))
    });
    complaint.map_or(Ok(()), Err)
}

fn is_drained(pid: Option<u32>) -> Result<(), String> {
    let is_busy = status(pid)?.plugins.iter().any(|plugin| {
        plugin.buffer.as_ref().is_some_and(|buffer| !buffer.is_on_disk && buffer.queued_chunks > 0)
            || plugin.files.iter().any(|file| file.rotated_files > 0)
    });
    if is_busy { Err("it is not drained".into()) } else { Ok(()) }
}

fn report(old: &Old, survey: &Survey) -> Result<(), Failure> {
    let state = |unit: &Unit| {
        let (running, enabled) = (
            if unit.is_running()? { "running" } else { "stopped" },
            if unit.is_enabled()? { "enabled" } else { "disabled" },
        );
        Ok::<_, Failure>(format!("{} ({running}, {enabled})", unit.0))
    };
    let list = |title: &str, items: Vec<String>| {
        let mut lines = items.iter().map(|item| super::log::printable(item));
        println!("{title:19}{}", lines.next().unwrap_or("none".into()));
        lines.for_each(|line| println!("{:19}{line}", ""));
    };
    let paths = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let verdict = if survey.errors.is_empty() { "loads" } else { "does not load" };
    let buffer = |output: &survey::Output| match output.chunks.first() {
        _ if output.is_in_memory => format!("{}: in memory, so it is flushed first", output.name),
        Some(chunk) => format!("{}: {} chunks in {}", output.name, output.chunks.len(), folder_of(chunk).display()),
        None => format!("{}: no chunks", output.name),
    };
    list("services", vec![state(&old.unit)?, state(&own_unit())?]);
    list("user", vec![old.user.clone()]);
    list("options", Vec::from_iter((!old.options.is_empty()).then(|| old.options.join(" "))));
    list("environment files", paths(&old.environment_files));
    list("configuration", vec![format!("{} {verdict}", survey.config.display())]);
    list("in the way", survey.errors.clone());
    list("warnings", survey.warnings.clone());
    list("pos files", paths(&survey.pos_files));
    list("buffers", survey.outputs.iter().map(buffer).collect());
    Ok(())
}
