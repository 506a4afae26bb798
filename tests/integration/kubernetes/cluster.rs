//! The chart and the agent against a real API server. `.ci/run` installs it, and runs these tests, which are otherwise
//! ignored. There is no kubelet: the test sets up the container from the DaemonSet, and writes the pods' logs.

mod api_server;

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value as Json, json};

use self::api_server::ApiServer;
use super::image::container::{Container, PACKAGING, output_of, strings};
use crate::support::{Sink, free_port, get, wait_until};

const NODE: &str = "node-1";
/// The name of the chart's objects, for the release `test`.
const NAME: &str = "test-tailfwd";
const TIME: &str = "2026-03-01T09:15:00.000000001Z";

#[test]
#[ignore = "needs helm"]
fn the_chart_passes_lint_and_the_manifest_is_current() {
    let helm = |words: &str| {
        let mut command = Command::new("helm");
        command.args(words.split(' ')).current_dir(PACKAGING).env("KUBECONFIG", "/dev/null");
        command
    };
    output_of(&mut helm("lint --strict chart --set forward.host=127.0.0.1"));
    for destinations in ["output=", "forward.host=127.0.0.1,existingConfigMap=own"] {
        let refusal = helm(&format!("template chart --set {destinations}")).output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&refusal).contains("set exactly one of"));
    }
    let read = |name: &str| fs::read_to_string(format!("{PACKAGING}/{name}")).unwrap();
    let rendered = output_of(&mut Command::new(format!("{PACKAGING}/render-manifest")));
    assert!(rendered == read("kubernetes.yaml"), "run packaging/render-manifest >packaging/kubernetes.yaml");
    let version = format!("\nappVersion: {}\n", env!("CARGO_PKG_VERSION"));
    assert!(read("chart/Chart.yaml").contains(&version), "the chart's appVersion is not the crate's version");
}

/// Installs or upgrades the release `test`.
fn install(server: &ApiServer, values: &str) {
    let mut helm = server.command("helm", "upgrade --install --create-namespace --namespace logging test");
    output_of(helm.arg(format!("{PACKAGING}/chart")).args(["--set", values]));
}

/// Does kubelet's part: gives the container the arguments, variables, volumes and token of the DaemonSet's pod.
fn set_up(container: &mut Container, server: &ApiServer, pod: &Json) {
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    let spec = &pod["containers"][0];
    container.args = strings(&spec["args"]);
    for variable in spec["env"].as_array().unwrap() {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("spec.nodeName") => NODE.into(),
            Some("metadata.name") => format!("{NAME}-x7k2p"),
            Some("status.podIP") => "127.0.0.1".into(),
            _ => text(&variable["value"]),
        };
        container.env.push((text(&variable["name"]), value));
    }
    container.env.push(("KUBERNETES_SERVICE_HOST".into(), "127.0.0.1".into()));
    container.env.push(("KUBERNETES_SERVICE_PORT".into(), server.port.to_string()));
    for mount in spec["volumeMounts"].as_array().unwrap() {
        let volume = pod["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let folder = volume["hostPath"]["path"].as_str().map_or(text(&mount["name"]), |path| format!("node{path}"));
        container.mount(&folder, &text(&mount["mountPath"]), mount["readOnly"] == true);
    }
    let token = server.kubectl(&format!("create token --namespace logging {}", text(&pod["serviceAccountName"])));
    container.project("account", &[("token", token.trim()), ("ca.crt", &server.certificate)]);
    container.mount("account", "/var/run/secrets/kubernetes.io/serviceaccount", true);
    update_config(container, server);
}

fn update_config(container: &Container, server: &ApiServer) {
    let config_map = server.get(&format!("--namespace logging configmap {NAME}"));
    let entries = config_map["data"].as_object().unwrap().iter().map(|(name, text)| (&**name, text.as_str().unwrap()));
    container.project("config", &Vec::from_iter(entries));
}

/// Creates a pod on the node with the label `app`, and returns its uid.
fn create_pod(server: &ApiServer, name: &str) -> String {
    let node = json!({"spec": {"nodeName": NODE}});
    let run = format!("run {name} --namespace shop --image none --labels app={name} --overrides {node}");
    server.kubectl(&format!("{run} --output jsonpath={{.metadata.uid}}"))
}

/// The log of a container, with its link in `/var/log/containers`.
struct Log {
    path: PathBuf,
}

impl Log {
    fn create(container: &Container, namespace: &str, pod: &str, name: &str, uid: &str) -> Self {
        let target = format!("/var/log/pods/{namespace}_{pod}_{uid}/{name}/0.log");
        container.files.write(&format!("node{target}"), "");
        let links = container.files.path("node/var/log/containers");
        fs::create_dir_all(&links).unwrap();
        let id = uid.replace('-', "").repeat(2);
        symlink(&target, links.join(format!("{pod}_{namespace}_{name}-{id}.log"))).unwrap();
        Self { path: container.files.path(&format!("node{target}")) }
    }

    fn append(&self, line: impl Display) {
        fs::File::options().append(true).open(&self.path).unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Writes a line, and returns its record.
    #[track_caller]
    fn send(&self, sink: &Sink, message: &str) -> Json {
        self.append(format!("{TIME} stdout F {message}"));
        record_with(sink, "message", message)
    }

    /// Writes lines until one arrives with this label, since the watch reports a change a little later.
    #[track_caller]
    fn wait_for_label(&self, sink: &Sink, labels: &str, name: &str, value: &str) {
        wait_until(&format!("a record has {name}={value} in its {labels}"), || {
            self.send(sink, &format!("line {}", sink.count()))["kubernetes"][labels][name] == value
        });
    }
}

#[track_caller]
fn record_with(sink: &Sink, key: &str, value: &str) -> Json {
    let find = || sink.events().into_iter().find(|event| event.bytes(key) == Some(value.as_bytes()));
    wait_until(&format!("{value:?} has arrived"), || find().is_some());
    to_json(&find().unwrap().record)
}

/// The records of this test hold only maps and strings.
fn to_json(value: &rmpv::Value) -> Json {
    match value.as_map() {
        Some(map) => map.iter().map(|(key, value)| (key.as_str().unwrap(), to_json(value))).collect(),
        None => value.as_str().into(),
    }
}

fn the_server_accepts_the_other_options(server: &ApiServer) {
    let dry_run = "apply --dry-run=server --validate=strict --filename";
    output_of(server.command("kubectl", dry_run).arg(format!("{PACKAGING}/kubernetes.yaml")));
    let options = "existingConfigMap=own,hostPaths.varLogWritable=true,hostPaths.dockerContainers=/docker,\
        priorityClassName=system-node-critical,image.pullSecrets[0].name=pull,podLabels.a=b,podAnnotations.a=b,\
        serviceAccount.annotations.a=b,extraArgs[0]=-v,extraEnv[0].name=A,extraEnv[0].value=b,\
        extraVolumes[0].name=tls,extraVolumes[0].secret.secretName=tls,\
        extraVolumeMounts[0].name=tls,extraVolumeMounts[0].mountPath=/tls";
    let mut helm = server.command("helm", "install --create-namespace --namespace other test");
    output_of(helm.arg(format!("{PACKAGING}/chart")).args(["--set", options]));
}

fn the_account_can_only_read_pods_and_namespaces(server: &ApiServer) {
    let rules = |account: &str| {
        let table = server.kubectl(&format!("auth can-i --list --as system:serviceaccount:logging:{account}"));
        Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    let everyones = rules("nobody");
    let own = Vec::from_iter(rules(NAME).into_iter().filter(|rule| !everyones.contains(rule)));
    assert_eq!(own, ["namespaces [] [] [get list watch]", "pods [] [] [get list watch]"]);
}

fn split_lines_are_joined(sink: &Sink, cri: &Log, docker: &Log) {
    for part in ["stdout P north-", "stderr P south-", "stdout F east", "stderr F west"] {
        cri.append(format!("{TIME} {part}"));
    }
    assert_eq!(record_with(sink, "message", "north-east")["stream"], "stdout");
    assert_eq!(record_with(sink, "message", "south-west")["stream"], "stderr");
    for (stream, part) in [("stdout", "a stdout F "), ("stderr", "other\n"), ("stdout", "b\n")] {
        docker.append(json!({"log": part, "stream": stream, "time": TIME}));
    }
    assert_eq!(record_with(sink, "log", "a stdout F b\n")["kubernetes"]["labels"]["app"], "docker");
    assert!(sink.events().iter().all(|event| (event.seconds, event.nanoseconds) == (1_772_356_500, 1)));
    // Docker leaves out a fraction of zero.
    docker.append(json!({"log": "whole second\n", "stream": "stdout", "time": "2026-03-01T09:15:00Z"}));
    record_with(sink, "log", "whole second\n");
}

#[test]
#[ignore = "needs kube-apiserver, etcd, kubectl, helm, bubblewrap and tini"]
fn the_installed_chart_gives_each_line_its_pods_metadata() {
    let mut container = Container::new();
    let mut server = ApiServer::start();
    let sink = Sink::start();
    let metrics = free_port();
    let values =
        |port| format!("forward.host=127.0.0.1,forward.port={port},metrics.enabled=true,metrics.port={metrics}");
    install(&server, &values(sink.port));
    the_server_accepts_the_other_options(&server);
    the_account_can_only_read_pods_and_namespaces(&server);

    let pod = server.get(&format!("--namespace logging daemonset {NAME}"))["spec"]["template"]["spec"].clone();
    set_up(&mut container, &server, &pod);
    let probe = |container: &Container, name: &str| {
        let mut command = container.command(&strings(&pod["containers"][0][name]["exec"]["command"]));
        // Unlike a pod, the container shares its network with the agents of other tests.
        output_of(command.args(["-c", "/fluentd/etc/fluent.conf"]));
    };
    server.kubectl("create namespace shop");
    let start_pod = |server: &ApiServer, container: &Container, name: &str| {
        let uid = create_pod(server, name);
        (Log::create(container, "shop", name, name, &uid), uid)
    };
    let (web, web_uid) = start_pod(&server, &container, "web");
    let own = Log::create(&container, "logging", &format!("{NAME}-x7k2p"), "tailfwd", &"0".repeat(32));
    own.append(format!("{TIME} stdout F own log"));
    container.start();
    probe(&container, "startupProbe");
    assert_eq!(get(metrics, "/metrics").0, 200);

    let metadata = web.send(&sink, "first")["kubernetes"].clone();
    assert_eq!([&metadata["pod_id"], &metadata["host"], &metadata["labels"]["app"]], [&web_uid, NODE, "web"]);
    assert_eq!(metadata["namespace_id"], server.get("namespace shop")["metadata"]["uid"]);
    split_lines_are_joined(&sink, &web, &start_pod(&server, &container, "docker").0);

    let other = Log::create(&container, "logging", &format!("{NAME}-hub-0"), "tailfwd", &"1".repeat(32));
    other.send(&sink, "of a pod with a similar name");

    // Labels change.
    server.kubectl("label --namespace shop pod web track=canary");
    web.wait_for_label(&sink, "labels", "track", "canary");
    server.kubectl("label namespace shop team=sales");
    web.wait_for_label(&sink, "namespace_labels", "team", "sales");

    // A pod is deleted. A watch is ordered, so the agent knows of that once it has the next change.
    let (job, job_uid) = start_pod(&server, &container, "job");
    assert_eq!(job.send(&sink, "before the deletion")["kubernetes"]["pod_id"], job_uid);
    server.kubectl("delete --namespace shop pod job --force");
    server.kubectl("label --namespace shop pod web --overwrite track=stable");
    web.wait_for_label(&sink, "labels", "track", "stable");
    assert_eq!(job.send(&sink, "after the deletion")["kubernetes"]["labels"]["app"], "job");
    assert!(!container.log().contains("[warn]") && !container.log().contains("[error]"));
    assert_eq!(container.stop(), Some(0));
    container.start();
    assert_eq!(job.send(&sink, "after a restart of the agent")["kubernetes"]["pod_id"], job_uid);

    // The API server restarts.
    server.kill();
    assert_eq!(web.send(&sink, "without the server")["kubernetes"]["labels"]["track"], "stable");
    let unknown = Log::create(&container, "shop", "unknown", "app", &"1".repeat(32));
    assert_eq!(unknown.send(&sink, "of an unknown pod")["kubernetes"]["pod_name"], "unknown");
    probe(&container, "livenessProbe");
    server.restart();
    server.kubectl("label --namespace shop pod web --overwrite track=restarted");
    web.wait_for_label(&sink, "labels", "track", "restarted");
    server.kubectl("label namespace shop --overwrite team=support");
    web.wait_for_label(&sink, "namespace_labels", "team", "support");
    let (late, late_uid) = start_pod(&server, &container, "late");
    assert_eq!(late.send(&sink, "of a new pod")["kubernetes"]["pod_id"], late_uid);
    assert!(sink.events().iter().all(|event| event.bytes("message") != Some(b"own log")));

    // The destination goes down, and an upgrade of the release names another.
    drop(sink);
    let logged = container.log().len();
    web.append(format!("{TIME} stdout F during the outage"));
    wait_until("the output has failed", || container.log()[logged..].contains("failed to flush"));
    probe(&container, "livenessProbe");
    let sink = Sink::start();
    install(&server, &values(sink.port));
    update_config(&container, &server);
    assert_eq!(record_with(&sink, "message", "during the outage")["kubernetes"]["pod_id"], web_uid);
    assert_eq!(job.send(&sink, "after the reload")["kubernetes"]["pod_id"], job_uid);
    assert_eq!(container.stop(), Some(0));
}
