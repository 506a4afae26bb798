//! Reports how far a source has read and delivered each of its files.

use std::collections::HashMap;
use std::path::Path;

use super::batcher::Batcher;
use super::stream::Stream;
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::lineage::GenerationState;
use crate::builtin::input::tail::problems::Problems;
use crate::disk::Disk;
use crate::metrics::report::{FileReport, HeldRecordReport, span};

#[derive(Clone, Default)]
pub struct SourceProgress {
    pub files: Vec<FileReport>,
    pub held_records: Vec<HeldRecordReport>,
    pub troubles: Vec<String>,
    pub is_behind: bool,
}

impl SourceProgress {
    pub fn of<'a>(streams: impl Iterator<Item = &'a Stream>, disk: &dyn Disk, problems: &Problems) -> Self {
        let mut files = HashMap::<&Path, FileReport>::new();
        let mut is_behind = false;
        for stream in streams {
            let path = &stream.lineage.path;
            files.insert(path, of_stream(stream, disk));
            let is_read = stream.lineage.generations.iter().all(|generation| generation.is_finished);
            is_behind |= !is_read && !problems.unreadable.contains_key(path);
        }
        for (path, error) in &problems.unreadable {
            files.entry(path).or_default().error = Some(error.clone());
        }
        for (path, &bytes) in &problems.lost {
            files.entry(path).or_default().lost_bytes = bytes;
        }
        let named = |(path, file): (&Path, FileReport)| FileReport { path: path.display().to_string(), ..file };
        let mut files = Vec::from_iter(files.into_iter().map(named));
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Self { files, is_behind, ..Self::default() }
    }

    pub fn add_held_records(&mut self, stream: &Stream, batcher: &Batcher, env: &TailEnv) {
        let partials = stream.lineage.generations.iter().map(|generation| &generation.partial);
        for partial in partials.filter(|partial| !partial.is_empty()) {
            let idle = env.now.uptime.saturating_sub(partial.extended_at);
            let until = match env.params.multiline_flush_interval {
                _ if !batcher.framer.is_partial_parsable() => "a further line makes it match the format".into(),
                Some(interval) => {
                    let left = span(interval.0.saturating_sub(idle).as_secs_f64().ceil() as u64);
                    format!("the next record starts or multiline_flush_interval ends in {left}")
                }
                None => "the next record starts, since multiline_flush_interval is not set".into(),
            };
            self.held_records.push(HeldRecordReport {
                origin: stream.lineage.path.display().to_string(),
                lines: partial.line_count() as u64,
                bytes: partial.length() as u64,
                idle_seconds: idle.as_secs(),
                until,
            });
        }
    }
}

/// A blocked stream does not check its files, so their lengths are read from the disk here.
fn of_stream(stream: &Stream, disk: &dyn Disk) -> FileReport {
    let mut report = FileReport::default();
    for generation in &stream.lineage.generations {
        let stat = generation.file().map_or_else(|| disk.stat(&generation.location), |file| file.stat());
        let stat = stat.ok().filter(|stat| stat.inode == generation.id.inode);
        // The size of a compressed file is not the length of its text, so it only counts while text is left to read.
        let has_text_length = generation.state != GenerationState::Archived || !generation.is_finished;
        let length = stat.as_ref().filter(|_| has_text_length).map_or(0, |stat| stat.length).max(generation.length);
        let length = if generation.is_padded && generation.is_at_end { generation.examined } else { length };
        report.lag_bytes += length.saturating_sub(generation.settled.offset);
        report.rotated_files += u64::from(!generation.is_current());
        if generation.file().is_some_and(|file| file.is_cut_short()) {
            report.error = Some(format!("the rest of {} is damaged", generation.location.display()));
        }
        report.unread_bytes += length.saturating_sub(generation.read.offset);
        report.deleted_bytes += stat.filter(|stat| stat.links == 0).map_or(0, |stat| stat.length);
        report.inode = generation.id.inode;
        report.position = generation.settled.offset;
    }
    report
}
