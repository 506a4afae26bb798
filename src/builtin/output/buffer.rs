//! The `buffer` output.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::plugin::{
    Chunk, Destination, Emitter, Flat, Output, Plugin, Profile, REEMITTED_CHUNK_SIZE, SendOrder, Setup, Tags,
    WriteError,
};

/// Holds events in its `<buffer>`, and then routes them to the label in `@label` with their tags. A chunk is deleted
/// only once its events are delivered or saved by the next output. `@label` is required, and must not lead back here.
///
/// The buffer is by default a file buffer in the state folder, with a `flush_interval` of 10 s and chunks of 8 MiB. Its
/// chunk keys must include `tag`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "buffer";
    const FLAT: &'static [Flat] = &[Flat::Buffer("tag")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        // Each chunk starts a new route, so the router would never see the loop.
        if !section.has("@label") && !setup.is_secondary() {
            return Err(section
                .error("`buffer` needs a `@label`, or its events come back to it for ever")
                .unsafe_in_fluentd());
        }
        setup.describe(|plugin| plugin.tags = Some(Tags::Unchanged));
        let emitter = setup.emitter()?;
        if setup.is_preview() && !setup.is_secondary() {
            section.ignore_all();
            return Ok(Destination::Direct(emitter));
        }
        let profile = Profile {
            chunk_keys: &["tag"],
            chunk_limit_size: Some(REEMITTED_CHUNK_SIZE),
            flush_interval: Some(Duration::from_secs(10)),
            buffer_path: Some(setup.environment().spill_folder(setup.identity())),
            emits_events: true,
            ..Profile::default()
        };
        if !setup.chunking(&profile)?.by_tag {
            return Err(section.error("the chunk keys must include `tag`, or the events would lose their tags"));
        }
        Ok(Destination::Buffered(profile, Box::new(Reemitter(emitter))))
    }
}

struct Reemitter(Emitter);

#[async_trait]
impl Output for Reemitter {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        chunk.reemit(&self.0).await?.wait_until_safe().await
    }

    fn send_order(&self) -> SendOrder {
        SendOrder::Sequential
    }
}
