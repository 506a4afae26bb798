//! Sends the events of a stream, with what they say about their file.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use crate::builtin::input::tail::env::TailEnv;
use crate::event::{Batch, Claim, Entries, Guarantee, Raw, Receipt, Tag, Value, encode};
use crate::plugin::{DeadLetters, Emitter, Parsed, Pressure};
use crate::resources::Sequence;

/// What all batches of a stream have in common.
pub struct Origin {
    pub path: PathBuf,
    /// The origin of its receipts.
    pub id: u64,
    pub tag: Tag,
    /// Orders the batches that are sent from several threads.
    pub sequence: Arc<Sequence>,
    /// The encoded `path_key` and path.
    path_field: Option<(Vec<u8>, Vec<u8>)>,
    /// A claim for each unsettled batch that `save_now` applies to. `None` if it applies to none.
    unsaved: Mutex<Option<VecDeque<Claim>>>,
}

impl Origin {
    pub fn new(path: &Path, env: &TailEnv) -> Self {
        let text = path.to_string_lossy();
        Self {
            path: path.into(),
            id: XxHash3_64::oneshot(path.as_os_str().as_encoded_bytes()),
            unsaved: Mutex::default(),
            tag: env.tag_for(&text),
            sequence: Arc::default(),
            path_field: env.params.path_key.as_ref().map(|key| (encode::encoded_str(key), encode::encoded_str(&text))),
        }
    }

    pub fn issue_receipt(&self) -> (Receipt, Claim) {
        let (receipt, claim) = Receipt::issue_for(Some(self.id), Guarantee::Durable);
        let Some(unsaved) = &mut *self.unsaved.lock() else { return (receipt, claim) };
        while unsaved.pop_front_if(|batch| batch.outcome().is_some()).is_some() {}
        let (watcher, batch) = Receipt::watcher(Guarantee::Durable);
        unsaved.push_back(batch);
        (Receipt::join(vec![receipt, watcher]), claim)
    }

    /// Makes `save_now` apply to all later batches.
    pub fn track_unsaved(&self) {
        self.unsaved.lock().get_or_insert_default();
    }

    /// Asks the buffers to save the batches that they have, since those can no longer be read again after a crash.
    pub fn save_now(&self) {
        self.unsaved.lock().iter().flatten().for_each(Claim::hurry);
    }

    pub fn send(
        &self,
        mut parsed: Parsed,
        (sink, dead_letters): (&Emitter, &DeadLetters),
        receipt: Receipt,
        pressure: &mut Pressure,
    ) {
        let path = self.path.display();
        let mut of_dead_letters = Pressure::default();
        let source = (&self.tag, Some(("path", &path as _)));
        pressure.route.in_order(|| dead_letters.keep(&mut parsed.bad_input, source, &receipt, &mut of_dead_letters));
        pressure.absorb(&mut of_dead_letters);
        if parsed.has_other_tags() {
            pressure.route.wait_for_earlier_batches();
        }
        for (tag, entries) in parsed.into_parts() {
            sink.take(Batch { tag, entries: self.with_path(entries), receipt: receipt.split() }, pressure);
        }
        receipt.settle();
    }

    /// The events with the `path_key` field set where it is missing, nil or false.
    pub fn with_path(&self, entries: Entries) -> Entries {
        let Some((key, path)) = &self.path_field else { return entries };
        let field = (Raw::new(key), Raw::new(path));
        let mut extended = Entries::with_capacity(entries.bytes().len() + (key.len() + path.len()) * entries.count());
        for event in entries.iter() {
            match field.0.as_text().and_then(|key| event.record.get(key)).map(Raw::value) {
                None | Some(Value::Nil | Value::Bool(false)) => {
                    extended.push(event.time, |out| event.record.write_with(std::iter::once(field), out));
                }
                Some(_) => extended.push_event(event),
            }
        }
        extended
    }
}
