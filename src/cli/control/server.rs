//! The agent's end of the control socket.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::request::{PREFIX, Request, config_key};
use super::status::Status;
use super::tap;
use crate::metrics::{Meter, spawn_blocking};
use crate::net::within;

const MAX_REQUEST: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// Serves until the runtime ends. The agent can do without it.
pub fn listen(config: &Path) {
    // Nobody can take the name first, and containers that share a network may share process ids.
    let name = format!("{PREFIX}/{}/{}/{:08x}", std::process::id(), config_key(config), fastrand::u32(..));
    let bind = || {
        let listener = std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))
    };
    match bind() {
        Ok(listener) => drop(tokio::spawn(accept(listener, config.display().to_string()))),
        Err(error) => tracing::warn!(%error, "`tailfwd status` cannot reach this agent"),
    }
}

async fn accept(listener: UnixListener, config: String) {
    let (started, own_user) = (Instant::now(), rustix::process::geteuid().as_raw());
    loop {
        match listener.accept().await {
            Ok((client, _)) if client.peer_cred().is_ok_and(|peer| [0, own_user].contains(&peer.uid())) => {
                tokio::spawn(answer(client, config.clone(), started));
            }
            Ok(_) => {}
            // Out of descriptors, so trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut client: UnixStream, config: String, started: Instant) -> io::Result<()> {
    let mut line = String::new();
    within(PATIENCE, "no request came", BufReader::new((&mut client).take(MAX_REQUEST)).read_line(&mut line)).await?;
    match serde_json::from_str(&line)? {
        Request::Tap(selection) => tap::serve(client, &selection).await,
        Request::Status => {
            let (version, pid, plugins) =
                (env!("CARGO_PKG_VERSION").into(), std::process::id(), spawn_blocking(Meter::reports).await?);
            let status = Status { version, pid, config, uptime_seconds: started.elapsed().as_secs(), plugins };
            let text = serde_json::to_string(&status)? + "\n";
            within(PATIENCE, "the answer was not taken", client.write_all(text.as_bytes())).await
        }
    }
}
