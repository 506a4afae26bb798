//! The `null` output.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::{Batch, Tag};
use crate::metrics::{Count, Counters};
use crate::plugin::{Chunk, Destination, Flat, Output, Plugin, Pressure, Profile, RouteProbe, Setup, Sink, WriteError};

/// Discards events.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Fail every write instead, which is useful for testing retries and a secondary output.
    #[serde(default)]
    never_flush: bool,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "null";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        if setup.section().child("buffer").is_none() && !setup.is_secondary() {
            let discard = Discard { never_flush: self.never_flush, counters: setup.counters() };
            return Ok(Destination::Direct(Arc::new(discard)));
        }
        Ok(Destination::Buffered(Profile { chunk_keys: &["tag"], ..Profile::default() }, Box::new(self)))
    }
}

struct Discard {
    never_flush: bool,
    counters: Counters,
}

impl Sink for Discard {
    fn take(&self, batch: Batch, _: &mut Pressure) {
        if !self.never_flush {
            self.counters.add(Count::Delivered, batch.entries.count());
            batch.receipt.settle();
        }
    }

    fn probe(&self, _: &Tag, _: &mut RouteProbe) {}
}

#[async_trait]
impl Output for Params {
    async fn write(&self, _: &Chunk) -> Result<(), WriteError> {
        if self.never_flush { Err(WriteError::Unreachable("never_flush is set".into())) } else { Ok(()) }
    }
}
