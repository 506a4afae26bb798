//! Sample lines through a pipeline that is built for `Purpose::Rehearsal`, and never started.

use std::path::Path;
use std::sync::Arc;

use super::Pipeline;
use crate::event::{Batch, EventTime, Guarantee, Receipt, Tag, Text};
use crate::metrics::Meter;
use crate::metrics::report::About;
use crate::pipeline::buffer::Buffer;
use crate::pipeline::watch;
use crate::plugin::{Emitter, Parsed, Parser, Pressure, Rehearsal, Setup, Sink};

/// Shows what a buffer would hold, and drops it.
pub struct Preview(pub Arc<Buffer>);

impl Sink for Preview {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        self.0.preview(batch, pressure);
    }
}

/// Takes each line as one message to the source's parser, or as JSON if it has none.
pub struct StandIn {
    parser: Box<dyn Parser>,
    tag: Option<String>,
    emitter: Emitter,
}

impl StandIn {
    pub fn build(setup: &Setup<'_>, kind: &str) -> Option<Box<dyn Rehearsal>> {
        let mut section = setup.section.clone();
        let default = Some(if kind == "syslog" { "syslog" } else { "json" });
        let parser = setup.parser(default).or_else(|_| {
            section.children.clear();
            Setup { section: &section, host: setup.host }.parser(default)
        });
        let tag = setup.section.get("tag").map(str::to_owned);
        Some(Box::new(Self { parser: parser.ok()?, tag, emitter: setup.emitter().ok()? }))
    }
}

impl Rehearsal for StandIn {
    fn tag(&self) -> Option<String> {
        self.tag.clone()
    }

    fn run(&mut self, sample: &[u8], tag: Tag, announce: &mut dyn FnMut(&[u8])) -> Result<(), &'static str> {
        self.parser.can_parse().then_some(()).ok_or("the source's parser is not ready")?;
        for line in sample.strip_prefix("\u{feff}".as_bytes()).unwrap_or(sample).split_inclusive(|&byte| byte == b'\n')
        {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let (text, mut out) =
                (Text::new(line.strip_suffix(b"\r").unwrap_or(line)), Parsed::new(tag.clone(), EventTime::now()));
            announce(text.bytes());
            if let Err(error) = self.parser.parse(text, &mut out) {
                out.unmatched(text, &error, false);
            }
            out.emit(&*self.emitter, Receipt::issue(Guarantee::Buffered).0, &mut Pressure::default());
        }
        Ok(())
    }
}

/// A source that is ready for sample lines.
pub struct Candidate {
    pub about: About,
    pub meter: Arc<Meter>,
    pub rehearsal: Box<dyn Rehearsal>,
}

impl Pipeline {
    /// One for each source, in their order. `sample` is the file that the lines come from, if they do.
    pub async fn begin_rehearsal(&mut self, sample: Option<&Path>) -> Vec<Candidate> {
        watch::begin_rehearsal();
        self.start_services().await;
        let candidates = self.sources.iter_mut().filter_map(|source| {
            let rehearsal = source.input.rehearsal(sample).or(source.stand_in.take())?;
            Some(Candidate { about: source.meter.about.lock().clone(), meter: source.meter.clone(), rehearsal })
        });
        candidates.collect()
    }
}
