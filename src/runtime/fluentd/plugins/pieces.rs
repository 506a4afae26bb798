//! Has a Ruby output format a batch for its chunks. They then hold what Fluentd's would, so either can deliver them.

use std::io;
use std::sync::Arc;

use crate::event::{Batch, Block};
use crate::metrics::{Count, warn_throttled};
use crate::plugin::{ChunkFormatter, Piece, Pressure};
use crate::runtime::fluentd::call::CallError;
use crate::runtime::fluentd::connection::{Answer, Connection};
use crate::runtime::fluentd::events::{Emitted, Packed, invalid, rejected};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::{PieceHeader, Request};

pub struct PieceMaker {
    pub instance: Arc<Instance>,
    pub is_preview: bool,
}

impl ChunkFormatter for PieceMaker {
    fn format(&self, batch: Batch, chunk_bytes: u64, chunk_events: usize, pressure: &mut Pressure) -> Vec<Piece> {
        let Self { instance, is_preview } = self;
        let Packed { times, records } = Packed::of(&batch.entries);
        let chunk_events = chunk_events.try_into().unwrap_or(u32::MAX);
        let request = Request::Pieces { id: instance.id(), tag: &batch.tag, times: &times, chunk_bytes, chunk_events };
        let exchange = |connection: &mut Connection| Ok(read(connection.call(&request, &records)?)?);
        match if *is_preview { instance.call_unstarted(exchange) } else { instance.call(exchange) } {
            Ok((pieces, emitted)) => {
                let kept = rejected(&emitted) + pieces.iter().map(|piece| piece.count).sum::<usize>();
                instance.meter.add(Count::Filtered, batch.entries.count().saturating_sub(kept));
                instance.routes.emit_all(emitted, &batch.receipt, pressure);
                batch.receipt.settle();
                return pieces;
            }
            Err(error @ (CallError::Unavailable(_) | CallError::Hung(_)))
                if batch.receipt.is_retried() && !is_preview =>
            {
                warn_throttled!((); %error, "a batch has failed, and its source sends it again");
                instance.meter.add(Count::Filtered, batch.entries.count());
                pressure.add(instance.clone());
            }
            Err(error) => instance.routes.rejects.reject(batch, &error.to_string(), pressure),
        }
        Vec::new()
    }
}

fn read(Answer { value, body, emitted }: Answer<Vec<PieceHeader>>) -> io::Result<(Vec<Piece>, Vec<Emitted>)> {
    let mut rest = &body[..];
    let pieces = value.into_iter().map(|PieceHeader { key, count, length }| {
        let bytes = rest.split_off(..length).ok_or_else(|| invalid("a piece is longer than its bytes"))?;
        Ok(Piece { key: key.into(), bytes: Block::copy_of(bytes), count: count.max(1) })
    });
    Ok((pieces.collect::<io::Result<_>>()?, emitted))
}
