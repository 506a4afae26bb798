//! The `record_reformer` output.

use super::retagging::{self, Retag};
use crate::builtin::filter::record::Editor;
pub use crate::builtin::filter::record::reformer::Params;
use crate::config;
use crate::event::{Event, Record, Retagged, Tag};
use crate::plugin::{Destination, Flat, Plugin, Setup, Tags};
use crate::ruby::expression::{Expression, Fault, TimeAs, Workspace};

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "record_reformer";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let (written, tag) = self.tag(setup)?;
        let is_constant = !written.contains(['{', '\\']) && !written.contains("__");
        setup
            .describe(|plugin| plugin.tags = Some(if is_constant { Tags::Exactly(written.into()) } else { Tags::Any }));
        let reformer = Reformer {
            editor: self.editor(setup)?,
            tag,
            new_tag: String::new(),
            old_tag: None,
            workspace: Workspace::default(),
            record: Vec::new(),
        };
        retagging::output(reformer, setup)
    }
}

#[derive(Clone)]
struct Reformer {
    editor: Editor,
    tag: Expression,
    new_tag: String,
    /// The tag from which `new_tag` was computed, if it depends on nothing else.
    old_tag: Option<Tag>,
    workspace: Workspace,
    /// The record as the tag's expression has changed it.
    record: Vec<u8>,
}

impl Retag for Reformer {
    fn add(&mut self, tag: &Tag, event: Event<'_>, retagged: &mut Retagged) -> Result<(), Fault> {
        let traits = self.tag.traits;
        self.record.clear();
        if self.old_tag.as_ref().is_none_or(|old_tag| !Tag::ptr_eq(old_tag, tag)) {
            self.old_tag = None;
            let machine = self.workspace.start(tag, event, TimeAs::Time, traits.mutates);
            self.new_tag.clear();
            self.new_tag.push_str(&String::from_utf8_lossy(machine.text_of(&self.tag)?));
            retagging::check(&self.new_tag)?;
            if traits.mutates {
                machine.write_record(None, &mut self.record)?;
            } else if !traits.varies {
                self.old_tag = Some(tag.clone());
            }
        }
        let event = if traits.mutates { Event { record: Record::new(&self.record), ..event } } else { event };
        retagged.group(0, &self.new_tag).try_push(|out| self.editor.edit(tag, event, out))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::event::{Batch, EventTime, Guarantee, Outcome, Receipt};
    use crate::testing::{Rig, TAG, entries};

    fn reform(body: &str, input: &[Json]) -> Rig {
        let rig = Rig::new();
        let built = rig.build(&format!("@type record_reformer\n{body}")).unwrap();
        let Destination::Direct(output) = built else { panic!("the output has a buffer") };
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        drop(output.emit(Batch { tag: TAG.into(), entries: entries(input), receipt }));
        assert_eq!(claim.outcome(), Some(Outcome::Settled));
        rig
    }

    #[test]
    fn expands_each_form_of_field() {
        for (body, expected) in [
            ("a ${tags[1]}-${tags.size}\nb ${record['tags']}", json!({"a": "tag-2", "b": "own"})),
            ("auto_typecast\na ${tags}\nb ${n}", json!({"a": ["test", "tag"], "b": 2})),
            ("enable_ruby false\nauto_typecast\na ${n}\nb ${n}${none}${tags[0]}", json!({"a": 2, "b": "2test"})),
            (
                "at ${n}\n@log_level info\na 1\n<record>\na 2\n${tag} 3\n</record>",
                json!({"at": "2", "a": "2", TAG: "3"}),
            ),
            ("a ${none}\nb ${n / 0}!\nc ${n}", json!({"a": null, "b": null, "c": "2"})),
            (r#"a {"x": "${none}", "y": ["[${n}]", 1]}"#, json!({"a": {"x": null, "y": ["[2]", 1]}})),
            ("auto_typecast\na [\"${none}\", \"${n}\", \"${tags}\"]", json!({"a": [null, 2, ["test", "tag"]]})),
        ] {
            let rig = reform(&format!("tag out\nrenew_record\n{body}"), &[json!({"n": 2, "tags": "own"})]);
            assert_eq!(rig.events.records(), [expected], "{body}");
        }
    }

    #[test]
    fn the_tag_reads_the_original_record_and_may_change_it() {
        let rig = reform("output_tag ${record.delete('to')}.${n}\nn 9", &[json!({"to": "a", "n": 1})]);
        let (tag, _, record) = rig.events.events().remove(0);
        assert_eq!((&*tag, record), ("a.1", json!({"n": "9"})));
    }

    #[test]
    fn a_path_removes_a_nested_field_and_an_equals_sign_is_no_part_of_the_tag() {
        let rig = reform("tag = out\nremove_keys $.user.password", &[json!({"user": {"name": "n", "password": "p"}})]);
        let (tag, _, record) = rig.events.events().remove(0);
        assert_eq!((&*tag, record), ("out", json!({"user": {"name": "n"}})));
    }

    #[test]
    fn an_event_without_a_tag_or_a_time_is_rejected_as_it_arrived() {
        let input = [json!({"to": "a", "at": 5.75}), json!({}), json!({"to": ""}), json!({"to": "b", "at": "soon"})];
        let rig = reform("tag ${to}\nrenew_time_key at\nremove_keys to, at", &input);
        assert_eq!(rig.events.events(), [("a".into(), EventTime::new(5, 0), json!({}))]);
        assert_eq!(rig.rejects.records(), input[1..]);
    }

    #[test]
    fn refuses_bad_parameters() {
        for (body, reason) in [
            ("a 1", "needs a `tag`"),
            ("tag a\nremove_key b", "protect nothing"),
            ("tag a\nRenew_Recrod true", "protect nothing"),
            ("tag a\nkeep_keys b", "renew_record"),
            ("tag a\nb ${1 +}", ""),
        ] {
            let refusal = Rig::new().refusal::<Destination>(&format!("@type record_reformer\n{body}"));
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
