//! What is kept of a pod or a namespace. These types are also the format of the saved file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::container::Container;
use crate::net::kubernetes::{self as api, Metadata};
use crate::text::{Flags, Regex};

/// The logs of a static pod are under this id, and not under the uid of its mirror in the API.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// How many ids of replaced containers, and how many assumed ones, a pod keeps.
const MAX_FORMER_IDS: usize = 16;

pub type Pairs = Vec<(String, String)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Object<T> {
    /// `NAMESPACE/NAME` for a pod.
    pub name: String,
    pub uid: String,
    /// Seconds since 1970.
    pub created: i64,
    pub labels: Pairs,
    /// Only those that `annotation_match` selects, since others may be large or secret.
    pub annotations: Pairs,
    pub details: T,
}

pub type Namespace = Object<()>;
pub type Pod = Object<PodDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodDetails {
    pub ip: Option<String>,
    pub node: Option<String>,
    /// Kinds and names.
    pub owners: Pairs,
    pub containers: Vec<ContainerImage>,
    /// Every container id that the pod is known to have had, newest first.
    pub container_ids: Vec<String>,
    /// The ids of containers that have the pod's name and that it has not reported, newest first.
    pub assumed_ids: Vec<String>,
    pub mirror_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerImage {
    pub name: String,
    pub id: String,
    pub image: String,
    pub image_id: String,
    pub restarts: Option<u32>,
}

/// The regexes of `annotation_match`.
pub struct AnnotationMatch(Vec<Regex>);

impl AnnotationMatch {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let compile = |pattern: &String| Regex::new(pattern, Flags::default()).map_err(|error| error.to_string());
        Ok(Self(patterns.iter().map(compile).collect::<Result<_, _>>()?))
    }

    /// The matching annotations, in the order of the first regex that each matches.
    pub fn select(&self, mut rest: Pairs) -> Pairs {
        let mut selected = Pairs::new();
        for mut matcher in self.0.iter().map(Regex::matcher) {
            selected.extend(rest.extract_if(.., |(key, _)| matcher.is_match(key.as_bytes()).unwrap_or(false)));
        }
        selected
    }
}

fn pairs(map: Map<String, Json>) -> Pairs {
    let text = |value| if let Json::String(text) = value { text } else { value.to_string() };
    map.into_iter().map(|(key, value)| (key, text(value))).collect()
}

impl<T> Object<T> {
    fn new(name: String, metadata: Metadata, details: T, annotations: &AnnotationMatch) -> Self {
        Self {
            name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.parse().map_or(0, jiff::Timestamp::as_second),
            labels: pairs(metadata.labels),
            annotations: annotations.select(pairs(metadata.annotations)),
            details,
        }
    }
}

impl Namespace {
    pub fn from_api(namespace: api::Namespace, annotations: &AnnotationMatch) -> Self {
        Self::new(namespace.metadata.name.clone(), namespace.metadata, (), annotations)
    }
}

impl Pod {
    pub fn name_of(container: &Container) -> String {
        format!("{}/{}", container.namespace, container.pod)
    }

    pub fn from_api(api::Pod { metadata, spec, status }: api::Pod, annotations: &AnnotationMatch) -> Self {
        let containers = status.container_statuses.iter().map(|status| ContainerImage {
            name: status.name.clone(),
            id: status.id().into(),
            image: status.image.clone(),
            image_id: status.image_id.clone(),
            restarts: status.restart_count,
        });
        let details = PodDetails {
            ip: status.pod_ip.clone(),
            node: spec.node_name,
            owners: metadata.owner_references.iter().map(|owner| (owner.kind.clone(), owner.name.clone())).collect(),
            containers: containers.collect(),
            container_ids: status.container_ids().map(String::from).collect(),
            assumed_ids: Vec::new(),
            mirror_id: metadata.annotations.get(MIRROR_ANNOTATION).and_then(Json::as_str).map(String::from),
        };
        Self::new(format!("{}/{}", metadata.namespace, metadata.name), metadata, details, annotations)
    }

    pub fn namespace(&self) -> &str {
        self.name.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    /// Whether the file's name proves that the container is this pod's, and not that of another pod of the same name.
    pub fn has(&self, container: &Container) -> bool {
        if container.pod_uid.is_empty() {
            return self.details.container_ids.contains(&container.id);
        }
        self.uid == container.pod_uid || self.details.mirror_id.as_ref() == Some(&container.pod_uid)
    }

    pub fn image_of(&self, container: &Container) -> Option<&ContainerImage> {
        self.details.containers.iter().find(|own| own.name == container.name)
    }
}

impl PodDetails {
    pub fn assume(&mut self, id: &str) {
        self.assumed_ids.insert(0, id.into());
        self.assumed_ids.truncate(MAX_FORMER_IDS);
    }
}

/// What an object takes over from its previous state.
pub trait Details: PartialEq {
    fn inherit(&mut self, _earlier: &Self) {}
}

impl Details for () {}

impl Details for PodDetails {
    /// Kubelet removes the address and the ids of a pod that has ended, while its logs may still be unread.
    fn inherit(&mut self, earlier: &Self) {
        self.ip = self.ip.take().or_else(|| earlier.ip.clone());
        let former = earlier.container_ids.iter().filter(|id| !self.container_ids.contains(id));
        let former = Vec::from_iter(former.take(MAX_FORMER_IDS).cloned());
        self.container_ids.extend(former);
        self.assumed_ids = earlier.assumed_ids.iter().filter(|id| !self.container_ids.contains(id)).cloned().collect();
    }
}
