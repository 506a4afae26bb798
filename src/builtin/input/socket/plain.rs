//! Parses a message of the `tcp` or `udp` input, adds the sender's fields, and applies `<extract>`.

use super::{Interpret, Message, SenderFields};
use crate::config;
use crate::event::{Entries, Text};
use crate::plugin::{Extract, Parsed, Parser, Reading, Setup};

pub struct PlainMessages {
    parser: Box<dyn Parser>,
    extract: Option<Extract>,
    /// Scratch space for an event that has the sender's fields and has yet to go through `extract`.
    scratch: Entries,
}

impl PlainMessages {
    pub fn read(setup: &Setup<'_>) -> Result<Self, config::Error> {
        let mut parser = setup.parser(None)?;
        parser.adapt(Reading { by_byte: true, ..Reading::default() });
        // As in Fluentd, the parser's time always wins. `time_key` is left unread so that it causes a warning.
        let mut section = setup.section().raw.clone();
        for extract in section.children.iter_mut().filter(|child| child.name == "extract") {
            extract.params.retain(|param| param.key != "time_key");
        }
        Ok(Self { parser, extract: Extract::read(setup.section().reading(&section))?, scratch: Entries::default() })
    }
}

impl Interpret for PlainMessages {
    fn interpret(&mut self, message: Text<'_>, sender: &SenderFields, draft: &mut Parsed, out: &mut Parsed) {
        let is_final = sender.is_empty() && self.extract.is_none();
        if let Err(error) = self.parser.parse(message, if is_final { &mut *out } else { &mut *draft }) {
            out.unmatched(message, &error, false);
        }
        draft.drain(|own_tag, event| {
            let add_with_sender = |entries: &mut Entries| {
                entries.push(event.time, |record| event.record.write_with(sender.fields(), record));
            };
            match (own_tag, &mut self.extract) {
                (Some(tag), _) => add_with_sender(out.entries_under(tag)),
                (None, None) => add_with_sender(&mut out.entries),
                (None, Some(extract)) => {
                    self.scratch.clear();
                    add_with_sender(&mut self.scratch);
                    if let Err(error) = self.scratch.iter().try_for_each(|event| extract.apply(event, out)) {
                        out.unmatched(message, &error, false);
                    }
                }
            }
        });
    }

    fn announce(&mut self, messages: &[Message<'_>]) {
        self.parser.announce(messages.iter().map(|(message, _)| message.bytes()));
    }

    fn is_ready(&mut self) -> bool {
        self.parser.is_ready_or_panics()
    }

    fn fork(&self) -> Option<Box<dyn Interpret>> {
        Some(Box::new(Self { parser: self.parser.fork()?, extract: self.extract.clone(), scratch: Entries::default() }))
    }

    fn chooses_tags(&self) -> bool {
        self.extract.is_some()
    }
}
