//! What in a configuration needs Ruby, and why, for `check`, `try` and `migrate`.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::config::Section;
use crate::metrics::redact;
use crate::pipeline::PluginFacts;
use crate::plugin::{Description, RubyCause, RubyPlugin};

pub const OWN_BUFFER: &str = "events rest in a buffer of Fluentd's, so Fluentd's guarantees apply to this section";

/// A plugin that runs in Ruby, or the embedded Ruby of one line.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RubyUse {
    /// The kind of plugin, or `embedded`.
    pub kind: String,
    #[serde(rename = "type")]
    pub name: Option<String>,
    pub place: String,
    pub cause: Cause,
    /// The cause, in words.
    pub reason: String,
    pub has_own_buffer: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NotBuiltIn,
    File,
    Refused,
    Embedded,
}

impl From<&RubyPlugin> for RubyUse {
    fn from(plugin: &RubyPlugin) -> Self {
        Self {
            kind: plugin.kind.into(),
            name: Some(plugin.name.clone()),
            place: plugin.place.clone(),
            cause: match plugin.cause {
                RubyCause::NotBuiltIn => Cause::NotBuiltIn,
                RubyCause::File(_) => Cause::File,
                RubyCause::Refused(_) => Cause::Refused,
            },
            reason: redact(&plugin.cause.to_string()),
            has_own_buffer: plugin.has_own_buffer,
        }
    }
}

impl RubyUse {
    /// The embedded Ruby, and then the plugins in the order of their sections.
    pub fn all(root: &Section, plugins: &HashMap<String, PluginFacts>) -> Vec<Self> {
        // The code is left out, since it may hold a secret.
        let embedded = root.snippets.iter().enumerate().map(|(index, snippet)| Self {
            kind: "embedded".into(),
            name: None,
            place: snippet.place.to_string(),
            cause: Cause::Embedded,
            reason: if index == 0 { "the agent cannot evaluate it" } else { "earlier embedded Ruby does" }.into(),
            has_own_buffer: false,
        });
        let mut uses = Vec::from_iter(embedded);
        root.children.iter().for_each(|section| add_plugins(section, plugins, &mut uses));
        // A file can be included twice, and a <worker> section is read for each of its workers.
        let mut seen = HashSet::new();
        uses.retain(|own| seen.insert((own.place.clone(), own.kind.clone(), own.name.clone())));
        uses
    }

    pub fn sentence(&self) -> String {
        let subject = self.name.as_ref().map_or("`#{…}`".into(), |name| format!("the {} `{name}`", self.kind));
        format!("{subject} runs in Ruby, since {}", self.reason)
    }

    pub fn one_line(&self) -> String {
        let line = format!("{}: {}", self.place, self.sentence());
        if self.has_own_buffer { format!("{line}; {OWN_BUFFER}") } else { line }
    }
}

/// The section's own plugin if it runs in Ruby, as opposed to its parser or formatter.
pub fn own_plugin(description: &Description) -> Option<&RubyPlugin> {
    description.ruby_plugins.iter().find(|plugin| !matches!(plugin.kind, "parser" | "formatter"))
}

fn add_plugins(section: &Section, plugins: &HashMap<String, PluginFacts>, uses: &mut Vec<RubyUse>) {
    let description = plugins.get(&section.place.to_string()).map(|facts| &facts.description);
    uses.extend(description.iter().flat_map(|description| &description.ruby_plugins).map(RubyUse::from));
    // The stores of a Ruby output are Fluentd's. Any facts about them are left from the built-in output that refused.
    let is_ruby = description.and_then(own_plugin).is_some();
    let children = section.children.iter().filter(|child| !is_ruby || child.name == "secondary");
    children.for_each(|child| add_plugins(child, plugins, uses));
}
