//! Every configuration in the docs and the examples loads without a warning, and every link in the docs leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Agent, files_in, tailfwd};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let folder = Path::new(ROOT).join(folder);
    files_in(&folder).iter().filter(|name| name.ends_with(ending)).map(|name| folder.join(name)).collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let tops = ["README.md", "CONTRIBUTING.md"].map(|name| Path::new(ROOT).join(name));
    files("docs", ".md").into_iter().chain(tops).map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn complaint(config: &Path, folder: &Path) -> Option<String> {
    let mut check = tailfwd();
    check.args(["check", "-p", &format!("{ROOT}/plugin-examples"), "-c"]).arg(config).current_dir(folder);
    let output = check.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let lacks_feature = said.contains("--features");
    ((!output.status.success() || said.contains("is not used")) && !lacks_feature).then_some(said)
}

#[test]
fn the_examples_load() {
    let configs = [files("conf", ".conf"), files("plugin-examples", ".conf")].concat();
    let own =
        Vec::from_iter(configs.iter().filter(|path| !path.starts_with(Path::new(ROOT).join("plugin-examples/rust"))));
    assert_eq!(Vec::from_iter(own.iter().filter_map(|path| complaint(path, ROOT.as_ref()))), [""; 0]);
    assert!(own.len() > 10);
}

#[test]
fn the_configurations_in_the_docs_load() {
    let (scratch, mut complaints, mut count) = (Agent::new(""), Vec::new(), 0);
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    ["ca.pem", "ca.crt", "server.crt", "client.crt"].iter().for_each(|name| scratch.write(name, identity.cert.pem()));
    ["server.key", "client.key"].iter().for_each(|name| scratch.write(name, identity.signing_key.serialize_pem()));
    for (page, text) in pages() {
        for block in text.split("```").skip(1).step_by(2) {
            let (language, config) = block.split_once('\n').unwrap();
            let is_config = config.lines().any(|line| line.trim_start().starts_with("</"));
            let name = match language {
                "yaml" if config.contains("config:") => "doc.yaml",
                // A page names the file just before its script.
                "lua" => {
                    let before = &text[..text.find(block).unwrap()];
                    let file = before.rsplit('`').find(|word| word.starts_with("plugin/") && word.ends_with(".lua"));
                    file.inspect(|file| scratch.write(file, config));
                    continue;
                }
                _ if is_config => "doc.conf",
                _ => continue,
            };
            let config = config.replace("/etc/td-agent/certs", "/etc/tailfwd").replace("ENV['FORWARD_KEY']", "'key'");
            scratch.write(name, config.replace("/etc/tailfwd", scratch.dir().to_str().unwrap()));
            complaints.extend(
                complaint(&scratch.path(name), ROOT.as_ref()).map(|said| format!("{}: {said}", page.display())),
            );
            count += 1;
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
    assert!(count > 12, "{count}");
}

#[test]
fn links_lead_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches(['#', ' ']).chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.contains("://"));
        for link in links {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = || {
                fs::read_to_string(&target).unwrap().lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(target.exists() && (part.is_empty() || has_part()), "{}: {link}", page.display());
        }
    }
}
