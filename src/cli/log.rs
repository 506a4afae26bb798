//! The agent's own log, in Fluentd's layout: `2024-03-01 09:15:00 +0000 [warn]: message key="value"`.

use std::fmt;
use std::io::Write as _;

use serde::Deserialize;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{self, Section};
use crate::engine::own_log;
use crate::event::{Entries, EventTime, encode};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    #[serde(alias = "fatal")]
    Error,
}

/// The `log_level` in `<system>`.
pub fn level_in(root: &Section) -> Result<Option<Level>, config::Error> {
    Ok(root.child("system").map(|system| system.value("log_level")).transpose()?.flatten())
}

/// Sends everything at `level` and above to standard output from now on.
pub fn start(level: Level) {
    let filter = match level {
        Level::Trace => LevelFilter::TRACE,
        Level::Debug => LevelFilter::DEBUG,
        Level::Info => LevelFilter::INFO,
        Level::Warn => LevelFilter::WARN,
        Level::Error => LevelFilter::ERROR,
    };
    // A closed or full output must not stop the agent.
    let print = Lines(|line: &str| _ = std::io::stdout().write_all(line.as_bytes()));
    tracing_subscriber::registry().with(filter).with(print).init();
}

/// Hands each event to a function, as one line.
struct Lines<F>(F);

impl<S: Subscriber, F: Fn(&str) + 'static> Layer<S> for Lines<F> {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut text = Text::default();
        event.record(&mut text);
        let time = jiff::ZonedDateTime::now().strftime("%Y-%m-%d %H:%M:%S %z").to_string();
        let (level, message) = (event.metadata().level().as_str().to_ascii_lowercase(), text.whole());
        own_log::offer(&level, || text.as_event());
        let mut line = format!("{time} [{level}]: ");
        // A file's name or a peer's tag must not be able to start a line of its own.
        for c in message.chars() {
            if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
        }
        line.push('\n');
        self.0(&line);
    }
}

#[derive(Default)]
struct Text {
    message: String,
    /// Each as it is printed, and as it was.
    fields: Vec<(&'static str, String, String)>,
}

impl Text {
    fn whole(&self) -> String {
        self.fields.iter().fold(self.message.clone(), |text, (name, printed, _)| format!("{text} {name}={printed}"))
    }

    /// As in Fluentd: the fields, and then the whole line as `message`.
    fn as_event(&self) -> Entries {
        let (mut entries, whole) = (Entries::default(), self.whole());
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

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.fields.push((name, format!("{value:?}"), format!("{value:?}"))),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            name => self.fields.push((name, format!("{value:?}"), value.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_in_fluentds_layout() {
        let (sender, lines) = std::sync::mpsc::channel();
        let subscriber =
            tracing_subscriber::registry().with(Lines(move |line: &str| sender.send(line.to_owned()).unwrap()));
        tracing::subscriber::with_default(subscriber, || {
            tracing::warn!(tag = "a\"b", count = 2, "cannot read {}", "x\ny")
        });
        let line = lines.try_recv().unwrap();
        let (time, rest) = line.split_once(" [").unwrap();
        assert!(jiff::Timestamp::strptime("%Y-%m-%d %H:%M:%S %z", time).is_ok(), "{time}");
        assert_eq!(rest, "warn]: cannot read x\\ny tag=\"a\\\"b\" count=2\n");
    }
}
