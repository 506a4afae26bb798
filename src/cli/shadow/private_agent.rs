//! tailfwd as one of the two agents that `shadow` starts. It has no control socket, and no signal handlers.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::capture::{Capture, Channel, Clock, Precision};
use super::protocol::{self, Input, Message};
use crate::cli::config_flags::ConfigFlags;
use crate::cli::console::{Failure, refusal};
use crate::cli::log::Style;
use crate::cli::{once, process, threads};
use crate::config;
use crate::event::{EventTime, Record, encode};
use crate::metrics::report::FileReport;
use crate::metrics::{Count, Meter, MeterRegistry, spawn_thread};
use crate::pipeline::Pipeline;
use crate::pipeline::system::{Level, Log};
use crate::pipeline::watch::{Step, Watcher};
use crate::plugin::{Handover, Purpose};
use crate::runtime::fluentd::Launch;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A file that stands still for this long ends in an unfinished line.
const STANDSTILL: Duration = Duration::from_secs(2);

/// What this process is to read, if `shadow` has started it.
pub fn input() -> Option<Input> {
    let name = std::env::var(protocol::VARIABLE).ok()?;
    [Input::Logs, Input::Sample].into_iter().find(|input| input.name() == name)
}

pub fn run(flags: &ConfigFlags, input: Input) -> Result<(), Failure> {
    EventTime::mark_clock();
    Style::new(Level::Error, &Log::default()).apply();
    process::raise_descriptor_limit();
    let mut requests = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let channel = Arc::new(Channel(Mutex::new(Some(requests.try_clone()?))));
    channel.send([Message::Version(env!("CARGO_PKG_VERSION").into())]);
    // The first request says how to treat times, so no line may be read before it.
    let mut first = [0];
    requests.read_exact(&mut first)?;
    let (precision, unanswered) = match first {
        [protocol::WHOLE_SECONDS] => (Precision::Seconds, &[][..]),
        _ => (Precision::Nanoseconds, &first[..]),
    };
    let mut requests = unanswered.chain(requests);
    let pipeline = build(flags, input, precision, &channel)?;
    let dead_letters = Arc::new(DeadLetterWatcher(channel.clone()));
    pipeline.watchers.add(Arc::<DeadLetterWatcher>::downgrade(&dead_letters));
    let meters = pipeline.meter_registry.clone();
    let runtime = threads::runtime(1)?;
    let running = runtime.block_on(pipeline.start()).map_err(|error| format!("cannot start: {error}"))?;
    let counts = Arc::new(CountSender { meters: meters.clone(), channel: channel.clone(), sending: Mutex::default() });
    let regular = counts.clone();
    spawn_thread("counts", move || {
        loop {
            std::thread::sleep(POLL_INTERVAL);
            regular.send();
        }
    })?;
    let mut request = [0];
    while requests.read_exact(&mut request).is_ok() {
        if request == [protocol::FINISH] {
            // It fails for each dead letter, and those are reported already.
            let _ = runtime.block_on(once::finish(running, &meters, Duration::MAX, std::future::pending(), false));
            counts.send();
            channel.send([Message::Finished]);
            break;
        }
        runtime.block_on(catch_up(&meters));
        counts.send();
        channel.send([Message::CaughtUp]);
    }
    runtime.shutdown_background();
    Ok(())
}

fn build(flags: &ConfigFlags, input: Input, precision: Precision, channel: &Arc<Channel>) -> Result<Pipeline, Failure> {
    let root = flags.load(&mut config::run_command).map_err(|error| refusal(vec![error]))?;
    let mut registry = flags.registry();
    registry.add::<Capture>();
    registry.add::<Clock>();
    let handover = Handover::default();
    handover.share("", || channel.clone());
    handover.share("", || Arc::new(precision));
    let fluentd = flags.fluentd().map(|launch| Launch { is_for_agent: true, ..launch });
    let purpose = if input == Input::Sample { Purpose::Once } else { Purpose::Run };
    Pipeline::build(&root, &flags.config, (registry, fluentd), purpose, handover).map_err(refusal)
}

/// Returns once each file has been read as far as it reached at the call.
async fn catch_up(meters: &Arc<MeterRegistry>) {
    let mut goals: Option<HashMap<_, _>> = None;
    loop {
        let reports = meters.gather().await;
        // A source that waits for `shadow` does not answer.
        if reports.iter().any(|report| report.is_behind && report.files.is_empty()) {
            goals.iter_mut().flatten().for_each(|(_, goal): (_, &mut Goal)| goal.moved_at = Instant::now());
        } else {
            let files = reports
                .iter()
                .enumerate()
                .flat_map(|(source, report)| report.files.iter().map(move |file| ((source, file.path.clone()), file)));
            let files: HashMap<_, _> = files.collect();
            let goals =
                goals.get_or_insert_with(|| files.iter().map(|(key, file)| (key.clone(), Goal::new(file))).collect());
            goals.retain(|key, goal| files.get(key).is_some_and(|file| !goal.is_reached(file)));
            if goals.is_empty() {
                return;
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// How far one file must be read. A busy file may never be seen at its end, so its position counts too.
struct Goal {
    inode: u64,
    end: u64,
    /// The position and the unread bytes.
    progress: (u64, u64),
    moved_at: Instant,
}

impl Goal {
    fn new(file: &FileReport) -> Self {
        let progress = (file.position, file.unread_bytes);
        Self { inode: file.inode, end: file.position + file.lag_bytes, progress, moved_at: Instant::now() }
    }

    fn is_reached(&mut self, file: &FileReport) -> bool {
        if file.inode != self.inode || file.position < self.progress.0 {
            *self = Self::new(file);
        } else if self.progress != (file.position, file.unread_bytes) {
            *self = Self { end: self.end, ..Self::new(file) };
        }
        file.unread_bytes == 0 || file.position >= self.end || self.moved_at.elapsed() > STANDSTILL
    }
}

/// Reports the counts with which `shadow` recognises improvements.
struct CountSender {
    meters: Arc<MeterRegistry>,
    channel: Arc<Channel>,
    /// Once `send` returns, all earlier counts have been sent, also those that another thread has taken.
    sending: Mutex<()>,
}

impl CountSender {
    fn send(&self) {
        let _sending = self.sending.lock();
        let meters = self.meters.meters();
        let new = |what| meters.iter().map(|meter| meter.counters.take_unrecorded(what)).sum::<u64>();
        let invalid = Some(new(Count::InvalidValues) as u32).filter(|&count| count > 0).map(Message::InvalidValues);
        self.channel.send(invalid.into_iter().chain((new(Count::Truncated) > 0).then_some(Message::Truncated)));
    }
}

struct DeadLetterWatcher(Arc<Channel>);

impl Watcher for DeadLetterWatcher {
    fn see(&self, plugin: &Meter, _: &str, step: Step<'_>) {
        let Step::Taken { entries, .. } = step else { return };
        if plugin.about.lock().id == "rejected" {
            self.0.send(entries.iter().map(|event| unparsed(event.record).unwrap_or(Message::DeadLetters(1))));
        }
    }
}

/// The line in a dead letter, if `tail` has made it of a line that gave no event.
fn unparsed(letter: Record<'_>) -> Option<Message> {
    let keys = letter.fields().map(|(key, _)| key.as_text().unwrap_or_default());
    let line = letter.get(b"message").filter(|_| keys.take(3).eq([&b"message"[..], b"error", b"path"]))?;
    let mut record = Vec::new();
    encode::map_header(&mut record, 1);
    encode::str(&mut record, "line");
    record.extend_from_slice(line.bytes());
    Some(Message::Unparsed(record))
}
