//! Encodes the fields `docker` and `kubernetes` of one container, in the gem's order.

use serde_json::{Map, Value as Json, json};

use super::container::Container;
use super::inventory::Owners;
use super::objects::{AnnotationMatch, Pairs};
use super::params::Params;

/// Which requests of a lookup the server has answered. Such an object does not exist if it is not in the inventory.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Answers {
    pub pod: bool,
    pub namespace: bool,
}

impl Answers {
    pub const ALL: Self = Self { pod: true, namespace: true };
}

pub struct FieldEncoder {
    pub params: Params,
    pub url: String,
    pub annotations: AnnotationMatch,
}

impl FieldEncoder {
    /// Whether a lookup would tell nothing new.
    pub fn is_certain(&self, owners: &Owners) -> bool {
        owners.is_pod_certain && (owners.is_namespace_certain || self.params.skip_namespace_metadata)
    }

    /// Returns a msgpack map. `time` is that of one of the container's lines.
    pub fn encode(&self, container: &Container, owners: &Owners, answers: Answers, time: i64) -> Vec<u8> {
        let params = &self.params;
        let mut kubernetes = Map::new();
        let mut set = |key: &str, value: Option<Json>| kubernetes.extend(value.map(|value| (key.into(), value)));
        let text = |text: &str| (!text.is_empty()).then(|| text.into());
        let map = |pairs: Pairs| (!pairs.is_empty()).then(|| Json::from_iter(pairs));
        let labels = |pairs: &Pairs, skips: bool| if skips || params.skip_labels { None } else { map(pairs.clone()) };
        // Deleted pods may have been stored under another `annotation_match`.
        let annotations = |pairs: &Pairs| map(self.annotations.select(pairs.clone()));
        set("container_name", Some(container.name.as_str().into()));
        set("namespace_name", Some(container.namespace.as_str().into()));
        set("pod_name", Some(container.pod.as_str().into()));
        let mut id = container.id.as_str();
        let namespace = owners.namespace.as_ref().filter(|_| !params.skip_namespace_metadata);
        if let Some(pod) = &owners.pod {
            if let Some(own) = pod.image_of(container).filter(|_| !params.skip_container_metadata) {
                set("container_image", text(&own.image));
                set("container_image_id", text(&own.image_id));
                // A file in `/var/log/pods` has no id, and may be of another run than the one that the pod reports.
                let is_other_run = container.restarts.zip(own.restarts).is_some_and(|(file, pod)| file != pod);
                id = if id.is_empty() && !is_other_run { &own.id } else { id };
            }
            set("pod_id", text(&pod.uid));
            set("pod_ip", pod.details.ip.as_deref().map(Json::from));
            set("host", pod.details.node.as_deref().map(Json::from));
            let owners = pod.details.owners.iter().map(|(kind, name)| json!({"kind": kind, "name": name}));
            set("ownerrefs", params.include_ownerrefs_metadata.then(|| owners.collect()));
            set("labels", labels(&pod.labels, params.skip_pod_labels));
            set("annotations", annotations(&pod.annotations));
            set("master_url", text(&self.url).filter(|_| !params.skip_master_url));
        } else if answers.pod && namespace.is_some_and(|namespace| namespace.created <= time) {
            set("pod_id", text(&container.pod_uid).or_else(|| text(id)));
        } else if answers == Answers::ALL
            && owners.namespace.is_none()
            && !params.skip_namespace_metadata
            && params.allow_orphans
        {
            set("orphaned_namespace", Some(container.namespace.as_str().into()));
            set("namespace_name", Some(params.orphaned_namespace_name.as_str().into()));
            set("namespace_id", Some(params.orphaned_namespace_id.as_str().into()));
        }
        if let Some(namespace) = namespace {
            set("namespace_id", text(&namespace.uid));
            set("namespace_labels", labels(&namespace.labels, params.skip_namespace_labels));
            set("namespace_annotations", annotations(&namespace.annotations));
        }
        let docker = (!id.is_empty()).then(|| ("docker", json!({"container_id": id})));
        let fields = Json::from_iter(docker.into_iter().chain([("kubernetes", kubernetes.into())]));
        rmp_serde::to_vec(&fields).expect("strings can be encoded")
    }
}
