//! The lines of a status, and which of them are problems. The `!` marks, the JSON's `problems` and the exit status all
//! come from here, so they cannot disagree.

use crate::cli::log::printable;

pub enum Line {
    Plain(String),
    Problem(String),
}

impl Line {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Plain(_) => None,
            Self::Problem(text) => Some(text),
        }
    }

    /// The line without control characters. A file's name or an `@id` cannot pass for the mark of a problem.
    pub fn text(&self) -> String {
        match self {
            Self::Plain(text) if text.trim_start().starts_with('!') => format!("\\{}", printable(text)),
            Self::Plain(text) => printable(text),
            Self::Problem(text) => format!("! {}", printable(text)),
        }
    }
}

pub struct PageSection {
    /// `None` for the lines about the whole agent.
    pub plugin_id: Option<String>,
    /// The `@id`, or else the heading.
    pub name: String,
    pub heading: String,
    pub lines: Vec<Line>,
}

impl PageSection {
    pub fn heading(&self) -> String {
        Line::Plain(self.heading.clone()).text()
    }

    /// One of `lines`, as it stands under the heading.
    pub fn indented(&self, line: &Line) -> String {
        if self.plugin_id.is_some() { format!("  {}", line.text()) } else { line.text() }
    }
}

/// The first section is about the whole agent.
pub struct Page(pub Vec<PageSection>);

impl Page {
    pub fn problems(&self) -> impl Iterator<Item = (&PageSection, &str)> {
        self.0.iter().flat_map(|section| section.lines.iter().filter_map(move |line| Some((section, line.problem()?))))
    }

    pub fn has_problems(&self) -> bool {
        self.problems().next().is_some()
    }

    pub fn text(&self) -> String {
        let text_of = |section: &PageSection| {
            let lines = section.lines.iter().map(|line| section.indented(line));
            Vec::from_iter([section.heading()].into_iter().chain(lines)).join("\n")
        };
        Vec::from_iter(self.0.iter().map(text_of)).join("\n\n")
    }
}
