//! The agent's own log, in Fluentd's layout: `2024-03-01 09:15:00 +0000 [warn]: [id] message key="value"`.

mod file;

use std::fmt;
use std::io::{self, Write as _};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

pub use self::file::{LogFile, LogFileOptions};
use crate::event::{Entries, EventTime, encode, escape_controls};
use crate::metrics::{Meter, redact, warn_throttled};
use crate::pipeline::own_log;
use crate::pipeline::system::{Level, Log, LogFormat};
use crate::text::{Strftime, Zone};

/// The current style. A reload replaces it.
static STYLE: RwLock<Option<Arc<Style>>> = RwLock::new(None);
static FILE: Mutex<Option<LogFile>> = Mutex::new(None);

pub struct Style {
    level: LevelFilter,
    is_json: bool,
    time: Strftime,
    /// Receives each message instead of the log, for `tailfwd try`.
    pub divert: Option<Divert>,
}

type Divert = Box<dyn Fn(&str) + Send + Sync>;

impl Style {
    pub fn new(level: Level, log: &Log) -> Self {
        let time = Strftime::new(log.time_format.as_deref().unwrap_or("%Y-%m-%d %H:%M:%S %z"));
        Self { level: level.filter(), is_json: log.format == Some(LogFormat::Json), time, divert: None }
    }

    /// The log goes to standard output from the first call on.
    pub fn apply(self) {
        if STYLE.write().replace(Arc::new(self)).is_none() {
            tracing_subscriber::registry().with(LogLayer).init();
        }
    }

    fn line(&self, time: EventTime, level: &str, message: &str) -> String {
        let mut clock = Vec::new();
        self.time.write(time, &Zone::local(), &mut clock);
        let time = String::from_utf8_lossy(&clock);
        if self.is_json {
            return printable_json(&serde_json::json!({"time": time, "level": level, "message": message}).to_string())
                + "\n";
        }
        format!("{time} [{level}]: {}\n", printable(message))
    }
}

/// Escapes control characters, so that a file name or a tag cannot forge a log line or control a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Returns the JSON with every control character escaped.
pub fn printable_json(json: &str) -> String {
    let mut safe = Vec::new();
    escape_controls(json.as_bytes(), &mut safe);
    String::from_utf8_lossy(&safe).into_owned()
}

pub fn write_to(file: LogFile) {
    *FILE.lock() = Some(file);
}

pub fn reopen() {
    let reopened = FILE.lock().as_mut().map_or(Ok(()), LogFile::reopen);
    if let Err(error) = reopened {
        tracing::error!(%error, "cannot reopen the log, so logging continues in the old file");
    }
}

pub fn rotate_if_due() {
    let rotated = FILE.lock().as_mut().map_or(Ok(()), LogFile::rotate_if_due);
    if let Err(error) = rotated {
        // Logging this warning tries the rotation again. The rate limit ends that recursion.
        warn_throttled!((); %error, "cannot rotate this log");
    }
}

struct LogLayer;

impl<S: Subscriber> Layer<S> for LogLayer {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    /// `tailfwd status` shows warnings whatever the level.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<S>) -> bool {
        *metadata.level() <= tracing::Level::WARN || style_for(metadata, &Meter::current()).is_some()
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut text = LogLine::default();
        let metadata = event.metadata();
        let meter = Meter::current();
        event.record(&mut text);
        if *metadata.level() <= tracing::Level::WARN {
            meter.note_problem(metadata.name(), text.whole());
        }
        let Some(style) = style_for(metadata, &meter) else { return };
        if let Some(divert) = &style.divert {
            text.fields.retain(|(name, ..)| *name != "total");
            return divert(&text.whole());
        }
        let id = Some(meter.about.lock()).filter(|about| about.has_own_id).map(|about| about.id.clone());
        text.message.insert_str(0, &id.map(|id| format!("[{id}] ")).unwrap_or_default());
        let level = metadata.level().as_str().to_ascii_lowercase();
        own_log::offer(&level, || text.as_event());
        rotate_if_due();
        // A closed or full output must not stop the agent.
        let _ = io::stdout().write_all(style.line(EventTime::now(), &level, &text.whole()).as_bytes());
    }
}

/// `None` if the line is not wanted.
fn style_for(metadata: &Metadata<'_>, meter: &Meter) -> Option<Arc<Style>> {
    STYLE.read().clone().filter(|style| *metadata.level() <= meter.log_level.unwrap_or(style.level))
}

#[derive(Default)]
struct LogLine {
    message: String,
    /// The name, the printed value and the raw value of each field.
    fields: Vec<(&'static str, String, String)>,
}

impl LogLine {
    fn whole(&self) -> String {
        self.fields.iter().fold(self.message.clone(), |text, (name, printed, _)| format!("{text} {name}={printed}"))
    }

    /// As in Fluentd: the fields, and then the whole line as `message`.
    fn as_event(&self) -> Entries {
        let mut entries = Entries::default();
        let whole = self.whole();
        entries.push(EventTime::now(), |out| {
            encode::map_header(out, self.fields.len() + 1);
            for (name, value) in self.fields.iter().map(|(name, _, value)| (*name, value)).chain([("message", &whole)])
            {
                encode::str(out, name);
                encode::str(out, value);
            }
        });
        entries
    }
}

impl Visit for LogLine {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let value = redact(&format!("{value:?}"));
        match field.name() {
            "message" => self.message = value,
            name => self.fields.push((name, value.clone(), value)),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let value = redact(value);
        match field.name() {
            "message" => self.message = value,
            name => self.fields.push((name, format!("{value:?}"), value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_of_text_or_json() {
        let line = |format| {
            let log = Log { format, time_format: Some("%s".into()), ..Log::default() };
            Style::new(Level::Info, &log).line(EventTime::new(7, 0), "warn", "cannot read x\ny")
        };
        assert_eq!(line(None), "7 [warn]: cannot read x\\ny\n");
        assert_eq!(
            line(Some(LogFormat::Json)),
            "{\"time\":\"7\",\"level\":\"warn\",\"message\":\"cannot read x\\ny\"}\n"
        );
    }
}
