//! The `detect_exceptions` output, which runs the filter that joins lines, and routes its results again.

mod detector;
#[cfg(test)]
mod tests;
mod traces;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use self::detector::Detector;
use self::traces::Language;
use crate::builtin::joining::{JoinSettings, Joining};
use crate::config::{self, Seconds};
use crate::event::{Batch, Guarantee, Receipt};
use crate::metrics::warn_throttled;
use crate::metrics::{Count, Counters};
use crate::plugin::{Destination, Emitter, Filter, Filtered, Flat, Plugin, Pressure, Service, Setup, Sink, Tags};
use crate::resources::blocking;

/// A program may need this long to print one trace.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

/// Joins the events that are the lines of a stack trace into one event, and routes all events again under a shorter
/// tag. The joined event has the time and the other fields of the trace's first line.
///
/// It recognises the traces that the gem does. So it does not join a Java exception that has no message, or the error
/// with which a Ruby script ends, and it ends a Python trace at a line of `^^^`. The `concat` filter can join those.
///
/// No held line is lost. A tailed file's position does not advance past such a line, and lines from a network sender
/// are saved in the state folder before they are acknowledged. A shutdown sends the open traces. If more lines of one
/// follow after the restart, the whole trace is sent again.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The prefix to remove from the tag, with the dot after it.
    remove_tag_prefix: String,
    /// The field that holds the line. The default is `message` or `log`, whichever a stream has first.
    message: Option<String>,
    /// The field that separates the streams of one tag, such as `stream`. Each tailed file has streams of its own.
    stream: Option<String>,
    /// Any of `java`, `javascript` (`js`), `csharp`, `python` (`py`), `php`, `go`, `ruby` (`rb`) and `dart`. The default
    /// is `all`. A line that could start several traces goes to the earliest language, so put `php` before `java`.
    #[serde(default)]
    languages: Vec<String>,
    /// The timeout for a trace's next line. Less than a second counts as one second.
    #[serde(default = "default_flush_interval")]
    multiline_flush_interval: Seconds,
    /// Put a line break before each joined line that has none in it. Set this for lines from `tail`, which have none.
    #[serde(default)]
    force_line_breaks: bool,
    /// The number of lines at which a trace ends. 0 means no limit.
    #[serde(default = "default_max_lines")]
    max_lines: i64,
    /// A trace ends before the line that would give it more characters than this. 0 means no limit.
    #[serde(default)]
    max_bytes: i64,
}

fn default_flush_interval() -> Seconds {
    Seconds::new(60)
}

fn default_max_lines() -> i64 {
    1000
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "detect_exceptions";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        setup.describe(|plugin| plugin.tags = Some(Tags::Any));
        let mut languages = Vec::new();
        for name in &self.languages {
            let unknown = || setup.error_at("languages", format!("unknown language `{name}`"));
            languages.extend(
                Language::named(name)
                    .ok_or_else(|| unknown().with_help("use java, js, csharp, python, php, go, ruby, dart or all"))?,
            );
        }
        let limit = |value: i64| usize::try_from(value).ok().filter(|&value| value > 0);
        let message_key = self.message.filter(|key| !key.is_empty());
        let detector = Detector {
            message_keys: message_key.map_or_else(|| vec!["message".into(), "log".into()], |key| vec![key]),
            stream_key: self.stream.filter(|key| !key.is_empty()),
            languages: if languages.is_empty() { Language::ALL.into() } else { languages },
            forces_line_breaks: self.force_line_breaks,
            max_lines: limit(self.max_lines).unwrap_or(usize::MAX),
            max_characters: limit(self.max_bytes),
        };
        let settings = JoinSettings {
            timeout: self.multiline_flush_interval.0.max(SHORTEST_TIMEOUT),
            uses_first_time: true,
            separates_files: true,
            has_open_end: true,
            unfinished: None,
        };
        let output = Arc::new(DetectExceptions {
            router: setup.emitter()?,
            prefix: self.remove_tag_prefix + ".",
            joining: Joining::new(detector, settings, setup),
            counters: setup.counters(),
        });
        setup.add_service(output.clone());
        Ok(Destination::Direct(output))
    }
}

struct DetectExceptions {
    joining: Joining<Detector>,
    /// With its dot.
    prefix: String,
    router: Emitter,
    counters: Counters,
}

impl DetectExceptions {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn send(&self, mut batch: Batch, pressure: &mut Pressure) {
        if let Some(rest) = batch.tag.strip_prefix(&self.prefix) {
            batch.tag = rest.into();
        }
        pressure.route.holders.push(self.address());
        self.router.take(batch, pressure);
        pressure.route.holders.pop();
    }

    /// Sends the traces that `release` gives up. Like those of a filter's timer, they ignore backpressure. Returns
    /// whether there were any.
    fn send_released(&self, release: fn(&mut Joining<Detector>, &mut Filtered)) -> bool {
        let mut out = Filtered::new(Receipt::issue(Guarantee::Buffered).0, 0);
        release(&mut self.joining.clone(), &mut out);
        let count = out.released.len();
        self.counters.add(Count::Added, count);
        out.released.into_iter().for_each(|(_, batch)| self.send(batch, &mut Pressure::default()));
        count > 0
    }
}

impl Sink for DetectExceptions {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        // Events that come back are not held again, since the router would then never see that they loop.
        if pressure.route.holders.contains(&self.address()) {
            if !batch.tag.starts_with(&self.prefix) {
                warn_throttled!((); tag = &*batch.tag, "the tag does not start with `remove_tag_prefix` and a dot, so its events come back");
            }
            return self.send(batch, pressure);
        }
        let Batch { tag, entries, receipt } = batch;
        let mut out = Filtered::new(receipt, entries.bytes().len());
        self.joining.clone().filter(&tag, &entries, &mut out);
        out.join_receipts();
        let sent = out.entries.count() + out.released.len();
        self.counters.add(Count::Filtered, entries.count().saturating_sub(sent));
        self.counters.add(Count::Added, sent.saturating_sub(entries.count()));
        drop(entries);
        out.released.into_iter().for_each(|(_, batch)| self.send(batch, pressure));
        if out.entries.is_empty() {
            return out.receipt.settle();
        }
        self.send(Batch { tag, entries: out.entries, receipt: out.receipt }, pressure);
    }
}

#[async_trait]
impl Service for DetectExceptions {
    async fn run(&self) {
        while let Some(period) = self.joining.period() {
            tokio::time::sleep(period).await;
            blocking(|| self.send_released(Filter::tick));
        }
    }

    async fn emit_held(&self) -> bool {
        blocking(|| self.send_released(Filter::finish))
    }
}
