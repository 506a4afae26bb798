//! Runs messages that did not parse through their input again, with the fields of their senders.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Display;
use std::net::IpAddr;

use super::{MessageProcessor, SenderFields};
use crate::event::{Batch, Entries, Event, EventTime, Receipt, Text};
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
            if let Entry::Vacant(unknown) = senders.entry(Some(peer)) {
                unknown.insert(self.senders.find_uncached(peer).await);
            }
        }
        blocking(|| {
            self.check_parser()?;
            let mut pressure = Pressure::default();
            for run in messages {
                for of_peer in Vec::from_iter(run.iter()).chunk_by(|&a, &b| peer_of(a) == peer_of(b)) {
                    let peer = peer_of(of_peer[0]);
                    let texts =
                        of_peer.iter().map(|&message| (Text::new(kept_field(message, "message")), message.time));
                    let mut out = self.parse_at(texts, &senders[&peer]);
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

    pub(super) fn check_parser(&self) -> Result<(), &'static str> {
        self.interpreters
            .with(|interpreter| interpreter.is_ready())
            .then_some(())
            .ok_or("the source's parser is not ready")
    }

    /// Parses each message as if it had arrived at its time.
    pub(super) fn parse_at<'a>(
        &self,
        messages: impl Iterator<Item = (Text<'a>, EventTime)>,
        sender: &SenderFields,
    ) -> Parsed {
        let [mut draft, mut out] = [(); 2].map(|()| Parsed::new(self.tag.clone(), EventTime::default()));
        self.interpreters.with(|interpreter| {
            for (message, time) in messages {
                draft.now = time;
                out.now = time;
                interpreter.interpret(message, sender, &mut draft, &mut out);
            }
        });
        out.bad_input.append(&mut draft.bad_input);
        out
    }
}
