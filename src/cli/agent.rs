//! The life of a running agent: its start, its signals, its reloads and its stop.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tracing::{error, info, warn};

use super::console::{Failure, refusal};
use super::flags::Flags;
use super::log::{self, LogFile};
use super::process::{self, Account, PidFile, Starter};
use super::rpc::{self, Order};
use super::{control, once};
use crate::builtin::input::monitor;
use crate::config::{self, Section};
use crate::event::Block;
use crate::pipeline::system::System;
use crate::pipeline::{Pipeline, Running};
use crate::plugin::{Handover, Purpose};

/// The `stdout` plugins make the log grow without a line of its own.
const ROTATION_CHECK: Duration = Duration::from_secs(5);

pub fn run(flags: &Flags) -> Result<(), Failure> {
    let mut starter = Starter::find()?;
    if flags.daemon.is_some() && starter.is_none() {
        return process::start_daemon();
    }
    let result = run_here(flags, &mut starter);
    starter.into_iter().for_each(|starter| starter.tell(result.as_ref().copied()));
    result
}

fn run_here(flags: &Flags, starter: &mut Option<Starter>) -> Result<(), Failure> {
    let account = Account::find(flags.user.as_deref(), flags.group.as_deref())?;
    // The configuration, the log and the pid file may be open to root alone.
    let loaded = load(flags);
    let system = loaded.as_ref().map_or_else(|_| System::default(), |(_, system)| system.clone());
    if let Some(umask) = flags.umask.or(system.umask) {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask.0));
    }
    flags.log_style(&system).apply();
    let log_file = flags.log_file(&system);
    if let Some(plan) = log_file.clone() {
        let path = plan.path.display().to_string();
        log::write_to(LogFile::open(plan, account.owner()).map_err(|error| format!("cannot write {path}: {error}"))?);
    }
    let run = || {
        let (root, _) = loaded.map_err(refusal)?;
        let _pid_file = flags.daemon.as_deref().map(PidFile::write).transpose()?;
        process::raise_descriptor_limit();
        account.assume()?;
        let pipeline = build(flags, &root, &system, Handover::default()).map_err(refusal)?;
        let needs_stdout = pipeline.plugins.values().any(|plugin| plugin.description.writes_to_stdout);
        if flags.daemon.is_some() && log_file.is_none() && needs_stdout {
            return Err(
                "a daemon has no standard output, so the `stdout` output would lose its events; add -o FILE".into()
            );
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let result = runtime.block_on(serve(flags, (root, system), pipeline, starter));
        // The pipeline's stop has a deadline. A call that is still stuck on a dead disk must not outlast it.
        runtime.shutdown_background();
        result
    };
    run().inspect_err(|failure| {
        if log_file.is_some() {
            error!("{failure}");
        }
    })
}

fn load(flags: &Flags) -> Result<(Section, System), Vec<config::Error>> {
    let mut root = flags.source.load(&mut config::run_command).map_err(|error| vec![error])?;
    if flags.without_source {
        root.children
            .extend(root.untracked().child("system").is_none().then(|| Section::new("system", "", root.place.clone())));
        root.children
            .iter_mut()
            .filter(|child| child.name == "system")
            .for_each(|system| system.set("without_source", "true"));
    }
    System::of(root.untracked()).map(|system| (root, system)).map_err(|error| vec![error])
}

fn build(flags: &Flags, root: &Section, at_start: &System, handover: Handover) -> Result<Pipeline, Vec<config::Error>> {
    handover.share("", || Arc::new(monitor::agent::Options(flags.as_fluentds_options(at_start).into())));
    let pipeline = flags.source.build_with(root, if flags.once { Purpose::Once } else { Purpose::Run }, handover)?;
    pipeline.warnings.iter().for_each(|warning| warn!("{}", warning.one_line()));
    Ok(pipeline)
}

/// Outside systemd these go nowhere.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!(%error, "cannot notify systemd");
    }
}

async fn serve(
    flags: &Flags,
    (mut root, system): (Section, System),
    pipeline: Pipeline,
    starter: &mut Option<Starter>,
) -> Result<(), Failure> {
    // Caught before the start, so that an early signal waits its turn and does not kill the process.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut flush = signal(SignalKind::user_defined1())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut graceful = signal(SignalKind::user_defined2())?;
    let (orders, mut inbox) = mpsc::channel(16);
    if let needless @ [_, ..] = &flags.needless()[..] {
        info!("{} means nothing to tailfwd, which has no Ruby and is one process", needless.join(", "));
    }
    let rpc = rpc::listen(&system, orders).await?;
    let meters = pipeline.meter_registry.clone();
    let watchers = pipeline.watchers.clone();
    let mut running = pipeline.start().await.map_err(|error| format!("cannot start: {error}"))?;
    control::listen(&flags.source.config, meters.clone(), watchers);
    if flags.once {
        let interrupted = async {
            tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        };
        let timeout = Duration::from_secs(flags.once_timeout);
        return once::finish(running, &meters, timeout, interrupted, std::io::stderr().is_terminal()).await;
    }
    keep_watch(flags.log_file(&system).is_some_and(|plan| plan.age.is_some() || plan.size.is_some()));
    info!(pid = std::process::id(), "tailfwd {} is now running", env!("CARGO_PKG_VERSION"));
    notify(&[NotifyState::Ready]);
    starter.take().into_iter().for_each(|starter| starter.tell(Ok(())));
    loop {
        let nobody = || oneshot::channel().0;
        let (order, reply) = tokio::select! {
            biased;
            _ = terminate.recv() => (Order::Stop, nobody()),
            _ = interrupt.recv() => (Order::Stop, nobody()),
            _ = flush.recv() => (Order::Flush, nobody()),
            _ = hangup.recv() => (Order::Reload, nobody()),
            _ = graceful.recv() => (Order::Reload, nobody()),
            Some(order) = inbox.recv() => order,
        };
        let outcome = match order {
            Order::Stop => break drop(reply.send(Ok(String::new()))),
            Order::Dump => Ok(root.dump()),
            Order::Flush => {
                log::reopen();
                info!("flushing all buffers");
                running.flush();
                Ok(String::new())
            }
            Order::Reload => {
                notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
                let outcome;
                (running, outcome) = reload(flags, running, &mut root, &system).await?;
                notify(&[NotifyState::Ready]);
                outcome.map(|()| String::new()).inspect_err(|why| error!("the old configuration stays in use: {why}"))
            }
        };
        let _ = reply.send(outcome);
    }
    info!("stopping");
    notify(&[NotifyState::Stopping]);
    tokio::join!(running.stop(), rpc.stop());
    info!("stopped");
    Ok(())
}

/// Timers that are tasks like any other, so that a runtime which hangs is noticed.
fn keep_watch(rotates_log: bool) {
    let every = |period: Duration, work: fn()| {
        tokio::spawn(async move {
            loop {
                work();
                tokio::time::sleep(period).await;
            }
        })
    };
    sd_notify::watchdog_enabled().map(|limit| every(limit / 3, || notify(&[NotifyState::Watchdog])));
    rotates_log.then(|| every(ROTATION_CHECK, log::rotate_if_due));
}

/// Returns the pipeline that runs afterwards, and why that is the old one, if it is. Fails if neither can start.
async fn reload(
    flags: &Flags,
    running: Running,
    root: &mut Section,
    at_start: &System,
) -> Result<(Running, Result<(), String>), Failure> {
    let one_line = |errors: Vec<config::Error>| Vec::from_iter(errors.iter().map(config::Error::one_line)).join("; ");
    log::reopen();
    info!("reloading the configuration");
    let built =
        load(flags).and_then(|(root, system)| Ok((build(flags, &root, at_start, running.successor())?, root, system)));
    let (next, next_root, system) = match built {
        Ok(built) => built,
        Err(errors) => return Ok((running, Err(one_line(errors)))),
    };
    let fallback = next.successor();
    running.give_way_to(&next).await;
    match next.start().await {
        Ok(running) => {
            drop(fallback);
            *root = next_root;
            flags.log_style(&system).apply();
            let lasting = |system: &System| {
                (flags.log_file(system), system.rpc_endpoint.clone(), system.enable_get_dump, system.umask)
            };
            if lasting(&system) != lasting(at_start) {
                warn!("the log's file, the rpc_endpoint and the umask change only at a restart");
            }
            Block::release_spare();
            info!("reloaded the configuration");
            Ok((running, Ok(())))
        }
        Err(error) => {
            let hopeless = |why: String| format!("neither configuration can start: {error}; {why}");
            let old =
                flags.source.build_with(root, Purpose::Run, fallback).map_err(|errors| hopeless(one_line(errors)))?;
            let running = old.start().await.map_err(|error| hopeless(error.to_string()))?;
            Ok((running, Err(error.to_string())))
        }
    }
}
