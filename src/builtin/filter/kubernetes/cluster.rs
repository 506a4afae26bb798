//! Keeps the inventory up to date from the API server, with watches and with lookups of single pods.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::container::Container;
use super::fields::{Answers, FieldEncoder};
use super::inventory::Inventory;
use super::objects::{Namespace, Pod};
use super::table::Origin;
use crate::metrics::inherit;
use crate::net::kubernetes::{self as api, Api, ApiError, Change, Resource, follow};

/// Each has a connection. Further namespaces are refreshed by lookups.
const MAX_NAMESPACE_WATCHES: usize = 256;
const MAX_REQUESTS: usize = 64;
/// After a start, lookups wait this long for the first lists, which answer most of them.
const FIRST_LIST_WAIT: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub api: Api,
    pub encoder: Arc<FieldEncoder>,
    pub inventory: Arc<Mutex<Inventory>>,
    /// Signalled after each report of the server.
    pub changes: watch::Sender<()>,
    /// The node whose pods are watched.
    node: OnceLock<String>,
    watched_since: OnceLock<Instant>,
    requests: Semaphore,
}

impl Cluster {
    /// Without a `node`, the node of the first pod that is looked up is watched.
    pub fn new(api: Api, node: Option<String>, encoder: Arc<FieldEncoder>, inventory: Arc<Mutex<Inventory>>) -> Self {
        Self {
            api,
            encoder,
            inventory,
            changes: watch::Sender::default(),
            node: node.map_or_else(OnceLock::new, OnceLock::from),
            watched_since: OnceLock::new(),
            requests: Semaphore::new(MAX_REQUESTS),
        }
    }

    pub fn watched_node(&self) -> Option<&str> {
        self.node.get().map(String::as_str).filter(|_| self.encoder.params.watch)
    }

    fn change(&self, change: impl FnOnce(&mut Inventory, Instant)) {
        change(&mut self.inventory.lock(), Instant::now());
        self.changes.send_replace(());
    }

    fn update_pod(&self, pod: api::Pod, origin: Origin) {
        let version = pod.metadata.resource_version.clone();
        let pod = Pod::from_api(pod, &self.encoder.annotations);
        self.change(|inventory, now| inventory.pods.update(pod, &version, origin, now));
    }

    fn update_namespace(&self, namespace: api::Namespace, origin: Origin) {
        let version = namespace.metadata.resource_version.clone();
        let namespace = Namespace::from_api(namespace, &self.encoder.annotations);
        self.change(|inventory, now| inventory.namespaces.update(namespace, &version, origin, now));
    }

    /// Returns the work of watching, which never ends.
    pub fn watch(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        self.watched_since.get_or_init(Instant::now);
        let this = self.clone();
        async move { _ = tokio::join!(this.watch_pods(), this.watch_namespaces()) }
    }

    async fn watch_pods(&self) {
        let _ = self.changes.subscribe().wait_for(|()| self.node.get().is_some()).await;
        let Some(node) = self.node.get() else { return };
        let apply = |change| match change {
            Change::Present(pod) => self.update_pod(pod, Origin::Present),
            Change::Deleted(pod) => self.update_pod(pod, Origin::Deleted),
            Change::Listed { since } => self.change(|inventory, now| {
                inventory.pods.mark_missing(|pod| pod.details.node.as_ref() == Some(node), since, now);
            }),
        };
        follow(&self.api, &format!("spec.nodeName={node}"), self.encoder.params.backoff(), apply).await;
    }

    /// A field selector names one namespace, so each has a watch for as long as it has a pod.
    async fn watch_namespaces(self: &Arc<Self>) {
        if self.encoder.params.skip_namespace_metadata {
            return;
        }
        let mut changes = self.changes.subscribe();
        let mut tasks = JoinSet::new();
        let mut watches = HashMap::<String, AbortHandle>::new();
        loop {
            while tasks.try_join_next().is_some() {}
            {
                let inventory = self.inventory.lock();
                let names = inventory.namespaces_of_living_pods();
                watches.extract_if(|name, _| !names.contains(name.as_str())).for_each(|(_, watch)| watch.abort());
                for name in names {
                    if watches.len() < MAX_NAMESPACE_WATCHES && !watches.contains_key(name) {
                        watches.insert(name.into(), tasks.spawn(inherit(self.clone().watch_namespace(name.into()))));
                    }
                }
            }
            let _ = changes.changed().await;
        }
    }

    async fn watch_namespace(self: Arc<Self>, name: String) {
        let apply = |change: Change<api::Namespace>| match change {
            Change::Present(own) if own.metadata.name == name => self.update_namespace(own, Origin::Present),
            Change::Deleted(own) if own.metadata.name == name => self.update_namespace(own, Origin::Deleted),
            Change::Listed { since } => {
                self.change(|inventory, now| inventory.namespaces.mark_missing(|own| own.name == name, since, now));
            }
            _ => {}
        };
        follow(&self.api, &format!("metadata.name={name}"), self.encoder.params.backoff(), apply).await;
    }

    /// Asks for a container's pod and namespace.
    pub async fn look_up(&self, container: &Container, time: i64) -> Answers {
        let since = self.watched_since.get().filter(|_| self.node.get().is_some());
        if let Some(wait) = since.and_then(|since| FIRST_LIST_WAIT.checked_sub(since.elapsed())) {
            let mut changes = self.changes.subscribe();
            let is_listed = |_: &()| self.encoder.is_certain(&self.inventory.lock().owners(container, time));
            if timeout(wait, changes.wait_for(is_listed)).await.is_ok() {
                return Answers::ALL;
            }
        }
        let (pod, namespace) = tokio::join!(
            self.is_answered(self.look_up_pod(container, time)),
            self.is_answered(self.look_up_namespace(&container.namespace))
        );
        Answers { pod, namespace }
    }

    async fn is_answered(&self, request: impl Future<Output = Option<()>>) -> bool {
        let request = async {
            let _permit = self.requests.acquire().await;
            request.await
        };
        matches!(timeout(self.encoder.params.lookup_timeout(), request).await, Ok(Some(())))
    }

    async fn look_up_pod(&self, container: &Container, time: i64) -> Option<()> {
        let since = Instant::now();
        if let Some(pod) = self.get::<api::Pod>(Some(&container.namespace), &container.pod).await? {
            pod.spec.node_name.iter().for_each(|node| _ = self.node.set(node.clone()));
            self.update_pod(pod, Origin::Lookup);
        }
        let name = Pod::name_of(container);
        self.change(|inventory, now| {
            inventory.pods.mark_missing(|pod| pod.name == name, since, now);
            inventory.assume_pod(container, time);
        });
        Some(())
    }

    async fn look_up_namespace(&self, name: &str) -> Option<()> {
        if self.encoder.params.skip_namespace_metadata {
            return Some(());
        }
        let since = Instant::now();
        if let Some(namespace) = self.get(None, name).await? {
            self.update_namespace(namespace, Origin::Lookup);
        }
        self.change(|inventory, now| inventory.namespaces.mark_missing(|own| own.name == name, since, now));
        Some(())
    }

    /// The outer `None` is a failure, and the inner one an object that does not exist.
    async fn get<T: Resource>(&self, namespace: Option<&str>, name: &str) -> Option<Option<T>> {
        loop {
            match self.api.get(namespace, name).await {
                Ok(object) => return Some(Some(object)),
                Err(ApiError::NotFound) => return Some(None),
                Err(ApiError::TooManyRequests { retry_after }) => sleep(retry_after).await,
                Err(_) => return None,
            }
        }
    }
}
