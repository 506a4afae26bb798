//! What recovery makes of the files that a crash, or Fluentd, has left.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::files::META;
use super::*;
use crate::config;
use crate::disk::{Disk, Modes, SimulatedDisk, with_suffix};
use crate::event::{Block, Compression, encode};
use crate::pipeline::buffer::Settings;
use crate::plugin::{ChunkId, ChunkKey, Profile};
use crate::testing::entries;

struct Folder {
    disk: SimulatedDisk,
    store: ChunkStore,
}

impl Folder {
    fn new(style: Style) -> Self {
        let disk = SimulatedDisk::default();
        disk.create_folder("/buffer".as_ref(), 0o755).unwrap();
        let layout = Layout::of_path("/buffer/buffer.*.log".as_ref(), ".log", style, &disk);
        Self { store: ChunkStore { disk: Arc::new(disk.clone()), layout, modes: Modes::default() }, disk }
    }

    fn save(&self, info: ChunkInfo, bytes: &[u8]) -> PathBuf {
        let (info, block) = (ChunkInfo { length: bytes.len() as u64, ..info }, Arc::new(Block::copy_of(bytes)));
        self.store.create(&info, std::iter::once(Ok(block))).unwrap().path
    }

    fn find(&self, keys: &str, is_formatted: bool) -> io::Result<Vec<Found>> {
        let timekey = if keys.contains("time") { "timekey 1h\ntimekey_use_utc true" } else { "" };
        let output = config::parse(&format!("<buffer {keys}>\n{timekey}\n</buffer>"), "test.conf").unwrap();
        let settings = Settings::read(&output, &Profile::default(), Modes::default()).unwrap();
        self.store.recover(&settings.chunking, is_formatted)
    }

    /// The `ChunkInfo` of the only chunk, after its repair.
    #[track_caller]
    fn recover(&self, keys: &str, is_formatted: bool) -> ChunkInfo {
        let Ok([mut found]) = <[_; 1]>::try_from(self.find(keys, is_formatted).unwrap()) else { panic!("not one") };
        let undeliverable = DeadLetterFolder::new(self.store.disk.clone(), "/aside".into(), Modes::default(), 1 << 20);
        self.store.repair(&mut found, &undeliverable).unwrap();
        found.info
    }
}

fn info(count: usize) -> ChunkInfo {
    let variables = vec![("$.a".into(), encode::encoded_str("text")), ("b".into(), vec![7])];
    let key = ChunkKey { tag: Some("app".into()), timekey: Some(3600), variables };
    ChunkInfo { count, ..ChunkInfo::new(ChunkId([0x11; 16]), key) }
}

fn events(count: usize) -> Vec<u8> {
    entries(&vec![json!({"text": "line"}); count]).bytes().to_vec()
}

#[test]
fn a_meta_that_is_torn_after_its_keys_still_gives_them() {
    let whole = meta::encode(&ChunkInfo { length: events(2).len() as u64, ..info(2) });
    let keys_end = memchr::memmem::find(&whole, b"\xa3seq").unwrap();
    for end in keys_end..=whole.len() {
        let folder = Folder::new(Style::WithMeta);
        let path = folder.save(info(2), &events(2));
        folder.disk.write(with_suffix(&path, META), &whole[..end]);
        let found = folder.recover("tag", false);
        assert_eq!((found.key, found.count), (info(2).key, 2), "{end}");
    }
}

#[test]
fn a_folder_that_cannot_be_listed_is_not_taken_for_empty() {
    let folder = Folder::new(Style::WithMeta);
    folder.disk.set_broken("/buffer", Some(ErrorKind::PermissionDenied));
    assert!(folder.find("tag", false).is_err());
}

#[test]
fn of_a_chunk_under_both_its_names_the_queued_one_counts() {
    for style in [Style::WithMeta, Style::Single] {
        let folder = Folder::new(style);
        folder.save(info(1), &events(1));
        let queued = folder.save(ChunkInfo { is_queued: true, ..info(2) }, &events(2));
        assert_eq!(folder.recover("tag", false).count, 2);
        assert_eq!(folder.disk.files(), [queued.clone(), with_suffix(&queued, META)]);
    }
}

#[test]
fn chunks_of_0_12_that_share_an_id_but_not_a_key_both_count() {
    let folder = Folder::new(Style::Old);
    for tag in ["a", "b"] {
        folder.disk.write(format!("/buffer/buffer.{tag}.q60dd0d1a4c000abc.log"), events(1));
    }
    assert_eq!(folder.find("tag", false).unwrap().len(), 2);
}

#[test]
fn a_meta_without_a_chunk_is_cleared_away() {
    let folder = Folder::new(Style::WithMeta);
    folder.disk.remove(&folder.save(info(1), &events(1))).unwrap();
    assert_eq!((folder.find("tag", false).unwrap().len(), folder.disk.files()), (0, vec![]));
}

#[test]
fn a_chunk_of_0_12_has_the_time_slice_that_its_name_gives() {
    for (name, timekey) in [("20240305", 1_709_596_800), ("2024-03-05_10", 1_709_632_800), ("x1", 1_704_067_200)] {
        let folder = Folder::new(Style::Old);
        // The id is from 2024-01-01 00:30.
        let id = (1_704_069_000_u64 * 1_000_000) << 12;
        folder.disk.write(format!("/buffer/buffer.{name}.b{id:016x}.log"), "one\ntwo\n");
        let found = folder.recover("time", true);
        assert_eq!((found.key.timekey, found.is_formatted, found.count), (Some(timekey), true, 2), "{name}");
    }
}

#[test]
fn formatted_text_keeps_its_count_while_it_is_whole_and_is_otherwise_cut_to_its_lines() {
    const TEXT: &[u8] = b"one\nand more\ntwo\nand more";
    for (left, length, count) in [(TEXT.len(), TEXT.len(), 2), (20, 17, 3), (2, 0, 0)] {
        let folder = Folder::new(Style::WithMeta);
        let path = folder.save(ChunkInfo { is_formatted: true, ..info(2) }, TEXT);
        folder.disk.write(path, &TEXT[..left]);
        let found = folder.recover("tag", true);
        assert_eq!((found.length, found.count), (length as u64, count), "{left}");
    }
}

#[test]
fn packed_text_is_cut_to_its_whole_members() {
    // Even packed, it is longer than one read.
    let mut rng = fastrand::Rng::with_seed(1);
    let text = format!("one\n{}\n", String::from_iter((0..200_000).map(|_| rng.alphanumeric())));
    for compression in [Compression::Gzip, Compression::Zstd] {
        let (folder, member) = (Folder::new(Style::WithMeta), compression.compress(Block::copy_of(text.as_bytes())));
        let path = folder.save(ChunkInfo { is_formatted: true, compression, ..info(6) }, &member.repeat(3));
        folder.disk.write(path, &member.repeat(3)[..3 * member.len() - 5]);
        let found = folder.recover("tag", true);
        assert_eq!((found.length, found.count), (2 * member.len() as u64, 4));
    }
}

#[test]
fn a_few_zeros_at_the_end_are_data() {
    let folder = Folder::new(Style::WithMeta);
    folder.save(info(5), entries(&vec![json!({"text": "\0\0\0"}); 5]).bytes());
    assert_eq!(folder.recover("tag", false).count, 5);
}

#[test]
fn a_hole_is_found_however_long_it_and_the_chunk_are() {
    let (folder, whole) = (Folder::new(Style::WithMeta), events(10_000));
    let torn = [&whole[..whole.len() - 2], &[0; 100_000]].concat();
    folder.save(info(20_000), &torn);
    assert_eq!(folder.recover("tag", false).count, 9999);
}
