//! A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH. `curl` is its client.

use std::fs::{self, File};
use std::process::{Child, Command};

use tempfile::TempDir;

use super::{free_port, wait_until};

const IDENTITIES: &str = r#"{"identities": [
    {"name": "test", "credentials": [{"accessKey": "id", "secretKey": "secret"}], "actions": ["Admin"]}]}"#;

/// It has the bucket `logs`, and takes the key `id` with the secret `secret`. Dropping it kills it.
pub struct Seaweed {
    pub endpoint: String,
    ports: Vec<String>,
    folder: TempDir,
    process: Option<Child>,
}

impl Seaweed {
    pub fn start() -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        fs::write(folder.path().join("s3.json"), IDENTITIES).unwrap();
        let others = ["master.port", "volume.port", "filer.port"].map(|flag| format!("-{flag}={}", free_port()));
        let grpc = ["master", "volume", "filer", "s3"].map(|role| format!("-{role}.port.grpc={}", free_port()));
        let ports = [&others[..], &grpc, &[format!("-s3.port={port}")]].concat();
        let mut server = Self { endpoint: format!("http://127.0.0.1:{port}"), ports, folder, process: None };
        server.restart();
        wait_until("the bucket is made", || server.request("", &["--request", "PUT"]).is_some());
        server
    }

    /// It serves a few seconds later, with the objects that it had.
    pub fn restart(&mut self) {
        self.kill();
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut weed = Command::new("weed");
        weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-master.peers=none", "-master.volumeSizeLimitMB=8"])
            .args(["-volume.max=100", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock"])
            .args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"])
            .args(&self.ports);
        let spawned = weed.current_dir(self.folder.path()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.process = Some(spawned.expect("cannot run weed"));
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    #[track_caller]
    pub fn put(&self, key: &str, content: &str) {
        let arguments = ["--request", "PUT", "--data-raw", content];
        wait_until(&format!("{key} is stored"), || self.request(&format!("/{key}"), &arguments).is_some());
    }

    /// The body of a successful answer.
    pub fn request(&self, target: &str, arguments: &[&str]) -> Option<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--fail", "--noproxy", "*", "--max-time", "10", "--user", "id:secret"])
            .args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        let output = curl.args(arguments).arg(format!("{}/logs{target}", self.endpoint)).output().unwrap();
        output.status.success().then_some(output.stdout)
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.kill();
    }
}
