//! An open connection, on either side. All bytes pass through here, so this is the one place that knows the transport.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::within;

/// Finds a peer that has vanished in about two minutes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10)).with_retries(6);

pub struct Stream(TcpStream);

impl Stream {
    pub(super) fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(Self(socket))
    }

    /// Appends what has arrived, as far as `buffer` has room. Zero means that the peer has closed.
    pub fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        pin!(self.0.read_buf(buffer)).poll(context)
    }

    /// Fails if the peer takes no byte for as long as `patience`.
    pub async fn write(&mut self, mut parts: &mut [IoSlice<'_>], patience: Duration) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match within(patience, "no data was taken", self.0.write_vectored(parts)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut parts, written),
            }
        }
        Ok(())
    }

    /// Whether the peer has neither closed the connection nor sent anything unread. Asks the kernel, since the
    /// runtime may not have heard yet.
    pub fn is_quiet(&self) -> bool {
        let peeked = SockRef::from(&self.0).peek(&mut [std::mem::MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The written bytes that the peer's kernel has not confirmed. A reset leaves the number as it was.
    #[expect(unsafe_code, reason = "neither std, socket2 nor rustix has a safe call for this")]
    pub fn send_queue_length(&self) -> io::Result<usize> {
        let mut length: libc::c_int = 0;
        // SAFETY: the descriptor is open while `self` lives, and TIOCOUTQ writes one int through the pointer.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut length) } {
            0 => Ok(length as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
