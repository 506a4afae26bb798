//! Runs the sample lines of `tailfwd try` through a pipeline that is built for `Purpose::Preview` and never started.

use std::path::Path;
use std::sync::Arc;

use super::Pipeline;
use crate::event::{Batch, Guarantee, Receipt, Tag};
use crate::metrics::Meter;
use crate::metrics::report::About;
use crate::pipeline::buffer::Buffer;
use crate::pipeline::watch::{Step, Watchers};
use crate::plugin::{
    Clock, DeadLetters, Emitter, Parsed, Parser, Pressure, SampleReader, Setup, Sink, sample_messages,
};

/// Shows what a buffer would hold, and drops it.
pub struct Preview(pub Arc<Buffer>, pub Arc<Watchers>);

impl Sink for Preview {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let tag = batch.tag.clone();
        let is_formatted = self.0.settings().is_formatted;
        for piece in self.0.preview(batch, pressure) {
            self.1.show(pressure.sender(), &tag, Step::Chunked { bytes: &piece.bytes, is_formatted });
        }
    }
}

/// Gives each line to the source's parser as one message. Lines are JSON if the source has no parser.
pub struct LineByLine {
    parser: Box<dyn Parser>,
    tag: Option<String>,
    emitter: Emitter,
    dead_letters: DeadLetters,
}

impl LineByLine {
    pub fn build(setup: &Setup<'_>) -> Option<Box<dyn SampleReader>> {
        let mut section = setup.section().raw.clone();
        let default = Some("json");
        let parser = setup.parser(default).or_else(|_| {
            section.children.clear();
            setup.with_section(&section).parser(default)
        });
        let tag = setup.section().get("tag").map(str::to_owned);
        Some(Box::new(Self {
            parser: parser.ok()?,
            tag,
            emitter: setup.emitter().ok()?,
            dead_letters: setup.dead_letters(),
        }))
    }
}

impl SampleReader for LineByLine {
    fn tag(&self) -> Option<String> {
        self.tag.clone()
    }

    fn run(
        &mut self,
        sample: &[u8],
        tag: Tag,
        clock: Clock,
        announce: &mut dyn FnMut(&[u8]),
    ) -> Result<(), &'static str> {
        self.parser.is_ready_or_panics().then_some(()).ok_or("the source's parser is not ready")?;
        for text in sample_messages(sample) {
            let mut out = Parsed::new(tag.clone(), clock.now());
            announce(text.bytes());
            if let Err(error) = self.parser.parse(text, &mut out) {
                out.unmatched(text, &error, false);
            }
            let receipt = Receipt::issue(Guarantee::Buffered).0;
            self.dead_letters.keep(&mut out.bad_input, (&tag, None), &receipt, &mut Pressure::default());
            out.emit(&*self.emitter, receipt, &mut Pressure::default());
        }
        Ok(())
    }
}

/// A source that is ready for sample lines.
pub struct Candidate {
    pub about: About,
    pub meter: Arc<Meter>,
    pub reads_files: bool,
    pub reader: Box<dyn SampleReader>,
}

impl Pipeline {
    /// Returns one candidate for each source, in their order. `sample` is the file that the lines come from, if any.
    pub async fn begin_preview(&mut self, sample: Option<&Path>) -> Vec<Candidate> {
        self.start_services().await;
        let candidates = self.sources.iter_mut().filter_map(|source| {
            let reader = source.input.sample_reader(sample).or(source.sample_reader.take())?;
            let about = source.meter.about.lock().clone();
            let reads_files = self.plugins.get(&about.place).is_some_and(|facts| facts.description.reads_files);
            Some(Candidate { about, meter: source.meter.clone(), reads_files, reader })
        });
        candidates.collect()
    }

    /// Makes the plugins emit the events that they hold, as at a shutdown.
    pub async fn end_preview(&self) {
        self.release_held().await;
        for service in &self.services {
            service.finish().await;
        }
        self.release_held().await;
    }
}
