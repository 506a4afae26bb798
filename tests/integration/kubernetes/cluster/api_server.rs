//! A real `kube-apiserver` with RBAC, and its `etcd`, on loopback. They, `kubectl` and `helm` must be on the PATH.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::kubernetes::image::container::output_of;
use crate::support::{free_port, holds_within};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

/// Killed when it is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub struct ApiServer {
    pub port: u16,
    /// Self-signed, so it is also the authority.
    pub certificate: String,
    etcd_url: String,
    server: Option<Process>,
    etcd: Option<Process>,
    folder: TempDir,
}

impl ApiServer {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let token = format!("{:032x}", fastrand::u128(..));
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "server.crt"});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        for (name, text) in [
            ("server.crt", identity.cert.pem()),
            ("server.key", identity.signing_key.serialize_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let [etcd_url, peer_url] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd_flags = format!(
            "--data-dir=data --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} \
             --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"
        );
        let mut this = Self { port, certificate: identity.cert.pem(), etcd_url, server: None, etcd: None, folder };
        this.etcd = Some(this.spawn("etcd", &etcd_flags));
        this.restart();
        this
    }

    /// Starts the server, with the objects that it had.
    pub fn restart(&mut self) {
        self.kill();
        // The admission plugin would wait for service accounts that only the controller manager creates.
        let flags = format!(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} --endpoint-reconciler-type=none \
             --etcd-servers={} --tls-cert-file=server.crt --tls-private-key-file=server.key --cert-dir=. \
             --authorization-mode=RBAC --anonymous-auth=false --token-auth-file=tokens.csv \
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=server.crt \
             --service-account-signing-key-file=server.key --service-cluster-ip-range=192.0.2.0/24 \
             --disable-admission-plugins=ServiceAccount",
            self.port, self.etcd_url
        );
        self.server = Some(self.spawn("kube-apiserver", &flags));
        let is_ready = || self.command("kubectl", "get --raw /readyz").output().unwrap().status.success();
        let log = || fs::read_to_string(self.folder.path().join("kube-apiserver.log")).unwrap();
        assert!(holds_within(STARTUP_TIMEOUT, is_ready), "the API server did not start:\n{}", log());
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    fn spawn(&self, program: &str, flags: &str) -> Process {
        let log = File::create(self.folder.path().join(format!("{program}.log"))).unwrap();
        let spawned = self.command(program, flags).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        Process(spawned.unwrap_or_else(|error| panic!("cannot run {program}: {error}")))
    }

    /// The environment is cleared, so that no setting of the developer's can lead to another cluster.
    pub fn command(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(self.folder.path());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder.path());
        command.env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        command
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        output_of(&mut self.command("kubectl", words))
    }

    #[track_caller]
    pub fn get(&self, words: &str) -> Json {
        serde_json::from_str(&self.kubectl(&format!("get --output=json {words}"))).unwrap()
    }
}
