//! An open connection, on either side. All bytes pass through here, so this is the one place that knows the transport.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use super::timeout::within;
use super::tls::{Acceptor, Channel, Connector};

/// Detects a dead peer in about two minutes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10)).with_retries(6);

/// The lock is never contended. It lets `is_quiet` process TLS records through `&self`. Reads and writes bypass it.
pub struct Stream(Mutex<Socket>);

enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
    /// The first read or write drives a client's handshake, so it runs in the connection's own task.
    Accepting(Pin<Box<Handshake>>),
    Tls(Box<Channel>),
    /// It was closed, or its handshake has failed or never began.
    Closed,
}

type Handshake = dyn Future<Output = io::Result<Option<Box<Channel>>>> + Send;

impl Stream {
    pub(super) fn new(socket: TcpStream) -> io::Result<Self> {
        Self::accepted(socket, None)
    }

    pub(super) fn accepted(socket: TcpStream, tls: Option<&Acceptor>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(Self(Mutex::new(match tls {
            Some(acceptor) => Socket::Accepting(Box::pin(acceptor.clone().accept(socket))),
            None => Socket::Tcp(socket),
        })))
    }

    /// Appends what has arrived, as far as `buffer` has room. Zero means that the peer has closed.
    pub fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        pin!(self.read_buf(buffer)).poll(context)
    }

    /// Returns once the kernel has accepted all of `parts`. Fails if a write makes no progress within `timeout`.
    pub async fn write(&mut self, mut parts: &mut [IoSlice<'_>], timeout: Duration) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match within(timeout, "the peer read no data", self.write_vectored(parts)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut parts, written),
            }
        }
        within(timeout, "the peer read no data", self.flush()).await
    }

    /// Whether the peer has neither closed the connection nor sent anything unread. Asks the kernel, since the
    /// runtime may not have been notified yet.
    pub fn is_quiet(&self) -> bool {
        match &mut *self.0.lock() {
            Socket::Tls(channel) => channel.is_quiet(),
            plain => plain.descriptor().is_some_and(|socket| {
                let peeked = SockRef::from(&socket).peek(&mut [std::mem::MaybeUninit::uninit()]);
                peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            }),
        }
    }

    /// The number of written bytes that the peer's kernel has not acknowledged. A reset leaves the number as it was.
    /// Under TLS it is not zero while bytes wait to be sent, or while the server may yet refuse this client.
    #[expect(unsafe_code, reason = "neither std, socket2 nor rustix has a safe call for this")]
    pub fn send_queue_length(&self) -> io::Result<usize> {
        let transport = self.0.lock();
        let socket = transport.descriptor().ok_or(io::ErrorKind::NotConnected)?;
        let is_unsettled = matches!(&*transport, Socket::Tls(channel) if channel.is_unsettled());
        let mut length: libc::c_int = 0;
        // SAFETY: the descriptor is open while it is borrowed, and TIOCOUTQ writes one int through the pointer.
        match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut length) } {
            0 => Ok(length as usize + usize::from(is_unsettled)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The number of bytes in the kernel's receive queue.
    pub fn receive_queue_length(&self) -> io::Result<usize> {
        let transport = self.0.lock();
        Ok(rustix::io::ioctl_fionread(transport.descriptor().ok_or(io::ErrorKind::NotConnected)?)? as usize)
    }

    /// Whether the peer has closed its sending half, even if bytes before that are still unread.
    pub fn has_peer_closed(&self) -> bool {
        self.0.lock().descriptor().is_none_or(|socket| {
            let mut polled = [PollFd::new(&socket, PollFlags::RDHUP)];
            rustix::event::poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        })
    }

    /// How long ago the peer last sent data or closed its half, or less. `None` if this is not a TCP connection.
    #[expect(unsafe_code, reason = "neither std, socket2 nor rustix has a safe call for this")]
    pub fn silence(&self) -> Option<Duration> {
        let transport = self.0.lock();
        let socket = transport.descriptor()?.as_raw_fd();
        let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: zeros are a valid `tcp_info`, the descriptor is open while `transport` is borrowed, and the kernel
        // writes at most `size` bytes through the pointer.
        let (status, info) = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            (libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &raw mut size), info)
        };
        (status == 0).then(|| Duration::from_millis(info.tcpi_last_data_recv.min(info.tcpi_last_ack_recv).into()))
    }

    /// Afterwards reads find the end of the stream, and writes fail with `BrokenPipe`.
    pub fn close(&mut self) {
        *self.0.get_mut() = Socket::Closed;
    }

    /// Like `close`, but the peer sees an error and not an orderly close.
    pub fn reset(&mut self) {
        if let Socket::Tls(channel) = self.0.get_mut() {
            channel.is_aborted = true;
        }
        if let Some(socket) = self.0.get_mut().descriptor() {
            // This fails only if the connection has ended already.
            let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        }
        self.close();
    }

    /// Finishes a handshake that is under way.
    fn poll_transport(&mut self, context: &mut Context<'_>) -> Poll<io::Result<&mut Socket>> {
        let transport = self.0.get_mut();
        if let Socket::Accepting(handshake) = transport {
            let accepted = ready!(handshake.as_mut().poll(context));
            *transport = Socket::Closed;
            if let Some(channel) = accepted? {
                *transport = Socket::Tls(channel);
            }
        }
        Poll::Ready(Ok(transport))
    }

    fn poll_writer(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Pin<&mut (dyn AsyncWrite + Unpin)>>> {
        let writer: &mut (dyn AsyncWrite + Unpin) = match ready!(self.poll_transport(context))? {
            Socket::Tcp(socket) => socket,
            Socket::Unix(socket) => socket,
            Socket::Tls(channel) => channel.writer(),
            Socket::Accepting(_) | Socket::Closed => return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        };
        Poll::Ready(Ok(Pin::new(writer)))
    }
}

impl Connector {
    /// Starts TLS on a plain connection. The server's certificate must be for `server_name`, a host name or an address.
    pub async fn connect(&self, stream: Stream, server_name: &str) -> io::Result<Stream> {
        let Socket::Tcp(socket) = stream.0.into_inner() else {
            return Err(io::Error::other("TLS needs a plain TCP connection"));
        };
        Ok(Stream(Mutex::new(Socket::Tls(self.handshake(socket, server_name).await?))))
    }
}

impl Socket {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Tcp(socket) => Some(socket.as_fd()),
            Self::Unix(socket) => Some(socket.as_fd()),
            Self::Tls(channel) => Some(channel.socket().as_fd()),
            Self::Accepting(_) | Self::Closed => None,
        }
    }
}

impl From<UnixStream> for Stream {
    fn from(socket: UnixStream) -> Self {
        Self(Mutex::new(Socket::Unix(socket)))
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match ready!(self.get_mut().poll_transport(context))? {
            Socket::Tcp(socket) => Pin::new(socket).poll_read(context, buffer),
            Socket::Unix(socket) => Pin::new(socket).poll_read(context, buffer),
            Socket::Tls(channel) => channel.poll_read(context, buffer),
            Socket::Accepting(_) | Socket::Closed => Poll::Ready(Ok(())),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.get_mut().poll_writer(context))?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.get_mut().poll_writer(context))?.poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut().0.get_mut() {
            Socket::Tls(channel) => Pin::new(channel.writer()).poll_flush(context),
            _ => Poll::Ready(Ok(())),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if matches!(self.0.get_mut(), Socket::Accepting(_) | Socket::Closed) {
            *self.0.get_mut() = Socket::Closed;
            return Poll::Ready(Ok(()));
        }
        ready!(self.get_mut().poll_writer(context))?.poll_shutdown(context)
    }
}
