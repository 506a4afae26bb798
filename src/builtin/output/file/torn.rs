//! Repairs a torn write: a file that a crash left with a part of a chunk that was only in memory.
//!
//! Such a chunk is lost with its resume point, so its write cannot be finished. The part in the file must not damage
//! later writes: half a compressed member makes the rest of an archive unreadable, and half a line joins the next. So
//! the output itself records each such write, and a start cuts off an unfinished member or line that lies within it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};

use super::write_start::WriteStart;
use crate::event::{Compression, decode};
use crate::plugin::StoredState;

/// It is stored, so a field may be added but not changed.
#[derive(Deserialize, Serialize)]
pub struct LastWrite {
    pub begun: WriteStart,
    /// A whole write has at least this many bytes.
    pub length: u64,
    pub gzip: bool,
    #[serde(default)]
    pub zstd: bool,
}

pub fn repair(state: &StoredState) -> io::Result<()> {
    let last = state.load()?.and_then(|bytes| decode::deserialize::<LastWrite>(&bytes).ok());
    let Some(LastWrite { begun, length, gzip, zstd }) = last else { return Ok(()) };
    let compression = gzip.then_some(Compression::Gzip).or(zstd.then_some(Compression::Zstd));
    let Some((path, file)) = begun.reopen()? else { return Ok(()) };
    let metadata = file.metadata()?;
    let min_end = begun.offset.saturating_add(length);
    if metadata.len() <= begun.offset || (compression.is_none() && metadata.len() >= min_end) {
        return Ok(());
    }
    let mut reader = BufReader::new(&file);
    reader.seek(SeekFrom::Start(begun.offset))?;
    let valid_end = match compression {
        Some(compression) => torn_member(&mut reader, compression, min_end)?,
        None => torn_line(&mut reader, begun.offset)?,
    };
    let Some(valid_end) = valid_end else { return Ok(()) };
    file.set_len(valid_end)?;
    tracing::warn!(file = %path.display(), bytes = metadata.len() - valid_end, "cut off the end of a write that a crash had interrupted");
    file.sync_data()
}

/// Returns the offset of an unfinished member at the end of the file. Other damage is left in place, since data from
/// another process may follow it.
fn torn_member(reader: &mut BufReader<&File>, compression: Compression, min_end: u64) -> io::Result<Option<u64>> {
    loop {
        let start = reader.stream_position()?;
        if start >= min_end || reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        if let Err(error) = io::copy(&mut compression.member_reader(&mut *reader), &mut io::sink()) {
            return Ok((error.kind() == ErrorKind::UnexpectedEof).then_some(start));
        }
    }
}

fn torn_line(reader: &mut dyn Read, offset: u64) -> io::Result<Option<u64>> {
    let mut written = Vec::new();
    reader.read_to_end(&mut written)?;
    let whole_lines = memchr::memrchr(b'\n', &written).map_or(0, |end| end + 1);
    Ok((whole_lines < written.len()).then_some(offset + whole_lines as u64))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use flate2::read::MultiGzDecoder;

    use super::*;
    use crate::testing::{Rig, chunk};

    #[tokio::test]
    async fn what_follows_a_write_that_was_cut_anywhere_can_be_read() {
        for (compress, name) in [("text", "a.log"), ("gzip", "a.log.gz"), ("zstd", "a.log.zstd")] {
            for cut in 0..40 {
                let rig = Rig::new();
                let (body, path) = (
                    format!("@type file\npath {{DIR}}/a\nappend true\ncompress {compress}\n<buffer []>\n</buffer>"),
                    rig.folder.path().join(name),
                );
                let crashed = rig.writer(&body);
                crashed.write(&chunk(b"before\n", 1)).await.unwrap();
                let start = fs::metadata(&path).unwrap().len();
                crashed.write(&chunk(b"one\ntwo\n", 2)).await.unwrap();
                let end = fs::metadata(&path).unwrap().len();
                File::options().write(true).open(&path).unwrap().set_len(end.min(start + cut)).unwrap();

                let restarted = rig.writer(&body);
                restarted.start().await.unwrap();
                restarted.write(&chunk(b"after\n", 1)).await.unwrap();
                let file = File::open(&path).unwrap();
                let (text, kept) = match compress {
                    "gzip" => (io::read_to_string(MultiGzDecoder::new(file)), if start + cut < end { 0 } else { 8 }),
                    "zstd" => {
                        (io::read_to_string(zstd::Decoder::new(file).unwrap()), if start + cut < end { 0 } else { 8 })
                    }
                    _ => (io::read_to_string(file), cut.min(8) as usize / 4 * 4),
                };
                assert_eq!(
                    text.unwrap(),
                    format!("before\n{}after\n", &"one\ntwo\n"[..kept]),
                    "{compress} cut at {cut}"
                );
            }
        }
    }

    #[tokio::test]
    async fn a_torn_write_is_cut_off_in_a_file_that_was_rotated_since() {
        let (rig, body) = (Rig::new(), "@type file\npath {DIR}/a\nappend true\n<buffer []>\n</buffer>");
        let (path, rotated) = (rig.dir().join("a.log"), rig.dir().join("a.log.1"));
        rig.writer(body).write(&chunk(b"one\ntwo\n", 2)).await.unwrap();
        File::options().write(true).open(&path).unwrap().set_len(6).unwrap();
        fs::rename(&path, &rotated).unwrap();
        rig.writer(body).start().await.unwrap();
        assert_eq!(fs::read(&rotated).unwrap(), b"one\n");
    }
}
