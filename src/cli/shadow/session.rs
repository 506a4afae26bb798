//! Runs one comparison: starts the agents, feeds their events to a `Window`, and ends at a point that both have reached.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::difference::Comparer;
use super::improvements::Improvement;
use super::plan::{self, NotCompared, Plan, Scope};
use super::positions;
use super::processes::{Commands, Process, Workspace};
use super::protocol::{self, Captured, Input, Message, Side};
use super::report::Report;
use super::usage::ProcessTable;
use super::window::{Limits, Window};
use crate::cli::console::{Failure, refusal};
use crate::cli::process::Interruptions;
use crate::event::EventTime;
use crate::metrics::redact;
use crate::metrics::report::span;
use crate::text::Encoding;

/// How often signals, timeouts and unmatched events are looked at.
const TICK: Duration = Duration::from_millis(100);
/// While an event has been unmatched for this long, the agents are asked to catch up this often.
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);
/// At the end, tailfwd gets this long to find the newest files.
const DISCOVERY_TIME: Duration = Duration::from_millis(1500);
const USAGE_INTERVAL: Duration = Duration::from_secs(10);
/// How long the agents may take to start, to give the next event of a sample, or to catch up at the end.
const TIMEOUT: Duration = Duration::from_secs(120);
const READ_SIZE: usize = 256 << 10;

/// `duration` counts from when both agents are following the logs.
pub fn run(mut plan: Plan<'_>, commands: &Commands, duration: Option<Duration>) -> Result<Report, Failure> {
    let interruptions = Interruptions::catch()?;
    let mut workspace = Workspace::new()?;
    let input = if matches!(plan.scope, Scope::Sample(_)) { Input::Sample } else { Input::Logs };
    let processes = start_agents(&mut plan, commands, &mut workspace, input)?;
    let comparer =
        Comparer { outputs: &plan.outputs, special_fields: &plan.special_fields, reading_time: plan.reading_time };
    let pairs = processes.into_iter().map(|processes| Pair {
        agents: processes.map(|process| Agent { process, unread: Vec::new(), asked: None, answered: None }),
        knows_precision: false,
        window: Window::new(&comparer, plan.hold, Limits::default()),
    });
    let mut session = Session {
        pairs: pairs.collect(),
        comparer: &comparer,
        report: Report::new(&comparer, plan.not_compared.clone()),
        input,
        hold: plan.hold,
        duration,
        phase: Phase::Starting,
        epoch: Instant::now(),
        last_message: Duration::ZERO,
    };
    session.report.problem = session.compare(interruptions).err();
    session.measure();
    session.report.seconds = session.epoch.elapsed().as_secs();
    session.report.decide();
    Ok(session.report)
}

fn start_agents(
    plan: &mut Plan<'_>,
    commands: &Commands,
    workspace: &mut Workspace,
    input: Input,
) -> Result<Vec<[Process; 2]>, Failure> {
    let mut pairs = Vec::new();
    for (number, mut configuration) in std::mem::take(&mut plan.configurations).into_iter().enumerate() {
        let mut pos_files = Vec::new();
        for source in plan::sources_mut(&mut configuration) {
            if let Scope::Sample(sample) = plan.scope {
                source.set("path", workspace.write("sample.log", &with_last_line_end(sample.lines))?.to_string_lossy());
                pos_files.push(Vec::new());
            } else {
                let positions = positions::of_source(source).map_err(|error| refusal(vec![error]))?;
                if !positions.excluded.is_empty() {
                    source.set("exclude_path", serde_json::to_string(&positions.excluded)?);
                }
                positions.problems.into_iter().for_each(|problem| plan.leave_out(source, problem));
                pos_files.push(positions.pos_file);
            }
        }
        let [fluentd, tailfwd] = Side::BOTH.map(|side| {
            let home = PathBuf::from(format!("{}-{number}", side.name()));
            let mut configuration = configuration.clone();
            for (index, (source, pos_file)) in plan::sources_mut(&mut configuration).zip(&pos_files).enumerate() {
                source.set("pos_file", workspace.write(home.join(format!("{index}.pos")), pos_file)?.to_string_lossy());
            }
            workspace.start(commands, side, &home, configuration, input)
        });
        pairs.push([fluentd?, tailfwd?]);
    }
    Ok(pairs)
}

/// Fluentd never reads a last line that has no end.
fn with_last_line_end(sample: &[u8]) -> Vec<u8> {
    let marked = Encoding::marked(sample);
    let is_unfinished = match marked {
        Some(encoding) => encoding.line_ends(sample).next_back() != Some(sample.len()),
        None => sample.last().is_some_and(|last| !b"\n\0".contains(last)),
    };
    [sample, if is_unfinished { marked.unwrap_or(Encoding::UTF_8).newline() } else { &[] }].concat()
}

struct Agent {
    process: Process,
    /// The start of a message.
    unread: Vec<u8>,
    /// When the request was sent that it has yet to answer.
    asked: Option<Duration>,
    /// When it last answered one.
    answered: Option<Duration>,
}

/// The two agents that run one worker's configuration.
struct Pair<'a> {
    agents: [Agent; 2],
    window: Window<'a>,
    /// Whether Fluentd has said how exact its times are. Until then tailfwd gets no request, and so does not start.
    knows_precision: bool,
}

impl Pair<'_> {
    fn has_finished(&self, side: Side) -> bool {
        self.window.caught_up(side) == Duration::MAX
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// A sample stays in this phase until both agents have finished it.
    Starting,
    Following {
        since: Duration,
    },
    /// Both agents read what was written by `end`.
    CatchingUp {
        end: Duration,
    },
    /// The events that arrived by `last` are matched or judged. Later ones may be in flight, and are not waited for.
    Settling {
        end: Duration,
        last: Duration,
    },
}

struct Session<'a> {
    pairs: Vec<Pair<'a>>,
    comparer: &'a Comparer<'a>,
    report: Report,
    input: Input,
    hold: Duration,
    duration: Option<Duration>,
    phase: Phase,
    epoch: Instant,
    last_message: Duration,
}

impl Session<'_> {
    /// Fails with the reason why the comparison is incomplete.
    fn compare(&mut self, mut interruptions: Interruptions) -> Result<(), String> {
        if self.pairs.is_empty() {
            return Err("the configuration has no `tail` source that can be run, so this proves nothing".into());
        }
        let mut buffer = vec![0; READ_SIZE];
        let mut measured = Duration::ZERO;
        loop {
            self.send_requests();
            let next_tick = self.epoch.elapsed() + TICK;
            while let Some(left) = next_tick.checked_sub(self.epoch.elapsed()) {
                for (pair, side) in self.readable(left).map_err(|error| error.to_string())? {
                    self.read(pair, side, &mut buffer).map_err(|why| self.blame(pair, side, why))?;
                }
            }
            let now = self.epoch.elapsed();
            self.judge(now)?;
            if self.advance(now, interruptions.arrive_within(Duration::from_millis(1)))? {
                return Ok(());
            }
            if now >= measured + USAGE_INTERVAL {
                self.measure();
                measured = now;
            }
        }
    }

    fn send_requests(&mut self) {
        let now = self.epoch.elapsed();
        let request = if self.input == Input::Sample { protocol::FINISH } else { protocol::CATCH_UP };
        for Pair { agents, window, knows_precision } in &mut self.pairs {
            let has_unmatched = window.oldest().is_some_and(|oldest| oldest + REQUEST_INTERVAL <= now);
            for (agent, side) in agents.iter_mut().zip(Side::BOTH).filter(|(agent, _)| agent.asked.is_none()) {
                let is_due = match (agent.answered, self.phase) {
                    (None, _) => side == Side::Fluentd || *knows_precision,
                    (Some(_), _) if self.input == Input::Sample => false,
                    (Some(_), Phase::CatchingUp { end }) if window.caught_up(side) < end && end <= now => true,
                    (Some(answered), _) => has_unmatched && answered + REQUEST_INTERVAL <= now,
                };
                if is_due {
                    // If the agent has ended, the next read says so.
                    let _ = agent.process.socket.write_all(&[request]);
                    agent.asked = Some(now);
                }
            }
        }
    }

    /// Waits for messages. An agent whose window is full is left out, so that it stops when its socket is full too.
    fn readable(&self, timeout: Duration) -> io::Result<Vec<(usize, Side)>> {
        let agents = (0..self.pairs.len()).flat_map(|pair| Side::BOTH.map(|side| (pair, side)));
        let agents =
            Vec::from_iter(agents.filter(|&(pair, side)| {
                !self.pairs[pair].window.is_full(side) && !self.pairs[pair].has_finished(side)
            }));
        let sockets = agents.iter().map(|&(pair, side)| &self.pairs[pair].agents[side as usize].process.socket);
        let mut sockets = Vec::from_iter(sockets.map(|socket| PollFd::new(socket, PollFlags::IN)));
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut sockets, Some(&timeout)))?;
        Ok(agents
            .iter()
            .zip(sockets)
            .filter(|(_, socket)| !socket.revents().is_empty())
            .map(|(&agent, _)| agent)
            .collect())
    }

    fn read(&mut self, pair: usize, side: Side, buffer: &mut [u8]) -> Result<(), &'static str> {
        let Pair { agents: [fluentd, tailfwd], window, knows_precision } = &mut self.pairs[pair];
        let (agent, other) = if side == Side::Fluentd { (fluentd, tailfwd) } else { (tailfwd, fluentd) };
        let length = match agent.process.socket.read(buffer) {
            Ok(length @ 1..) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            _ if self.input == Input::Sample => return Err("did not read the sample"),
            _ if agent.answered.is_none() => return Err("did not start"),
            _ => return Err("has ended"),
        };
        let now = self.epoch.elapsed();
        self.last_message = now;
        agent.unread.extend_from_slice(&buffer[..length]);
        let mut rest = &agent.unread[..];
        while let Some(message) = Message::read(&mut rest)? {
            let event = match message {
                Message::Event(event) if event.output < self.comparer.outputs.len() => event,
                Message::Event(_) => return Err("sent an event for an unknown output"),
                Message::Unparsed(record) => {
                    let output = self.comparer.outputs.len();
                    Captured { output, time: EventTime::default(), tag: Vec::new(), record, text: None }
                }
                Message::DeadLetters(count) => {
                    if side == Side::Tailfwd {
                        self.report.count_improvement(Improvement::DeadLetter, count.into());
                    }
                    continue;
                }
                Message::InvalidValues(count) => {
                    self.report.invalid_values += if side == Side::Tailfwd { count.into() } else { 0 };
                    continue;
                }
                Message::Truncated => {
                    (side == Side::Tailfwd).then(|| window.note_truncation(now));
                    continue;
                }
                Message::WholeSeconds => {
                    // If the other agent has ended, the next read says so.
                    let _ = other.process.socket.write_all(&[protocol::WHOLE_SECONDS]);
                    self.report.not_compared.push(NotCompared {
                        section: "fractions of a second".into(),
                        reason: "Fluentd 0.12 has none, so tailfwd's are dropped for this comparison".into(),
                    });
                    continue;
                }
                Message::Version(version) => {
                    *knows_precision |= side == Side::Fluentd;
                    self.report.agent(side).version = Some(version);
                    continue;
                }
                Message::CaughtUp | Message::Finished => {
                    let asked = agent.asked.take().ok_or("answered a request that was not made")?;
                    window.catch_up(side, if message == Message::Finished { Duration::MAX } else { asked });
                    agent.answered = Some(now);
                    continue;
                }
            };
            let output = event.output;
            window
                .add(side, event, now)
                .into_iter()
                .for_each(|outcome| self.report.count(output, outcome, self.comparer));
        }
        let used = agent.unread.len() - rest.len();
        agent.unread.drain(..used);
        Ok(())
    }

    /// Adds the agent's last output to the report, and returns the problem.
    fn blame(&mut self, pair: usize, side: Side, why: &str) -> String {
        let lines = self.pairs[pair].agents[side as usize].process.last_lines();
        self.report.agent_output = lines.iter().map(|line| redact(line)).collect();
        format!("the private {} {why}", side.name())
    }

    fn judge(&mut self, now: Duration) -> Result<(), String> {
        for Pair { agents, window, .. } in &mut self.pairs {
            let is_jammed = |window: &Window<'_>| Side::BOTH.iter().all(|&side| window.is_full(side));
            // Only an answer changes what can be judged, unless an agent is waiting for room.
            let has_news = agents.iter().any(|agent| agent.answered.is_some_and(|at| at + REQUEST_INTERVAL > now));
            if has_news
                || Side::BOTH.iter().any(|&side| window.is_full(side) || window.caught_up(side) == Duration::MAX)
            {
                window.judge(now, |output, outcome| self.report.count(output, outcome, self.comparer));
            }
            if is_jammed(window) {
                return Err(format!(
                    "each agent gave {} events that the other had not given",
                    Limits::default().events
                ));
            }
        }
        Ok(())
    }

    /// The first agent for which `condition` holds.
    fn find(&self, condition: impl Fn(&Pair<'_>, Side) -> bool) -> Option<(usize, Side)> {
        let mut agents = (0..self.pairs.len()).flat_map(|pair| Side::BOTH.map(|side| (pair, side)));
        agents.find(|&(pair, side)| condition(&self.pairs[pair], side))
    }

    /// Moves on to the next phase if it is time. Returns whether the comparison is complete.
    fn advance(&mut self, now: Duration, is_interrupted: bool) -> Result<bool, String> {
        let is_settled = |last| self.pairs.iter().all(|pair| pair.window.oldest().is_none_or(|oldest| oldest > last));
        match self.phase {
            Phase::Following { since } => {
                if is_interrupted || self.duration.is_some_and(|duration| now - since >= duration) {
                    progress("waiting for the events in flight; Ctrl-C now would leave no verdict");
                    self.phase = Phase::CatchingUp { end: now + DISCOVERY_TIME };
                }
            }
            Phase::Starting if is_interrupted => return Err("it was interrupted".into()),
            _ if is_interrupted => return Err("it was interrupted while it waited for the last events".into()),
            Phase::Starting => match self.find(|pair, side| pair.agents[side as usize].answered.is_none()) {
                Some((pair, side)) if now > self.last_message + TIMEOUT => {
                    return Err(self.blame(pair, side, "does not answer"));
                }
                Some(_) => {}
                None if self.input == Input::Sample => return Ok(is_settled(now)),
                None => {
                    let until =
                        self.duration.map_or("until Ctrl-C".into(), |time| format!("for {}", span(time.as_secs())));
                    progress(&format!("both agents are following the logs, {until}"));
                    self.phase = Phase::Following { since: now };
                }
            },
            Phase::CatchingUp { end } | Phase::Settling { end, .. } if now > end + TIMEOUT + 2 * self.hold => {
                let slowest = |pair: &Pair<'_>, side: Side| {
                    pair.agents[side as usize].asked.is_some_and(|asked| asked + TIMEOUT / 2 < now)
                        && !pair.window.is_full(side)
                };
                let name = self.find(slowest).map_or("an agent", |(_, side)| side.name());
                return Err(format!("{name} did not catch up with the logs within {}", span((now - end).as_secs())));
            }
            Phase::CatchingUp { end } => {
                if self.find(|pair, side| pair.window.caught_up(side) < end).is_none() {
                    self.phase = Phase::Settling { end, last: now };
                }
            }
            Phase::Settling { last, .. } => return Ok(is_settled(last)),
        }
        Ok(false)
    }

    fn measure(&mut self) {
        if self.input == Input::Logs {
            let table = ProcessTable::read();
            for side in Side::BOTH {
                let pids = self.pairs.iter().map(|pair| pair.agents[side as usize].process.pid);
                table.measure(pids, self.report.agent(side).usage.get_or_insert_default());
            }
        }
    }
}

fn progress(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
