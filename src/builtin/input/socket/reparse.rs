//! Runs messages that did not parse through their input again, with the fields of their senders.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::IpAddr;

use super::{MessageProcessor, SenderFields};
use crate::event::{Batch, Entries, Event, Receipt, Text};
use crate::plugin::{Parsed, Pressure, kept_field};
use crate::resources::blocking;

fn peer_of(message: Event<'_>) -> Option<IpAddr> {
    str::from_utf8(kept_field(message, "peer")).ok()?.parse().ok()
}

impl MessageProcessor {
    /// See `Reparser::reparse`.
    pub(super) async fn reparse(&self, messages: &[Entries], receipt: Receipt) -> Result<Pressure, &'static str> {
        let mut senders = HashMap::from([(None, SenderFields::default())]);
        for peer in Vec::from_iter(messages.iter().flat_map(|run| run.iter().filter_map(peer_of))) {
            if !senders.contains_key(&Some(peer)) {
                senders.insert(Some(peer), self.senders.find_uncached(peer).await);
            }
        }
        blocking(|| {
            self.interpreters
                .with(|interpreter| interpreter.is_ready())
                .then_some(())
                .ok_or("the source's parser is not ready")?;
            let mut pressure = Pressure::default();
            for run in messages {
                for of_peer in Vec::from_iter(run.iter()).chunk_by(|&a, &b| peer_of(a) == peer_of(b)) {
                    let peer = peer_of(of_peer[0]);
                    let mut out = self.parse_kept(of_peer, &senders[&peer]);
                    let origin = peer.as_ref().map(|peer| ("peer", peer as &dyn Display));
                    self.dead_letters.keep(&mut out.bad_input, (&self.tag, origin), &receipt, &mut pressure);
                    for (tag, entries) in out.into_parts() {
                        self.emitter.take(Batch { tag, entries, receipt: receipt.split() }, &mut pressure);
                    }
                }
            }
            receipt.settle();
            Ok(pressure)
        })
    }

    fn parse_kept(&self, messages: &[Event<'_>], sender: &SenderFields) -> Parsed {
        let [mut draft, mut out] = [(); 2].map(|()| Parsed::new(self.tag.clone(), messages[0].time));
        self.interpreters.with(|interpreter| {
            for &message in messages {
                draft.now = message.time;
                out.now = message.time;
                interpreter.interpret(Text::new(kept_field(message, "message")), sender, &mut draft, &mut out);
            }
        });
        out.bad_input.append(&mut draft.bad_input);
        out
    }
}
