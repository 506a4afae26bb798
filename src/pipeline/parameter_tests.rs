//! Every parameter of Fluentd's core is known, and is in the manual.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::Pipeline;
use crate::config::{self, Error};
use crate::plugin::{Handover, Purpose};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// The fields are described at the top of the file.
#[derive(Deserialize)]
struct Inventory {
    lists: HashMap<String, Vec<String>>,
    place: Vec<Place>,
}

#[derive(Deserialize)]
struct Place {
    config: String,
    list: String,
    #[serde(default)]
    unused: String,
    #[serde(default)]
    refused: String,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Read,
    Unused,
    Refused,
}

fn verdict(text: &str, name: &str, folder: &Path) -> (Verdict, String) {
    let text =
        text.replace("{DIR}", folder.to_str().unwrap()).replace("{TLS}", &format!("{PROJECT}/tests/fixtures/tls"));
    let root = config::parse(&text, "t.conf").unwrap();
    let plugins = (crate::builtin::registry(), None);
    let joined = |messages: &[Error]| String::from_iter(messages.iter().map(Error::one_line));
    match Pipeline::build(&root, &folder.join("t.conf"), plugins, Purpose::Run, Handover::default()) {
        Err(errors) => (Verdict::Refused, joined(&errors)),
        Ok(Pipeline { warnings, .. }) => {
            let is_unused = |Error { message, .. }: &Error| {
                message.contains("is not used")
                    && (message.starts_with("section") || message.contains(&format!("`{name}`")))
            };
            (if warnings.iter().any(is_unused) { Verdict::Unused } else { Verdict::Read }, joined(&warnings))
        }
    }
}

#[test]
fn every_parameter_of_fluentds_core_is_read_or_has_its_reason_in_the_manual() {
    let read = |path: &Path| std::fs::read_to_string(Path::new(PROJECT).join(path)).unwrap();
    let inventory: Inventory = toml::from_str(&read("tests/fixtures/fluentd-parameters.toml".as_ref())).unwrap();
    let differences = read("docs/compatibility.md".as_ref());
    let pages = Path::new(PROJECT).join("docs/plugins").read_dir().unwrap();
    let manual = String::from_iter(pages.map(|page| read(&page.unwrap().path()))) + &differences;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sd.yaml"), "- host: 127.0.0.1").unwrap();
    let mut faults = Vec::new();
    for Place { config, list, unused, refused } in &inventory.place {
        for lines in &inventory.lists[list] {
            let name = lines.split(' ').next().unwrap();
            let is_in = |names: &str| names == "*" || names.split(' ').any(|listed| listed == name);
            let expected = match () {
                () if is_in(refused) => Verdict::Refused,
                () if is_in(unused) => Verdict::Unused,
                () => Verdict::Read,
            };
            let (found, messages) = verdict(&config.replace("{}", lines).replace(" | ", "\n"), name, folder.path());
            if found != expected {
                faults.push(format!("`{name}` is {found:?} in {config}: {messages}"));
            }
            // `regexp1` stands for all its numbers.
            let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
            if ![format!("`{name}`"), format!("`{stem}1")].iter().any(|mention| manual.contains(mention)) {
                faults.push(format!("`{name}` is not in the manual"));
            }
        }
    }
    faults.sort();
    faults.dedup();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
