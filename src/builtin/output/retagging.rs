//! The output of `record_modifier` and `record_reformer`: edits each event, and routes it again under a computed tag.

use std::sync::Arc;

use crate::config;
use crate::event::{Batch, Entries, Event, MAX_TAG_BYTES, Retagged, TAG_TOO_LONG, Tag};
use crate::plugin::{Destination, Emitter, Pressure, Setup, Sink};
use crate::resources::Forks;
use crate::ruby::expression::Fault;

/// A clone must give the same results, since each thread uses one of its own.
pub trait Retag: Clone + Send + 'static {
    /// Adds the edited event to the group of its new tag. After an error, the event goes to `@ERROR` as it arrived.
    fn add(&mut self, tag: &Tag, event: Event<'_>, retagged: &mut Retagged) -> Result<(), Fault>;
}

pub fn output(retagger: impl Retag, setup: &Setup<'_>) -> Result<Destination, config::Error> {
    let retagger = Forks::new(retagger, |retagger| Some(retagger.clone()));
    Ok(Destination::Direct(Arc::new(Retagging { retagger, router: setup.emitter()?, rejects: setup.rejects() })))
}

pub fn check(new_tag: &str) -> Result<(), Fault> {
    match new_tag.len() {
        0 => Err(Fault::Limit("the new tag is empty")),
        1..=MAX_TAG_BYTES => Ok(()),
        _ => Err(Fault::Limit(TAG_TOO_LONG)),
    }
}

struct Retagging<R> {
    retagger: Forks<R>,
    router: Emitter,
    rejects: Emitter,
}

impl<R: Retag> Sink for Retagging<R> {
    fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
        let mut retagged = Retagged::with_capacity(entries.bytes().len());
        let mut rejected = None;
        self.retagger.with(|retagger| {
            for event in entries.iter() {
                if let Err(fault) = retagger.add(&tag, event, &mut retagged) {
                    rejected.get_or_insert_with(|| (Entries::default(), fault)).0.push_event(event);
                }
            }
        });
        drop(entries);
        if let Some((entries, fault)) = rejected {
            self.rejects.reject(Batch { tag, entries, receipt: receipt.split() }, &fault.to_string(), pressure);
        }
        for (_, tag, entries) in retagged.groups.into_iter().filter(|(_, _, entries)| !entries.is_empty()) {
            self.router.take(Batch { tag, entries, receipt: receipt.split() }, pressure);
        }
        receipt.settle();
    }
}
