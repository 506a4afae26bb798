//! The known pods and namespaces: which of them a container belongs to, when they are forgotten, and their saved form.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::container::Container;
use super::objects::{Details, Namespace, Object, Pod, PodDetails};
use super::table::{Entry, Retention, Table};

/// How far the node's clock may be behind the API server's, in seconds.
const CLOCK_SKEW: i64 = 2;
const FORMAT_VERSION: u32 = 1;

#[derive(Default)]
pub struct Inventory {
    pub pods: Table<PodDetails>,
    pub namespaces: Table<()>,
}

/// The objects that a container belongs to.
#[derive(Clone, Default, PartialEq)]
pub struct Owners {
    pub pod: Option<Arc<Pod>>,
    pub namespace: Option<Arc<Namespace>>,
    /// The pod has this container's id, and was confirmed since the start.
    pub is_pod_certain: bool,
    pub is_namespace_certain: bool,
}

impl Inventory {
    pub fn revision(&self) -> u64 {
        self.pods.revision + self.namespaces.revision
    }

    /// `time` is that of one of the container's lines. It decides among pods of one name if none has the container's
    /// id, since kubelet reports an id only some time after the container has started.
    pub fn owners(&self, container: &Container, time: i64) -> Owners {
        let pods = self.pods.named(&Pod::name_of(container));
        let proven = pods.iter().find(|entry| entry.object.has(container));
        // A pod that does not report this container at all says nothing against it.
        let may_have = |pod: &Pod| container.pod_uid.is_empty() && pod.image_of(container).is_none();
        let pod =
            proven.or_else(|| existing_at(pods, time)).or_else(|| pods.iter().rfind(|entry| may_have(&entry.object)));
        let namespaces = self.namespaces.named(&container.namespace);
        let namespace = existing_at(namespaces, pod.map_or(time, |entry| entry.object.created)).or(namespaces.first());
        Owners {
            pod: pod.map(|entry| entry.object.clone()),
            namespace: namespace.map(|entry| entry.object.clone()),
            is_pod_certain: proven.is_some_and(Entry::is_current),
            // A living pod's namespace exists, so a deleted one has been replaced.
            is_namespace_certain: namespace
                .is_some_and(|entry| entry.is_current() && (!entry.is_deleted || pod.is_none_or(|pod| pod.is_deleted))),
        }
    }

    pub fn namespaces_of_living_pods(&self) -> BTreeSet<&str> {
        self.pods.entries().filter(|entry| !entry.is_deleted).map(|entry| entry.object.namespace()).collect()
    }

    /// Forgets what is not needed any more. A pod is needed while a tailed path or a container in use names it, or
    /// while it lives on the watched node.
    pub fn expire<'a>(
        &mut self,
        paths: impl Iterator<Item = &'a str>,
        in_use: &[Arc<Container>],
        node: Option<&str>,
        limits: Retention,
        now: Instant,
    ) {
        let named_in_paths = paths.flat_map(|path| path.split('/')).filter_map(|name| {
            let (first, rest) = name.split_once('_')?;
            let (second, _) = rest.split_once('_')?;
            // A link is named `POD_NAMESPACE_…`, and a pod's folder `NAMESPACE_POD_…`.
            Some([format!("{second}/{first}"), format!("{first}/{second}")])
        });
        let names: HashSet<_> = named_in_paths.flatten().chain(in_use.iter().map(|own| Pod::name_of(own))).collect();
        let is_watched = |pod: &Pod| node.is_some() && pod.details.node.as_deref() == node;
        let is_needed =
            |entry: &Entry<_>| names.contains(&entry.object.name) || (!entry.is_deleted && is_watched(&entry.object));
        self.pods.expire(is_needed, limits, now);
        let of_pods = self.pods.entries().map(|entry| entry.object.namespace());
        let names: HashSet<_> = of_pods.chain(in_use.iter().map(|own| own.namespace.as_str())).collect();
        self.namespaces.expire(|entry| names.contains(entry.object.name.as_str()), limits, now);
    }

    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        fn saved<T: Details + Clone>(table: &Table<T>) -> Vec<SavedObject<'_, T>> {
            table
                .entries()
                .map(|entry| SavedObject { deleted: entry.is_deleted, object: Cow::Borrowed(&*entry.object) })
                .collect()
        }
        serde_json::to_vec(&Saved {
            version: FORMAT_VERSION,
            pods: saved(&self.pods),
            namespaces: saved(&self.namespaces),
        })
    }

    pub fn decode(bytes: &[u8], now: Instant) -> Result<Self, String> {
        fn table<T: Details + Clone>(saved: Vec<SavedObject<'_, T>>, now: Instant) -> Table<T> {
            let mut table = Table::default();
            saved.into_iter().for_each(|saved| table.restore(saved.object.into_owned().into(), saved.deleted, now));
            table
        }
        let saved: Saved = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if saved.version != FORMAT_VERSION {
            return Err(format!("it has the unknown version {}", saved.version));
        }
        Ok(Self { pods: table(saved.pods, now), namespaces: table(saved.namespaces, now) })
    }
}

/// The newest of the objects that had been created by `time`.
fn existing_at<T>(entries: &[Entry<T>], time: i64) -> Option<&Entry<T>> {
    let by = |time: i64| entries.iter().filter(move |entry| entry.object.created <= time);
    by(time).max_by_key(|entry| entry.object.created).or_else(|| by(time.saturating_add(CLOCK_SKEW)).next())
}

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    version: u32,
    pods: Vec<SavedObject<'a, PodDetails>>,
    namespaces: Vec<SavedObject<'a, ()>>,
}

#[derive(Serialize, Deserialize)]
struct SavedObject<'a, T: Clone> {
    deleted: bool,
    object: Cow<'a, Object<T>>,
}
