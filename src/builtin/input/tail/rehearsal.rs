//! Sample lines, taken as if they stood in one of a source's files.

use std::path::{Path, PathBuf};

use super::framing::records::Held;
use super::reading::stream::with_default;
use super::tailer::Tailer;
use crate::event::{Batch, EventTime, Guarantee, Raw, Receipt, Tag, encode};
use crate::plugin::{Parsed, Rehearsal};
use crate::text::Encoding;

pub struct Sampler {
    tailer: Tailer,
    /// The sample if the source follows it, and else the first file that it does follow.
    file: Option<PathBuf>,
}

impl Sampler {
    pub fn new(tailer: Tailer, sample: Option<&Path>) -> Self {
        let mut followed = tailer.paths.at(EventTime::now()).scan(&*tailer.context.disk).paths;
        followed.sort_by_key(|path| !path.exists());
        let real = |path: &Path| path.canonicalize().ok();
        let own = followed.iter().find(|path| sample.is_some() && real(path) == sample.and_then(real));
        Self { file: own.or(followed.first()).cloned(), tailer }
    }

    fn send(&self, parsed: Parsed, path: &str) {
        for (tag, mut entries) in parsed.into_parts() {
            if let Some(key) = &self.tailer.context.settings.path_key {
                entries =
                    with_default(&entries, Raw::new(&encode::encoded_str(key)), Raw::new(&encode::encoded_str(path)));
            }
            let _ =
                self.tailer.outlet.emitter.emit(Batch { tag, entries, receipt: Receipt::issue(Guarantee::Durable).0 });
        }
    }
}

impl Rehearsal for Sampler {
    fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    fn tag(&self) -> Option<String> {
        Some(
            self.tailer
                .context
                .settings
                .tag_for(&self.file().unwrap_or(Path::new("sample")).to_string_lossy())
                .to_string(),
        )
    }

    fn run(&mut self, sample: &[u8], tag: Tag, announce: &mut dyn FnMut(&[u8])) -> Result<(), &'static str> {
        self.tailer.outlet.records.is_ready().then_some(()).ok_or("the source's parser is not ready")?;
        let (settings, path) = (&self.tailer.context.settings, self.file.clone().unwrap_or("sample".into()));
        let (encoding, name) = (Encoding::marked(sample).unwrap_or(settings.encoding), path.to_string_lossy());
        let mut held = Held::default();
        let mut rest = &sample[encoding.bom_length(sample)..];
        while !rest.is_empty() {
            let (line, mut out);
            (line, rest) = rest.split_at(encoding.line_ends(rest).next().unwrap_or(rest.len()));
            announce(encoding.decode(line).as_deref().map_or(line, str::as_bytes));
            out = Parsed::new(tag.clone(), EventTime::now());
            self.tailer.outlet.records.take(line, encoding, &path, &mut held, &mut out);
            if rest.is_empty() {
                self.tailer.outlet.records.flush(&mut held, &mut out);
            }
            self.send(out, &name);
        }
        Ok(())
    }
}
