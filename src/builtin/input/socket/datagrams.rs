//! An input that takes each UDP datagram as a message. Senders cannot be paused, so what finds its buffer
//! full becomes a dead letter.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Intake, Sender, cannot_listen, chomp};
use crate::event::{Batch, EventTime, Guarantee, Receipt, Text};
use crate::metrics::{self, Count, warn_throttled};
use crate::net::{Burst, Inbox, ListenUdp, Server};
use crate::plugin::{Flaw, Input, Parsed, StartError};

/// For all the names of one burst together, since the kernel's queue fills meanwhile.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);

pub struct Datagrams {
    pub listen: ListenUdp,
    pub removes_newline: bool,
    pub intake: Intake,
}

impl Datagrams {
    pub fn into_input(self) -> Box<dyn Input> {
        Box::new(Listener { datagrams: Arc::new(self), server: Server::default() })
    }

    async fn serve(self: Arc<Self>, mut inbox: Inbox) {
        let (mut burst, mut senders) = (Burst::default(), Vec::new());
        while inbox.read(&mut burst).await {
            inbox.pause(self.intake.wait_until_ready()).await;
            senders.clear();
            if self.intake.senders.has_keys() {
                let (deadline, mut last) = (Instant::now() + LOOKUP_PATIENCE, None);
                for (_, peer) in burst.iter() {
                    senders.push(match senders.last() {
                        Some(sender) if last == Some(peer) => Sender::clone(sender),
                        _ => self.intake.senders.find(peer, deadline).await,
                    });
                    last = Some(peer);
                }
            }
            self.take(&burst, &senders);
        }
    }

    /// `senders` has one for each datagram, or is empty.
    fn take(&self, burst: &Burst, senders: &[Sender]) {
        let (intake, nobody) = (&self.intake, Sender::default());
        let messages =
            burst.iter().map(|(bytes, _)| Text::new(if self.removes_newline { chomp(bytes) } else { bytes }));
        let senders = senders.iter().chain(std::iter::repeat(&nobody));
        let mut parsed = intake.interpret(messages.zip(senders), burst.length()).unwrap_or_else(|error| {
            let (tag, mut nothing) = (&*intake.tag, Parsed::new(intake.tag.clone(), EventTime::now()));
            metrics::count(Count::Invalid, burst.iter().count());
            warn_throttled!(tag, count = burst.iter().count(); tag, "datagrams become dead letters: {error}");
            burst.iter().for_each(|(bytes, _)| nothing.unusable.add(Flaw::Unparsed, nothing.now, bytes, &error));
            nothing
        });
        if !parsed.unusable.is_empty() {
            let first = burst.iter().next().map(|(_, peer)| peer);
            let _ =
                intake.keep(&mut parsed.unusable, first.filter(|&first| burst.iter().all(|(_, peer)| peer == first)));
        }
        for (tag, entries) in parsed.into_parts() {
            if intake.congestion.is_full(&tag) {
                metrics::count(Count::Overflow, entries.count());
                warn_throttled!(tag, count = entries.count(); tag = &*tag, "UDP events become dead letters, since their buffer is full");
                let (receipt, _) = Receipt::issue(Guarantee::Buffered);
                let _ = intake.overflow.emit(Batch { tag, entries, receipt });
            } else {
                intake.emit(tag, entries);
            }
        }
    }
}

struct Listener {
    datagrams: Arc<Datagrams>,
    server: Server,
}

#[async_trait]
impl Input for Listener {
    async fn check_free(&mut self) -> Result<(), StartError> {
        let listen = &self.datagrams.listen;
        listen.check_free().await.map_err(cannot_listen(&listen.bind, listen.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let (datagrams, listen) = (Arc::clone(&self.datagrams), &self.datagrams.listen);
        let listening = self.server.listen_datagrams(listen, |inbox| datagrams.serve(inbox)).await;
        let port = listening.map_err(cannot_listen(&listen.bind, listen.port))?.port();
        tracing::info!(port, bind = listen.bind, "listening udp socket");
        Ok(())
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        std::mem::take(&mut self.server).stop().await;
    }
}
