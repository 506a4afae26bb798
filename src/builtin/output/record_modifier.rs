//! The `record_modifier` output.

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::filter::record::{Editor, modifier};
use crate::config;
use crate::event::{Batch, Entries, Event, MAX_TAG_BYTES, Record, Retagged, TAG_TOO_LONG, Tag};
use crate::plugin::{Destination, Emitter, Plugin, Pressure, Setup, Sink, Tags};
use crate::ruby::expression::{Expression, Fault, TimeAs, Workspace};

/// Edits each record as the `record_modifier` filter does, with all of that filter's parameters, and routes the event
/// again under a new tag.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The new tag. Ruby in `${…}` sees the old tag and the edited record.
    tag: String,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "record_modifier";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        setup.describe(|plugin| plugin.tags = Some(Tags::Any));
        let section = setup.section();
        let editing: modifier::Params = section.parse()?;
        let prepared = editing.prepare(section)?;
        let tag = modifier::compile(&self.tag, &prepared).map_err(|error| section.error_at("tag", error))?;
        let editor = editing.editor(section, &prepared)?;
        let retagger = Mutex::new(Retagger { editor, tag, workspace: Workspace::default(), record: Vec::new() });
        Ok(Destination::Direct(Arc::new(Modifier { retagger, router: setup.emitter()?, rejects: setup.rejects() })))
    }
}

struct Modifier {
    retagger: Mutex<Retagger>,
    router: Emitter,
    rejects: Emitter,
}

struct Retagger {
    editor: Editor,
    tag: Expression,
    workspace: Workspace,
    record: Vec<u8>,
}

impl Retagger {
    fn add(&mut self, tag: &Tag, event: Event<'_>, retagged: &mut Retagged) -> Result<(), Fault> {
        self.record.clear();
        let time = self.editor.edit(tag, event, &mut self.record)?;
        let edited = Event { record: Record::new(&self.record), ..event };
        let machine = self.workspace.start(tag, edited, TimeAs::EventTime, self.tag.traits.mutates);
        let new_tag = String::from_utf8_lossy(machine.text_of(&self.tag)?);
        if new_tag.is_empty() || new_tag.len() > MAX_TAG_BYTES {
            return Err(Fault::Limit(if new_tag.is_empty() { "the new tag is empty" } else { TAG_TOO_LONG }));
        }
        // The tag's expression may have changed the record.
        retagged.group(0, &new_tag).try_push(|out| machine.write_record(None, out).map(|()| time))
    }
}

impl Sink for Modifier {
    fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
        let mut retagged = Retagged::default();
        let mut rejected = None;
        let mut retagger = self.retagger.lock();
        for event in entries.iter() {
            if let Err(fault) = retagger.add(&tag, event, &mut retagged) {
                rejected.get_or_insert_with(|| (Entries::default(), fault)).0.push_event(event);
            }
        }
        // Unlock before routing, because a new tag may lead back to this output.
        drop((retagger, entries));
        if let Some((entries, fault)) = rejected {
            self.rejects.reject(Batch { tag, entries, receipt: receipt.split() }, &fault.to_string(), pressure);
        }
        for (_, tag, entries) in retagged.groups.into_iter().filter(|(_, _, entries)| !entries.is_empty()) {
            self.router.take(Batch { tag, entries, receipt: receipt.split() }, pressure);
        }
        receipt.settle();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::{Guarantee, Outcome, Receipt};
    use crate::testing::{NOW, Rig, TAG, entries};

    #[test]
    fn the_tag_sees_the_edited_record_and_a_failure_goes_to_the_rejects() {
        let rig = Rig::new();
        let body = "@type record_modifier\ntag ${record.delete('to')}\n<record>\nto ${record['k'].upcase}\n</record>";
        let Destination::Direct(output) = rig.build(body).unwrap() else { panic!("the output has a buffer") };
        let input = [json!({"k": "a"}), json!({}), json!({"k": ""}), json!({"k": "x".repeat(MAX_TAG_BYTES + 1)})];
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        drop(output.emit(Batch { tag: TAG.into(), entries: entries(&input), receipt }));
        assert_eq!(rig.events.events(), [("A".into(), NOW, input[0].clone())]);
        assert_eq!(rig.rejects.records(), input[1..]);
        assert_eq!(claim.outcome(), Some(Outcome::Settled));
    }
}
