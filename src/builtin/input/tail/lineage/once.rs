//! For `--once`, which also reads rotated and compressed files under their own names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::builtin::input::tail::context::Context;
use crate::builtin::input::tail::lineage::copies::open_rotated;
use crate::builtin::input::tail::positions::position::{Position, Status};

/// Moves each saved position whose file has been renamed or compressed to the one of `paths` that now has its content.
pub fn follow_contents(saved: &mut BTreeMap<PathBuf, Vec<Position>>, paths: &[PathBuf], context: &Context) {
    let open = |path: &Path| open_rotated(path, context).ok().flatten();
    let mut strays = Vec::new();
    for (path, positions) in saved.iter_mut() {
        let opened = open(path);
        let is_in_place =
            |position: &Position| opened.as_ref().is_some_and(|opened| position.is_in(&*opened.file).unwrap_or(false));
        let has_left = |position: &mut Position| {
            position.status != Status::Earlier && !position.head.is_empty() && !is_in_place(position)
        };
        strays.extend(positions.extract_if(.., has_left).map(|position| (path.clone(), position)));
    }
    for path in paths {
        let is_known =
            saved.get(path).is_some_and(|positions| positions.iter().any(|position| !position.head.is_empty()));
        let Some(opened) = (!strays.is_empty() && !is_known).then(|| open(path)).flatten() else { continue };
        if let Some(place) = strays.iter().position(|(_, position)| position.is_in(&*opened.file).unwrap_or(false)) {
            let modified = Some(opened.stat.modified);
            let position = Position { inode: opened.stat.inode, modified, ..strays.remove(place).1.resumed() };
            saved.insert(path.clone(), vec![position]);
        }
    }
    // The rest are looked for as always, among rotated files that no pattern names.
    strays.into_iter().rev().for_each(|(path, position)| saved.entry(path).or_default().insert(0, position));
    saved.retain(|_, positions| !positions.is_empty());
}
