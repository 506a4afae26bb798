//! How far a source has got with each of its files.

use std::collections::HashMap;
use std::path::Path;

use crate::builtin::input::tail::context::Context;
use crate::builtin::input::tail::lineage::generation::Role;
use crate::builtin::input::tail::reading::stream::Stream;
use crate::metrics::report::FileReport;

#[derive(Clone, Default)]
pub struct Progress {
    pub files: Vec<FileReport>,
    pub troubles: Vec<String>,
    pub is_behind: bool,
}

impl Progress {
    pub fn of<'a>(streams: impl Iterator<Item = &'a Stream>, context: &Context) -> Self {
        let (mut files, mut is_behind) = (HashMap::<&Path, FileReport>::new(), false);
        for stream in streams {
            let path = &stream.lineage.path;
            files.insert(path, of_stream(stream, context));
            let is_read = stream.lineage.generations.iter().all(|generation| generation.is_finished);
            is_behind |= !is_read && !context.unreadable.contains_key(path);
        }
        for (path, error) in &context.unreadable {
            files.entry(path).or_default().error = Some(error.clone());
        }
        for (path, &bytes) in &context.lost {
            files.entry(path).or_default().lost_bytes = bytes;
        }
        let named = |(path, file): (&Path, FileReport)| FileReport { path: path.display().to_string(), ..file };
        let mut files = Vec::from_iter(files.into_iter().map(named));
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Self { files, troubles: Vec::new(), is_behind }
    }
}

/// A stream that waits does not look at its files, so their lengths are taken afresh.
fn of_stream(stream: &Stream, context: &Context) -> FileReport {
    let mut report = FileReport::default();
    for generation in &stream.lineage.generations {
        let stat = generation.file().map_or_else(|| context.disk.stat(&generation.location), |file| file.stat());
        let stat = stat.ok().filter(|stat| stat.inode == generation.id.inode);
        // The size of a compressed file says only that there is more.
        let is_telling = generation.role != Role::Sealed || !generation.is_finished;
        let length = stat.as_ref().filter(|_| is_telling).map_or(0, |stat| stat.length).max(generation.length);
        let length = if generation.is_padded && generation.is_at_end { generation.examined } else { length };
        report.lag_bytes += length.saturating_sub(generation.settled.offset);
        report.rotated_files += u64::from(generation.role != Role::Current);
        if generation.file().is_some_and(|file| file.is_cut_short()) {
            report.error = Some(format!("the rest of {} is damaged", generation.location.display()));
        }
        report.unread_bytes += length.saturating_sub(generation.read.offset);
        report.deleted_bytes += stat.filter(|stat| stat.links == 0).map_or(0, |stat| stat.length);
        (report.inode, report.position) = (generation.id.inode, generation.settled.offset);
    }
    report
}
