//! Adds the fields of each event's container to its record, and starts the lookups that this takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::cluster::Cluster;
use super::container::Container;
use super::fields::FieldEncoder;
use super::inventory::Inventory;
use super::resolver::{Resolved, Resolver};
use super::tasks::Tasks;
use crate::event::{Entries, Event, Events, Record};

/// The most bytes that one batch may grow by. A batch that would grow more is passed on in pieces.
const MAX_GROWTH: usize = 4 << 20;

pub struct Enricher {
    pub encoder: Arc<FieldEncoder>,
    pub inventory: Arc<Mutex<Inventory>>,
    /// Locked before `inventory`.
    pub resolver: Mutex<Resolver>,
    pub cluster: Option<Arc<Cluster>>,
    pub tasks: Tasks,
    /// Whether tasks run, and will pass on the batches that are left to them.
    pub is_running: AtomicBool,
    pub lookup_ended: watch::Sender<()>,
}

/// What enriching a batch takes.
#[derive(Default)]
pub struct Survey {
    pub awaits_lookup: bool,
    growth: usize,
    /// Whether a record may have a field that the filter replaces.
    may_have_fields: bool,
}

impl Survey {
    pub fn names_container(&self) -> bool {
        self.growth > 0
    }

    pub fn needs_pieces(&self) -> bool {
        self.growth > MAX_GROWTH
    }

    /// The room for the batch, or for its first piece.
    pub fn capacity(&self, entries: &Entries) -> usize {
        entries.bytes().len() + self.growth.min(MAX_GROWTH)
    }
}

impl Enricher {
    /// Starts the lookups that the events need. `of_tag` is the container that their tag names.
    pub fn survey(self: &Arc<Self>, of_tag: Option<&Arc<Container>>, entries: &Entries) -> Survey {
        let mut survey = Survey { may_have_fields: may_have_fields(entries), ..Survey::default() };
        // One event speaks for all if the tag alone decides.
        let mut source = FieldSource::new(self, of_tag, &survey);
        let (surveyed, weight) = if source.reads_records { (entries.count(), 1) } else { (1, entries.count()) };
        for event in entries.iter().take(surveyed) {
            if let Some(resolved) = source.resolve(event) {
                survey.awaits_lookup |= resolved.is_waiting;
                survey.growth += resolved.fields.len() * weight;
            }
        }
        survey
    }

    /// Moves events to `out` with what is known now, until they have grown by `MAX_GROWTH`.
    pub fn write_piece(
        self: &Arc<Self>,
        of_tag: Option<&Arc<Container>>,
        survey: &Survey,
        events: &mut Events<'_>,
        out: &mut Entries,
    ) {
        let mut source = FieldSource::new(self, of_tag, survey);
        let mut growth = 0;
        while growth <= MAX_GROWTH
            && let Some(event) = events.next()
        {
            let Some(resolved) = source.resolve(event) else {
                out.push_event(event);
                continue;
            };
            let fields = Record::new(&resolved.fields);
            growth += resolved.fields.len();
            out.push(event.time, |out| {
                if survey.may_have_fields {
                    event.record.write_with(fields.fields(), out);
                } else {
                    event.record.write_extended(fields, out);
                }
            });
        }
    }

    fn resolve(self: &Arc<Self>, container: &Arc<Container>, time: i64) -> Resolved {
        let cluster = self.cluster.as_ref().filter(|_| self.is_running.load(Relaxed));
        let now = cluster.map(|_| Instant::now());
        let resolved = self.resolver.lock().resolve(container, time, &self.inventory.lock(), &self.encoder, now);
        if let Some(cluster) = cluster.filter(|_| resolved.needs_lookup) {
            let (this, cluster, container) = (self.clone(), cluster.clone(), container.clone());
            self.tasks.spawn(async move {
                let answers = cluster.look_up(&container, time).await;
                this.resolver.lock().end_lookup(&container, answers, &this.inventory.lock(), Instant::now());
                this.lookup_ended.send_replace(());
            });
        }
        resolved
    }
}

/// One search of all bytes is much faster than a walk through each record. In every encoding of a short string, the
/// byte before it has its length in the low five bits.
fn may_have_fields(entries: &Entries) -> bool {
    let bytes = entries.bytes();
    ["kubernetes", "docker"].into_iter().any(|key| {
        memchr::memmem::find_iter(bytes, key)
            .any(|at| bytes[..at].last().is_some_and(|&before| usize::from(before & 0x1f) == key.len()))
    })
}

/// Finds the fields for the events of one batch, with one `resolve` for each run of events from one container.
struct FieldSource<'a> {
    enricher: &'a Arc<Enricher>,
    of_tag: Option<&'a Arc<Container>>,
    reads_records: bool,
    /// With the names that the record had, if any.
    last: Option<(Option<[&'a str; 4]>, Resolved)>,
}

impl<'a> FieldSource<'a> {
    fn new(enricher: &'a Arc<Enricher>, of_tag: Option<&'a Arc<Container>>, survey: &Survey) -> Self {
        let may_read = enricher.encoder.params.lookup_from_k8s_field.unwrap_or(of_tag.is_none());
        Self { enricher, of_tag, reads_records: may_read && survey.may_have_fields, last: None }
    }

    #[inline]
    fn resolve(&mut self, event: Event<'a>) -> Option<&Resolved> {
        let names = if self.reads_records { Container::names_in(event.record) } else { None };
        if self.last.as_ref().is_none_or(|(last, _)| *last != names) {
            let container = names.map(|names| Container::from_names(names).into()).or_else(|| self.of_tag.cloned())?;
            self.last = Some((names, self.enricher.resolve(&container, event.time.seconds())));
        }
        self.last.as_ref().map(|(_, resolved)| resolved)
    }
}
