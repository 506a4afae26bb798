//! The `record_modifier` output.

use schemars::JsonSchema;
use serde::Deserialize;

use super::retagging::{self, Retag};
use crate::builtin::filter::record::{Editor, modifier};
use crate::config;
use crate::event::{Event, Record, Retagged, Tag};
use crate::plugin::{Destination, Plugin, Setup, Tags};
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
        let editor = editing.editor(setup, &prepared)?;
        retagging::output(Retagger { editor, tag, workspace: Workspace::default(), record: Vec::new() }, setup)
    }
}

#[derive(Clone)]
struct Retagger {
    editor: Editor,
    tag: Expression,
    workspace: Workspace,
    record: Vec<u8>,
}

impl Retag for Retagger {
    fn add(&mut self, tag: &Tag, event: Event<'_>, retagged: &mut Retagged) -> Result<(), Fault> {
        self.record.clear();
        let time = self.editor.edit(tag, event, &mut self.record)?;
        let edited = Event { record: Record::new(&self.record), ..event };
        let machine = self.workspace.start(tag, edited, TimeAs::EventTime, self.tag.traits.mutates);
        let new_tag = String::from_utf8_lossy(machine.text_of(&self.tag)?);
        retagging::check(&new_tag)?;
        // The tag's expression may have changed the record.
        retagged.group(0, &new_tag).try_push(|out| machine.write_record(None, out).map(|()| time))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::{Batch, Guarantee, MAX_TAG_BYTES, Outcome, Receipt};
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
