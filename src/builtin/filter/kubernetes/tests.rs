//! The fields for each parameter, the choice among pods of one name, and what is forgotten and saved.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::container::{Container, TagReader};
use super::fields::{Answers, FieldEncoder};
use super::inventory::Inventory;
use super::objects::{AnnotationMatch, Namespace, Pod};
use super::resolver::Resolver;
use super::table::{Origin, Retention};
use crate::event::{Entries, Guarantee, Receipt, Value};
use crate::plugin::{Filter, Filtered};
use crate::testing::{NOW, Rig, entries, records};

const MINUTE: Duration = Duration::from_secs(60);

fn encoder(params: Json) -> FieldEncoder {
    let annotations = AnnotationMatch::new(&["^b".into(), "^a".into()]).unwrap();
    FieldEncoder { params: serde_json::from_value(params).unwrap(), url: "https://api".into(), annotations }
}

/// The pod `shop/web`, created at second `created` of 1970.
fn pod(uid: &str, created: u32, container_id: &str) -> Pod {
    let pod = json!({
        "metadata": {
            "name": "web", "namespace": "shop", "uid": uid, "creationTimestamp": format!("1970-01-01T00:00:{created:02}Z"),
            "labels": {"a.b/c": "d"}, "annotations": {"a": "1", "b": "2", "kubernetes.io/config.mirror": "hash"},
            "ownerReferences": [{"kind": "Job", "name": "once"}],
        },
        "spec": {"nodeName": "node-1"},
        "status": {"containerStatuses": [{"name": "app", "image": "app:1", "restartCount": 0, "containerID": format!("docker://{container_id}")}]},
    });
    Pod::from_api(serde_json::from_value(pod).unwrap(), &encoder(json!({})).annotations)
}

fn inventory(now: Instant) -> Inventory {
    let mut inventory = Inventory::default();
    let namespace = Namespace {
        name: "shop".into(),
        uid: "n".into(),
        labels: vec![("t".into(), "u".into())],
        ..Default::default()
    };
    inventory.namespaces.update(namespace, "1", Origin::Present, now);
    inventory.pods.update(pod("old", 10, "c1"), "2", Origin::Present, now);
    inventory
}

fn container(id: &str) -> Arc<Container> {
    Container::from_names(["shop", "web", "app", id]).into()
}

fn uid_of(inventory: &Inventory, container: &Container, time: i64) -> Option<String> {
    inventory.owners(container, time).pod.map(|pod| pod.uid.clone())
}

#[test]
fn each_parameter_removes_or_adds_its_own_fields() {
    let owners = inventory(Instant::now()).owners(&container("c1"), 20);
    let fields = |params| -> Json {
        rmp_serde::from_slice(&encoder(params).encode(&container("c1"), &owners, Answers::ALL, 20)).unwrap()
    };
    let all = fields(json!({"include_ownerrefs_metadata": true}));
    let expected = json!({"docker": {"container_id": "c1"}, "kubernetes": {
        "container_name": "app", "namespace_name": "shop", "pod_name": "web", "container_image": "app:1", "pod_id": "old",
        "host": "node-1", "ownerrefs": [{"kind": "Job", "name": "once"}], "labels": {"a.b/c": "d"},
        "annotations": {"b": "2", "a": "1"}, "master_url": "https://api", "namespace_id": "n", "namespace_labels": {"t": "u"},
    }});
    assert_eq!(all.to_string(), expected.to_string());
    for (parameter, removed) in [
        ("skip_labels", "ownerrefs labels namespace_labels"),
        ("skip_pod_labels", "ownerrefs labels"),
        ("skip_namespace_labels", "ownerrefs namespace_labels"),
        ("skip_container_metadata", "container_image ownerrefs"),
        ("skip_master_url", "ownerrefs master_url"),
        ("skip_namespace_metadata", "ownerrefs namespace_id namespace_labels"),
    ] {
        let some = fields(json!({parameter: true}));
        let keys = all["kubernetes"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(Vec::from_iter(keys.filter(|key| some["kubernetes"].get(key).is_none())).join(" "), removed);
    }
}

#[test]
fn a_line_is_an_orphan_only_if_the_server_has_said_so() {
    let namespace = |params, was_answered| {
        let fields = encoder(params).encode(
            &container("c1"),
            &Default::default(),
            Answers { pod: true, namespace: was_answered },
            0,
        );
        rmp_serde::from_slice::<Json>(&fields).unwrap()["kubernetes"]["namespace_name"].clone()
    };
    assert_eq!(namespace(json!({"orphaned_namespace_name": "lost"}), true), "lost");
    assert_eq!(namespace(json!({}), false), "shop");
    assert_eq!(namespace(json!({"allow_orphans": false}), true), "shop");
    assert_eq!(namespace(json!({"skip_namespace_metadata": true}), true), "shop");
}

#[test]
fn pods_of_one_name_are_told_apart_by_id_and_then_by_time() {
    let now = Instant::now();
    let mut inventory = inventory(now);
    inventory.pods.update(pod("old", 10, "c2"), "3", Origin::Deleted, now);
    inventory.pods.update(pod("new", 30, "c3"), "4", Origin::Present, now);
    let uid = |id, time| uid_of(&inventory, &container(id), time).unwrap_or_default();
    assert_eq!([uid("c1", 50), uid("c2", 50), uid("c3", 0)], ["old", "old", "new"]);
    assert_eq!([uid("", 20), uid("c9", 50)], ["new", ""], "without a lookup, it may be a third pod's");
    let in_folder = |uid: &str| Container { pod_uid: uid.into(), ..Container::from_names(["shop", "web", "app", ""]) };
    assert_eq!(["new", "hash"].map(|uid| uid_of(&inventory, &in_folder(uid), 0).unwrap()), ["new", "old"]);
    assert_eq!(uid_of(&inventory, &in_folder("third"), 50), None);

    let assumed = |inventory: &mut Inventory, id, time| {
        inventory.assume_pod(&container(id), time);
        uid_of(inventory, &container(id), time).unwrap_or_default()
    };
    assert_eq!(
        [("c7", 20), ("c8", 28), ("c9", 30)].map(|(id, time)| assumed(&mut inventory, id, time)),
        ["", "new", "new"]
    );
    inventory.pods.update(pod("new", 30, "c3"), "5", Origin::Deleted, now);
    inventory.pods.update(pod("starting", 50, ""), "6", Origin::Present, now);
    assert_eq!([("c9", 55), ("c6", 0)].map(|(id, time)| assumed(&mut inventory, id, time)), ["new", "starting"]);
    inventory.pods.update(pod("starting", 50, "c9"), "7", Origin::Present, now);
    assert_eq!(uid_of(&inventory, &container("c9"), 0).unwrap(), "starting", "a report overrules an assumption");
}

#[test]
fn a_late_answer_does_not_undo_what_the_watch_has_reported() {
    let now = Instant::now();
    let mut inventory = inventory(now);
    inventory.pods.update(pod("old", 10, "c2"), "10", Origin::Deleted, now);
    inventory.pods.update(pod("old", 10, "c1"), "9", Origin::Lookup, now);
    let entry = &inventory.pods.named("shop/web")[0];
    assert_eq!((entry.is_deleted, entry.object.details.containers[0].id.as_str()), (true, "c2"));
}

#[test]
fn a_deleted_pod_is_kept_while_a_log_names_it_and_then_for_the_limits() {
    let start = Instant::now();
    let is_kept = |path: &str, is_deleted: bool, minutes: u32, count: usize| {
        let mut inventory = inventory(start);
        inventory.pods.mark_missing(|_| is_deleted, start + MINUTE, start);
        let limits = Retention { ttl: 60 * MINUTE, count };
        inventory.expire([path].into_iter(), &[], Some("node-1"), limits, start + minutes * MINUTE);
        let owners = inventory.owners(&container("c1"), 20);
        assert_eq!(owners.pod.is_some(), owners.namespace.is_some());
        owners.pod.is_some()
    };
    assert!(is_kept("/var/log/containers/web_shop_app-c1.log", true, 9000, 0));
    assert!(is_kept("/var/log/pods/shop_web_old/app/0.log", true, 9000, 0));
    assert!(!is_kept("/var/log/containers/web_shop_app-c2.log", true, 60, 1), "a later pod of its name");
    assert!(is_kept("", false, 9000, 0) && is_kept("", true, 59, 1) && is_kept("", true, 1, 0));
    assert!(!is_kept("/var/log/containers/web_yard_app-c3.log", true, 60, 1) && !is_kept("", true, 3, 0));
}

#[test]
fn a_container_waits_once_and_is_encoded_again_only_when_its_pod_changes() {
    let (start, encoder, mut resolver) = (Instant::now(), encoder(json!({})), Resolver::default());
    let mut inventory = inventory(start);
    let resolve = |resolver: &mut Resolver, inventory: &Inventory, id, minutes: u32| {
        resolver.resolve(&container(id), 20, inventory, &encoder, Some(start + minutes * MINUTE))
    };
    let step = |resolver: &mut Resolver, id, minutes| {
        let resolved = resolve(resolver, &inventory, id, minutes);
        (resolved.is_waiting, resolved.needs_lookup)
    };
    assert_eq!([step(&mut resolver, "c9", 0), step(&mut resolver, "c9", 5)], [(true, true), (true, false)]);
    resolver.end_lookup(&container("c9"), Answers::default(), &inventory, start + MINUTE / 10);
    assert_eq!(
        [0, 1, 1].map(|minutes| step(&mut resolver, "c9", minutes)),
        [(false, false), (false, true), (false, false)]
    );
    assert_eq!([0, 59, 60].map(|minutes| step(&mut resolver, "c1", minutes).1), [false, false, true]);

    let first = resolve(&mut resolver, &inventory, "c1", 0).fields;
    inventory.pods.update(pod("other", 50, "c5"), "5", Origin::Present, start);
    assert!(Arc::ptr_eq(&first, &resolve(&mut resolver, &inventory, "c1", 0).fields));
    inventory.pods.update(Pod { labels: Vec::new(), ..pod("old", 10, "c1") }, "6", Origin::Present, start);
    assert_ne!(first, resolve(&mut resolver, &inventory, "c1", 0).fields);
}

#[test]
fn version_1_of_the_saved_pods_opens() {
    let saved = concat!(
        r#"{"version":1,"pods":[{"deleted":false,"object":{"name":"shop/web","uid":"old","created":10,"#,
        r#""labels":[["a.b/c","d"]],"annotations":[["b","2"],["a","1"]],"details":{"ip":null,"node":"node-1","#,
        r#""owners":[["Job","once"]],"containers":[{"name":"app","id":"c1","image":"app:1","image_id":"","restarts":0}],"#,
        r#""container_ids":["c1"],"assumed_ids":[],"mirror_id":"hash"}}}],"namespaces":[{"deleted":false,"object":{"name":"shop","#,
        r#""uid":"n","created":0,"labels":[["t","u"]],"annotations":[],"details":null}}]}"#,
    );
    let now = Instant::now();
    assert_eq!(String::from_utf8(inventory(now).encode().unwrap()).unwrap(), saved);
    let owners = Inventory::decode(saved.as_bytes(), now).unwrap().owners(&container("c1"), 0);
    assert_eq!((owners.pod.as_deref(), owners.is_pod_certain), (Some(&pod("old", 10, "c1")), false));
    assert!(Inventory::decode(saved.replace(":1,", ":2,").as_bytes(), now).is_err());
}

#[test]
fn the_default_pattern_reads_both_kinds_of_path() {
    let mut reader = TagReader::new(None).unwrap();
    let id = "0a".repeat(32);
    let link = reader.container(&format!("k.var.log.containers.a.b-c_shop_log-relay-{id}.log").into());
    assert_eq!(link.as_deref(), Some(&Container::from_names(["shop", "a.b-c", "log-relay", &id])));
    let file = reader.container(&"k.var.log.pods.shop_a.b_12-ab.log-relay.0.log".into());
    let expected = Container {
        pod_uid: "12-ab".into(),
        restarts: Some(0),
        ..Container::from_names(["shop", "a.b", "log-relay", ""])
    };
    assert_eq!(file.as_deref(), Some(&expected));
    assert_eq!(reader.container(&"k.var.log.containers.a_b_c-0a.log".into()), None);
    assert!(TagReader::new(Some("(?<namespace>.)(?<pod_name>.)")).is_err_and(|why| why.contains("container_name")));
}

#[test]
fn a_record_names_its_container_only_if_the_tag_does_not_or_the_user_asks() {
    let names = json!({"namespace_name": "vault", "pod_name": "other", "container_name": "app", "forged": 1});
    let record = json!({"kubernetes": names, "docker": {"container_id": "c7"}, "log": "a"});
    let run = |parameter: &str, tag: &str| {
        let body = format!("@type kubernetes_metadata\nkubernetes_url \"\"\n{parameter}");
        let mut filter: Box<dyn Filter> = Rig::new().build(&body).unwrap();
        let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
        filter.filter(&tag.into(), &entries(&[record.clone(), json!({"log": "b"})]), &mut out);
        records(&out.entries)
    };
    let tag = "var.log.pods.shop_web_1.app.0.log";
    let own = json!({"container_name": "app", "namespace_name": "shop", "pod_name": "web"});
    let claimed = json!({"container_name": "app", "namespace_name": "vault", "pod_name": "other"});
    let pods = |records: Vec<Json>| Vec::from_iter(records.iter().map(|record| record["kubernetes"].clone()));
    assert_eq!(pods(run("", tag)), [own.clone(), own.clone()]);
    assert_eq!(pods(run("lookup_from_k8s_field true", tag)), [claimed.clone(), own]);
    assert_eq!(pods(run("", "journal")), [claimed, Json::Null]);
    assert_eq!(run("lookup_from_k8s_field false", "journal"), [record.clone(), json!({"log": "b"})]);
}

#[test]
fn a_field_is_replaced_in_every_encoding_of_its_name() {
    let mut filter: Box<dyn Filter> = Rig::new().build("@type kubernetes_metadata\nkubernetes_url \"\"").unwrap();
    for header in [&b"\xaa"[..], b"\xd9\x0a", b"\xda\0\x0a", b"\xdb\0\0\0\x0a", b"\xc4\x0a", b"\xc5\0\x0a"] {
        let mut input = Entries::default();
        input.push(NOW, |out| out.extend([b"\x81", header, b"kubernetes\xc0"].concat()));
        let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
        filter.filter(&"var.log.pods.shop_web_1.app.0.log".into(), &input, &mut out);
        let fields = Vec::from_iter(out.entries.iter().next().unwrap().record.fields());
        assert!(matches!(fields[..], [(_, value)] if matches!(value.value(), Value::Map(_))), "{header:?}");
    }
}

#[test]
fn lookups_that_tell_nothing_new_become_rare() {
    for (is_answered, expected) in [(true, 11), (false, 33)] {
        let (start, encoder, mut resolver) = (Instant::now(), encoder(json!({})), Resolver::default());
        let (inventory, container) = (inventory(start), container("never-reported"));
        let looks_up = |&second: &u64| {
            let now = start + Duration::from_secs(second);
            let needs_lookup = resolver.resolve(&container, 20, &inventory, &encoder, Some(now)).needs_lookup;
            needs_lookup
                .then(|| {
                    resolver.end_lookup(&container, Answers { pod: true, namespace: is_answered }, &inventory, now)
                })
                .is_some()
        };
        assert_eq!((0..3600).filter(looks_up).count(), expected);
    }
}

#[test]
fn a_pods_folder_gets_a_container_id_only_for_the_run_that_the_pod_reports() {
    let id = |restarts| {
        let container =
            Container { pod_uid: "old".into(), restarts, ..Container::from_names(["shop", "web", "app", ""]) };
        let owners = inventory(Instant::now()).owners(&container, 20);
        let fields = encoder(json!({})).encode(&container, &owners, Answers::ALL, 20);
        rmp_serde::from_slice::<Json>(&fields).unwrap()["docker"]["container_id"].clone()
    };
    assert_eq!([Some(0), None, Some(1)].map(id), [json!("c1"), json!("c1"), Json::Null]);
}

#[test]
fn lines_wait_for_a_repeated_lookup_if_the_last_one_was_quick() {
    let (start, encoder, mut resolver) = (Instant::now(), encoder(json!({})), Resolver::default());
    let (inventory, container) = (inventory(start), container("c9"));
    resolver.resolve(&container, 20, &inventory, &encoder, Some(start));
    resolver.end_lookup(&container, Answers::ALL, &inventory, start);
    assert!(resolver.resolve(&container, 20, &inventory, &encoder, Some(start + MINUTE)).is_waiting);
}
