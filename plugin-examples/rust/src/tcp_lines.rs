//! An output. The host buffers, formats and retries for it.

use std::io::{self, Read};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tailfwd::config::Error;
use tailfwd::plugin::{Chunk, Destination, Output, Plugin, Profile, Setup, WriteError, async_trait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(60);

/// Sends each chunk over a connection of its own, and takes the server's closing of it as the acknowledgement. Takes a
/// `<format>`, by default `json`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// `HOST:PORT`.
    address: String,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "tcp_lines";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, Error> {
        if setup.is_secondary() {
            return Err(setup.error_at("@type", "`tcp_lines` needs chunks in its own format"));
        }
        let mut profile = Profile::default();
        profile.formatter = Some(setup.formatter(Some("json"))?);
        profile.chunk_limit_size = Some(1 << 20);
        Ok(Destination::Buffered(profile, Box::new(self)))
    }
}

#[async_trait]
impl Output for Params {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        // A chunk may be on disk.
        let (chunk, mut lines) = (chunk.clone(), Vec::new());
        let read = tokio::task::spawn_blocking(move || chunk.reader().read_to_end(&mut lines).map(|_| lines)).await;
        let lines = read.map_err(io::Error::from).flatten().map_err(|error| WriteError::Failed(error.to_string()))?;
        let sent = tokio::time::timeout(PATIENCE, self.send(&lines)).await.map_err(io::Error::from).flatten();
        sent.map_err(|error| WriteError::Unreachable(format!("cannot deliver to {}: {error}", self.address)))
    }
}

impl Params {
    async fn send(&self, lines: &[u8]) -> io::Result<()> {
        let mut server = TcpStream::connect(&self.address).await?;
        server.write_all(lines).await?;
        server.shutdown().await?;
        match server.read(&mut [0]).await? {
            0 => Ok(()),
            _ => Err(io::Error::other("it answered, where it should close the connection")),
        }
    }
}
