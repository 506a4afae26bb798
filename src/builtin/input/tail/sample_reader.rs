//! Runs sample lines through a source as if they had been read from one of its files.

use std::path::{Path, PathBuf};

use super::env::TailEnv;
use super::framing::{EncodedLines, PartialRecord};
use super::reading::{Batcher, Origin};
use super::tailer::Tailer;
use crate::event::{Batch, EventTime, Guarantee, Receipt, Tag};
use crate::plugin::{Clock, Parsed, Pressure, SampleReader};
use crate::text::Encoding;

pub struct TailSampleReader {
    env: TailEnv,
    batcher: Batcher,
    /// The sample's file if the source follows it, and otherwise the first file that it does follow.
    file: Option<PathBuf>,
    patterns: Vec<String>,
}

impl TailSampleReader {
    pub fn new(Tailer { env, scanner, scheduler, .. }: Tailer, sample: Option<&Path>) -> Self {
        let mut followed = scanner.patterns.at(EventTime::now()).scan(&*env.disk).paths;
        followed.sort_by_key(|path| !path.exists());
        let real = |path: &Path| path.canonicalize().ok();
        let own = followed.iter().find(|path| sample.is_some() && real(path) == sample.and_then(real));
        let patterns = scanner.patterns.patterns.clone();
        Self { file: own.or(followed.first()).cloned(), patterns, env, batcher: scheduler.batcher }
    }

    fn send(&self, mut parsed: Parsed, origin: &Origin) {
        let receipt = Receipt::issue(Guarantee::Durable).0;
        self.batcher.dead_letters.keep(&mut parsed.bad_input, (&parsed.tag, None), &receipt, &mut Pressure::default());
        receipt.settle();
        for (tag, entries) in parsed.into_parts() {
            let entries = origin.with_path(entries);
            let _ = self.batcher.emitter.emit(Batch { tag, entries, receipt: Receipt::issue(Guarantee::Durable).0 });
        }
    }
}

impl SampleReader for TailSampleReader {
    fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    fn patterns(&self) -> &[String] {
        &self.patterns
    }

    fn set_file(&mut self, file: PathBuf) {
        self.file = Some(file);
    }

    fn tag(&self) -> Option<String> {
        Some(self.env.tag_for(&self.file().unwrap_or(Path::new("sample")).to_string_lossy()).to_string())
    }

    fn run(
        &mut self,
        sample: &[u8],
        tag: Tag,
        clock: Clock,
        announce: &mut dyn FnMut(&[u8]),
    ) -> Result<(), &'static str> {
        self.batcher.framer.is_ready().then_some(()).ok_or("the source's parser is not ready")?;
        let path = self.file.clone().unwrap_or("sample".into());
        let encoding = Encoding::marked(sample).unwrap_or(self.env.encoding);
        let origin = Origin::new(&path, &self.env);
        let mut partial = PartialRecord::default();
        let mut rest = &sample[encoding.bom_length(sample)..];
        while !rest.is_empty() {
            let (bytes, after) = rest.split_at(encoding.line_ends(rest).next().unwrap_or(rest.len()));
            rest = after;
            announce(encoding.decode(bytes).as_deref().map_or(bytes, str::as_bytes));
            let mut out = Parsed::new(tag.clone(), clock.now());
            self.batcher.framer.parse_lines(EncodedLines { bytes, encoding, path: &path }, &mut partial, &mut out);
            if rest.is_empty() {
                self.batcher.framer.flush(&mut partial, &mut out);
            }
            self.send(out, &origin);
        }
        Ok(())
    }
}
