//! A real OpenSearch on loopback, whose `opensearch` and `java` must be on the PATH. `curl` is its client.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::Value as Json;
use tempfile::TempDir;

use super::{free_port, holds_within};

/// It refuses to run as root.
const NOBODY: u32 = 65534;

/// Dropping it kills it.
pub struct OpenSearch {
    pub port: u16,
    home: TempDir,
    process: Option<Child>,
}

/// The folder above the `bin` in which a program really lies.
fn home_of(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).find_map(|folder| folder.join(program).canonicalize().ok());
    found.unwrap_or_else(|| panic!("cannot find {program}")).ancestors().nth(2).unwrap().into()
}

fn run(program: &str, arguments: &[&Path]) {
    assert!(Command::new(program).args(arguments).status().unwrap().success());
}

impl OpenSearch {
    pub fn start() -> Self {
        let (installed, home) = (home_of("opensearch"), tempfile::tempdir().unwrap());
        run(
            "cp",
            &["-r".as_ref(), &installed.join("bin"), &installed.join("config"), &installed.join("agent"), home.path()],
        );
        ["logs", "plugins", "modules"].iter().for_each(|name| fs::create_dir(home.path().join(name)).unwrap());
        for name in ["lib", "modules/transport-netty4", "modules/ingest-common", "modules/lang-painless"] {
            std::os::unix::fs::symlink(installed.join(name), home.path().join(name)).unwrap();
        }
        run("chmod", &["-R".as_ref(), "a+rwX".as_ref(), home.path()]);
        let mut server = Self { port: free_port(), home, process: None };
        server.restart();
        server
    }

    /// Returns once it serves, with the documents that it had.
    pub fn restart(&mut self) {
        self.kill();
        let log = File::create(self.home.path().join("output")).unwrap();
        let mut server = Command::new(self.home.path().join("bin/opensearch"));
        server.args([format!("-Ehttp.port={}", self.port), format!("-Etransport.port={}", free_port())]);
        server.args(["-Enetwork.host=127.0.0.1", "-Ediscovery.type=single-node", "-Ehttp.max_content_length=1mb"]);
        server
            .arg("-Ecluster.routing.allocation.disk.threshold_enabled=false")
            .env("OPENSEARCH_JAVA_HOME", home_of("java"));
        if rustix::process::geteuid().is_root() {
            server.uid(NOBODY).gid(NOBODY);
        }
        self.process =
            Some(server.current_dir(&self.home).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        let is_up = || self.ask("GET", "/_cluster/health", "")["status"].as_str().is_some_and(|status| status != "red");
        assert!(
            holds_within(Duration::from_secs(240), is_up),
            "{:?}",
            fs::read_to_string(self.home.path().join("output"))
        );
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// Null if there is no answer.
    pub fn ask(&self, method: &str, target: &str, body: &str) -> Json {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--noproxy", "*", "--max-time", "60", "--request", method]);
        curl.args((!body.is_empty()).then_some(["--json", body]).into_iter().flatten());
        let output = curl.arg(format!("http://127.0.0.1:{}{target}", self.port)).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    pub fn count(&self, index: &str) -> usize {
        self.ask("POST", &format!("/{index}/_refresh"), "");
        self.ask("GET", &format!("/{index}/_count"), "")["count"].as_u64().unwrap_or(0) as usize
    }

    pub fn documents(&self, index: &str) -> Vec<Json> {
        self.count(index);
        let (mut all, mut page) =
            (Vec::new(), self.ask("POST", &format!("/{index}/_search?scroll=1m"), r#"{"size": 10000}"#));
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            all.extend(hits.iter().map(|hit| hit["_source"].clone()));
            page = self.ask(
                "POST",
                "/_search/scroll",
                &format!(r#"{{"scroll": "1m", "scroll_id": {}}}"#, page["_scroll_id"]),
            );
        }
        all
    }
}

impl Drop for OpenSearch {
    fn drop(&mut self) {
        self.kill();
    }
}
