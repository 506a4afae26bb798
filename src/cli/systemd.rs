//! Tells systemd about the agent's state, as sd_notify(3) describes.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use sd_notify::NotifyState;

/// Does nothing unless systemd has started the agent.
pub fn notify(states: &[NotifyState<'_>]) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()) else { return };
    if let Err(error) = send(&socket, states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// `sd_notify::notify` would take the name of an abstract socket, which starts with `@`, for a path.
fn send(socket: &OsStr, states: &[NotifyState<'_>]) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    let message = String::from_iter(states.iter().map(|state| format!("{state}\n")));
    UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address).map(drop)
}
