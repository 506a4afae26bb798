//! Chooses how the agent's buffer stands in front of a Ruby output.
//!
//! | the plugin | the agent |
//! | --- | --- |
//! | has `write` or `try_write` | buffers with the plugin's settings, and hands it `chunks` |
//! | also has its own `format` | has the plugin make the `pieces` of those chunks |
//! | has only `process` | buffers by tag, and hands it the `events` at once |
//! | can also emit events | hands it each batch directly, and buffers only what it fails to take |

use std::sync::Arc;

use super::chunks::ChunkWriter;
use super::events::EventWriter;
use super::pieces::PieceMaker;
use crate::plugin::{Destination, Profile, Setup, Tags};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::lifecycle::Order;
use crate::runtime::fluentd::protocol::Created;

/// How many chunks of one flush thread may wait for their commit.
const UNCOMMITTED_CHUNKS: usize = 8;

pub fn build(instance: Arc<Instance>, created: &Created, setup: &Setup<'_>) -> (Order, Destination) {
    let is_preview = setup.is_preview();
    let mut profile = Profile::default();
    let (order, output) = match &created.buffer {
        Some(facts) => {
            profile.names_by_chunk_id = true;
            profile.pipeline_depth = if facts.commits_later { UNCOMMITTED_CHUNKS } else { 1 };
            if facts.formats && !setup.is_secondary() {
                setup.add_gate(instance.clone());
                profile.chunk_formatter = Some(Box::new(PieceMaker { instance: instance.clone(), is_preview }));
            }
            (Order::Last, Box::new(ChunkWriter::new(instance, facts)) as _)
        }
        None => {
            let writer = EventWriter::new(instance, created, setup.has_error_label());
            profile.is_a_stream = true;
            if created.has_router && created.emits && !created.has_own_buffer {
                // Events that it emits then keep their receipts, and need not wait for the disk.
                profile.bypass = Some(Box::new(writer.clone()));
                setup.describe(|plugin| plugin.tags = Some(Tags::Any));
            }
            let order = match (created.has_own_buffer, created.has_router) {
                (true, _) => Order::Buffering,
                (false, true) => Order::EmittingOutput,
                (false, false) => Order::Last,
            };
            (order, Box::new(writer) as _)
        }
    };
    (if is_preview { Order::Never } else { order }, Destination::Buffered(profile, output))
}
