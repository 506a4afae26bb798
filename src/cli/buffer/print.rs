//! `tailfwd buffer ls` and `cat`.

use std::io::{self, BufRead, Write};

use serde_json::json;

use crate::cli::console::Failure;
use crate::cli::log::{printable, printable_json};
use crate::event::{escape_controls, json};
use crate::pipeline::buffer::{ChunkFile, REASON_KEY};
use crate::pipeline::dead_letters::{Group, OutputNames};
use crate::plugin::Chunk;

pub fn list(files: &[ChunkFile], outputs: &OutputNames, as_json: bool, out: &mut dyn Write) -> io::Result<()> {
    let tag = |file: &ChunkFile| file.info().key.tag.as_deref().unwrap_or("-").escape_debug().to_string();
    let width = files.iter().map(|file| tag(file).len()).fold(3, usize::max).min(60);
    if !as_json {
        writeln!(out, "{:20}  {:6}  {:>8}  {:>10}  {:width$}  PATH", "CREATED", "STATE", "EVENTS", "BYTES", "TAG")?;
    }
    for file in files {
        let info = file.info();
        let path = file.path().display().to_string();
        let created = jiff::Timestamp::try_from(info.id.created()).map_or("-".into(), |time| format!("{time:.0}"));
        let state = match (&info.reason, info.is_queued) {
            (Some(_), _) => "aside",
            (None, true) => "queued",
            (None, false) => "staged",
        };
        let events = if info.count == 0 && !info.is_formatted {
            file.read().map_or(0, |chunk| count_events(&chunk).0)
        } else {
            info.count
        };
        let reason = info.reason.clone().or_else(|| info.key.text(REASON_KEY));
        let group = Group::of(info, outputs);
        let origin = group.as_ref().map(|group| &group.origin).filter(|origin| !origin.is_empty());
        if as_json {
            let row = json!({
                "path": path, "created": created, "state": state, "events": events, "bytes": info.length,
                "tag": info.key.tag.as_deref(), "formatted": info.is_formatted, "reason": reason, "origin": origin,
                "kind": group.as_ref().map(|group| group.reason),
            });
            writeln!(out, "{}", printable_json(&row.to_string()))?;
        } else {
            let origin = origin.map(|origin| format!("; from {}", origin.escape_debug())).unwrap_or_default();
            let reason = reason.map(|reason| format!("  ({}{origin})", reason.escape_debug())).unwrap_or_default();
            writeln!(
                out,
                "{created:20}  {state:6}  {events:8}  {:10}  {:width$}  {}{reason}",
                info.length,
                tag(file),
                printable(&path)
            )?;
        }
    }
    Ok(())
}

/// The number of valid entries, and the error that follows them, if any.
pub fn count_events(chunk: &Chunk) -> (usize, io::Result<()>) {
    let mut count = 0;
    let ending = chunk.entries().try_for_each(|entries| entries.map(|entries| count += entries.count()));
    (count, ending)
}

/// A chunk that is damaged, or was delivered meanwhile, does not prevent the others from being printed.
pub fn print_all(files: &[ChunkFile], is_raw: bool, out: &mut dyn Write) -> Result<(), Failure> {
    let mut failures = Vec::new();
    for file in files {
        match print(file, is_raw, out) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(error.into()),
            Err(error) => failures.push(format!("{}: {error}", file.path().display())),
            Ok(()) => {}
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

fn print(file: &ChunkFile, is_raw: bool, out: &mut dyn Write) -> io::Result<()> {
    let chunk = file.read()?;
    let mut write = |lines: &[u8]| {
        if is_raw {
            return out.write_all(lines);
        }
        let mut escaped = Vec::new();
        escape_controls(lines, &mut escaped);
        out.write_all(&escaped)
    };
    if file.info().is_formatted {
        let mut reader = io::BufReader::new(chunk.reader());
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 {
            write(&line)?;
            line.clear();
        }
        return Ok(());
    }
    let tag = json!(chunk.key.tag.as_deref());
    for entries in chunk.entries() {
        let mut lines = Vec::new();
        for event in entries?.iter() {
            let seconds = event.time.seconds();
            let nanos = event.time.nanos();
            write!(lines, r#"{{"tag":{tag},"time":{seconds}.{nanos:09},"record":"#)?;
            json::write(event.record.raw(), &mut lines);
            lines.extend_from_slice(b"}\n");
        }
        write(&lines)?;
    }
    Ok(())
}
