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

/// The listening sockets of an agent. Clones share one table.
#[derive(Clone, Default)]
pub struct Sockets(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    open: Vec<(Address, Weak<OwnedFd>)>,
    /// The sockets that stay open during a reload. A new input may take one that has no other owner.
    kept: Vec<(Address, Arc<OwnedFd>)>,
}

/// A second descriptor of a socket. The input holds it for as long as it listens, so that `keep` can find the socket.
pub struct Lease(#[expect(dead_code, reason = "it is only held")] Arc<OwnedFd>);

impl Sockets {
    /// Keeps every open socket open until `release`.
    pub fn keep(&self) {
        let table = &mut *self.0.lock();
        table.kept = table.open.iter().filter_map(|(address, fd)| Some((address.clone(), fd.upgrade()?))).collect();
    }

    pub fn release(&self) {
        self.0.lock().kept.clear();
    }

    /// Whether an unused socket is kept for this address. Closes an unused socket that would prevent binding the address.
    pub(super) fn is_kept(&self, wanted: &Address) -> bool {
        let conflicts = |other: &Address| match (wanted, other) {
            (Address::Tcp(own), Address::Tcp(other)) | (Address::Udp(own), Address::Udp(other)) => {
                own != other && own.port() == other.port() && (own.ip().is_unspecified() || other.ip().is_unspecified())
            }
            _ => false,
        };
        let kept = &mut self.0.lock().kept;
        kept.retain(|(address, fd)| Arc::strong_count(fd) > 1 || !conflicts(address));
        kept.iter().any(|(address, fd)| address == wanted && Arc::strong_count(fd) == 1)
    }

    /// The socket that is kept for this address, or else the one that `bind` makes.
    pub(super) fn open<S: AsFd + From<OwnedFd>>(
        &self,
        wanted: Address,
        bind: impl FnOnce() -> io::Result<S>,
    ) -> io::Result<(S, Lease)> {
        let is_kept = self.is_kept(&wanted);
        let mut sockets = self.0.lock();
        if let Some((_, fd)) = sockets.kept.iter().find(|(address, _)| is_kept && *address == wanted) {
            return Ok((fd.try_clone()?.into(), Lease(fd.clone())));
        }
        let socket = bind()?;
        let second = Arc::new(socket.as_fd().try_clone_to_owned()?);
        sockets.open.retain(|(_, fd)| fd.strong_count() > 0);
        sockets.open.push((wanted, Arc::downgrade(&second)));
        Ok((socket, Lease(second)))
    }
}
