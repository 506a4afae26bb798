//! `tailfwd status --watch` on a terminal: redraws after each answer and each resize, until a key or a signal ends it.

use std::io::{self, Read};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::fit::fit;
use super::render::Renderer;
use super::snapshot::{NoAnswer, ask};
use super::terminal::Terminal;
use crate::cli::console::{ExitStatus, Failure};
use crate::cli::control::client::AgentSelector;
use crate::metrics::spawn_thread;

pub const PERIOD: Duration = Duration::from_secs(1);
const CTRL_C: u8 = 3;

enum Update {
    Answer(Result<String, NoAnswer>),
    Key(u8),
}

/// Returns whether the last status had a problem.
pub fn run(target: &AgentSelector, mut renderer: Renderer, first_answer: &str) -> Result<bool, Failure> {
    let mut page = renderer.render(&serde_json::from_str(first_answer)?);
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        // The handlers come first, so that no signal can end the process while the terminal is changed.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut resize = signal(SignalKind::window_change())?;
        let terminal = Terminal::enter()?;
        let (sender, mut updates) = mpsc::channel(1);
        if terminal.has_keyboard() {
            read_keys(sender.clone())?;
        }
        poll(AgentSelector { config: target.config.clone(), pid: target.pid }, sender)?;
        loop {
            let size = terminal.size();
            terminal.draw(&fit(&page, size), size)?;
            tokio::select! {
                Some(update) = updates.recv() => match update {
                    Update::Answer(answer) => page = renderer.render(&serde_json::from_str(&answer?)?),
                    Update::Key(b'q' | b'Q') => return Ok(page.has_problems()),
                    Update::Key(CTRL_C) => return Err(ended_by(SignalKind::interrupt())),
                    Update::Key(_) => {}
                },
                _ = interrupt.recv() => return Err(ended_by(SignalKind::interrupt())),
                _ = terminate.recv() => return Err(ended_by(SignalKind::terminate())),
                _ = hangup.recv() => return Err(ended_by(SignalKind::hangup())),
                _ = resize.recv() => {}
            }
        }
    })
}

/// The status that a shell gives to a command that this signal has killed.
fn ended_by(signal: SignalKind) -> Failure {
    ExitStatus(128 + signal.as_raw_value() as u8).into()
}

fn read_keys(updates: mpsc::Sender<Update>) -> io::Result<()> {
    spawn_thread("keys", move || {
        let mut keys = io::stdin().lock().bytes().map_while(Result::ok);
        let _ = keys.try_for_each(|key| updates.blocking_send(Update::Key(key)));
    })
}

/// Asks on a thread of its own, so that `q` works while the agent is slow to answer.
fn poll(target: AgentSelector, updates: mpsc::Sender<Update>) -> io::Result<()> {
    spawn_thread("poll", move || {
        loop {
            std::thread::sleep(PERIOD);
            if updates.blocking_send(Update::Answer(ask(&target))).is_err() {
                return;
            }
        }
    })
}
