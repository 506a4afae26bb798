//! Receives UDP datagrams, as many at a time as are waiting, and counts those that are truncated or lost.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use socket2::SockRef;
use tokio::net::UdpSocket;

use super::listener::Server;
use super::shutdown::{SHUTDOWN_IDLE_TIMEOUT, SHUTDOWN_READ_TIMEOUT, ShutdownSignal};
use super::sockets::{Address, Lease, Sockets};
use crate::metrics::{Count, Counters, Gap, inherit, warn_throttled};
use crate::net::endpoint;

const MAX_DATAGRAM: usize = 64 << 10;
const BURST_BYTES: usize = 256 << 10;
const BURST_DATAGRAMS: usize = 2048;
/// The default size of the socket's receive buffer. The kernel grants up to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;

pub struct ListenUdp {
    pub bind: String,
    pub port: u16,
    /// A longer datagram is truncated.
    pub max_length: usize,
    pub receive_buffer_size: Option<usize>,
    pub sockets: Sockets,
    /// Counts the datagrams that the kernel drops.
    pub counters: Counters,
}

impl ListenUdp {
    async fn open(&self) -> io::Result<(UdpSocket, Lease)> {
        let mut bound = Err(io::Error::other("the name has no address"));
        for address in endpoint::resolve(&self.bind, self.port).await? {
            bound = bound.or_else(|_| self.sockets.open(Address::Udp(address), || std::net::UdpSocket::bind(address)));
        }
        let (socket, lease) = bound?;
        socket.set_nonblocking(true)?;
        let socket = UdpSocket::from_std(socket)?;
        let options = SockRef::from(&socket);
        let wanted = self.receive_buffer_size.unwrap_or(RECEIVE_BUFFER);
        if self.receive_buffer_size.is_some() || options.recv_buffer_size()? < wanted {
            options.set_recv_buffer_size(wanted.min(i32::MAX as usize))?;
        }
        // Linux reports twice the size, the other half being for its own use.
        let granted = options.recv_buffer_size()? / 2;
        if self.receive_buffer_size.is_some_and(|size| granted < size) {
            tracing::warn!(port = self.port, granted, "`receive_buffer_size` is capped by net.core.rmem_max");
        }
        Ok((socket, lease))
    }

    /// Fails if the address is in use. The check binds the port only for a moment.
    pub async fn check_free(&self) -> io::Result<()> {
        let addresses = endpoint::resolve(&self.bind, self.port).await?;
        if addresses.iter().any(|&address| self.sockets.is_kept(&Address::Udp(address))) {
            return Ok(());
        }
        match std::net::UdpSocket::bind(&addresses[..]) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            _ => Ok(()),
        }
    }
}

impl Server {
    /// Runs `serve` once, in a task that receives all of the socket's datagrams.
    pub async fn listen_datagrams<F>(
        &mut self,
        listen: &ListenUdp,
        serve: impl FnOnce(Inbox) -> F,
    ) -> io::Result<SocketAddr>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (socket, lease) = listen.open().await?;
        let lost = dropped_by_kernel(&socket).unwrap_or(0);
        let address = socket.local_addr()?;
        let stop = self.shutdown_signal();
        self.tasks.spawn(inherit(serve(Inbox {
            socket,
            port: address.port(),
            max_length: listen.max_length,
            stop,
            scratch: vec![0; MAX_DATAGRAM],
            lost,
            counters: listen.counters.clone(),
            _lease: lease,
        })));
        Ok(address)
    }
}

/// The datagrams of one read.
#[derive(Default)]
pub struct Burst {
    bytes: Vec<u8>,
    datagrams: Vec<(std::ops::Range<usize>, IpAddr)>,
}

impl Burst {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], IpAddr)> {
        self.datagrams.iter().map(|(range, peer)| (&self.bytes[range.clone()], *peer))
    }

    /// The total size of the datagrams in bytes.
    pub fn length(&self) -> usize {
        self.bytes.len()
    }
}

/// A UDP socket, as an input sees it.
pub struct Inbox {
    _lease: Lease,
    socket: UdpSocket,
    port: u16,
    max_length: usize,
    stop: ShutdownSignal,
    scratch: Vec<u8>,
    /// The kernel's count of dropped datagrams, as far as it has been reported.
    lost: u32,
    counters: Counters,
}

impl Inbox {
    /// Fills `burst` with one datagram or more. Returns false once the queue is empty after a shutdown.
    pub async fn read(&mut self, burst: &mut Burst) -> bool {
        burst.bytes.clear();
        burst.datagrams.clear();
        while burst.datagrams.is_empty() && !self.stop.is_older_than(SHUTDOWN_READ_TIMEOUT) {
            // A socket that is never empty must not starve other tasks.
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                Ok(()) = self.socket.readable() => self.receive_queued(burst),
                // Wait briefly, since the runtime may not yet have been notified of queued datagrams.
                () = self.stop.wait_and_linger(SHUTDOWN_IDLE_TIMEOUT) => break,
            }
        }
        self.report_lost();
        !burst.datagrams.is_empty()
    }

    /// Waits for `until`. Returns `None` at shutdown.
    pub async fn pause<T>(&mut self, until: impl Future<Output = T>) -> Option<T> {
        self.stop.unless_stopped(until).await
    }

    fn receive_queued(&mut self, burst: &mut Burst) {
        let port = self.port;
        let limit = self.max_length;
        let mut truncated = 0;
        while burst.bytes.len() < BURST_BYTES
            && burst.datagrams.len() < BURST_DATAGRAMS
            && let Ok((length, peer)) = self.socket.try_recv_from(&mut self.scratch)
        {
            let start = burst.bytes.len();
            burst.bytes.extend_from_slice(&self.scratch[..length.min(limit)]);
            burst.datagrams.push((start..burst.bytes.len(), peer.ip().to_canonical()));
            truncated += usize::from(length > limit);
        }
        if truncated > 0 {
            warn_throttled!(port, count = truncated; port, limit, "truncated a datagram over message_length_limit");
        }
    }

    fn report_lost(&mut self) {
        let port = self.port;
        let lost = dropped_by_kernel(&self.socket).unwrap_or(self.lost);
        let count = lost.wrapping_sub(std::mem::replace(&mut self.lost, lost));
        if count > 0 {
            self.counters.add(Count::Overflow, count as usize);
            self.counters
                .add_gap(Gap::now(format!("UDP port {port}"), format!("the kernel dropped {count} datagrams")));
            warn_throttled!(port, count = count; port, "the kernel dropped datagrams; see receive_buffer_size");
        }
    }
}

#[expect(unsafe_code, reason = "neither std, socket2 nor rustix has a safe call for this")]
fn dropped_by_kernel(socket: &UdpSocket) -> Option<u32> {
    let mut meminfo = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&meminfo) as libc::socklen_t;
    // SAFETY: the descriptor is open while it is borrowed, and the kernel writes at most `length` bytes.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            meminfo.as_mut_ptr().cast(),
            &raw mut length,
        )
    };
    (status == 0).then_some(meminfo[libc::SK_MEMINFO_DROPS as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn waiting_datagrams_come_in_one_burst_and_the_lost_ones_are_counted() {
        let listen = ListenUdp {
            bind: "127.0.0.1".into(),
            port: 0,
            max_length: 2,
            receive_buffer_size: Some(8192),
            sockets: Sockets::default(),
            counters: Counters::default(),
        };
        let (mut server, mut inbox) = (Server::default(), None);
        let keep = |opened| {
            inbox = Some(opened);
            async {}
        };
        let address = server.listen_datagrams(&listen, keep).await.unwrap();
        let (mut inbox, mut burst) = (inbox.unwrap(), Burst::default());
        let client = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        for _ in 0..500 {
            client.send_to(b"abc", address).unwrap();
        }
        assert!(inbox.read(&mut burst).await);
        let count = burst.iter().filter(|&datagram| datagram == (b"ab", address.ip())).count();
        assert!((2..500).contains(&count), "{count}");
        assert_eq!(count + listen.counters.get(Count::Overflow) as usize, 500);
    }
}
