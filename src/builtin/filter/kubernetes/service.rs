//! Starts and stops the filter's background work, saves the inventory, and forgets what is no longer needed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::enricher::Enricher;
use super::inventory::Inventory;
use super::queues::Queues;
use super::table::Retention;
use crate::metrics::{MeterRegistry, spawn_blocking, warn_throttled};
use crate::plugin::{Service, StoredState};

/// The least time between two saves.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Background {
    pub enricher: Arc<Enricher>,
    pub cluster: Arc<Cluster>,
    pub queues: Arc<Queues>,
    pub meters: Arc<MeterRegistry>,
    pub file: StoredState,
    /// The revision that is in the file. It is locked during a save.
    pub saved: Arc<Mutex<Option<u64>>>,
}

impl Background {
    /// After a reload, the inventory in memory is newer than the file.
    fn restore(&self) {
        let mut inventory = self.cluster.inventory.lock();
        if inventory.pods.entries().next().is_none() {
            let bytes = self.file.load().map_err(|error| error.to_string());
            match bytes.and_then(|bytes| bytes.map(|bytes| Inventory::decode(&bytes, Instant::now())).transpose()) {
                Ok(saved) => *inventory = saved.unwrap_or_default(),
                Err(error) => tracing::warn!("cannot read the known pods in {}: {error}", self.file.path().display()),
            }
            *self.saved.lock() = Some(inventory.revision());
        }
        inventory.pods.doubt_all();
        inventory.namespaces.doubt_all();
    }

    /// Returns whether the file is up to date.
    async fn save(&self) -> bool {
        let this = self.clone();
        let save = move || {
            let mut saved = this.saved.lock();
            let inventory = this.cluster.inventory.lock();
            let revision = Some(inventory.revision());
            if *saved != revision {
                let bytes = inventory.encode()?;
                drop(inventory);
                this.file.save(&bytes)?;
                *saved = revision;
            }
            std::io::Result::Ok(())
        };
        let outcome = spawn_blocking(save).await.map_err(std::io::Error::other).flatten();
        let path = self.file.path().display();
        outcome.inspect_err(|error| warn_throttled!((); "cannot save the known pods in {path}: {error}")).is_ok()
    }

    async fn keep_saved(self) {
        let mut changes = self.cluster.changes.subscribe();
        loop {
            let is_saved = self.save().await;
            sleep(SAVE_INTERVAL).await;
            if is_saved {
                let _ = changes.changed().await;
            }
        }
    }

    async fn keep_expiring(self) {
        let params = &self.enricher.encoder.params;
        let limits = Retention { ttl: params.ttl(), count: params.cache_size };
        loop {
            sleep(EXPIRY_INTERVAL).await;
            // The sources' reports list each log until it is delivered, however long an outage lasts.
            let reports = self.meters.gather().await;
            let paths = reports
                .iter()
                .flat_map(|report| &report.files)
                .filter(|file| file.lag_bytes > 0 || file.lost_bytes == 0);
            let in_use = self.enricher.resolver.lock().expire();
            let node = self.cluster.watched_node();
            self.cluster.inventory.lock().expire(paths.map(|file| &*file.path), &in_use, node, limits, Instant::now());
            self.cluster.changes.send_replace(());
        }
    }
}

#[async_trait]
impl Service for Background {
    async fn start(&self) {
        let this = self.clone();
        let _ = spawn_blocking(move || this.restore()).await;
        let tasks = &self.enricher.tasks;
        tasks.start();
        if self.enricher.encoder.params.watch {
            tasks.spawn(self.cluster.watch());
        }
        tasks.spawn(self.clone().keep_saved());
        tasks.spawn(self.clone().keep_expiring());
        self.enricher.is_running.store(true, Relaxed);
    }

    async fn emit_held(&self) -> bool {
        self.queues.flush().await
    }

    /// Filters such as `concat` release their events before the flush, and those may need a lookup.
    fn emits_after_flush(&self) -> bool {
        true
    }

    /// Later events must not wait, since nothing would flush them.
    async fn finish(&self) -> bool {
        self.enricher.is_running.store(false, Relaxed);
        self.queues.flush().await
    }

    async fn close(&self) {
        self.enricher.tasks.stop().await;
        self.save().await;
    }
}
