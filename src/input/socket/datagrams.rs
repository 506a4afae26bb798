//! An input that takes each UDP datagram as a message. Senders cannot be paused, so a full buffer costs its events.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Intake, Sender, cannot_listen, chomp};
use crate::event::Text;
use crate::metrics::{self, Count, warn_throttled};
use crate::net::{Burst, Inbox, ListenUdp, Server};
use crate::plugin::{Input, StartError};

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
        let parsed =
            match intake.interpret(messages.zip(senders.iter().chain(std::iter::repeat(&nobody))), burst.length()) {
                Ok(parsed) => parsed,
                Err(error) => {
                    let tag = &*intake.tag;
                    metrics::count(Count::Invalid, burst.iter().count());
                    return warn_throttled!(tag, count = burst.iter().count(); tag, "dropped datagrams: {error}");
                }
            };
        for (tag, entries) in parsed.into_parts() {
            if intake.congestion.is_full(&tag) {
                metrics::count(Count::Overflow, entries.count());
                warn_throttled!(tag, count = entries.count(); tag = &*tag, "dropped UDP events, since their buffer is full");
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
