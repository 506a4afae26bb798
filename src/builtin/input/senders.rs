//! Gives a listening input its table of senders, and adds that table to the input's report.

use std::sync::Arc;

use crate::metrics::senders::SenderTable;
use crate::plugin::Setup;

/// The table is kept across reloads, also if the section is edited.
pub fn sender_table(setup: &Setup<'_>) -> Arc<SenderTable> {
    let table = setup.shared::<SenderTable>(setup.identity(), Arc::default);
    let probed = Arc::clone(&table);
    setup.meter().add_probe(move |report| report.senders = probed.reports());
    table
}
