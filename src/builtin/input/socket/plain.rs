//! What the `tcp` and `udp` inputs make of a message: it is parsed, and gets its sender's fields and perhaps a tag.

use super::{Interpret, Sender};
use crate::config;
use crate::event::{Entries, Text};
use crate::plugin::{Extract, Parsed, Parser, Reading, Setup};

pub struct Plain {
    parser: Box<dyn Parser>,
    extract: Option<Extract>,
    /// Room for an event on its way to `extract`.
    signed: Entries,
}

impl Plain {
    pub fn read(setup: &Setup<'_>) -> Result<Self, config::Error> {
        let mut parser = setup.parser(None)?;
        parser.adapt(Reading { by_byte: true, ..Reading::default() });
        // The parser's time always wins, as in Fluentd. So this key stays unread, and draws a warning.
        let mut section = setup.section.clone();
        for extract in section.children.iter_mut().filter(|child| child.name == "extract") {
            extract.params.retain(|param| param.key != "time_key");
        }
        Ok(Self { parser, extract: Extract::read(&section)?, signed: Entries::default() })
    }
}

impl Interpret for Plain {
    fn interpret(&mut self, message: Text<'_>, sender: &Sender, draft: &mut Parsed, out: &mut Parsed) {
        let is_final = sender.is_empty() && self.extract.is_none();
        if let Err(error) = self.parser.parse(message, if is_final { &mut *out } else { &mut *draft }) {
            out.unmatched(message, &error, false);
        }
        draft.drain(|own_tag, event| {
            let sign = |entries: &mut Entries| {
                entries.push(event.time, |record| event.record.write_with(sender.fields(), record));
            };
            match (own_tag, &mut self.extract) {
                (Some(tag), _) => sign(out.entries_under(tag)),
                (None, None) => sign(&mut out.entries),
                (None, Some(extract)) => {
                    self.signed.clear();
                    sign(&mut self.signed);
                    if let Err(error) = self.signed.iter().try_for_each(|event| extract.apply(event, out)) {
                        out.unmatched(message, &error, false);
                    }
                }
            }
        });
    }

    fn is_ready(&mut self) -> bool {
        self.parser.can_parse()
    }
}
