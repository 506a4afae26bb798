//! The outputs at which events end, each with a name that does not depend on its file or line.

use std::collections::{HashMap, HashSet};

use crate::config::Section;
use crate::metrics::report::About;
use crate::pipeline::PluginFacts;
use crate::pipeline::outline::ROOT;

/// Keyed by label and place, since one file may be included in several labels.
pub struct Outputs(HashMap<(String, String), FinalOutput>);

pub struct FinalOutput {
    pub name: String,
    /// Whether its chunks hold events, with the fields of `<inject>`. Otherwise they hold text, or it has no buffer.
    pub buffers_entries: bool,
}

impl Outputs {
    /// `unstarted` has the places of the Ruby outputs, which pass nothing on in a preview.
    pub fn of(root: &Section, plugins: &HashMap<String, PluginFacts>, unstarted: &HashSet<String>) -> Self {
        let mut walk = Walk { plugins, unstarted, uses: HashMap::new(), outputs: HashMap::new() };
        walk.visit(root, ROOT, "");
        Self(walk.outputs)
    }

    /// `None` for an output that only routes events.
    pub fn get(&self, about: &About) -> Option<&FinalOutput> {
        self.0.get(&(about.label.clone(), about.place.clone()))
    }
}

struct Walk<'a> {
    plugins: &'a HashMap<String, PluginFacts>,
    unstarted: &'a HashSet<String>,
    /// How many outputs have each name.
    uses: HashMap<String, usize>,
    outputs: HashMap<(String, String), FinalOutput>,
}

impl Walk<'_> {
    /// `prefix` names the enclosing sections.
    fn visit(&mut self, parent: &Section, label: &str, prefix: &str) {
        for section in &parent.children {
            match &*section.name {
                "worker" => self.visit(section, label, prefix),
                "label" => self.visit(section, &section.arg, &format!("{section} ")),
                "match" | "store" => {
                    self.add(section, label, prefix);
                    self.visit(section, label, &format!("{prefix}{section} "));
                }
                _ => {}
            }
        }
    }

    fn add(&mut self, section: &Section, label: &str, prefix: &str) {
        let place = section.place.to_string();
        let Some(PluginFacts { description, buffer }) = self.plugins.get(&place) else { return };
        let passes_on = description.tags.is_some() || section.children.iter().any(|child| child.name == "store");
        if passes_on && buffer.is_none() && !self.unstarted.contains(&place) {
            return;
        }
        let mut name = match section.param("@id") {
            Some(id) => id.value.clone(),
            None => format!("{prefix}{section} {}", section.written_type().unwrap_or_default()),
        };
        let uses = self.uses.entry(name.clone()).or_default();
        *uses += 1;
        if *uses > 1 {
            name = format!("{name} #{uses}");
        }
        let buffers_entries = buffer.as_ref().is_some_and(|buffer| !buffer.is_formatted);
        self.outputs.insert((label.into(), place), FinalOutput { name, buffers_entries });
    }
}
