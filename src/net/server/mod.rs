//! Listens, gives each connection a task of its own, and stops them all in order.
//!
//! A sender that gets no acks counts as delivered whatever this host's kernel has taken. So a stop does not just
//! close: it goes on accepting and reading for a moment, and then reads what the kernel still holds.

mod datagrams;
mod sockets;
mod unix;

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, UdpSocket, UnixListener};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub use self::datagrams::{Burst, Inbox, ListenUdp};
pub use self::sockets::Sockets;
use self::sockets::{Address, Lease};
pub use self::unix::ListenUnix;
use super::allowance::{Allowance, Share};
use super::tls::Acceptor;
use super::{Stream, endpoint, within};
use crate::event::Block;
use crate::metrics::{inherit, warn_throttled};

/// After a pause only this much is read: enough to see where a message goes, and little to hold if it must wait.
const FIRST_READ_SIZE: usize = 4 << 10;
const READ_SIZE: usize = 256 << 10;
/// A connection that waits with no more than this gives its read buffer back.
const SMALL_REST: usize = 16 << 10;
/// A read buffer that has grown beyond this is given up once its message is done.
const LARGE_BUFFER: usize = 4 << 20;
/// What all connections of a listener may hold in unfinished messages.
const UNFINISHED_BYTES: usize = 256 << 20;
/// A connection that is paused for longer gives up its turn, since others may feed a buffer that has room.
const SHORT_PAUSE: Duration = Duration::from_millis(500);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// After a stop, this much silence ends accepting, and a connection that is between messages.
const STOP_SILENCE: Duration = Duration::from_millis(20);
const STOP_ACCEPTING: Duration = Duration::from_millis(500);
const STOP_READING: Duration = Duration::from_secs(1);
/// What a connection may bring in that time.
const STOP_BYTES: usize = 8 << 20;
/// Leaves time for what the kernel holds after that, and for the last replies.
const STOP_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Listen {
    pub bind: String,
    pub port: u16,
    pub backlog: u32,
    /// Further clients wait in the backlog.
    pub max_connections: usize,
    /// How long a peer may stall inside a message, or leave a reply untaken.
    pub patience: Duration,
    pub tls: Option<Acceptor>,
    pub sockets: Sockets,
}

impl Listen {
    /// For the few clients of metrics and commands.
    pub fn for_operators(bind: &str, port: u16, tls: Option<Acceptor>, sockets: Sockets) -> Self {
        let bind = crate::net::network::without_brackets(bind).into();
        Self { bind, port, backlog: 128, max_connections: 64, patience: Duration::from_secs(20), tls, sockets }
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

    /// Fails if someone listens there. It does not listen itself, so no client is let in and thrown out again.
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
    tasks: JoinSet<()>,
}

impl Server {
    /// Runs `serve` for each connection. Its error is that connection's one line in the log.
    pub async fn listen_tcp<S, F>(&mut self, listen: &Listen, serve: S) -> io::Result<SocketAddr>
    where
        S: Fn(Connection) -> F + Send + 'static,
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (listener, lease) = listen.open().await?;
        let address = listener.local_addr()?;
        let (listener, place) = ((Listener::Tcp(listener, listen.tls.clone()), lease), address.to_string());
        self.tasks.spawn(inherit(accept(
            listener,
            place,
            listen.max_connections,
            listen.patience,
            self.stop_signal(),
            serve,
        )));
        Ok(address)
    }

    /// Calls `receive` with each datagram, cut to `max_bytes`, and sends back what it returns.
    pub async fn listen_udp<R>(&mut self, address: SocketAddr, max_bytes: usize, mut receive: R) -> io::Result<()>
    where
        R: FnMut(&[u8], SocketAddr) -> Option<&'static [u8]> + Send + 'static,
    {
        let (socket, mut stop, mut datagram) =
            (UdpSocket::bind(address).await?, self.stop_signal(), vec![0; max_bytes]);
        self.tasks.spawn(inherit(async move {
            while let Some(received) = stop.unless_stopped(socket.recv_from(&mut datagram)).await {
                if let Ok((length, peer)) = received
                    && let Some(reply) = receive(&datagram[..length], peer)
                {
                    // The peer must reckon with a lost datagram anyway.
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

    fn stop_signal(&self) -> StopSignal {
        StopSignal(self.stopped_at.subscribe())
    }
}

fn bound_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

enum Listener {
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
            Self::Unix(listener) => Ok((listener.accept().await?.0.into(), unix::PEER)),
        }
    }
}

/// `place` names the listener in the log.
async fn accept<S, F>(
    (listener, lease): (Listener, Lease),
    place: String,
    max_connections: usize,
    patience: Duration,
    mut stop: StopSignal,
    serve: S,
) where
    S: Fn(Connection) -> F,
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let place: Arc<str> = place.into();
    let (mut connections, allowance, signal) = (JoinSet::new(), Allowance::new(UNFINISHED_BYTES), stop.clone());
    while !stop.is_older_than(STOP_ACCEPTING) {
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < max_connections => accepted,
            () = stop.wait_and_linger(STOP_SILENCE) => break,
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
        let (stop, share) = (signal.clone(), Allowance::share(&allowance));
        let served = serve(Connection { peer, stream, patience, stop, share, read_since_stop: 0, last_byte: None });
        let on = Arc::clone(&place);
        connections.spawn(inherit(async move {
            if let Err(error) = served.await {
                let cause = (&on, peer.ip(), error.to_string());
                warn_throttled!(cause; on = &*on, peer = %peer, "closed a connection: {error}");
            }
        }));
        if connections.len() == max_connections {
            warn_throttled!(place; on = &*place, max_connections, "too many connections; new ones wait until one ends");
        }
    }
    drop((listener, lease));
    let _ = timeout(STOP_DEADLINE, async { while connections.join_next().await.is_some() {} }).await;
    if !connections.is_empty() {
        tracing::warn!(
            on = &*place,
            connections = connections.len(),
            "the stop cuts off connections that may hold events"
        );
    }
    connections.shutdown().await;
}

#[derive(Clone)]
struct StopSignal(watch::Receiver<Option<Instant>>);

impl StopSignal {
    fn has_come(&self) -> bool {
        self.0.borrow().is_some()
    }

    fn is_older_than(&self, age: Duration) -> bool {
        self.0.borrow().is_some_and(|stopped_at| stopped_at.elapsed() > age)
    }

    async fn wait(&mut self) {
        // An error means that the server was dropped, which is a stop too.
        let _ = self.0.wait_for(Option::is_some).await;
    }

    async fn wait_and_linger(&mut self, delay: Duration) {
        self.wait().await;
        sleep(delay).await;
    }

    async fn unless_stopped<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = step => Some(done),
            () = self.wait() => None,
        }
    }
}

/// A client, as an input sees it.
pub struct Connection {
    pub peer: SocketAddr,
    stream: Stream,
    patience: Duration,
    stop: StopSignal,
    share: Share,
    read_since_stop: usize,
    /// The count of `read_since_stop` at which reading ends, once that is settled.
    last_byte: Option<usize>,
}

impl Connection {
    /// Appends the next bytes to `buffer`, which holds the start of an unfinished message or nothing. Returns false
    /// once no more will come, and fails with `UnexpectedEof` if the peer closes in order inside a message. May be
    /// cancelled and called again.
    ///
    /// A large buffer is borrowed only while there is something to put into it.
    pub async fn read(&mut self, buffer: &mut Block) -> io::Result<bool> {
        self.read_holding(buffer, 0).await
    }

    /// As `read`, for a caller that keeps `held` bytes of the unfinished message outside `buffer`.
    pub async fn read_holding(&mut self, buffer: &mut Block, held: usize) -> io::Result<bool> {
        if self.has_read_its_last() {
            return Ok(false);
        }
        self.share.hold(held + buffer.len());
        self.stop.unless_stopped(self.share.wait()).await;
        let is_between_messages = held == 0 && buffer.is_empty();
        let Self { stream, stop, patience, share, .. } = self;
        let arrival = poll_fn(|context| {
            make_room(buffer, share.ration());
            let polled = stream.poll_read(context, buffer);
            if polled.is_pending() && buffer.len() <= SMALL_REST {
                *buffer = Block::copy_of(buffer);
            }
            polled
        });
        let arrival = async {
            if is_between_messages {
                arrival.await
            } else {
                within(*patience, "a message did not go on", arrival).await
            }
        };
        let silence = if is_between_messages { STOP_SILENCE } else { STOP_READING };
        let count = tokio::select! {
            biased;
            arrived = arrival => match arrived {
                // Many clients and health checks close this way.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset && is_between_messages => 0,
                arrived => arrived?,
            },
            () = stop.wait_and_linger(silence) => return Ok(false),
        };
        if count == 0 && !is_between_messages {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer left in the middle of a message"));
        }
        self.read_since_stop += if self.stop.has_come() { count } else { 0 };
        Ok(count > 0)
    }

    fn has_read_its_last(&mut self) -> bool {
        if self.last_byte.is_none() && (self.read_since_stop > STOP_BYTES || self.stop.is_older_than(STOP_READING)) {
            self.last_byte = Some(self.read_since_stop + self.stream.receive_queue_length().unwrap_or(0));
        }
        self.last_byte.is_some_and(|last_byte| self.read_since_stop >= last_byte)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write(&mut [IoSlice::new(bytes)], self.patience).await
    }

    /// Waits for room in a buffer or the like, but not beyond a stop.
    pub async fn pause(&mut self, until: impl Future<Output = ()>) {
        let mut until = std::pin::pin!(self.stop.unless_stopped(until));
        if tokio::time::timeout(SHORT_PAUSE, &mut until).await.is_err() {
            self.share.give_up_turn();
            until.await;
        }
    }
}

fn make_room(buffer: &mut Block, ration: Option<usize>) {
    if buffer.capacity() == 0 {
        return buffer.reserve_exact(FIRST_READ_SIZE);
    }
    if let Some(ration) = ration {
        return buffer.reserve_exact(ration);
    }
    if !(READ_SIZE..=LARGE_BUFFER.max(4 * buffer.len())).contains(&buffer.capacity()) {
        let rest = std::mem::replace(buffer, Block::with_capacity(READ_SIZE));
        buffer.extend_from_slice(&rest);
    }
    buffer.reserve(FIRST_READ_SIZE);
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_whose_turn_comes_late_in_a_stop_reads_what_had_arrived_and_no_more() {
        let (mut client, socket) = tokio::net::UnixStream::pair().unwrap();
        client.write_all(&[7; 3 * FIRST_READ_SIZE]).await.unwrap();
        let stopped_at = watch::Sender::new(Some(Instant::now() - 2 * STOP_READING));
        let mut connection = Connection {
            peer: unix::PEER,
            stream: socket.into(),
            patience: STOP_DEADLINE,
            stop: StopSignal(stopped_at.subscribe()),
            share: Allowance::new(UNFINISHED_BYTES).share(),
            read_since_stop: 0,
            last_byte: None,
        };
        let mut buffer = Block::default();
        while buffer.len() < 3 * FIRST_READ_SIZE {
            assert!(connection.read(&mut buffer).await.unwrap());
        }
        client.write_all(b"late").await.unwrap();
        assert!(!connection.read(&mut buffer).await.unwrap());
    }
}
