//! Places in a configuration, and the errors and warnings that point at them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use super::secrets::{self, Paths};
use crate::metrics::{HIDDEN, redact};

/// A line of a configuration file. The default is no place at all.
#[derive(Clone, Default)]
pub struct Place(Option<Arc<SourceLine>>);

struct SourceLine {
    file: Arc<str>,
    number: usize,
    text: Box<str>,
    secret: AtomicBool,
}

impl Place {
    pub(super) fn new(file: Arc<str>, number: usize, text: &str) -> Self {
        Self(Some(Arc::new(SourceLine { file, number, text: text.trim().into(), secret: false.into() })))
    }

    /// False for the same line of a file that is included twice.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.0.as_ref().zip(other.0.as_ref()).is_some_and(|(own, other)| Arc::ptr_eq(own, other))
    }

    /// The parameter's name as it is written, which for a flat parameter differs from the name that a plugin reads.
    pub(super) fn written_key(&self) -> &str {
        self.0.as_ref().and_then(|line| line.text.split([' ', '\t', '=', ':']).next()).unwrap_or_default()
    }

    /// Whether the line is written `name = value`.
    pub(super) fn has_equals_sign(&self) -> bool {
        let mut words = self.0.iter().flat_map(|line| line.text.split_whitespace().skip(1));
        words.next() == Some("=") && words.next().is_some()
    }

    /// The line's text, with any secret hidden.
    pub fn excerpt(&self) -> String {
        self.0.as_ref().map(|line| line.excerpt()).unwrap_or_default()
    }

    /// Whether this line's whole value may be a secret.
    pub(super) fn hides(&self, key: &str, value: &str) -> bool {
        self.0.as_ref().is_some_and(|line| line.hides(key, value))
    }

    /// Keeps everything after the line's first word out of every excerpt.
    pub(super) fn conceal(&self) {
        if let Some(line) = &self.0 {
            line.secret.store(true, Ordering::Relaxed);
        }
    }
}

impl SourceLine {
    fn hides(&self, key: &str, value: &str) -> bool {
        self.secret.load(Ordering::Relaxed) || secrets::names_a_secret(key) && !matches!(value, "true" | "false")
    }

    fn excerpt(&self) -> String {
        let (key, value) =
            self.text.split_once(|c: char| c.is_whitespace() || c == '=' || c == ':').unwrap_or_default();
        if let Some((tag, _)) = self.text.split_once('>').filter(|(tag, rest)| tag.starts_with('<') && !rest.is_empty())
        {
            return format!("{}> …", secrets::mask(tag, Paths::All));
        }
        // A password can be anywhere in a command line, so all of `command` is hidden.
        if !key.is_empty()
            && !key.starts_with('<')
            && !value.starts_with("//")
            && (self.hides(key, value.trim()) || key == "command")
        {
            return format!("{} {HIDDEN}", secrets::redacted_key(key, value));
        }
        if key.is_empty() && !self.text.starts_with('<') && self.secret.load(Ordering::Relaxed) {
            return secrets::redacted_key(&self.text, "");
        }
        secrets::mask(&self.text, Paths::All)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |line| write!(f, "{}:{}", line.file, line.number))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Place({self})")
    }
}

/// An error or a warning about a configuration. `Display` gives the bare message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) place: Place,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
    /// The offset in the line's text at which the problem starts.
    pub(crate) column: Option<usize>,
    /// Neither the section nor one that encloses it is to be tried in Fluentd.
    pub(crate) is_final: bool,
}

impl Error {
    pub(crate) fn new(place: impl std::borrow::Borrow<Place>, message: impl fmt::Display) -> Self {
        Self {
            place: place.borrow().clone(),
            message: secrets::mask_urls(&message.to_string()),
            help: None,
            column: None,
            is_final: false,
        }
    }

    /// Adds what the operator can do about it.
    pub fn with_help(self, text: impl fmt::Display) -> Self {
        Self { help: Some(text.to_string()), ..self }
    }

    /// Keeps the section from running in Fluentd, which would accept it and then leak, expose or lose events.
    pub(crate) fn unsafe_in_fluentd(self) -> Self {
        Self { is_final: true, ..self }
    }

    /// Marks where `rest`, the end of `value`, begins, if the line shows that value as it is.
    pub(crate) fn pointing_at(self, value: &str, rest: &str) -> Self {
        let last_character = value.floor_char_boundary(value.len().saturating_sub(1));
        let offset = last_character.min(value.len() - rest.len());
        let start = self.place.excerpt().rfind(value).filter(|_| !value.is_empty());
        Self { column: start.map(|start| start + offset), ..self }
    }

    /// Adds "did you mean …?", if there is a suggestion.
    pub(crate) fn with_suggestion(self, suggestion: Option<&str>) -> Self {
        match suggestion {
            Some(name) => self.with_help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// The message with its file, line, text and help, over several lines.
    pub(crate) fn render(&self) -> String {
        let mut diagnostic = MietteDiagnostic::new(redact(&self.message));
        diagnostic.help = self.help.as_deref().map(redact);
        let report = match &self.place.0 {
            None => Report::new(diagnostic),
            Some(line) => {
                // Only this line is rendered, so that a secret on a nearby line cannot show.
                let above = "\n".repeat(line.number - 1);
                let excerpt = line.excerpt();
                let start = self.column.filter(|&column| excerpt.is_char_boundary(column)).unwrap_or(0);
                Report::new(diagnostic.with_label(LabeledSpan::underline((above.len() + start, excerpt.len() - start))))
                    .with_source_code(NamedSource::new(&*line.file, above + &excerpt))
            }
        };
        // Without context the line would be shown only from the label onwards.
        let context = usize::from(self.column.is_some());
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none());
        let handler = handler.with_context_lines(context).with_wrap_lines(false);
        fmt::from_fn(|f| handler.render_report(f, report.as_ref())).to_string()
    }

    /// The place, message and help on one line, for the log.
    pub(crate) fn one_line(&self) -> String {
        let place = if self.place.0.is_some() { format!("{}: ", self.place) } else { String::new() };
        let help = self.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        redact(&format!("{place}{}{help}", self.message))
    }
}
