//! Runs sample lines through a listening input as if each had arrived as one message, without a sender's fields.

use super::{MessageProcessor, SenderFields};
use crate::event::{Batch, Guarantee, Receipt, Tag};
use crate::plugin::{Clock, Pressure, sample_messages};

impl MessageProcessor {
    /// See `SampleReader::run`.
    pub(super) fn run_sample(
        &self,
        sample: &[u8],
        tag: Tag,
        clock: Clock,
        announce: &mut dyn FnMut(&[u8]),
    ) -> Result<(), &'static str> {
        self.check_parser()?;
        for message in sample_messages(sample) {
            announce(message.bytes());
            let mut out = self.parse_at([(message, clock.now())].into_iter(), &SenderFields::default());
            let receipt = Receipt::issue(Guarantee::Buffered).0;
            self.dead_letters.keep(&mut out.bad_input, (&tag, None), &receipt, &mut Pressure::default());
            for (own_tag, entries) in out.into_parts() {
                // A tag from the command line replaces the one that the input gives.
                let tag = if tag == self.tag { own_tag } else { tag.clone() };
                let _ = self.emitter.emit(Batch { tag, entries, receipt: receipt.split() });
            }
        }
        Ok(())
    }
}
