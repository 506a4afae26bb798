//! The two plugins that only a private agent has, and its connection to `shadow`. `script` has the same for Fluentd.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::protocol::{Captured, Message};
use crate::config;
use crate::event::{Batch, Entries, EventTime, Tag};
use crate::plugin::helpers::printing;
use crate::plugin::{
    Destination, Filter, Filtered, Flat, Formatter, Inject, Plugin, Pressure, RouteProbe, Setup, Sink,
};

/// It reaches the plugins through `Setup::shared`.
#[derive(Default)]
pub struct Channel(pub Mutex<Option<UnixStream>>);

impl Channel {
    /// Blocks while `shadow` is behind, which is the backpressure on this agent. A failure is ignored, since the agent
    /// ends when the socket is closed.
    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        let mut bytes = Vec::new();
        messages.into_iter().for_each(|message| message.write(&mut bytes));
        self.0.lock().iter_mut().for_each(|socket| _ = socket.write_all(&bytes));
    }
}

/// How exact the other agent's times are. It reaches the plugins through `Setup::shared`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Precision {
    #[default]
    Nanoseconds,
    Seconds,
}

impl Precision {
    fn of(setup: &Setup<'_>) -> Self {
        *setup.shared("", Arc::<Self>::default)
    }

    /// Gives a time that was read from the clock the same value in both agents, and drops what the other cannot have.
    fn fix_times(self, entries: &Entries, reading_time: i64, out: &mut Entries) {
        for event in entries.iter() {
            let nanos = event.time.nanos();
            let seconds = if nanos == EventTime::CLOCK_MARK { reading_time } else { event.time.seconds() };
            let time = EventTime::new(seconds, if self == Self::Seconds { 0 } else { nanos });
            out.push(time, |record| record.extend_from_slice(event.record.raw().bytes()));
        }
    }
}

/// Stands before each plugin that may copy the time into the record.
#[derive(Deserialize, JsonSchema)]
pub struct Clock {
    reading_time: i64,
    #[serde(skip)]
    precision: Precision,
}

impl Plugin for Clock {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "tailfwd_clock";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Self { precision: Precision::of(setup), ..self }))
    }
}

impl Filter for Clock {
    fn filter(&mut self, _: &Tag, entries: &Entries, out: &mut Filtered) {
        self.precision.fix_times(entries, self.reading_time, &mut out.entries);
    }
}

/// Takes the place of an output, and reports what that would get.
#[derive(Deserialize, JsonSchema)]
pub struct Capture {
    number: usize,
    reading_time: i64,
    /// Without it, the output has no formatter.
    default_format: Option<String>,
}

impl Plugin for Capture {
    type Kind = Destination;
    const NAME: &'static str = "tailfwd_capture";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let formatter = self.default_format.as_deref().map(|default| match default {
            "stdout" => printing::for_stdout(setup),
            _ => setup.formatter(Some(default)),
        });
        Ok(Destination::Direct(Arc::new(Capturing {
            formatter: Mutex::new(formatter.transpose()?),
            inject: Inject::read(setup.section())?.map(Mutex::new),
            channel: setup.shared("", Arc::default),
            precision: Precision::of(setup),
            params: self,
        })))
    }
}

struct Capturing {
    params: Capture,
    inject: Option<Mutex<Inject>>,
    formatter: Mutex<Option<Box<dyn Formatter>>>,
    channel: Arc<Channel>,
    precision: Precision,
}

impl Sink for Capturing {
    fn take(&self, Batch { tag, entries: original, receipt }: Batch, _: &mut Pressure) {
        let mut entries = Entries::default();
        self.precision.fix_times(&original, self.params.reading_time, &mut entries);
        if let Some(inject) = &self.inject {
            entries = inject.lock().apply(&tag, &entries);
        }
        let mut formatter = self.formatter.lock();
        formatter.iter_mut().for_each(|formatter| formatter.begin_batch_of(&tag, &entries));
        self.channel.send(entries.iter().map(|event| {
            let mut text = Vec::new();
            let formatted = formatter.as_mut().map_or(Ok(()), |formatter| formatter.format(&tag, event, &mut text));
            Message::Event(Captured {
                output: self.params.number,
                time: event.time,
                tag: tag.as_bytes().into(),
                record: event.record.raw().bytes().into(),
                text: formatted.ok().map(|()| text),
            })
        }));
        receipt.settle();
    }

    fn probe(&self, _: &Tag, _: &mut RouteProbe) {}
}
