//! A buffer's accounts in the memory budget.

use std::sync::Arc;

use crate::metrics::Meter;
use crate::resources::{Account, MemoryBudget, MemoryShare};

pub struct BufferMemory {
    /// The events that a save would free.
    pub(super) unsaved: MemoryShare,
    /// The bookkeeping for the chunks, and saved events that a write in flight still holds.
    pub(super) unspillable: MemoryShare,
}

impl BufferMemory {
    pub fn new(budget: &Arc<MemoryBudget>, meter: &Meter) -> Self {
        Self { unsaved: budget.account(meter).share(), unspillable: budget.account(meter).share() }
    }

    pub fn unsaved(&self) -> &Arc<Account> {
        &self.unsaved.account
    }

    pub(super) fn limit(&self) -> u64 {
        self.unsaved.account.budget.limit() as u64
    }
}
