//! The sources and labels of a configuration, including those inside `<worker>` sections.

use std::collections::HashMap;

use crate::config::{Error, SectionReader, TagPattern};
use crate::pipeline::router::Workers;

pub const ROOT: &str = "@ROOT";
pub const ERROR: &str = "@ERROR";
pub const OWN_LOG: &str = "@FLUENT_LOG";

pub struct Outline<'a> {
    pub sources: Vec<WorkerSection<'a>>,
    /// The top level comes first.
    pub labels: Vec<Label<'a>>,
    label_indexes: HashMap<&'a str, usize>,
}

pub struct Label<'a> {
    pub name: &'a str,
    /// Where it is defined: once, or once for each worker.
    pub definitions: Vec<WorkerSection<'a>>,
    /// Its `<filter>` and `<match>` sections, in order.
    pub rules: Vec<(WorkerSection<'a>, TagPattern)>,
}

#[derive(Clone)]
pub struct WorkerSection<'a> {
    pub section: SectionReader<'a>,
    pub workers: Workers,
}

impl<'a> Outline<'a> {
    /// Leaves out each invalid section, and adds its error to `errors`.
    pub fn read(root: SectionReader<'a>, errors: &mut Vec<Error>) -> Self {
        let top = Label { name: ROOT, definitions: Vec::new(), rules: Vec::new() };
        let mut outline = Self { sources: Vec::new(), labels: vec![top], label_indexes: [(ROOT, 0)].into() };
        outline.add_children(root, 0, &Workers::default(), errors);
        outline
    }

    pub fn label(&self, name: &str) -> Option<&Label<'a>> {
        self.label_indexes.get(name).map(|&index| &self.labels[index])
    }

    fn add_children(&mut self, parent: SectionReader<'a>, label: usize, workers: &Workers, errors: &mut Vec<Error>) {
        // Marks these sections as read, so that their names can be suggested for a misspelt section.
        for name in ["source", "filter", "match", "label", "worker"] {
            parent.children_named(name).for_each(drop);
        }
        for section in parent.raw.children.iter().map(|child| parent.reading(child)) {
            if let Err(error) = self.add(WorkerSection { section, workers: workers.clone() }, parent, label, errors) {
                errors.push(error);
            }
        }
    }

    fn add(
        &mut self,
        part: WorkerSection<'a>,
        parent: SectionReader<'_>,
        label: usize,
        errors: &mut Vec<Error>,
    ) -> Result<(), Error> {
        let section = part.section;
        match (section.name.as_str(), parent.name.as_str()) {
            ("source", "label") => {
                let help = format!("move it to the top level, and give it `@label {}`", parent.arg);
                return Err(section.error("a <source> cannot be inside a <label>").with_help(help));
            }
            ("label", "label") | ("worker" | "system", "label" | "worker") => {
                return Err(section.error(format!("a <{}> cannot be inside a <{}>", section.name, parent.name)));
            }
            ("source", _) => self.sources.push(part),
            ("filter" | "match", _) => {
                let pattern = TagPattern::new(if section.arg.is_empty() { "**" } else { &section.arg });
                self.labels[label].rules.push((part, pattern.map_err(|error| section.error(error))?));
            }
            ("worker", _) => {
                let refusal =
                    || section.error("<worker> needs a number or a range, such as <worker 0> or <worker 1-3>");
                self.add_children(section, label, &Workers::parse(&section.arg).ok_or_else(refusal)?, errors);
            }
            ("label", _) => {
                let index = self.define(&part)?;
                self.add_children(section, index, &part.workers, errors);
            }
            _ => {}
        }
        Ok(())
    }

    fn define(&mut self, part: &WorkerSection<'a>) -> Result<usize, Error> {
        let name = part.section.argument();
        if name.is_empty() {
            return Err(part.section.error("<label> needs a name, such as <label @APP>"));
        }
        let index = *self.label_indexes.entry(name).or_insert_with(|| {
            self.labels.push(Label { name, definitions: Vec::new(), rules: Vec::new() });
            self.labels.len() - 1
        });
        let definitions = &mut self.labels[index].definitions;
        if name == ROOT || definitions.iter().any(|other| other.workers.overlap(&part.workers)) {
            return Err(part.section.error(format!("the label name {name} is already taken")));
        }
        definitions.push(part.clone());
        Ok(index)
    }
}
