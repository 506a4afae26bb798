//! Puts a folder of `tests/fixtures`, which an agent left in `/tmp/state`, back to work in a temporary one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Agent;

pub const MADE_IN: &str = "/tmp/state";

/// An agent, not yet started, on a copy of `set`. It forwards to `port`, and its pos files name the copied logs.
pub fn restore(set: &str, port: u16) -> Agent {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(set);
    let agent = Agent::new("");
    // In reverse, so that `app.log.1` is not newer than `app.log`.
    for name in files_in(&from).iter().rev() {
        agent.write(name, fs::read(from.join(name)).unwrap());
    }
    let text = |name: &str| String::from_utf8(agent.read(name)).unwrap();
    agent.configure(&text("agent.conf").replace(MADE_IN, "{DIR}").replace("port 9224", &format!("port {port}")));
    for name in files_in(agent.dir()).iter().filter(|name| name.ends_with(".pos")) {
        agent.write(name, moved_positions(&text(name), agent.dir()));
    }
    for name in
        files_in(agent.dir()).iter().filter(|name| name.ends_with(".pos_path") || name.ends_with("manifest.json"))
    {
        agent.write(name, text(name).replace(MADE_IN, agent.dir().to_str().unwrap()));
    }
    agent
}

/// An agent, not yet started, on a copy of a folder of the repository.
pub fn example(folder: &str, config: &str) -> Agent {
    let (from, mut agent) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), Agent::new(""));
    for name in files_in(&from) {
        agent.write(&format!("{folder}/{name}"), fs::read(from.join(&name)).unwrap());
    }
    agent.config_name = format!("{folder}/{config}");
    agent
}

/// A path's last line stands for the file of that name, the one before it for `NAME.1`, and so on.
fn moved_positions(positions: &str, folder: &Path) -> String {
    let positions = positions.replace(MADE_IN, folder.to_str().unwrap());
    let lines: Vec<Vec<&str>> = positions.lines().map(|line| line.split('\t').collect()).collect();
    let moved = lines.iter().enumerate().map(|(index, columns)| {
        let file = match lines[index + 1..].iter().filter(|later| later[0] == columns[0]).count() {
            0 => columns[0].to_owned(),
            age => format!("{}.{age}", columns[0]),
        };
        let inode = fs::metadata(file).map_or(columns[2].to_owned(), |file| format!("{:016x}", file.ino()));
        [&columns[..2], &[&inode], &columns[3..]].concat().join("\t") + "\n"
    });
    moved.collect()
}

/// The files below a folder, sorted, by their paths within it.
pub fn files_in(folder: &Path) -> Vec<String> {
    let pattern = format!("{}/**/*", glob::Pattern::escape(folder.to_str().unwrap()));
    let files = glob::glob(&pattern).unwrap().flatten().filter(|path| path.is_file());
    let mut names: Vec<String> = files.map(|path| path.strip_prefix(folder).unwrap().display().to_string()).collect();
    names.sort();
    names
}
