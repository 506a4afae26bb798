//! The drivers in one call, for tests of built-in plugins.

use std::time::{Duration, Instant};

use serde_json::Value as Json;
use tokio::net::TcpSocket;

use super::{Rig, chunk, entries};
use crate::event::{Entries, EventTime};
use crate::plugin::{Chunk, ParseError};

pub fn parse(body: &str, text: impl AsRef<[u8]>) -> Result<Vec<(EventTime, Json)>, ParseError> {
    Rig::new().parse(body, text)
}

pub fn format(body: &str, entries: &Entries) -> Result<Vec<u8>, String> {
    super::rig::formatted(&mut Rig::new().build(body).unwrap(), entries)
}

pub fn filter(body: &str, input: &[Json]) -> (Vec<Json>, Vec<Json>) {
    Rig::new().filter(body, input)
}

/// A port on loopback. The socket is bound but not listening, so it keeps the port from others and still lets an input
/// have it.
pub fn reserve_port() -> (TcpSocket, u16) {
    let placeholder = TcpSocket::new_v4().unwrap();
    placeholder.set_reuseaddr(true).unwrap();
    placeholder.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = placeholder.local_addr().unwrap().port();
    (placeholder, port)
}

/// A chunk of these records, as `chunk` makes one.
pub fn chunk_of(records: &[Json]) -> Chunk {
    chunk(entries(records).bytes(), records.len())
}

/// Waits for `condition`, and fails the test if it never comes true.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
