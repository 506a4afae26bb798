//! Each module uses only those of the layers below it, and each file says what its job is.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use crate::support::files_in;

fn sources() -> impl Iterator<Item = (String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let names = files_in(&folder).into_iter().filter(|name| name.ends_with(".rs"));
    names.map(move |name| (name.clone(), fs::read_to_string(folder.join(name)).unwrap()))
}

/// Each file of the product with its code, up to its tests.
pub fn product_sources() -> impl Iterator<Item = (String, String)> {
    let is_test = |name: &str| ["tests", "fuzz", "disk/simulated"].iter().any(|mark| name.contains(mark));
    let without_tests = |code: &str| {
        let starts = ["#[cfg(test)]\nmod tests {", "#[cfg(test)]\npub mod tests {", "#[cfg(test)]\npub mod parts {"];
        code[..starts.iter().filter_map(|start| code.find(start)).min().unwrap_or(code.len())].to_owned()
    };
    sources().filter(move |(name, _)| !is_test(name)).map(move |(name, code)| (name, without_tests(&code)))
}

/// Counts from the top. In `lib.rs` an empty line ends a layer.
fn layers() -> HashMap<&'static str, usize> {
    let module = |line: &'static str| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';');
    let groups = include_str!("../../src/lib.rs").split("\n\n").zip(0..);
    groups.flat_map(|(group, layer)| group.lines().filter_map(module).map(move |name| (name, layer))).collect()
}

/// The modules that some code names after `crate::`, also in a list in braces.
fn used(code: &str) -> BTreeSet<&str> {
    let word = |text| str::split(text, |letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
    let paths =
        code.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| line.split("crate::").skip(1));
    paths
        .flat_map(|path| path.strip_prefix('{').map_or(vec![word(path)], |list| list.split(", ").map(word).collect()))
        .collect()
}

#[test]
fn no_module_uses_one_beside_or_above_it() {
    let (layers, mut offences, mut uses) = (layers(), Vec::new(), 0);
    for (name, code) in product_sources().filter(|(name, _)| name != "lib.rs" && name != "main.rs") {
        let own = name.split(['/', '.']).next().unwrap();
        for other in used(&code).into_iter().filter(|other| *other != own) {
            offences.extend(
                layers.get(other).filter(|&&layer| layer <= layers[own]).map(|_| format!("{name} uses {other}")),
            );
            uses += 1;
        }
    }
    assert_eq!(offences, [""; 0]);
    assert!(uses > 500, "{uses}");
}

/// `disk` checks the symbolic links on the way to a file, and these calls would go around that.
#[test]
fn only_disk_opens_and_changes_files() {
    const CALLS: &str = "File::open File::create File::options OpenOptions DirBuilder NamedTempFile tokio::fs fs::read( \
        fs::read_to_string fs::write fs::copy fs::rename fs::remove_file fs::remove_dir( fs::create_dir fs::hard_link \
        fs::set_permissions fs::symlink( fs::chown fs::lchown fs::open fs::unlink fs::mkdir fs::chmod";
    let is_test = |name: &str| ["tests", "testing", "fuzz", "reference"].iter().any(|mark| name.contains(mark));
    let is_kernels = |line: &str| line.contains("(\"/dev/") || line.contains("(\"/proc/");
    let mut offences = Vec::new();
    for (name, code) in sources().filter(|(name, _)| !name.starts_with("disk/") && !is_test(name)) {
        let lines = code.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().filter(|line| !is_kernels(line));
        let has_call = |line: &&str| {
            let mut places = CALLS.split(' ').flat_map(|call| line.match_indices(call));
            places.any(|(at, _)| !line[..at].ends_with(char::is_alphanumeric))
        };
        offences.extend(lines.filter(has_call).map(|line| format!("{name}: {}", line.trim())));
    }
    assert_eq!(offences, [""; 0]);
}

/// State is handed from one pipeline to the next. A global is for what belongs to the process as a whole.
#[test]
fn only_the_log_and_the_memory_pool_have_mutable_globals() {
    const MUTABLE: [&str; 7] = ["Mutex<", "RwLock<", "Atomic", "Cell<", "OnceLock<", "Arc<", "static mut "];
    let mut globals = Vec::new();
    for (name, code) in product_sources() {
        let declarations = code.lines().filter_map(|line| {
            let (before, declaration) = line.split_once("static ")?;
            (["", "pub", "pub(crate)", "thread_local!("].contains(&before.trim())).then_some((line, declaration))
        });
        let mutable = declarations.filter(|(line, _)| MUTABLE.iter().any(|mark| line.contains(mark)));
        globals.extend(mutable.map(|(_, declaration)| format!("{name} {}", declaration.split(':').next().unwrap())));
    }
    globals.sort();
    let expected = [
        // Set once, by `main_with`.
        "cli/config_flags.rs OWN_PLUGINS",
        "cli/log/mod.rs FILE",
        "cli/log/mod.rs STYLE",
        "event/block.rs POOL",
        // Set once, by the private agent of `tailfwd shadow`.
        "event/time.rs MARKS_CLOCK",
        "metrics/meter.rs AGENT",
        "metrics/meter.rs CURRENT",
        "metrics/redaction.rs SECRETS",
        "metrics/tally.rs SHOWS_ALL",
        "pipeline/own_log.rs LISTENER",
    ];
    assert_eq!(globals, expected);
}

#[test]
fn each_file_has_a_header() {
    let bare = sources().filter(|(_, code)| !code.starts_with("//! ")).map(|(name, _)| name);
    assert_eq!(Vec::from_iter(bare), [""; 0]);
}
