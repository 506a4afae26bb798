//! Keeps the encoded fields of each container in use, and decides when a container needs a lookup.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::container::Container;
use super::fields::{Answers, FieldEncoder};
use super::inventory::{Inventory, Owners};

/// How long a container that is still not certain waits for its next lookup. Each further wait is twice as long.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const MAX_RETRY: Duration = Duration::from_secs(600);
const MAX_RETRY_AFTER_FAILURE: Duration = Duration::from_secs(120);
/// Lines wait for a repeated lookup only if the last one took less than this.
const QUICK: Duration = Duration::from_secs(1);
/// Names come from outside, so the containers that are not in a lookup are forgotten at this number.
const MAX_CONTAINERS: usize = 8192;
/// Beyond this many lookups at once, a new container's lines go on with what is known.
const MAX_LOOKUPS: usize = 2048;

pub struct Resolved {
    /// A msgpack map with all that is known now.
    pub fields: Arc<[u8]>,
    /// The container's lines should wait for a lookup that has not ended.
    pub is_waiting: bool,
    /// The caller must start a lookup, and call `end_lookup` after it.
    pub needs_lookup: bool,
}

#[derive(Clone, Copy)]
enum Lookup {
    Running { since: Instant, is_awaited: bool },
    Ended { at: Instant, is_answered: bool, was_quick: bool },
}

struct State {
    /// That of the first line that was seen, in seconds since 1970.
    time: i64,
    lookup: Lookup,
    retry: Duration,
    /// Those of all lookups so far.
    answers: Answers,
    owners: Owners,
    /// The inventory's revision when `owners` was found.
    revision: u64,
    fields: Option<Arc<[u8]>>,
    is_used: bool,
}

#[derive(Default)]
pub struct Resolver {
    containers: HashMap<Arc<Container>, State>,
    /// How many lookups have not ended.
    lookups: usize,
}

impl Resolver {
    /// `now` is `None` if there can be no lookup.
    pub fn resolve(
        &mut self,
        container: &Arc<Container>,
        time: i64,
        inventory: &Inventory,
        encoder: &FieldEncoder,
        now: Option<Instant>,
    ) -> Resolved {
        if self.containers.len() >= MAX_CONTAINERS && !self.containers.contains_key(container) {
            self.containers.retain(|_, state| !matches!(state.lookup, Lookup::Ended { .. }));
        }
        let now = now.filter(|_| self.lookups < MAX_LOOKUPS);
        let mut needs_lookup = false;
        let state = self.containers.entry(container.clone()).or_insert_with(|| {
            let owners = inventory.owners(container, time);
            needs_lookup = now.is_some() && !encoder.is_certain(&owners);
            let at = now.unwrap_or_else(Instant::now);
            let ended = Lookup::Ended { at, is_answered: now.is_some(), was_quick: true };
            let lookup = if needs_lookup { Lookup::Running { since: at, is_awaited: true } } else { ended };
            let revision = inventory.revision();
            State {
                time,
                lookup,
                retry: FIRST_RETRY,
                answers: Answers::default(),
                owners,
                revision,
                fields: None,
                is_used: true,
            }
        });
        state.is_used = true;
        if state.revision != inventory.revision() {
            state.refresh(container, inventory);
        }
        if let (Lookup::Ended { at, is_answered, was_quick }, Some(now)) = (state.lookup, now) {
            let is_certain = is_answered && encoder.is_certain(&state.owners);
            let interval = match is_answered {
                _ if is_certain => encoder.params.ttl().max(FIRST_RETRY),
                true => state.retry,
                false => state.retry.min(MAX_RETRY_AFTER_FAILURE),
            };
            if now.saturating_duration_since(at) >= interval {
                state.retry = if is_certain { FIRST_RETRY } else { (state.retry * 2).min(MAX_RETRY) };
                needs_lookup = true;
                state.lookup =
                    Lookup::Running { since: now, is_awaited: was_quick && !encoder.is_certain(&state.owners) };
            }
        }
        self.lookups += usize::from(needs_lookup);
        let encode = || encoder.encode(container, &state.owners, state.answers, state.time).into();
        let fields = state.fields.get_or_insert_with(encode).clone();
        Resolved { fields, is_waiting: matches!(state.lookup, Lookup::Running { is_awaited: true, .. }), needs_lookup }
    }

    pub fn end_lookup(&mut self, container: &Container, answers: Answers, inventory: &Inventory, now: Instant) {
        self.lookups -= 1;
        let Some(state) = self.containers.get_mut(container) else { return };
        let was_quick = matches!(state.lookup, Lookup::Running { since, .. } if now - since < QUICK);
        state.lookup = Lookup::Ended { at: now, is_answered: answers == Answers::ALL, was_quick };
        let answers =
            Answers { pod: answers.pod || state.answers.pod, namespace: answers.namespace || state.answers.namespace };
        if std::mem::replace(&mut state.answers, answers) != answers {
            state.fields = None;
        }
        state.refresh(container, inventory);
    }

    /// Forgets the containers that have had no line since the last call, and returns the others.
    pub fn expire(&mut self) -> Vec<Arc<Container>> {
        self.containers
            .retain(|_, state| std::mem::take(&mut state.is_used) || !matches!(state.lookup, Lookup::Ended { .. }));
        self.containers.keys().cloned().collect()
    }
}

impl State {
    fn refresh(&mut self, container: &Container, inventory: &Inventory) {
        let owners = inventory.owners(container, self.time);
        if owners != self.owners {
            self.owners = owners;
            self.fields = None;
        }
        self.revision = inventory.revision();
    }
}
