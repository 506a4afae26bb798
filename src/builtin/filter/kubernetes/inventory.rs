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

    /// `time` is that of one of the container's lines.
    pub fn owners(&self, container: &Container, time: i64) -> Owners {
        let pods = self.pods.named(&Pod::name_of(container));
        let proven = match (container.id.as_str(), container.pod_uid.as_str()) {
            // The name is all that there is to go by.
            ("", "") => pods.iter().max_by_key(|entry| (!entry.is_deleted, entry.object.created)),
            _ => pods.iter().find(|entry| entry.object.has(container)),
        };
        let assumed = || pods.iter().find(|entry| entry.object.details.assumed_ids.contains(&container.id));
        let starting = || existing_at(pods.iter().filter(is_starting), time).filter(|_| container.pod_uid.is_empty());
        let pod = proven.or_else(assumed).or_else(starting);
        let namespaces = self.namespaces.named(&container.namespace);
        let namespace =
            existing_at(namespaces.iter(), pod.map_or(time, |entry| entry.object.created)).or(namespaces.first());
        Owners {
            pod: pod.map(|entry| entry.object.clone()),
            namespace: namespace.map(|entry| entry.object.clone()),
            is_pod_certain: proven.is_some_and(Entry::is_current),
            // A living pod's namespace exists, so a deleted one has been replaced.
            is_namespace_certain: namespace
                .is_some_and(|entry| entry.is_current() && (!entry.is_deleted || pod.is_none_or(|pod| pod.is_deleted))),
        }
    }

    /// Gives a container that no pod reports to the likeliest pod, since kubelet reports an id only some time after the
    /// container's start. The server must just have been asked, or the container might be a new pod's of the same name.
    pub fn assume_pod(&mut self, container: &Container, time: i64) {
        let pods = self.pods.named(&Pod::name_of(container));
        let has_pod = |Entry { object: pod, .. }: &Entry<PodDetails>| {
            pod.has(container) || pod.details.assumed_ids.contains(&container.id)
        };
        if container.id.is_empty() || !container.pod_uid.is_empty() || pods.iter().any(has_pod) {
            return;
        }
        let candidates = pods.iter().filter(|entry| !entry.is_deleted || is_starting(entry));
        // A line's time may be its application's, and hours off.
        let likeliest =
            existing_at(candidates, time).or_else(|| pods.iter().filter(is_starting).find(|entry| !entry.is_deleted));
        if let Some(mut pod) = likeliest.map(|entry| Pod::clone(&entry.object)) {
            pod.details.assume(&container.id);
            self.pods.replace(pod);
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
        in_use: &'a [Arc<Container>],
        node: Option<&str>,
        limits: Retention,
        now: Instant,
    ) {
        let mut names = HashSet::<String>::from_iter(in_use.iter().map(|own| Pod::name_of(own)));
        let mut ids = HashSet::<&str>::from_iter(in_use.iter().flat_map(|own| [own.id.as_str(), &own.pod_uid]));
        for part in paths.flat_map(|path| path.split('/')) {
            // A link is named `POD_NAMESPACE_CONTAINER-ID.log`, and a pod's folder `NAMESPACE_POD_UID`.
            if let [first, second, last] = Vec::from_iter(part.splitn(3, '_'))[..] {
                let link = last.strip_suffix(".log").and_then(|rest| rest.rsplit_once('-'));
                names.insert(if link.is_some() { format!("{second}/{first}") } else { format!("{first}/{second}") });
                ids.insert(link.map_or(last, |(_, id)| id));
            }
        }
        let is_needed = |Entry { object: pod, is_deleted, .. }: &Entry<PodDetails>| {
            let is_watched = node.is_some() && pod.details.node.as_deref() == node;
            let mut own_ids = pod
                .details
                .container_ids
                .iter()
                .chain(&pod.details.assumed_ids)
                .chain(&pod.details.mirror_id)
                .chain([&pod.uid]);
            // The logs of a later pod of the same name must not keep a deleted one.
            match is_deleted {
                true => own_ids.any(|id| ids.contains(id.as_str())),
                false => is_watched || names.contains(&pod.name),
            }
        };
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

fn is_starting(entry: &&Entry<PodDetails>) -> bool {
    entry.object.details.container_ids.is_empty()
}

/// The newest of the objects that had been created by `time`.
fn existing_at<'a, T>(entries: impl Iterator<Item = &'a Entry<T>> + Clone, time: i64) -> Option<&'a Entry<T>> {
    let by = |time: i64| entries.clone().filter(move |entry| entry.object.created <= time);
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
