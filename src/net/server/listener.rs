//! Listens, runs each connection in a task of its own, and shuts them all down in order.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::net::{TcpListener, TcpSocket, UdpSocket, UnixListener};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::connection::Connection;
use super::shutdown::{
    SHUTDOWN_ACCEPTING, SHUTDOWN_DEADLINE, SHUTDOWN_EXTENDED_DEADLINE, SHUTDOWN_IDLE_TIMEOUT,
    SHUTDOWN_PROGRESS_TIMEOUT, ShutdownSignal,
};
use super::slots::Slots;
use super::sockets::{Address, Lease, Sockets};
use crate::metrics::{inherit, warn_throttled};
use crate::net::endpoint;
use crate::net::network::without_brackets;
use crate::net::read_budget::ReadBudget;
use crate::net::stream::Stream;
use crate::net::tls::Acceptor;

/// The address reported for every client of a Unix socket.
const UNIX_PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Listen {
    pub bind: String,
    pub port: u16,
    pub backlog: u32,
    /// Further clients wait in the backlog. Connections that wait because of backpressure do not count.
    pub max_connections: usize,
    /// How long a peer may stall inside a message, or leave a reply unread.
    pub timeout: Duration,
    pub tls: Option<Acceptor>,
    pub sockets: Sockets,
    pub budget: Arc<ReadBudget>,
}

impl Listen {
    /// A listener for metrics or commands, which has few clients.
    pub fn for_operators(bind: &str, port: u16, tls: Option<Acceptor>, sockets: Sockets) -> Self {
        let bind = without_brackets(bind).into();
        let budget = ReadBudget::separate();
        Self { bind, port, backlog: 128, max_connections: 64, timeout: Duration::from_secs(20), tls, sockets, budget }
    }

    async fn open(&self) -> io::Result<(TcpListener, Lease)> {
        let mut bound = Err(io::Error::other("the name has no address"));
        for address in endpoint::resolve(&self.bind, self.port).await? {
            bound = bound.or_else(|_| {
                self.sockets.open(Address::Tcp(address), || bound_socket(address)?.listen(self.backlog)?.into_std())
            });
        }
        bound.and_then(|(listener, lease)| Ok((TcpListener::from_std(listener)?, lease)))
    }

    /// Fails if the address is in use. It does not listen itself, so no client is accepted and then disconnected.
    pub async fn check_free(&self) -> io::Result<()> {
        let addresses = endpoint::resolve(&self.bind, self.port).await?;
        match addresses
            .first()
            .filter(|&&address| !self.sockets.is_kept(&Address::Tcp(address)))
            .map(|&address| bound_socket(address))
        {
            Some(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            _ => Ok(()),
        }
    }
}

/// The sockets of one input. Dropping it closes them at once.
#[derive(Default)]
pub struct Server {
    stopped_at: watch::Sender<Option<Instant>>,
    pub(super) tasks: JoinSet<()>,
}

impl Server {
    /// Runs `serve` for each connection. If it fails, its error is logged as a warning.
    pub async fn listen_tcp<S, F>(&mut self, listen: &Listen, serve: S) -> io::Result<SocketAddr>
    where
        S: Fn(Connection) -> F + Send + 'static,
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (listener, lease) = listen.open().await?;
        let address = listener.local_addr()?;
        let listener = (Listener::Tcp(listener, listen.tls.clone()), lease);
        let place = address.to_string();
        self.tasks.spawn(inherit(accept(
            listener,
            place,
            Slots::new(listen.max_connections, listen.budget.clone()),
            listen.timeout,
            self.shutdown_signal(),
            serve,
        )));
        Ok(address)
    }

    /// Calls `receive` with each datagram, truncated to `max_bytes`, and sends back what it returns.
    pub async fn listen_udp<R>(&mut self, address: SocketAddr, max_bytes: usize, mut receive: R) -> io::Result<()>
    where
        R: FnMut(&[u8], SocketAddr) -> Option<&'static [u8]> + Send + 'static,
    {
        let socket = UdpSocket::bind(address).await?;
        let mut stop = self.shutdown_signal();
        let mut datagram = vec![0; max_bytes];
        self.tasks.spawn(inherit(async move {
            while let Some(received) = stop.unless_stopped(socket.recv_from(&mut datagram)).await {
                if let Ok((length, peer)) = received
                    && let Some(reply) = receive(&datagram[..length], peer)
                {
                    // The peer must handle a lost datagram anyway.
                    let _ = socket.send_to(reply, peer).await;
                }
            }
        }));
        Ok(())
    }

    /// Returns once every connection has ended.
    pub async fn stop(mut self) {
        self.stopped_at.send_replace(Some(Instant::now()));
        while self.tasks.join_next().await.is_some() {}
    }

    pub(super) fn shutdown_signal(&self) -> ShutdownSignal {
        ShutdownSignal(self.stopped_at.subscribe())
    }
}

fn bound_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub enum Listener {
    Tcp(TcpListener, Option<Acceptor>),
    Unix(UnixListener),
}

impl Listener {
    /// May be cancelled and called again.
    async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        match self {
            Self::Tcp(listener, tls) => {
                let (socket, peer) = listener.accept().await?;
                let stream = Stream::accepted(socket, tls.as_ref()).map_err(|_| io::ErrorKind::ConnectionAborted)?;
                Ok((stream, SocketAddr::new(peer.ip().to_canonical(), peer.port())))
            }
            Self::Unix(listener) => Ok((listener.accept().await?.0.into(), UNIX_PEER)),
        }
    }
}

/// `place` names the listener in the log.
pub async fn accept<S, F>(
    (listener, lease): (Listener, Lease),
    place: String,
    slots: Arc<Slots>,
    timeout: Duration,
    mut stop: ShutdownSignal,
    serve: S,
) where
    S: Fn(Connection) -> F,
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let place: Arc<str> = place.into();
    let mut connections = JoinSet::new();
    let mut checked_at = Instant::now();
    while !stop.is_older_than(SHUTDOWN_ACCEPTING) {
        let next_check = slots.check_interval().map(|interval| checked_at + interval);
        let accepted = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(next_check.map(sleep_until)) => {
                slots.evict_if_crowded();
                checked_at = Instant::now();
                continue;
            }
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if !slots.is_at_max_connections() && slots.has_descriptor() => accepted,
            () = slots.changed.notified() => continue,
            () = stop.wait_and_linger(SHUTDOWN_IDLE_TIMEOUT) => break,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            // Out of descriptors or memory. The client stays in the backlog, so trying again at once would spin.
            Err(error) => {
                warn_throttled!(place; on = &*place, "cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        // Boxed, since the futures that wrap it would each hold a copy.
        let served = Box::pin(serve(Connection::new(peer, stream, timeout, stop.clone(), slots.occupy())));
        let on = Arc::clone(&place);
        connections.spawn(inherit(async move {
            if let Err(error) = served.await {
                let cause = (&on, peer.ip(), error.to_string());
                warn_throttled!(cause; on = &*on, peer = %peer, "closed a connection: {error}");
            }
        }));
        if slots.is_at_max_connections() {
            let max_connections = slots.max_connections;
            warn_throttled!(place; on = &*place, max_connections, "too many connections; new ones wait until one ends");
        } else if !slots.has_descriptor() {
            warn_throttled!(place; on = &*place, "too few file descriptors; new connections wait until one ends");
        }
    }
    drop((listener, lease));
    finish(connections, &slots, &place).await;
}

/// Waits for the connections to end during a shutdown.
async fn finish(mut connections: JoinSet<()>, slots: &Slots, place: &str) {
    let deadline = async {
        sleep(SHUTDOWN_DEADLINE).await;
        while slots.has_progressed_within(SHUTDOWN_PROGRESS_TIMEOUT) {
            sleep(ACCEPT_PAUSE).await;
        }
    };
    tokio::select! {
        () = async { while connections.join_next().await.is_some() {} } => {}
        _ = tokio::time::timeout(SHUTDOWN_EXTENDED_DEADLINE, deadline) => {}
    }
    if !connections.is_empty() {
        tracing::warn!(
            on = place,
            connections = connections.len(),
            "closing connections at the shutdown deadline; they may hold events"
        );
    }
    connections.shutdown().await;
}
