//! Matches saved positions to files for `--once`, which also reads rotated and compressed files under their own names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::copies::open_rotated;
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::positions::{Position, PositionStatus};

/// Moves each saved position whose file has been renamed or compressed to the one of `paths` that now has its content.
pub fn follow_contents(saved: &mut BTreeMap<PathBuf, Vec<Position>>, paths: &[PathBuf], env: &TailEnv) {
    let open = |path: &Path| open_rotated(path, env).ok()?.ok();
    let mut moved = Vec::new();
    for (path, positions) in saved.iter_mut() {
        let opened = open(path);
        let is_in_place =
            |position: &Position| opened.as_ref().is_some_and(|opened| position.is_in(&*opened.file).unwrap_or(false));
        let has_moved_away = |position: &mut Position| {
            position.status != PositionStatus::Earlier && !position.head.is_empty() && !is_in_place(position)
        };
        moved.extend(positions.extract_if(.., has_moved_away).map(|position| (path.clone(), position)));
    }
    for path in paths {
        let is_known =
            saved.get(path).is_some_and(|positions| positions.iter().any(|position| !position.head.is_empty()));
        let Some(opened) = (!moved.is_empty() && !is_known).then(|| open(path)).flatten() else { continue };
        if let Some(place) = moved.iter().position(|(_, position)| position.is_in(&*opened.file).unwrap_or(false)) {
            let modified = Some(opened.stat.modified);
            let position = Position { inode: opened.stat.inode, modified, ..moved.remove(place).1.resumed() };
            saved.insert(path.clone(), vec![position]);
        }
    }
    // The remaining files are searched for in the usual way, among the rotated files that no pattern matches.
    moved.into_iter().rev().for_each(|(path, position)| saved.entry(path).or_default().insert(0, position));
    saved.retain(|_, positions| !positions.is_empty());
}
