//! The `forward` output: sends each chunk to one of the servers that are listed at that time.

mod acks;
mod balancer;
mod connection;
mod discovery;
mod message;
mod params;
mod pool;
mod server;
mod srv;
#[cfg(test)]
mod tests;
mod tls;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::acks::AckPolicy;
#[cfg(test)]
pub use self::acks::{AckPolicy as Acks, Answer, Proof, Verdict};
use self::discovery::ServerList;
use self::params::Heartbeat;
pub use self::params::Params;
use self::pool::ServerPool;
use self::server::ServerParams;
use crate::config;
use crate::metrics::{inherit, warn_throttled};
use crate::plugin::{Chunk, Destination, Flat, Output, Plugin, Profile, SendOrder, Setup, StartError, WriteError};

/// The chunks of one flush thread that may await their acks at once.
const PIPELINE_DEPTH: usize = 4;
/// How often kept connections are checked, so that those which the server has closed do not linger.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const FIRST_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "forward";
    const FLAT: &'static [Flat] = &[Flat::Buffer("tag"), Flat::AlsoSection("transport")];

    fn build(mut self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        self.validate(section)?;
        self.connector = tls::connector(&self, setup)?;
        let profile = Profile {
            chunk_keys: &["tag"],
            is_a_stream: true,
            compression: self.compress,
            time_as_integer: self.time_as_integer,
            pipeline_depth: PIPELINE_DEPTH,
            pipeline_delay: connection::PROMPT_ACK,
            ..Profile::default()
        };
        if let Some(buffer) = section.child("buffer").filter(|buffer| !buffer.arg.is_empty())
            && !setup.chunking(&profile)?.by_tag
        {
            return Err(buffer.error("the chunk keys of a forward output must include `tag`"));
        }

        self.servers.extend(self.host.take().map(|host| ServerParams::new(host, self.port)));
        let mut lists = vec![ServerList::new(std::mem::take(&mut self.servers), None)];
        for (discovery, section) in self.discoveries.drain(..).zip(section.children_named("service_discovery")) {
            lists.push(discovery.list(section)?);
        }
        let servers = all_servers(&lists);
        if self.security.is_none()
            && servers.iter().any(|server| server.shared_key.is_some() || server.username.is_some())
        {
            setup.warn(section.error("a server's `shared_key` and `username` have no effect without <security>"));
        }
        if self.require_ack_response == Some(false) {
            let loss = "without acks, an aggregator that freezes or crashes loses what was sent to it";
            let risk = section.error_at("require_ack_response", loss).with_help("leave the parameter out");
            setup.describe(|plugin| plugin.risks.push(risk));
        }
        if !section.has("time_as_integer") {
            let change = "this host's Fluentd sends times as whole seconds, and tailfwd sends fractions, which a server \
                          with Fluentd 0.12 (td-agent 2) refuses";
            let help = "set `time_as_integer true`, or `false` if every server is newer";
            let risk = section.error(change).with_help(help);
            setup.describe(|plugin| plugin.risks_after_0_12.push(risk));
        }
        let pool = if servers.is_empty() && lists.iter().any(ServerList::is_in_dns) {
            ServerPool::empty(&self)
        } else {
            ServerPool::new(&servers, None, &self).map_err(|error| section.error(error))?
        };
        let forward = Forward {
            acks: AckPolicy::new(self.require_ack_response, setup.stored_state("acks")),
            cluster: Arc::new(Cluster { params: Arc::new(self), pool: Mutex::new(Arc::new(pool)) }),
            lists,
            timers: Mutex::default(),
        };
        let cluster = Arc::downgrade(&forward.cluster);
        setup.meter().add_probe(move |report| {
            cluster.upgrade().iter().for_each(|cluster| report.servers.extend(cluster.pool().health()));
        });
        Ok(Destination::Buffered(profile, Box::new(forward)))
    }
}

fn all_servers(lists: &[ServerList]) -> Vec<ServerParams> {
    lists.iter().flat_map(|list| &list.servers).cloned().collect()
}

struct Forward {
    cluster: Arc<Cluster>,
    /// The server lists as they were when the configuration was loaded.
    lists: Vec<ServerList>,
    acks: AckPolicy,
    timers: Mutex<JoinSet<()>>,
}

#[async_trait]
impl Output for Forward {
    async fn start(&self) -> Result<(), StartError> {
        let params = &self.cluster.params;
        let mut lists = self.lists.clone();
        // Otherwise the first write would fail. A name server that is down does not prevent the start.
        if lists.iter().any(ServerList::is_in_dns) {
            let _ = timeout(FIRST_LOOKUP_TIMEOUT, self.cluster.refresh(&mut lists)).await;
        }
        let pool = self.cluster.pool();
        self.acks.load();
        for server in pool.servers.iter().filter(|_| params.verify_connection_at_startup) {
            let connected = server.connect(params).await;
            connected.map_err(|error| StartError::cannot(format_args!("connect to {}", server.name), error))?;
        }
        let mut timers = self.timers.lock();
        timers.spawn(inherit(Arc::clone(&self.cluster).watch_servers(lists)));
        if params.keepalive {
            timers.spawn(Arc::clone(&self.cluster).sweep_connections());
        }
        Ok(())
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        if chunk.length() == 0 {
            return Ok(());
        }
        let params = &self.cluster.params;
        for message in message::messages(chunk, params) {
            let message = message?;
            // Only a chunk that is split into several messages can be delivered in part.
            if message.is_last {
                self.cluster.pool().deliver(&message, &self.acks, params).await?;
            } else if chunk.progress().is_pending(message.first_event) {
                self.cluster.pool().deliver(&message, &self.acks, params).await?;
                (message.first_event..)
                    .take(message.envelope.count)
                    .for_each(|index| chunk.progress().mark_delivered(index));
            }
        }
        Ok(())
    }

    /// Each chunk in flight has its own connection, and a server may read those in any order. So the next chunk waits
    /// until this one is delivered, or until the server has received all of it and is slow to acknowledge.
    fn send_order(&self) -> SendOrder {
        SendOrder::Pipelined
    }

    async fn stop(&self) {
        self.timers.lock().abort_all();
        self.cluster.pool().servers.iter().for_each(|server| server.disconnect());
    }
}

struct Cluster {
    params: Arc<Params>,
    pool: Mutex<Arc<ServerPool>>,
}

impl Cluster {
    fn pool(&self) -> Arc<ServerPool> {
        self.pool.lock().clone()
    }

    /// Updates the pool when a list of servers changes, and sends heartbeats to every server in the pool.
    async fn watch_servers(self: Arc<Self>, mut lists: Vec<ServerList>) {
        loop {
            let pool = self.pool();
            let mut heartbeats = JoinSet::new();
            for index in (0..pool.servers.len()).filter(|_| self.params.heartbeat_type != Heartbeat::None) {
                heartbeats.spawn(inherit(pool.clone().send_heartbeats(index, self.params.clone())));
            }
            if lists.iter().all(|list| list.origin.is_none()) {
                return std::future::pending().await;
            }
            loop {
                sleep(DISCOVERY_INTERVAL).await;
                if self.refresh(&mut lists).await {
                    break;
                }
            }
        }
    }

    /// Returns whether the pool has changed. A list that is broken or leaves no server, as a file may while it is
    /// written, changes nothing.
    async fn refresh(&self, lists: &mut [ServerList]) -> bool {
        let warn = |error: &str| warn_throttled!(error; "the forwarding servers stay as they were: {error}");
        for list in lists.iter_mut() {
            list.refresh().await.unwrap_or_else(|error| warn(&error));
        }
        let servers = all_servers(lists);
        let current = self.pool();
        if servers.iter().eq(current.servers.iter().map(|server| &server.listed)) {
            return false;
        }
        let Ok(next) = ServerPool::new(&servers, Some(&current), &self.params).map_err(warn) else { return false };
        let names = Vec::from_iter(next.servers.iter().map(|server| &*server.name)).join(", ");
        *self.pool.lock() = Arc::new(next);
        tracing::info!("the forwarding servers are now {names}");
        true
    }

    async fn sweep_connections(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.pool().servers.iter().for_each(|server| server.close_stale_connections(&self.params));
        }
    }
}
