//! The `remote_syslog` output: each line of a chunk becomes one syslog message.

mod header;
mod message;
mod params;
mod target;
#[cfg(test)]
mod tests;
mod transport;

use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use async_trait::async_trait;
use tokio::sync::mpsc;

use crate::event::{EventTime, Guarantee, Receipt};
use crate::metrics::{self, warn_throttled};
use crate::plugin::{
    BadInput, BadInputKind, Chunk, ChunkReadError, DeadLetters, Output, Pressure, WriteError, wait_until_safe,
};
use header::HeaderTemplate;
use message::{Composer, Layout};
pub use params::Params;
use target::Targets;
use transport::Transport;

/// A chunk is delivered in parts of about this size, which bounds the duplicates after a failure.
const PART_SIZE: usize = 1 << 20;

struct RemoteSyslog {
    targets: Targets,
    transport: Transport,
    header: HeaderTemplate,
    layout: Layout,
    dead_letters: DeadLetters,
}

#[derive(Default)]
struct Part {
    messages: Vec<u8>,
    /// The index of each message's line in the chunk, and where the message is in `messages`.
    places: Vec<(usize, Range<usize>)>,
    /// The whole text of the messages that were cut.
    cut: BadInput,
    cut_count: usize,
    cut_bytes: usize,
}

#[async_trait]
impl Output for RemoteSyslog {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let server = self.targets.server_for(chunk).map_err(WriteError::Rejected)?;
        let header = self.header.render(chunk).map_err(WriteError::Rejected)?;
        let composer = Composer::new(self.layout, header);
        let (sender, mut parts) = mpsc::channel(1);
        let own = chunk.clone();
        let composing = metrics::spawn_waiting("syslog", move || compose(&own, composer, &sender));
        while let Some(mut part) = parts.recv().await {
            let messages = part.places.iter().map(|(_, place)| &part.messages[place.clone()]);
            let sent = match &self.transport {
                Transport::Udp => server.send_datagrams(messages).await,
                Transport::Tcp(options) => server.send_stream(options, &part.messages).await,
            };
            sent.map_err(|error| self.targets.outage(format!("cannot deliver to {server}: {error}")))?;
            self.keep_cut_messages(chunk, &mut part).await?;
            part.places.iter().for_each(|(index, _)| chunk.progress().mark_delivered(*index));
        }
        Ok(composing.await.flatten().map_err(ChunkReadError)?)
    }
}

impl RemoteSyslog {
    async fn keep_cut_messages(&self, chunk: &Chunk, part: &mut Part) -> Result<(), WriteError> {
        if part.cut.is_empty() {
            return Ok(());
        }
        warn_throttled!((), count = part.cut_count; packet_size = self.layout.packet_size,
            "messages were cut, and their whole text is kept as dead letters; raise `packet_size` if the server allows");
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        self.dead_letters.keep(&mut part.cut, (&chunk.tag_for_rejects(), None), &receipt, &mut Pressure::default());
        receipt.settle();
        wait_until_safe(claim, || "cannot keep the text of the messages that were cut".into()).await
    }
}

/// Makes parts of the lines that are not delivered yet, until the receiver of `parts` is dropped. Blocks.
fn compose(chunk: &Chunk, mut composer: Composer, parts: &mpsc::Sender<Part>) -> io::Result<()> {
    let progress = chunk.progress();
    let now = EventTime::now();
    let mut reader = BufReader::new(chunk.reader());
    let mut line = Vec::new();
    let mut part = Part::default();
    for index in 0.. {
        line.clear();
        if reader.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if !progress.is_pending(index) {
            continue;
        }
        let start = part.messages.len();
        if let Some(whole) = composer.write(&line, now, &mut part.messages) {
            part.cut.add(BadInputKind::TooLong, now, whole, "the message was cut at `packet_size`");
            part.cut_count += 1;
            part.cut_bytes += whole.len();
        }
        part.places.push((index, start..part.messages.len()));
        if part.messages.len() + part.cut_bytes >= PART_SIZE && parts.blocking_send(std::mem::take(&mut part)).is_err()
        {
            return Ok(());
        }
    }
    if !part.places.is_empty() {
        let _ = parts.blocking_send(part);
    }
    Ok(())
}
