//! The parts of the API's objects that the agent reads. All other fields are skipped without being stored.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value as Json};

pub trait Resource: DeserializeOwned + Send {
    /// The name in paths and in RBAC rules.
    const PLURAL: &'static str;
}

/// Go writes an empty map, list or time as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(deserialize_with = "or_default")]
    pub creation_timestamp: String,
    #[serde(deserialize_with = "or_default")]
    pub labels: Map<String, Json>,
    #[serde(deserialize_with = "or_default")]
    pub annotations: Map<String, Json>,
    #[serde(deserialize_with = "or_default")]
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
}

#[derive(Deserialize)]
pub struct Namespace {
    pub metadata: Metadata,
}

impl Resource for Namespace {
    const PLURAL: &'static str = "namespaces";
}

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: PodSpec,
    #[serde(default)]
    pub status: PodStatus,
}

impl Resource for Pod {
    const PLURAL: &'static str = "pods";
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

impl PodStatus {
    /// The ids of the containers of every kind, and of those that they have replaced.
    pub fn container_ids(&self) -> impl Iterator<Item = &str> {
        let statuses = [&self.container_statuses, &self.init_container_statuses, &self.ephemeral_container_statuses];
        let ids = statuses.into_iter().flatten().flat_map(|status| {
            [status.id(), status.last_state.terminated.as_ref().map_or("", |last| without_runtime(&last.container_id))]
        });
        ids.filter(|id| !id.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub image: String,
    #[serde(rename = "imageID")]
    pub image_id: String,
    #[serde(rename = "containerID")]
    container_id: String,
    pub restart_count: Option<u32>,
    last_state: ContainerState,
}

impl ContainerStatus {
    /// Empty until the container has started.
    pub fn id(&self) -> &str {
        without_runtime(&self.container_id)
    }
}

#[derive(Default, Deserialize)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
struct Terminated {
    #[serde(default, rename = "containerID")]
    container_id: String,
}

fn without_runtime(id: &str) -> &str {
    id.split_once("://").map_or(id, |(_, id)| id)
}

#[derive(Deserialize)]
#[serde(bound = "T: Resource")]
pub(super) struct ListPage<T> {
    pub metadata: Versioned,
    #[serde(default = "Vec::new", deserialize_with = "or_default")]
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Versioned {
    pub resource_version: String,
    /// The token for a list's next page.
    #[serde(rename = "continue", deserialize_with = "or_default")]
    pub next_page: String,
}

/// The body of a failed request, or of a watch's `ERROR` event.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: u16,
    pub message: String,
}

#[derive(Deserialize)]
pub(super) struct WatchEvent<T> {
    #[serde(rename = "type")]
    pub kind: String,
    pub object: T,
}

/// What any watch event tells about the place in the history.
#[derive(Deserialize)]
pub(super) struct AnyObject {
    #[serde(default)]
    pub metadata: Versioned,
}
