//! The `kubernetes_metadata` filter against a mock API server.

mod server;

use serde_json::{Value, json};

use self::server::{Server, TOKEN};
use crate::support::{Agent, Sink, forward, free_port, wait_until};

const PODS: &str = "/api/v1/pods?";

fn id(number: u32) -> String {
    format!("{number:064x}")
}

/// A pod in the namespace `shop`, whose uid and container id are both made of `number`.
fn pod(name: &str, number: u32, label: &str) -> Value {
    let status =
        json!({"name": "app", "image": "app:1", "imageID": "", "containerID": format!("cri-o://{}", id(number))});
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "uid": format!("uid-{number}"), "labels": {"l": label}},
        "spec": {"nodeName": "node-1"},
        "status": {"containerStatuses": [status]},
    })
}

fn namespace(name: &str) -> Value {
    json!({"kind": "Namespace", "metadata": {"name": name, "uid": format!("uid-{name}")}})
}

struct Node {
    agent: Agent,
    api: Server,
    sink: Sink,
}

impl Node {
    fn new(parameters: &str) -> Self {
        let (api, sink) = (Server::start(), Sink::start());
        let mut agent = Agent::new(&format!(
            "<source>\n@type tail\n@id in\npath {{DIR}}/var/log/containers/*.log\npos_file in.pos\nread_from_head true\n\
             tag k.*\n<parse>\n@type cri\n</parse>\n</source>\n\
             <filter k.**>\n@type kubernetes_metadata\n@id meta\nkubernetes_url http://127.0.0.1:{}\nsecret_dir {{DIR}}\n\
             {parameters}\n</filter>\n{}",
            api.port,
            forward("k.**", sink.port, "")
        ));
        agent.env.push(("K8S_NODE_NAME".into(), "node-1".into()));
        agent.write("token", format!("{TOKEN}\r\n"));
        api.apply("ADDED", namespace("shop"));
        Self { agent, api, sink }
    }

    fn log(&self, pod: &str, number: u32, message: &str) {
        let lines = message.lines().map(|line| format!("2024-03-01T09:00:00Z stdout F {line}\n"));
        self.agent.append(&format!("var/log/containers/{pod}_shop_app-{}.log", id(number)), String::from_iter(lines));
    }

    /// The field `kubernetes` of the line with this message, once it has arrived.
    fn metadata(&self, message: &str) -> Value {
        let find = || self.sink.events().into_iter().find(|event| event.bytes("message") == Some(message.as_bytes()));
        wait_until(&format!("{message:?} has arrived"), || find().is_some());
        find().unwrap().record["kubernetes"].to_string().parse().unwrap()
    }

    /// Logs lines until one arrives with this label.
    fn wait_for_label(&self, pod: &str, number: u32, label: &str) {
        let mut count = 0;
        wait_until(&format!("a line has the label {label}"), || {
            count += 1;
            let message = format!("{label} {count}");
            self.log(pod, number, &message);
            self.metadata(&message)["labels"]["l"] == label
        });
    }

    fn wait_until_saved(&self, text: &str) {
        let folder = self.agent.path(".in.pos.tailfwd/plugins");
        wait_until(&format!("the saved pods hold {text}"), || {
            let files = std::fs::read_dir(&folder).into_iter().flatten().map(|entry| entry.unwrap().path());
            let mut saved = files.filter(|path| path.extension().is_some_and(|extension| extension == "pods"));
            saved.any(|path| std::fs::read_to_string(path).is_ok_and(|saved| saved.contains(text)))
        });
    }

    /// In the order of their arrival.
    fn messages(&self) -> Vec<String> {
        Vec::from_iter(self.sink.events().iter().map(|event| event.record["message"].as_str().unwrap().into()))
    }

    fn troubles(&self) -> String {
        self.agent.report("meta")["troubles"].to_string()
    }
}

#[test]
fn a_deleted_pod_keeps_its_own_metadata_through_a_reload_and_a_kill() {
    let mut node = Node::new("annotation_match [\"^kept\"]");
    let mut first = pod("db-0", 1, "first");
    first["metadata"]["annotations"] = json!({"kept": "a", "other": "a-password"});
    node.api.apply("ADDED", first.clone());
    node.agent.start();
    node.wait_for_label("db-0", 1, "first");
    node.api.apply("DELETED", first);
    node.api.apply("ADDED", pod("db-0", 2, "second"));
    node.wait_for_label("db-0", 2, "second");
    assert!(node.agent.reload());
    node.log("db-0", 1, "after the reload");
    assert_eq!(node.metadata("after the reload")["pod_id"], "uid-1");

    node.wait_until_saved("second");
    node.wait_until_saved(r#""annotations":[["kept","a"]]"#);
    node.agent.kill();
    node.api.apply("DELETED", pod("db-0", 2, "second"));
    node.api.apply("DELETED", namespace("shop"));
    node.log("db-0", 1, "old");
    node.log("db-0", 2, "new");
    node.agent.start();
    let seen = |message| ["labels", "namespace_id"].map(|key| node.metadata(message)[key].clone());
    assert_eq!(seen("old"), [json!({"l": "first"}), json!("uid-shop")]);
    assert_eq!(seen("new"), [json!({"l": "second"}), json!("uid-shop")]);
}

#[test]
fn a_lookup_holds_only_its_own_lines_and_their_position() {
    let mut node = Node::new("watch false\nread_timeout 600");
    node.api.apply("ADDED", pod("slow", 1, "slow"));
    node.api.apply("ADDED", pod("quick", 2, "quick"));
    node.api.hold("/pods/slow");
    node.log("slow", 1, "one");
    node.agent.start();
    node.agent.wait_for_events("meta", 1);
    node.log("slow", 1, "two");
    node.agent.wait_for_events("meta", 2);
    node.log("quick", 2, "other");
    assert_eq!(node.metadata("other")["labels"]["l"], "quick");
    assert_eq!(node.sink.messages(), ["other"]);
    assert_eq!(node.api.requests("/pods/slow").len(), 1);
    let files = node.agent.report("in")["files"].clone();
    assert!(files[1]["path"].as_str().unwrap().contains("slow") && files[1]["position"] == 0, "{files}");

    node.api.release();
    assert_eq!(["one", "two"].map(|message| node.metadata(message)["pod_id"].clone()), ["uid-1", "uid-1"]);
    assert_eq!(node.messages(), ["other", "one", "two"]);
    assert_eq!(node.api.requests("watch=").len(), 0);
}

#[test]
fn a_shutdown_sends_the_lines_whose_lookup_hangs() {
    let mut node = Node::new("watch false\nread_timeout 600");
    node.api.hold("/api");
    node.log("web", 1, "waiting");
    node.agent.start();
    node.agent.wait_for_events("meta", 1);
    assert_eq!(node.agent.stop(), Some(0));
    assert_eq!(node.metadata("waiting"), json!({"container_name": "app", "namespace_name": "shop", "pod_name": "web"}));
}

#[test]
fn a_wrong_token_and_a_missing_permission_are_named_and_cost_no_line() {
    let mut node = Node::new("");
    node.api.apply("ADDED", pod("web", 1, "known"));
    node.agent.write("token", "an-expired-token");
    node.log("web", 1, "refused");
    node.agent.start();
    assert_eq!(node.metadata("refused"), json!({"container_name": "app", "namespace_name": "shop", "pod_name": "web"}));
    assert!(node.troubles().contains("does not accept the token in"), "{}", node.troubles());

    node.api.refuse("/api/v1/namespaces?", 403, usize::MAX);
    node.agent.write("token", TOKEN);
    node.wait_for_label("web", 1, "known");
    wait_until("the permission is named", || node.troubles().contains("permission to list namespaces is missing"));
    node.api.release();
    wait_until("nothing is in the way", || node.troubles() == "[]");
    assert!(!node.agent.log().contains("an-expired-token"));
}

#[test]
fn the_service_variables_may_name_an_ipv6_address() {
    let port = free_port();
    let mut agent = Agent::new("<filter k.**>\n@type kubernetes_metadata\n@id meta\nsecret_dir {DIR}\n</filter>");
    let variables =
        [("KUBERNETES_SERVICE_HOST", "::1"), ("KUBERNETES_SERVICE_PORT", &port.to_string()), ("K8S_NODE_NAME", "a")];
    agent.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    agent.start();
    agent.wait_for_log(&format!("the API server https://[::1]:{port} cannot be reached"));
}

#[test]
fn lists_and_watches_follow_the_rules_of_the_api() {
    let mut node = Node::new("");
    node.api.apply("ADDED", namespace("without-pods"));
    (1..=3).for_each(|number| node.api.apply("ADDED", pod(&format!("web-{number}"), number, "listed")));
    node.api.refuse(PODS, 429, 1);
    node.agent.start();
    let watches = |node: &Node| node.api.requests("/pods?watch=");
    wait_until("pods and their namespace are watched", || node.api.requests("watch=").len() == 2);
    let lists = node.api.requests("/pods?fieldSelector=spec.nodeName%3Dnode-1&");
    let positions = Vec::from_iter(lists.iter().map(|list| list.rsplit('&').next().unwrap()));
    assert_eq!(positions, ["resourceVersion=0", "resourceVersion=0", "continue=2"]);
    assert!(watches(&node)[0].contains("nodeName%3Dnode-1&resourceVersion=5&allowWatchBookmarks=true"));
    assert!(node.api.requests("/namespaces?").iter().all(|request| request.contains("metadata.name%3Dshop&")));

    node.api.apply("BOOKMARK", json!({"kind": "Pod", "metadata": {}}));
    node.api.apply("END", json!({"kind": "Pod", "metadata": {}}));
    wait_until("the watch is resumed", || watches(&node).len() == 2);
    assert!(watches(&node)[1].contains("resourceVersion=6&"), "{:?}", watches(&node));

    node.api.apply("UNSEEN", pod("web-3", 3, "relisted"));
    node.api.apply("ERROR", json!({"kind": "Pod", "metadata": {}, "code": 410}));
    node.wait_for_label("web-3", 3, "relisted");
    assert!(node.api.requests("/pods?field")[3].ends_with("limit=25"));
    node.api.apply("MODIFIED", pod("web-3", 3, "watched"));
    node.wait_for_label("web-3", 3, "watched");
    assert_eq!((node.api.requests("/pods/"), node.troubles()), (vec![], "[]".into()));
}

#[test]
fn a_watch_that_fails_in_another_way_is_followed_by_a_list() {
    let mut node = Node::new("");
    node.api.apply("ADDED", pod("web", 1, "listed"));
    node.agent.start();
    wait_until("pods are watched", || !node.api.requests("/pods?watch=").is_empty());
    node.api.apply("UNSEEN", pod("web", 1, "relisted"));
    node.api.apply("ERROR", json!({"kind": "Pod", "metadata": {}, "code": 500}));
    node.wait_for_label("web", 1, "relisted");
    assert!(node.agent.log().contains("a watch failed with 500"));
}

#[test]
fn once_adds_metadata_too() {
    let node = Node::new("");
    node.api.apply("ADDED", pod("web", 1, "once"));
    node.log("web", 1, "line");
    let (has_succeeded, output) = node.agent.command(&["--once"]);
    assert!(has_succeeded, "{output}");
    assert_eq!(node.metadata("line")["labels"]["l"], "once");
}

#[test]
fn a_lookup_is_repeated_after_429() {
    let mut node = Node::new("watch false");
    node.api.apply("ADDED", pod("web", 1, "patient"));
    node.api.refuse("/pods/web", 429, 1);
    node.log("web", 1, "line");
    node.agent.start();
    assert_eq!(node.metadata("line")["labels"]["l"], "patient");
}

#[test]
fn huge_annotations_with_any_text_reach_every_line_in_order() {
    let mut node = Node::new("annotation_match [\".\"]");
    let text = format!("${{tag}} #{{`id`}} \"\0\n\u{1b}[2J{}", "é".repeat(50_000));
    let mut web = pod("web", 1, "x");
    web["metadata"]["annotations"] = json!({"../a.b": text});
    node.api.apply("ADDED", web);
    let messages = Vec::from_iter((0..130).map(|number| number.to_string()));
    node.log("web", 1, &messages.join("\n"));
    node.agent.start();
    let events = node.sink.wait_for(messages.len());
    assert_eq!(node.messages(), messages);
    assert!(events.iter().all(|event| event.record["kubernetes"]["annotations"]["../a.b"].as_str() == Some(&text)));
    assert_eq!(node.agent.report("out")["work"]["batches"], 4, "13 MB are passed on in pieces");
}
