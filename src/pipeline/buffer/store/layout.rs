//! The names of chunk files, which are Fluentd's: a prefix, `b` (staged) or `q` (queued), the id, and a suffix.

use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::info::ChunkInfo;
use crate::disk::{Disk, Kind, folder_of};
use crate::event::Raw;
use crate::plugin::ChunkId;
use crate::ruby;

const LONGEST_KEY: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// It is stored in the state folder's manifest, so a field may be added but not changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Layout {
    pub folder: PathBuf,
    prefix: String,
    suffix: String,
    pub style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    /// `PREFIX.bID.SUFFIX`, with the keys in a `.meta` file.
    WithMeta,
    /// `PREFIX.KEY.bID.buf`, of the `file_single` buffer.
    Single,
    /// `PREFIX.KEY.bID.SUFFIX` with an id of 16 digits, of Fluentd 0.12. Only ever read.
    Old,
}

/// What a chunk's file name says.
#[derive(Debug, PartialEq, Eq)]
pub struct ChunkName {
    pub id: ChunkId,
    pub is_queued: bool,
    pub key: Option<Vec<u8>>,
}

impl Layout {
    /// The layout of the folders inside the state folder.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, prefix: "buffer.".into(), suffix: ".log".into(), style: Style::WithMeta }
    }

    /// Interprets a buffer's `path`. As in Fluentd, the result depends on whether the path is a file or a folder.
    pub fn of_path(path: &Path, suffix: &str, style: Style, disk: &dyn Disk) -> Self {
        let (usual_prefix, suffix) = if style == Style::Single { ("fsb.", ".buf") } else { ("buffer.", suffix) };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_folder = disk.stat(path).map_or(!name.contains(".*"), |stat| stat.kind == Kind::Folder);
        let (folder, prefix, suffix) = match (style, name.split_once('*')) {
            (Style::Old, Some((prefix, suffix))) => (folder_of(path), prefix.into(), suffix),
            (Style::Old, None) => (folder_of(path), format!("{name}."), suffix),
            _ if is_folder => (path, usual_prefix.into(), suffix),
            (_, None) => (folder_of(path), format!("{name}."), suffix),
            (_, Some((prefix, ""))) => (folder_of(path), prefix.into(), suffix),
            (Style::Single, Some(_)) => (folder_of(path), usual_prefix.into(), suffix),
            (Style::WithMeta, Some((prefix, suffix))) => (folder_of(path), prefix.into(), suffix),
        };
        Self { folder: folder.into(), prefix, suffix: suffix.into(), style }
    }

    pub fn moved_to(&self, folder: PathBuf) -> Self {
        Self { folder, ..self.clone() }
    }

    pub fn path(&self, info: &ChunkInfo) -> PathBuf {
        let mut name = self.prefix.clone();
        if self.style == Style::Single {
            let mut key = info.key.tag.as_deref().unwrap_or_default().as_bytes().to_vec();
            info.key.variables.iter().for_each(|(_, value)| ruby::write_to_s(Raw::new(value).value(), &mut key));
            // A file name has at most 255 bytes. A longer key is stored in full in a `.meta` file.
            key.truncate(LONGEST_KEY);
            name.extend(percent_encode(&key, ESCAPED));
            name.push('.');
        }
        self.folder.join(format!("{name}{}{}{}", if info.is_queued { 'q' } else { 'b' }, info.id, self.suffix))
    }

    /// `file_single` needs no `.meta` if the file's name and its entries describe the chunk completely.
    pub fn needs_meta(&self, info: &ChunkInfo) -> bool {
        let is_plain_tag = info.key.tag.as_ref().is_some_and(|tag| tag.len() <= LONGEST_KEY);
        self.style != Style::Single
            || !is_plain_tag
            || info.is_formatted
            || info.key.timekey.is_some()
            || info.resume_point.is_some()
    }

    pub fn read_name(&self, name: &str) -> Option<ChunkName> {
        let middle = name.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        let (key, last) = match self.style {
            Style::WithMeta => (None, middle),
            Style::Single | Style::Old => middle.rsplit_once('.').map(|(key, last)| (Some(key), last))?,
        };
        let (state, digits) = last.split_at_checked(1).filter(|(state, _)| matches!(*state, "b" | "q"))?;
        let wanted = if self.style == Style::Old { 16 } else { 32 };
        let id = u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == wanted)?;
        // An old id is the first half of a new one.
        let id = if self.style == Style::Old { id << 64 } else { id };
        let key = key.map(|key| percent_decode_str(key).collect());
        Some(ChunkName { id: ChunkId(id.to_be_bytes()), is_queued: state == "q", key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::RealDisk;
    use crate::plugin::ChunkKey;

    #[test]
    fn a_log_beside_the_buffer_is_not_taken_for_an_old_chunk() {
        let layout = Layout::of_path(Path::new("/log/app"), ".log", Style::Old, &RealDisk);
        assert_eq!((layout.read_name("app.web.b1.log"), layout.read_name("app.lines.bad.log")), (None, None));
        assert!(layout.read_name("app.20240101.b60dd0d1a4c000abc.log").is_some());
    }

    #[test]
    fn a_path_is_read_as_fluentd_reads_it() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("taken"), "").unwrap();
        let key = ChunkKey { tag: Some("a.b/c".into()), ..ChunkKey::default() };
        let info = ChunkInfo::new(ChunkId([0x11; 16]), key);
        for (path, style, expected) in [
            ("new[1]", Style::WithMeta, "new[1]/buffer.bID.log"),
            ("db.*.buf", Style::WithMeta, "db.bID.buf"),
            ("db.*", Style::WithMeta, "db.bID.log"),
            ("taken", Style::WithMeta, "taken.bID.log"),
            ("new", Style::Single, "new/fsb.a.b%2Fc.bID.buf"),
            ("db.*.log", Style::Single, "fsb.a.b%2Fc.bID.buf"),
        ] {
            let layout = Layout::of_path(&folder.path().join(path), ".log", style, &RealDisk);
            let chunk = layout.path(&info);
            assert_eq!(chunk, folder.path().join(expected.replace("ID", &"1".repeat(32))));
            let key = (style == Style::Single).then(|| b"a.b/c".to_vec());
            let name = layout.read_name(chunk.file_name().unwrap().to_str().unwrap());
            assert_eq!(name, Some(ChunkName { id: info.id, is_queued: false, key }));
        }
    }
}
