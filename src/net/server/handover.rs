//! Keeps sockets open from one pipeline to the next, so that clients wait in the backlog and are not refused.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Clone, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    Udp(SocketAddr),
    Unix(PathBuf),
}

struct Sockets {
    open: Vec<(Address, Weak<OwnedFd>)>,
    /// During a handover. One that nothing else holds is free to take.
    kept: Vec<(Address, Arc<OwnedFd>)>,
    is_under_way: bool,
}

static SOCKETS: Mutex<Sockets> = Mutex::new(Sockets { open: Vec::new(), kept: Vec::new(), is_under_way: false });

/// While it lives, no listening socket closes.
pub struct Handover(());

impl Handover {
    pub fn begin() -> Self {
        let mut sockets = SOCKETS.lock();
        sockets.kept = sockets.open.iter().filter_map(|(address, fd)| Some((address.clone(), fd.upgrade()?))).collect();
        sockets.is_under_way = true;
        Self(())
    }

    pub fn is_under_way() -> bool {
        SOCKETS.lock().is_under_way
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        let mut sockets = SOCKETS.lock();
        (sockets.kept, sockets.is_under_way) = (Vec::new(), false);
    }
}

/// A second descriptor of a socket. Its owner keeps it beside the first.
pub struct Lease(#[expect(dead_code, reason = "it is only held")] Arc<OwnedFd>);

impl Address {
    /// Whether a socket that an input has let go of is kept for this address. One that is in its way is closed.
    pub fn is_kept(&self) -> bool {
        let is_in_the_way = |other: &Self| match (self, other) {
            (Self::Tcp(own), Self::Tcp(other)) | (Self::Udp(own), Self::Udp(other)) => {
                own != other && own.port() == other.port() && (own.ip().is_unspecified() || other.ip().is_unspecified())
            }
            _ => false,
        };
        let kept = &mut SOCKETS.lock().kept;
        kept.retain(|(address, fd)| Arc::strong_count(fd) > 1 || !is_in_the_way(address));
        kept.iter().any(|(address, fd)| address == self && Arc::strong_count(fd) == 1)
    }

    /// The socket that is kept for this address, or else the one that `bind` makes.
    pub fn open<S: AsFd + From<OwnedFd>>(self, bind: impl FnOnce() -> io::Result<S>) -> io::Result<(S, Lease)> {
        let is_kept = self.is_kept();
        let mut sockets = SOCKETS.lock();
        if let Some((_, fd)) = sockets.kept.iter().find(|(address, _)| is_kept && *address == self) {
            return Ok((fd.try_clone()?.into(), Lease(fd.clone())));
        }
        let socket = bind()?;
        let second = Arc::new(socket.as_fd().try_clone_to_owned()?);
        sockets.open.retain(|(_, fd)| fd.strong_count() > 0);
        sockets.open.push((self, Arc::downgrade(&second)));
        Ok((socket, Lease(second)))
    }
}
