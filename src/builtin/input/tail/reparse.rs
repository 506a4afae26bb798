//! Runs lines that did not parse through the source again, as if they had just been read from their files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use indexmap::IndexMap;

use super::env::TailEnv;
use super::framing::{EncodedLines, PartialRecord};
use super::reading::{Batcher, Origin};
use crate::event::{Entries, Guarantee, Receipt};
use crate::plugin::{Parsed, Pressure, kept_field};
use crate::text::Encoding;

/// The lines of one file.
struct Log {
    origin: Origin,
    /// A corrected parser may join lines that were kept one by one.
    partial: PartialRecord,
    parsed: Parsed,
}

/// See `Reparser::reparse`. Each run of `lines` gives one batch for each file.
pub fn reparse(
    lines: &[Entries],
    receipt: Receipt,
    batcher: &mut Batcher,
    env: &TailEnv,
) -> Result<Pressure, &'static str> {
    batcher.framer.is_ready().then_some(()).ok_or("the source's parser is not ready")?;
    let mut logs = IndexMap::<&Path, Log>::new();
    let mut pressure = Pressure::default();
    for (index, run) in lines.iter().enumerate() {
        for line in run.iter() {
            let path = Path::new(OsStr::from_bytes(kept_field(line, "path")));
            let log = logs.entry(path).or_insert_with(|| {
                let origin = Origin::new(path, env);
                Log { parsed: Parsed::new(origin.tag.clone(), line.time), origin, partial: PartialRecord::default() }
            });
            log.parsed.now = line.time;
            // The text is decoded already. With both line ends, a CR that it ends in stays.
            let text = kept_field(line, "message");
            let bytes = [text, if text.ends_with(b"\r") { b"\r\n" } else { b"\n" }].concat();
            let line = EncodedLines { bytes: &bytes, encoding: Encoding::UTF_8, path };
            batcher.framer.parse_lines(line, &mut log.partial, &mut log.parsed);
        }
        for Log { origin, partial, parsed } in logs.values_mut() {
            if index + 1 == lines.len() {
                batcher.framer.flush(partial, parsed);
            }
            let parsed = std::mem::replace(parsed, Parsed::new(origin.tag.clone(), parsed.now));
            // For a filter that joins lines, each file is a stream of its own, and not the one that is being read.
            let stream = Receipt::issue_for(Some(!origin.id), Guarantee::Buffered).0;
            let receipt = Receipt::join(vec![receipt.split(), stream]);
            origin.send(parsed, (&batcher.emitter, &batcher.dead_letters), receipt, &mut pressure);
        }
    }
    receipt.settle();
    Ok(pressure)
}
