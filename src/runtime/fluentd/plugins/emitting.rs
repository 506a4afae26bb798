//! What the writes of both kinds of Ruby output share: the events that they emit, and the meaning of their errors.

use std::time::Duration;

use parking_lot::Mutex;

use crate::event::{Guarantee, Outcome, Receipt};
use crate::plugin::{Pressure, WriteError};
use crate::resources::blocking;
use crate::runtime::fluentd::call::CallError;
use crate::runtime::fluentd::events::Emitted;
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::ExceptionKind;

/// Emitted events may lead back to the same buffer, so no wait for them can be endless.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Emitting {
    /// The buffers that the events of earlier writes have filled.
    pressure: Mutex<Pressure>,
}

impl Emitting {
    /// This comes before the next write and not after the last, which a shutdown would then cancel and repeat.
    pub async fn wait_for_room(&self) {
        let mut pressure = std::mem::take(&mut *self.pressure.lock());
        if pressure.keep_only_full() {
            let _ = tokio::time::timeout(LONGEST_WAIT, pressure.wait()).await;
        }
    }

    /// Returns once the events are safe, since the chunk that they came from is then deleted.
    pub async fn emit(&self, instance: &Instance, emitted: Vec<Emitted>) -> Result<(), WriteError> {
        if emitted.is_empty() {
            return Ok(());
        }
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        let mut pressure = Pressure::default();
        blocking(|| instance.routes.emit_all(emitted, &receipt, &mut pressure));
        receipt.settle();
        self.pressure.lock().absorb(&mut pressure);
        match tokio::time::timeout(LONGEST_WAIT, claim.wait()).await {
            Ok(Outcome::Settled) => Ok(()),
            _ => Err(WriteError::Unreachable("cannot store the events that the output has emitted".into())),
        }
    }
}

pub fn write_error(error: CallError) -> WriteError {
    let message = error.to_string();
    match error {
        CallError::Raised(exception, _) => match exception.kind {
            ExceptionKind::Unrecoverable => WriteError::Rejected(message),
            ExceptionKind::Full | ExceptionKind::Unreachable => WriteError::Unreachable(message),
            ExceptionKind::UnknownPlugin | ExceptionKind::Other => WriteError::Failed(message),
        },
        CallError::Unavailable(_) => WriteError::Unreachable(message),
        CallError::Died | CallError::Hung(_) => WriteError::Failed(message),
        CallError::Fatal => WriteError::Rejected(message),
    }
}
