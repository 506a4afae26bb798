//! The `copy` output.

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, SectionReader};
use crate::event::{Batch, Entries, Outcome, Tag};
use crate::metrics::{Count, Counters, warn_throttled};
use crate::plugin::{self, Destination, Flat, Plugin, Pressure, RouteProbe, Setup, Sink};

/// Sends each event to every `<store>`. An event is safe once it is safe in all of them, and a store whose buffer is
/// full applies backpressure to the source.
///
/// `<store ignore_error>` applies no backpressure: while its buffer is full, its events are dropped and counted.
/// `<store ignore_if_prev_success>` gets only the events that the previous store did not accept, including those that
/// its `message_matcher` did not match.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Has no effect: a store's changes to an event are never visible to another store.
    #[serde(rename = "copy_mode")]
    _copy_mode: Option<String>,
    /// Has no effect, for the same reason.
    #[serde(rename = "deep_copy")]
    _deep_copy: Option<bool>,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "copy";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let stores = setup.stores()?.into_iter().enumerate().map(|(index, (section, target))| {
            let store = Branch::new(section, target, setup.counters());
            if store.full.is_some() {
                let risk = section.error("with `ignore_error`, this store misses events while its buffer is full");
                setup.describe(|plugin| plugin.risks.push(risk));
            }
            if index == 0 && store.is_fallback {
                return Err(section.error("the first <store> cannot have `ignore_if_prev_success`"));
            }
            Ok(store)
        });
        Ok(Destination::Direct(Arc::new(Copy(stores.collect::<Result<_, _>>()?))))
    }
}

struct Copy(Vec<Branch>);

struct Branch {
    target: plugin::Store,
    counters: Counters,
    name: String,
    is_fallback: bool,
    /// With `ignore_error`, the store's buffers that were full after its last batch.
    full: Option<Mutex<Pressure>>,
}

impl Branch {
    fn new(section: SectionReader<'_>, target: plugin::Store, counters: Counters) -> Self {
        let is_fallback = section.arg.contains("ignore_if_prev_success");
        let full = section.arg.contains("ignore_error").then(Mutex::default);
        Self { target, counters, name: section.place.to_string(), is_fallback, full }
    }

    /// Returns whether the store accepted the batch.
    fn offer(&self, batch: Batch, pressure: &mut Pressure) -> bool {
        let Some(full) = &self.full else {
            self.target.output.take(batch, pressure);
            return true;
        };
        let count = batch.entries.count();
        let (receipt, claim) = batch.receipt.split_forgiving();
        let Batch { tag, entries, receipt: whole } = batch;
        whole.settle();
        if full.lock().keep_only_full() {
            drop(receipt);
        } else {
            let behind = pressure.send_isolated(&*self.target.output, Batch { tag, entries, receipt });
            *full.lock() = behind;
        }
        let has_failed = claim.outcome() == Some(Outcome::Failed);
        if has_failed {
            self.counters.add(Count::Overflow, count);
            warn_throttled!(self.name, count = count; store = self.name, "a <store ignore_error> misses events");
        }
        !has_failed
    }
}

impl Sink for Copy {
    fn take(&self, Batch { tag, mut entries, receipt }: Batch, pressure: &mut Pressure) {
        // The events that the previous store did not accept. `None` means all of them.
        let mut left: Option<Entries> = None;
        for (index, store) in self.0.iter().enumerate() {
            let mut offered = match left.take().filter(|_| store.is_fallback) {
                // As in Fluentd, a skipped store counts as having refused the batch. With matchers, that would
                // make an event's route depend on the other events in its batch.
                Some(left) if left.is_empty() && self.0.iter().all(|store| store.target.selector.is_none()) => continue,
                Some(left) => left,
                None if index + 1 == self.0.len() => std::mem::take(&mut entries),
                None => entries.clone(),
            };
            let has_fallback = store.full.is_some() && self.0.get(index + 1).is_some_and(|next| next.is_fallback);
            let whole = has_fallback.then(|| offered.clone());
            let entries = store.target.select(&tag, &mut offered, &receipt, pressure);
            let is_taken = entries.is_empty()
                || store.offer(Batch { tag: tag.clone(), entries, receipt: receipt.split() }, pressure);
            left = if is_taken { Some(offered) } else { whole };
        }
        receipt.settle();
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        for store in &self.0 {
            if store.is_fallback || store.full.is_some() {
                // A fallback may get nothing, and a store with `ignore_error` causes no backpressure.
                route.is_unpredictable |= store.is_fallback;
            } else {
                store.target.probe(tag, route);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use serde_json::json;

    use super::*;
    use crate::config::matcher::MessageMatcher;
    use crate::event::{Claim, Guarantee, Receipt};
    use crate::plugin::Emitter;
    use crate::testing::{Recorder, entries};

    /// After a store's flags and a colon may come its `message_matcher`.
    fn copy<const N: usize>(flags: [&str; N]) -> (Emitter, [Arc<Recorder>; N]) {
        let recorders = flags.map(|_| Arc::new(Recorder::default()));
        let store = |(flags, recorder): (&&str, &Arc<Recorder>)| {
            let (flags, matcher) = flags.split_once(':').map_or((*flags, None), |(flags, text)| (flags, Some(text)));
            let section = matcher.map(|text| config::parse(&format!("message_matcher {text}"), "test.conf").unwrap());
            let matcher =
                section.and_then(|section| MessageMatcher::read(section.untracked()).unwrap()).map(Mutex::new);
            let (rejects, meter) = (Arc::new(Recorder::default()), crate::metrics::Meter::agent().clone());
            let selector = matcher.map(|matcher| plugin::Selector { matcher, rejects, meter });
            let target = plugin::Store { output: recorder.clone(), selector };
            Branch::new(
                config::Section::new("store", flags, config::Place::default()).untracked(),
                target,
                Counters::default(),
            )
        };
        (Arc::new(Copy(flags.iter().zip(&recorders).map(store).collect())), recorders)
    }

    /// Also tells whether the source has to wait.
    fn send(copy: &Emitter) -> (Claim, bool) {
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        let mut pressure = copy.emit(Batch { tag: "a".into(), entries: entries(&[json!({})]), receipt });
        (claim, pressure.poll(Waker::noop()).is_pending())
    }

    #[test]
    fn a_batch_is_safe_once_every_store_has_it_and_any_full_store_pauses() {
        let (copy, [quick, slow]) = copy(["", ""]);
        slow.hold_receipts();
        slow.set_full(true);
        let (claim, is_paused) = send(&copy);
        assert_eq!((claim.outcome(), is_paused, quick.records().len()), (None, true, 1));
        slow.take_receipts().into_iter().for_each(Receipt::settle);
        assert_eq!(claim.outcome(), Some(Outcome::Settled));
    }

    #[test]
    fn a_full_store_that_ignores_errors_leaves_its_events_to_the_fallback() {
        let (copy, [first, fallback]) = copy(["ignore_error", "ignore_if_prev_success"]);
        for (is_full, counts) in [(true, (1, 0)), (true, (1, 1)), (false, (2, 1))] {
            first.set_full(is_full);
            let (claim, is_paused) = send(&copy);
            assert_eq!((claim.outcome(), is_paused), (Some(Outcome::Settled), false));
            assert_eq!((first.records().len(), fallback.records().len()), counts);
        }
    }

    #[test]
    fn a_fallback_gets_what_the_store_before_it_did_not_select() {
        let (copy, recorders) = copy([":n == 1", "ignore_if_prev_success:n < 3", "ignore_if_prev_success", ":n > 1"]);
        for numbers in [&[1, 2, 3][..], &[1]] {
            let entries = entries(&Vec::from_iter(numbers.iter().map(|n| json!({"n": n}))));
            let _ = copy.emit(Batch { tag: "a".into(), entries, receipt: Receipt::issue(Guarantee::Durable).0 });
        }
        let numbers = recorders.map(|store| Vec::from_iter(store.records().iter().map(|record| record["n"].clone())));
        assert_eq!(json!(numbers), json!([[1, 1], [2], [3], [2, 3]]));
    }
}
