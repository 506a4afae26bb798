//! A random configuration, and the edits that an operator makes to it.

use fastrand::Rng;

use super::pick;

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    /// Adds, removes or renames the pos file of a source before ours, which moves the state folder.
    FirstSource,
    PosFile,
    Glob,
    Buffer,
    BufferPath,
    MatchPattern,
    /// Another output takes its place, so its chunks are dead letters.
    Output,
}

pub const EDITS: [Edit; 7] =
    [Edit::FirstSource, Edit::PosFile, Edit::Glob, Edit::Buffer, Edit::BufferPath, Edit::MatchPattern, Edit::Output];

pub struct Configuration {
    pub read_from_head: bool,
    pub aside_limit: u64,
    first_source: Option<u32>,
    pos_file: Option<u32>,
    glob: &'static str,
    tail: String,
    has_id: bool,
    output: u32,
    pattern: u32,
    buffer: String,
    buffer_path: u32,
    /// Gives each edit new names.
    edits: u32,
}

fn random_buffer(rng: &mut Rng) -> String {
    let lines = [
        pick(rng, &["", "@type memory", "@type file", "@type file", "@type file_single"]),
        pick(rng, &["", "", "", "compress gzip"]),
        pick(rng, &["chunk_limit_size 500", "chunk_limit_size 4k", "chunk_limit_records 3"]),
        pick(rng, &["", "", "total_limit_size 2k"]),
        pick(rng, &["flush_mode immediate", "flush_interval 1", "flush_interval 5", "flush_interval 5"]),
        pick(rng, &["", "flush_thread_count 3"]),
        pick(rng, &["", "", "flush_at_shutdown true", "flush_at_shutdown false"]),
        pick(rng, &["retry_max_interval 4", "retry_max_times 2"]),
    ];
    lines.join("\n")
}

impl Configuration {
    pub fn random(rng: &mut Rng) -> Self {
        let read_from_head = rng.bool();
        let tail = [pick(rng, &["", "", "", "open_on_every_update true"]), pick(rng, &["", "", "follow_inodes true"])];
        Self {
            read_from_head,
            aside_limit: pick(rng, &[2000, 1 << 30, 1 << 30]),
            first_source: rng.bool().then_some(0),
            pos_file: (read_from_head || rng.u8(..4) > 0).then_some(0),
            glob: "*.log",
            tail: tail.join("\n"),
            has_id: rng.bool(),
            output: 0,
            pattern: 0,
            buffer: random_buffer(rng),
            buffer_path: 0,
            edits: 0,
        }
    }

    pub fn edit(&mut self, edit: Edit, rng: &mut Rng) {
        self.edits += 1;
        let new = self.edits;
        match edit {
            Edit::FirstSource => self.first_source = pick(rng, &[None, Some(0), Some(new)]),
            Edit::PosFile => self.pos_file = Some(new),
            Edit::Glob => self.glob = pick(rng, &["*.log", "*.lo[g]", "[a-z]*.log"]),
            Edit::Buffer => self.buffer = random_buffer(rng),
            Edit::BufferPath => self.buffer_path = pick(rng, &[0, new]),
            Edit::MatchPattern => self.pattern = new,
            Edit::Output => (self.output, self.pattern, self.buffer_path) = (new, new, new),
        }
    }

    pub fn buffer_path(&self) -> String {
        format!("/buffer{}", self.buffer_path)
    }

    /// Its last two sections are the source that runs, and the output.
    pub fn text(&self) -> String {
        let Self { read_from_head, aside_limit, glob, tail, output, pattern, buffer, .. } = self;
        let first = self.first_source.map(|name| format!("<source>\npos_file /state/first{name}\n</source>\n"));
        let pos_file = self.pos_file.map(|name| format!("pos_file /state/pos{name}"));
        let id = self.has_id.then(|| format!("@id output{output}"));
        let [first, pos_file, id] = [first, pos_file, id].map(Option::unwrap_or_default);
        format!(
            "<system>\nset_aside_limit_size {aside_limit}\n</system>\n{first}\
             <source>\npath /log/{glob}\n{pos_file}\ntag *\nread_from_head {read_from_head}\n{tail}\n\
             <parse>\n@type none\n</parse>\n</source>\n\
             <match log.** other{pattern}>\n{id}\nhost server{output}\n<buffer tag>\n{buffer}\n</buffer>\n</match>"
        )
    }
}
