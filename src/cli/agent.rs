//! Runs the agent: startup, signals, reloads and shutdown.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tracing::{error, info, warn};

use super::config_watch::ConfigWatch;
use super::console::{Failure, refusal};
use super::flags::Flags;
use super::log::{self, LogFile};
use super::process::{self, Account, ParentProcess, PidFile};
use super::rpc::{self, AgentCommand};
use super::systemd::notify;
use super::{control, once, threads};
use crate::builtin::input::monitor;
use crate::builtin::output::stdout::OriginalStdout;
use crate::config::{self, Section};
use crate::event::Block;
use crate::pipeline::system::System;
use crate::pipeline::{Pipeline, Running, wait_for_previous_agent};
use crate::plugin::{Handover, Purpose};
use crate::runtime::fluentd::{Evaluator, Launch};

/// The `stdout` plugins write to the log's file directly, so its size is also checked on a timer.
const ROTATION_CHECK: Duration = Duration::from_secs(5);

pub fn run(flags: &Flags) -> Result<(), Failure> {
    let mut parent = ParentProcess::find()?;
    if flags.daemon.is_some() && parent.is_none() {
        return process::start_daemon();
    }
    let result = run_here(flags, &mut parent);
    parent.into_iter().for_each(|parent| parent.report(result.as_ref().copied()));
    result
}

fn run_here(flags: &Flags, parent: &mut Option<ParentProcess>) -> Result<(), Failure> {
    let account = Account::find(flags.user.as_deref(), flags.group.as_deref())?;
    let watch = flags.watch_config.then(|| ConfigWatch::new(&flags.source.config));
    // Only root may be able to open the configuration, the log and the pid file, so the user changes after that.
    let loaded = load(flags, account.owner());
    let system = loaded.as_ref().map_or_else(|_| System::default(), |(_, system)| system.clone());
    if let Some(umask) = flags.umask.or(system.umask) {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask.0));
    }
    flags.log_style(&system).apply();
    let log_file = flags.log_file(&system);
    let handover = Handover::default();
    // A daemon has no standard output worth keeping.
    if log_file.is_some() && flags.daemon.is_none() {
        let original = std::io::stdout().as_fd().try_clone_to_owned().ok();
        handover.share("", || Arc::new(OriginalStdout(original.map(|file| Mutex::new(file.into())))));
    }
    if let Some(options) = log_file.clone() {
        let path = options.path.display().to_string();
        log::write_to(
            LogFile::open(options, account.owner()).map_err(|error| format!("cannot write {path}: {error}"))?,
        );
    }
    let run = || {
        let (root, _) = loaded.map_err(refusal)?;
        let _pid_file = flags.daemon.as_deref().map(PidFile::write).transpose()?;
        process::raise_descriptor_limit();
        account.switch_to()?;
        let runtime = threads::runtime(system.workers())?;
        let signals = OperatorSignals::catch(&runtime)?;
        wait_for_previous_agent(&root, &system, &flags.source.config);
        let pipeline = build(flags, &root, &system, handover).map_err(refusal)?;
        let needs_stdout = pipeline.plugins.values().any(|plugin| plugin.description.writes_to_stdout);
        if flags.daemon.is_some() && log_file.is_none() && needs_stdout {
            return Err(
                "a daemon has no standard output, so the `stdout` output would lose its events; add -o FILE".into()
            );
        }
        let result = runtime.block_on(serve(flags, (root, system), pipeline, (signals, watch), parent));
        // Shutdown has a deadline, so do not wait for a call that is still blocked on a failed disk.
        runtime.shutdown_background();
        result
    };
    run().inspect_err(|failure| {
        if log_file.is_some() {
            error!("{failure}");
        }
    })
}

/// `owner` is the user and group that the agent has yet to change to.
fn load(flags: &Flags, owner: (Option<u32>, Option<u32>)) -> Result<(Section, System), Vec<config::Error>> {
    let ruby = flags.source.fluentd().map(|launch| Evaluator::new(Launch { owner, ..launch }, None));
    let mut root = flags.source.load_with(&mut config::run_command, ruby.as_ref()).map_err(|error| vec![error])?;
    for (key, value) in flags.system_params() {
        root.children
            .extend(root.untracked().child("system").is_none().then(|| Section::new("system", "", root.place.clone())));
        root.children.iter_mut().filter(|child| child.name == "system").for_each(|system| system.set(key, &value));
    }
    System::of(root.untracked()).map(|system| (root, system)).map_err(|error| vec![error])
}

fn build(flags: &Flags, root: &Section, at_start: &System, handover: Handover) -> Result<Pipeline, Vec<config::Error>> {
    handover.share("", || Arc::new(monitor::agent::Options(flags.monitor_options(at_start).into())));
    // Asking for it keeps it for a later reload, which may add the first plugin that needs it.
    handover.share::<OriginalStdout>("", Arc::default);
    let pipeline =
        flags.source.build_for_agent(root, if flags.once { Purpose::Once } else { Purpose::Run }, handover)?;
    root.include_folder
        .files
        .iter()
        .for_each(|file| info!(path = %file.display(), "read a file of config_include_dir"));
    pipeline.warnings.iter().for_each(|warning| warn!("{}", warning.one_line()));
    Ok(pipeline)
}

/// The signals that do not stop the agent. One that arrives during the start is acted on afterwards.
struct OperatorSignals {
    flush: Signal,
    hangup: Signal,
    graceful: Signal,
    window_change: Signal,
}

impl OperatorSignals {
    fn catch(runtime: &Runtime) -> std::io::Result<Self> {
        let _context = runtime.enter();
        Ok(Self {
            flush: signal(SignalKind::user_defined1())?,
            hangup: signal(SignalKind::hangup())?,
            graceful: signal(SignalKind::user_defined2())?,
            window_change: signal(SignalKind::window_change())?,
        })
    }
}

async fn serve(
    flags: &Flags,
    (mut root, system): (Section, System),
    pipeline: Pipeline,
    (signals, watch): (OperatorSignals, Option<ConfigWatch>),
    parent: &mut Option<ParentProcess>,
) -> Result<(), Failure> {
    // Until here no event has been taken, so these two may end the process at once.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let OperatorSignals { mut flush, mut hangup, mut graceful, mut window_change } = signals;
    let (commands, mut inbox) = mpsc::channel(16);
    if let ignored @ [_, ..] = &flags.ignored()[..] {
        info!("{} has no effect, because it concerns Fluentd's own engine", ignored.join(", "));
    }
    watch.map(|watch| watch.start(commands.clone())).transpose()?;
    let rpc = rpc::listen(&system, commands.clone()).await?;
    let meters = pipeline.meter_registry.clone();
    meters.configuration.lock().note_loaded(&root.portable_text());
    let handles = control::Handles::of(&pipeline);
    let mut running = pipeline.start().await.map_err(|error| format!("cannot start: {error}"))?;
    control::listen(&flags.source.config, handles, commands);
    if flags.once {
        drop(inbox);
        let interrupted = async {
            tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        };
        let timeout = Duration::from_secs(flags.once_timeout);
        return once::finish(running, &meters, timeout, interrupted, std::io::stderr().is_terminal()).await;
    }
    start_timers(flags.log_file(&system).is_some_and(|options| options.age.is_some() || options.size.is_some()));
    info!(pid = std::process::id(), "tailfwd {} is now running", env!("CARGO_PKG_VERSION"));
    notify(&[NotifyState::Ready]);
    parent.take().into_iter().for_each(|parent| parent.report(Ok(())));
    loop {
        let no_reply = || oneshot::channel().0;
        // Signals come first, so that a barrier waits for a reload that a signal has asked for.
        let (command, reply) = tokio::select! {
            biased;
            _ = terminate.recv() => (AgentCommand::Stop, no_reply()),
            _ = interrupt.recv() => (AgentCommand::Stop, no_reply()),
            _ = flush.recv() => (AgentCommand::Flush, no_reply()),
            _ = hangup.recv() => (AgentCommand::Reload, no_reply()),
            _ = graceful.recv() => (AgentCommand::Reload, no_reply()),
            _ = window_change.recv() => (AgentCommand::EndSourceOnly, no_reply()),
            Some(command) = inbox.recv() => command,
        };
        let outcome = match command {
            AgentCommand::Stop => break drop(reply.send(Ok(String::new()))),
            AgentCommand::Barrier => Ok(String::new()),
            AgentCommand::Dump => Ok(root.dump()),
            AgentCommand::EndSourceOnly => {
                if running.end_source_only() {
                    info!("with_source_only has ended, and the held events are routed");
                }
                Ok(String::new())
            }
            AgentCommand::Flush => {
                log::reopen();
                info!("flushing all buffers");
                running.flush();
                Ok(String::new())
            }
            AgentCommand::Reload => {
                notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
                let outcome;
                (running, outcome) = reload(flags, running, &mut root, &system).await?;
                match &outcome {
                    Ok(()) => {
                        meters.configuration.lock().note_loaded(&root.portable_text());
                        info!("reloaded the configuration");
                    }
                    Err(why) => meters.configuration.lock().note_failed_reload(why),
                }
                notify(&[NotifyState::Ready]);
                outcome.map(|()| String::new()).inspect_err(|why| error!("the old configuration stays in use: {why}"))
            }
        };
        let _ = reply.send(outcome);
    }
    drop(inbox);
    info!("stopping");
    notify(&[NotifyState::Stopping]);
    tokio::join!(running.stop(), rpc.stop());
    info!("stopped");
    Ok(())
}

/// Starts the timers for systemd's watchdog and for log rotation. They are ordinary tasks, so the watchdog fires if the
/// runtime hangs.
fn start_timers(rotates_log: bool) {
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

/// Returns the running pipeline, with an error if that is still the old configuration. Fails if neither can start.
async fn reload(
    flags: &Flags,
    running: Running,
    root: &mut Section,
    at_start: &System,
) -> Result<(Running, Result<(), String>), Failure> {
    let one_line = |errors: Vec<config::Error>| Vec::from_iter(errors.iter().map(config::Error::one_line)).join("; ");
    log::reopen();
    info!("reloading the configuration");
    let built = load(flags, (None, None))
        .and_then(|(root, system)| Ok((build(flags, &root, at_start, running.successor())?, root, system)));
    let (next, next_root, system) = match built {
        Ok(built) => built,
        Err(errors) => return Ok((running, Err(one_line(errors)))),
    };
    let fallback = next.successor();
    running.stop_for_reload(&next).await;
    match next.start().await {
        Ok(running) => {
            drop(fallback);
            *root = next_root;
            flags.log_style(&system).apply();
            let fixed_at_startup = |system: &System| {
                (flags.log_file(system), system.rpc_endpoint.clone(), system.enable_get_dump, system.umask)
            };
            if fixed_at_startup(&system) != fixed_at_startup(at_start) {
                warn!("the log's file, the rpc_endpoint and the umask change only at a restart");
            }
            if system.workers() > at_start.workers() {
                warn!("the agent has threads for {} workers until it is restarted", at_start.workers());
            }
            Block::release_spare();
            Ok((running, Ok(())))
        }
        Err(error) => {
            let both_failed = |why: String| format!("neither configuration can start: {error}; {why}");
            let old = build(flags, root, at_start, fallback).map_err(|errors| both_failed(one_line(errors)))?;
            let running = old.start().await.map_err(|error| both_failed(error.to_string()))?;
            Ok((running, Err(error.to_string())))
        }
    }
}
