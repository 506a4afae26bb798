//! Listens on a Unix domain socket.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{UnixListener, UnixSocket, UnixStream};

use super::connection::Connection;
use super::listener::{Listener, Server, accept};
use super::slots::Slots;
use super::sockets::{Address, Sockets};
use crate::disk;
use crate::metrics::inherit;
use crate::net::read_budget::ReadBudget;

/// Like `Listen`, with a path for the address.
pub struct ListenUnix {
    pub path: PathBuf,
    pub backlog: u32,
    pub max_connections: usize,
    pub timeout: Duration,
    pub sockets: Sockets,
    pub budget: Arc<ReadBudget>,
}

impl ListenUnix {
    /// Fails if a process listens at the path. A local connect does not wait: it fails if the backlog is full.
    pub async fn check_free(&self) -> io::Result<()> {
        if self.sockets.is_kept(&Address::Unix(self.path.clone())) || disk::resolve(&self.path).is_err() {
            return Ok(());
        }
        match UnixStream::connect(&self.path).await {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Ok(()),
            _ => Err(io::ErrorKind::AddrInUse.into()),
        }
    }
}

impl Server {
    /// Like `listen_tcp`. A file at the path is replaced, unless a process listens on it.
    pub async fn listen_unix<S, F>(&mut self, listen: &ListenUnix, serve: S) -> io::Result<()>
    where
        S: Fn(Connection) -> F + Send + 'static,
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let ListenUnix { path, backlog, max_connections, timeout, sockets, budget } = listen;
        listen.check_free().await?;
        let (listener, lease) = sockets.open(Address::Unix(path.clone()), || {
            match disk::remove(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    disk::create_folder(disk::folder_of(path), 0o777)?
                }
                removed => removed?,
            }
            let socket = UnixSocket::new_stream()?;
            disk::bind_socket(path, |address| socket.bind(address))?;
            socket.listen(*backlog)?.into_std()
        })?;
        let listener = (Listener::Unix(UnixListener::from_std(listener)?), lease);
        let place = path.display().to_string();
        let slots = Slots::new(*max_connections, budget.clone());
        self.tasks.spawn(inherit(accept(listener, place, slots, *timeout, self.shutdown_signal(), serve)));
        Ok(())
    }
}
