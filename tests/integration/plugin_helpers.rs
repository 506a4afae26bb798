//! Plugins that use `Setup`'s helpers, written with the public API alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tailfwd::config;
use tailfwd::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag};
use tailfwd::plugin::{
    Chunk, Count, Counters, Destination, Emitter, Filter, Filtered, Output, Plugin, Profile, Service, Setup, Template,
    WriteError, async_trait,
};
use tailfwd::testing::Rig;

/// Counts the events that it sees, and emits their number at a shutdown.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Census {}

#[derive(Clone)]
struct CensusFilter {
    seen: Arc<AtomicUsize>,
    counters: Counters,
    emitter: Emitter,
}

impl Plugin for Census {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "census";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        if setup.section().get("old_name").is_some() {
            setup.warn(setup.error_at("old_name", "`old_name` has no effect"));
        }
        let seen = setup.shared(setup.identity(), Arc::default);
        let filter = CensusFilter { seen, counters: setup.counters(), emitter: setup.emitter()? };
        setup.add_service(Arc::new(filter.clone()));
        Ok(Box::new(filter))
    }
}

impl Filter for CensusFilter {
    fn filter(&mut self, _: &Tag, entries: &Entries, _: &mut Filtered) {
        self.seen.fetch_add(entries.count(), Ordering::Relaxed);
        self.counters.add(Count::Throttled, entries.count());
    }
}

#[async_trait]
impl Service for CensusFilter {
    async fn emit_held(&self) -> bool {
        let seen @ 1.. = self.seen.swap(0, Ordering::Relaxed) else { return false };
        let mut entries = Entries::default();
        entries.add(EventTime::now(), &json!({"seen": seen})).unwrap();
        let _ = self.emitter.emit(Batch::new("census".into(), entries, Receipt::issue(Guarantee::Buffered).0));
        true
    }
}

#[tokio::test]
async fn a_filter_counts_warns_and_keeps_its_state_when_it_is_built_again() {
    let rig = Rig::with(|plugins| plugins.add::<Census>());
    rig.filter("@type census\nold_name a", &[json!({}), json!({})]);
    rig.filter("@type census", &[json!({})]);
    assert_eq!(rig.counters().get(Count::Throttled), 3);
    assert_eq!(rig.warnings(), ["`old_name` has no effect"]);
    assert_eq!([rig.emit_held().await, rig.emit_held().await], [true, false]);
    assert_eq!(rig.events.records(), [json!({"seen": 3})]);
}

/// Creates an empty file for each chunk.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Touch {
    /// The file, with placeholders.
    path: String,
}

struct TouchOutput(Template);

impl Plugin for Touch {
    type Kind = Destination;
    const NAME: &'static str = "touch";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let profile = Profile::default();
        let path = setup.template("path", &self.path, &profile)?;
        Ok(Destination::Buffered(profile, Box::new(TouchOutput(path))))
    }
}

#[async_trait]
impl Output for TouchOutput {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let path = self.0.render_path(&chunk.key, chunk.id).map_err(WriteError::Rejected)?;
        std::fs::write(path, "").map_err(|error| WriteError::Blocked(error.to_string()))
    }
}

#[tokio::test]
async fn a_template_takes_only_the_chunk_keys_of_its_output() {
    let rig = Rig::with(|plugins| plugins.add::<Touch>());
    let body = "@type touch\npath {DIR}/${tag[1]}";
    assert!(rig.refusal::<Destination>(body).ends_with("but `tag` is not a chunk key"));
    rig.write(&format!("{body}\n<buffer tag>\n</buffer>"), &[json!({})]).await.unwrap();
    assert!(rig.dir().join("tag").is_file());
}
