//! Recognizes stack traces, one message at a time. The forms of trace are those that the gem
//! fluent-plugin-detect-exceptions (Google, Apache-2.0) recognizes, so that both make the same events.
//!
//! A message is usually one line, with or without its line end. If it has several lines, one of the right form suffices.

use memchr::{memchr_iter, memchr3_iter, memmem};

/// JavaScript and C# print their traces as Java does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Java,
    Python,
    Php,
    Go,
    Ruby,
    Dart,
}

/// The part of a trace that its latest message was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// `java.io.IOException: …`, `Caused by: …`, or a blank line after those.
    JavaHeadline,
    /// `nested exception is:`
    JavaNesting,
    JavaFrame,
    /// `Traceback …`, or the source line that completes a frame.
    PythonEntry,
    /// `File "…", line 1`
    PythonLocation,
    PhpHeadline,
    /// `Stack trace:` or a frame.
    PhpStack,
    GoPanic,
    /// `[signal …]`
    GoSignal,
    /// The line before a goroutine.
    GoGap,
    /// `goroutine 1 [running]:`, or the location that completes a frame.
    GoEntry,
    GoFunction,
    RailsHeadline,
    RailsFrame,
    DartHeadline,
    /// The description of an error that may go on to quote source text.
    DartSyntaxError,
    DartQuote,
    /// The `^` under the quote, or a blank line after it.
    DartMarker,
    /// `NoSuchMethodError: …`, or a detail of the call.
    DartCall,
    /// Any other description of the error, or a frame.
    DartFrame,
    /// The line with which a trace ends.
    Last,
}

impl Language {
    pub const ALL: [Self; 6] = [Self::Java, Self::Python, Self::Php, Self::Go, Self::Ruby, Self::Dart];

    /// The languages that a name in `languages` stands for.
    pub fn named(name: &str) -> Option<&'static [Self]> {
        Some(match &*name.to_ascii_lowercase() {
            "java" | "javascript" | "js" | "csharp" => &[Self::Java],
            "python" | "py" => &[Self::Python],
            "php" => &[Self::Php],
            "go" => &[Self::Go],
            "ruby" | "rb" => &[Self::Ruby],
            "dart" => &[Self::Dart],
            "all" => &Self::ALL,
            _ => return None,
        })
    }

    /// The first part of a trace, if the message is one. Every message of a log comes here.
    pub fn opening(self, message: &[u8]) -> Option<Part> {
        let mut labels = memchr_iter(b':', message).map(|colon| (&message[..colon], &message[colon + 1..]));
        match self {
            Self::Java => {
                let names = ["Exception", "Error", "Throwable", "V8 errors stack trace"];
                let mut ends = memchr3_iter(b':', b'\r', b'\n', message);
                ends.any(|end| ends_with_any(&message[..end], &names)).then_some(Part::JavaHeadline)
            }
            Self::Python => {
                any_line(message, |line| line == b"Traceback (most recent call last):").then_some(Part::PythonEntry)
            }
            Self::Php => {
                let levels = ["PHP Fatal error", "PHP Parse error", "PHP Warning", "PHP Notice"];
                (labels.any(|(label, _)| ends_with_any(label, &levels)) || is_php5_exception(message))
                    .then_some(Part::PhpHeadline)
            }
            Self::Go => {
                let is_panic = |(label, rest): (&[u8], &[u8])| {
                    let before = label.strip_suffix(b"panic").filter(|_| rest.starts_with(b" "));
                    before.is_some_and(|before| before.last().is_none_or(|&byte| !is_word(byte)))
                };
                if labels.clone().any(is_panic) {
                    return Some(Part::GoPanic);
                }
                // An HTTP server prints no blank line before the goroutine.
                labels
                    .any(|(label, rest)| label.ends_with(b"http") && rest.starts_with(b" panic serving"))
                    .then_some(Part::GoGap)
            }
            Self::Ruby => {
                let is_headline =
                    |line: &[u8]| line.strip_suffix(b"):").is_some_and(|start| contains(start, "Error ("));
                any_line(message, is_headline).then_some(Part::RailsHeadline)
            }
            Self::Dart => any_line(message, |line| line == b"Unhandled exception:").then_some(Part::DartHeadline),
        }
    }
}

impl Part {
    /// The part that the message is, if it continues the trace.
    pub fn next(self, message: &[u8]) -> Option<Self> {
        let has = |is_line: fn(&[u8]) -> bool| any_line(message, is_line);
        Some(match self {
            Self::JavaHeadline if has(|line| unindented(line).starts_with(b"nested exception is:")) => {
                Self::JavaNesting
            }
            Self::JavaHeadline if has(|line| line.iter().all(|&byte| byte == b'\r')) => self,
            Self::JavaHeadline | Self::JavaFrame if has(is_java_frame) => Self::JavaFrame,
            Self::JavaHeadline | Self::JavaFrame if has(is_java_cause) => Self::JavaHeadline,
            Self::JavaHeadline | Self::JavaFrame if has(is_java_omission) => Self::JavaFrame,
            Self::JavaNesting => Language::Java.opening(message)?,

            Self::PythonEntry if has(|line| indented(line).is_some_and(|text| text.starts_with(b"File "))) => {
                Self::PythonLocation
            }
            Self::PythonEntry if has(is_python_error) => Self::Last,
            Self::PythonLocation if !unindented(message).is_empty() => Self::PythonEntry,

            Self::PhpHeadline if has(|line| line.starts_with(b"Stack trace:")) => Self::PhpStack,
            Self::PhpStack if has(|line| after_frame_number(line).is_some()) => self,
            Self::PhpStack if has(|line| indented(line).is_some_and(|text| text.starts_with(b"thrown in "))) => {
                Self::Last
            }

            Self::GoPanic | Self::GoSignal | Self::GoEntry if has(<[u8]>::is_empty) => Self::GoGap,
            Self::GoPanic if has(|line| line.starts_with(b"[signal ")) => Self::GoSignal,
            Self::GoGap if has(is_goroutine) => Self::GoEntry,
            Self::GoEntry if has(is_go_function) => Self::GoFunction,
            Self::GoFunction if message == b"\n" || has(|line| indented(line).is_some()) => Self::GoEntry,

            Self::RailsHeadline if has(|line| line == b"  ") => Self::RailsFrame,
            Self::RailsHeadline | Self::RailsFrame if has(is_ruby_frame) => Self::RailsFrame,

            Self::DartHeadline => lines(message).find_map(dart_description)?,
            Self::DartSyntaxError | Self::DartMarker | Self::DartCall | Self::DartFrame if has(is_dart_frame) => {
                Self::DartFrame
            }
            Self::DartSyntaxError if has(|line| !line.is_empty()) => Self::DartQuote,
            Self::DartQuote if message.contains(&b'^') => Self::DartMarker,
            Self::DartMarker if has(<[u8]>::is_empty) => self,
            Self::DartCall if has(|line| starts_with_any(line, &["Receiver:", "Tried calling:", "Found:"])) => self,
            _ => return None,
        })
    }
}

fn is_java_frame(line: &[u8]) -> bool {
    match indented(line) {
        Some(text) => {
            starts_with_any(text, &["at ", "eval at "]) || text == b"--- End of inner exception stack trace ---"
        }
        None => line == b"--- End of stack trace from previous location where exception was thrown ---",
    }
}

fn is_java_cause(line: &[u8]) -> bool {
    starts_with_any(unindented(line), &["Caused by:", "Suppressed:"])
}

/// `... 12 more`
fn is_java_omission(line: &[u8]) -> bool {
    let rest = unindented(line).strip_prefix(b"... ").and_then(after_digits);
    rest.is_some_and(|rest| starts_with_any(rest, &[" more", " common frames omitted"]))
}

/// `package.SomeError: …`
fn is_python_error(line: &[u8]) -> bool {
    let Some(colon) = memchr::memchr(b':', line) else { return false };
    let is_name =
        |name: &[u8]| !name.is_empty() && !name.iter().any(|byte| byte.is_ascii_whitespace() || b"()".contains(byte));
    line[..colon].split(|&byte| byte == b'.').all(is_name)
}

/// `… exception 'Name' with message '…`
fn is_php5_exception(message: &[u8]) -> bool {
    let mut before_name = None;
    memchr_iter(b'\'', message).any(|quote| {
        let start = before_name.replace(quote).filter(|&start| start + 1 < quote);
        start.is_some_and(|start| message[..start].ends_with(b"exception "))
            && message[quote..].starts_with(b"' with message '")
    })
}

/// `goroutine 7 [chan receive]:`
fn is_goroutine(line: &[u8]) -> bool {
    let rest = line.strip_prefix(b"goroutine ").and_then(after_digits);
    let status = rest.and_then(|rest| rest.strip_prefix(b" [")?.strip_suffix(b"]:"));
    status.is_some_and(|status| !status.is_empty() && !status.contains(&b']'))
}

/// `net/http.(*conn).serve(0x1)`, or `created by main.main`.
fn is_go_function(line: &[u8]) -> bool {
    let name_length = line.iter().position(|&byte| byte.is_ascii_whitespace() || byte == b':').unwrap_or(line.len());
    let name = &line[..name_length];
    let is_call = |open: usize| {
        let mut parts = name[..open].rsplit(|&byte| byte == b'.');
        let is_function = |part: &[u8]| !part.is_empty() && !part.contains(&b'(') && !part.contains(&b')');
        parts.next().is_some_and(is_function) && parts.all(|part| !part.is_empty())
    };
    // The first parenthesis may be that of a method's receiver.
    line.starts_with(b"created by ") || memchr_iter(b'(', name).take(2).any(is_call)
}

/// ``app/models/cart.rb:12:in `total'``
fn is_ruby_frame(line: &[u8]) -> bool {
    let is_location = |at: usize| after_digits(&line[at + 4..]).is_some_and(|rest| rest.starts_with(b":in `"));
    indented(line).is_some() && memmem::find_iter(line, ".rb:").any(is_location)
}

/// The part that the line is, if it describes one of Dart's errors.
fn dart_description(line: &[u8]) -> Option<Part> {
    const CORE_ERRORS: [&str; 10] = [
        "Assertion failed",
        "Bad state",
        "Cannot instantiate",
        "Concurrent modification",
        "Instance of",
        "Invalid argument",
        "Out of Memory",
        "Reading static variable",
        "Stack Overflow",
        "Unsupported operation",
    ];
    let class = line.split(|&byte| !is_word(byte)).next().unwrap_or_default();
    match class {
        b"FormatException" => Some(Part::DartSyntaxError),
        // `'file:///a.dart': error: …`
        b"" if line.starts_with(b"'") && contains(line, "':") => Some(Part::DartSyntaxError),
        b"NoSuchMethodError" => Some(Part::DartCall),
        _ => (ends_with_any(class, &["Exception", "Error"]) || starts_with_any(line, &CORE_ERRORS))
            .then_some(Part::DartFrame),
    }
}

/// `#0      main (file:///a.dart:1:2)`
fn is_dart_frame(line: &[u8]) -> bool {
    let call = after_frame_number(line).and_then(indented);
    line == b"<asynchronous suspension>" || call.is_some_and(|call| call.contains(&b'(') && call.ends_with(b")"))
}

fn lines(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = message.strip_suffix(b"\n").unwrap_or(message);
    let mut start = 0;
    memchr_iter(b'\n', text).chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

fn any_line(message: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> bool {
    lines(message).any(is_wanted)
}

fn unindented(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..]
}

/// The text after the indentation, if there is any indentation.
fn indented(line: &[u8]) -> Option<&[u8]> {
    Some(unindented(line)).filter(|text| text.len() < line.len())
}

fn after_digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &text[count..])
}

fn after_frame_number(line: &[u8]) -> Option<&[u8]> {
    after_digits(line.strip_prefix(b"#")?)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn contains(text: &[u8], part: &str) -> bool {
    memmem::find(text, part.as_bytes()).is_some()
}

fn starts_with_any(text: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start.as_bytes()))
}

#[inline]
fn ends_with_any(text: &[u8], ends: &[&str]) -> bool {
    ends.iter().any(|end| text.ends_with(end.as_bytes()))
}
