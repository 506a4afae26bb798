//! The differences from Ruby that docs/ruby.md lists, as they show in the samples.

use super::samples::Sample;

/// One sample, with the class of the error that each side raised.
struct Case<'a> {
    sample: &'a Sample,
    in_ruby: Option<&'a str>,
    here: Option<&'a str>,
}

/// The entry of "Differences from Ruby" that explains why the two outcomes differ.
pub fn documented(sample: &Sample, ruby: &str, here: &str) -> Option<&'static str> {
    let case = Case { sample, in_ruby: ruby.strip_prefix("raises "), here: here.strip_prefix("raises ") };
    let is_converted = case.has(&[".b)", ".encode("]);
    Some(match (case.in_ruby, case.here) {
        (Some("Encoding::CompatibilityError"), _) if case.has(&[".b)", "UTF_16", "match"]) => "mixed encodings",
        (None, None) if is_converted && case.calls("casecmp casecmp?") => "mixed encodings",
        (None, None) if is_converted && (case.calls("to_sym intern") || !sample.code.starts_with(['r', '('])) => {
            "symbols, regexes and unescaped URLs are UTF-8"
        }
        (Some("NoMethodError"), _) if case.is_on(&["Date", "Time", ":"]) => "methods that Ruby lacks",
        (Some("NoMethodError"), _) if case.calls("nan? URI.decode URI.unescape") => "methods that Ruby lacks",
        (Some("ArgumentError"), _) if case.is_on(&["Date.new"]) || case.has(&["\"%c\" %"]) => "methods that Ruby lacks",
        _ if case.has_senseless_arguments() => "arguments that make no sense",
        (None, Some(_)) if sample.subject.ends_with(".parse") || case.has(&["T25"]) => "damaged times",
        (None, None) if case.calls("Date.new") => "dates before 1582",
        (None, None) if case.is_on(&["Time.at(1711846799.7"]) && case.calls("round floor ceil to_datetime") => {
            "parts of a nanosecond"
        }
        (None, None) if case.has(&["Time.at((-1/3r"]) => "parts of a nanosecond",
        (None, None) if case.has(&["(-20)", "(-0.285).ceil", "(-0.285).truncate"]) => "bugs of Ruby",
        (None, None) if case.has(&["(10**40).ceil(-", "(1e300).ceil(-", "(1e20); [r.ceil((-"]) => "bugs of Ruby",
        (None, None) if case.calls("tr tr!") && case.has(&["(\"^l\"), (\"É\")"]) => "bugs of Ruby",
        (None, None) if case.is_on(&["\"Hello\".match", "\"a1\".match"]) && case.has(&["[r.[]((-"]) => "bugs of Ruby",
        (None, None) if case.calls("slice!") && case.has(&["(,)?/), (2)"]) => "bugs of Ruby",
        (None, None) if ruby.contains("#<File:0x") => "the address of an object",
        _ => return None,
    })
}

impl Case<'_> {
    fn has(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.sample.code.contains(part))
    }

    /// Whether the receiver's code starts in one of these ways.
    fn is_on(&self, receivers: &[&str]) -> bool {
        let receiver = self.sample.code.strip_prefix("r = (").unwrap_or_default();
        receivers.iter().any(|start| receiver.starts_with(start))
    }

    fn calls(&self, names: &str) -> bool {
        names.split(' ').any(|name| name == self.sample.subject)
    }

    fn has_senseless_arguments(&self) -> bool {
        match (self.in_ruby, self.here) {
            // The templates have sensible arguments, so there the class of the error must agree too.
            (Some(_), Some(_)) => !self.sample.subject.contains('«'),
            _ if self.is_on(&["0.0/0", "1.0/0"]) && self.has(&["(Date.new"]) => true,
            (Some(_), None) => self.calls("index scrub scrub! iso8601 rfc3339 xmlschema Integer Time.at"),
            // Ruby does not look at an argument that it turns out not to need.
            (None, Some(_)) if self.is_on(&["\"\")", "[])", "3..1", "1.0..2.5", "(..3)"]) => true,
            (None, Some(_)) if self.calls("tr tr!") && self.has(&["((\"\")", "\"UTF-8\""]) => true,
            (None, Some("FrozenError")) => self.calls("delete delete_at scrub!"),
            (None, Some("RangeError")) if self.has(&["2**64", "2**130", "1e20"]) => true,
            (None, Some(_)) if self.calls("mask prev_day JSON.load IPAddr.new") && !self.has(&["(nil)"]) => true,
            (None, Some("TypeError")) if self.calls("encode encode!") => self.has(&[", (nil))"]),
            (None, _) if self.calls("getlocal localtime new_offset Date.new") && self.has(&[".5)", "2r)"]) => true,
            (None, _) if self.calls("new_offset") => self.has(&["(\"a\")", "(\"l\")", "UTF-8"]),
            (None, _) => {
                self.has(&["sum((Time", "sum((Date", "sum((3/2r", "\"%c\" % (-"])
                    || self.calls("File.join") && self.has(&["([])"])
            }
        }
    }
}
