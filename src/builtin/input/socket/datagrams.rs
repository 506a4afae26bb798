//! An input that reads each UDP datagram as one message. UDP has no backpressure, so events whose buffer is full become
//! dead letters.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Listener, MessageProcessor, SenderFields, cannot_listen};
use crate::event::{Batch, EventTime, Guarantee, Receipt, Text};
use crate::metrics::{Count, warn_throttled};
use crate::net::{Burst, Inbox, ListenUdp, Server};
use crate::plugin::{BadInputKind, Parsed, StartError};

/// The timeout for all reverse lookups of one burst of datagrams. It is short because the socket's buffer fills
/// meanwhile.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Datagrams {
    pub listen: ListenUdp,
    pub removes_newline: bool,
    pub processor: MessageProcessor,
}

impl Datagrams {
    async fn serve(self: Arc<Self>, mut inbox: Inbox) {
        let mut burst = Burst::default();
        let mut senders = Vec::new();
        while inbox.read(&mut burst).await {
            // A load balancer checks health with empty datagrams.
            let heard = burst.iter().filter(|(bytes, _)| !bytes.trim_ascii().is_empty());
            self.processor.sender_table.add_each(heard.map(|(_, peer)| peer));
            senders.clear();
            if self.processor.senders.is_enabled() {
                let deadline = Instant::now() + LOOKUP_TIMEOUT;
                let mut last = None;
                for (_, peer) in burst.iter() {
                    senders.push(match senders.last() {
                        Some(sender) if last == Some(peer) => SenderFields::clone(sender),
                        _ => self.processor.senders.find(peer, deadline).await,
                    });
                    last = Some(peer);
                }
            }
            self.take(&mut inbox, &burst, &senders).await;
        }
    }

    /// `senders` is empty, or has one item for each datagram.
    async fn take(&self, inbox: &mut Inbox, burst: &Burst, senders: &[SenderFields]) {
        let processor = &self.processor;
        let no_fields = SenderFields::default();
        let messages = burst.iter().map(|(bytes, _)| Text::new(bytes));
        let messages = messages.map(|text| if self.removes_newline { text.chomp() } else { text });
        let senders = senders.iter().chain(std::iter::repeat(&no_fields));
        let messages = Vec::from_iter(messages.zip(senders));
        let parsed = inbox.pause(processor.parse(&messages, burst.length())).await;
        let parsed = parsed.unwrap_or_else(|| processor.parse_now(&messages, burst.length()));
        let mut parsed = parsed.unwrap_or_else(|error| {
            let tag = &*processor.tag;
            let mut failed = Parsed::new(processor.tag.clone(), EventTime::now());
            warn_throttled!(tag, count = burst.iter().count(); tag, "datagrams become dead letters: {error}");
            burst.iter().for_each(|(bytes, _)| failed.bad_input.add(BadInputKind::Unparsed, failed.now, bytes, &error));
            failed
        });
        if !parsed.bad_input.is_empty() {
            let first = burst.iter().next().map(|(_, peer)| peer);
            let only_peer = first.filter(|&first| burst.iter().all(|(_, peer)| peer == first));
            let _ = processor.keep_dead_letters(&mut parsed.bad_input, only_peer);
        }
        for (tag, entries) in parsed.into_parts() {
            if processor.admission.is_full(&tag) {
                processor.counters.add(Count::Overflow, entries.count());
                warn_throttled!(tag, count = entries.count(); tag = &*tag, "UDP events become dead letters, since their buffer is full");
                let (receipt, _) = Receipt::issue(Guarantee::Buffered);
                let _ = processor.overflow.emit(Batch { tag, entries, receipt });
            } else {
                let admitted = processor.admission.admit_despite_backpressure(&tag, entries.bytes().len()).await;
                admitted.run(|| processor.emit(&tag, entries));
            }
        }
    }
}

#[async_trait]
impl Listener for Datagrams {
    fn processor(&self) -> Option<&MessageProcessor> {
        Some(&self.processor)
    }

    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        let listening = server.listen_datagrams(&self.listen, |inbox| Arc::clone(&self).serve(inbox)).await;
        let port = listening.map_err(cannot_listen(&self.listen.bind, self.listen.port))?.port();
        tracing::info!(port, bind = self.listen.bind, "listening udp socket");
        Ok(())
    }
}
