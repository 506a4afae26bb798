//! Rewrites the flat parameters of v0.10 and v0.12 into the sections of v1, before any plugin sees them.
//!
//! A section that the user wrote always wins over flat parameters. The flat parameters stay, and the new sections get
//! copies, which share their places and ids, so errors and warnings point at what the user wrote.

use crate::config::{self, Error, Param, Section, SectionReader};

/// A group of flat parameters that a plugin takes. The plugin's own parameters are excluded, except in `Buffer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flat {
    /// `format`, `time_format` and so on become `<parse>`.
    Parse,
    /// `tag_key`, `time_key` and so on become `<extract>`.
    Extract,
    /// `include_time_key`, `time_key`, `tag_key` and so on become `<inject>`.
    Inject,
    /// `format`, `delimiter` and so on become `<format>`.
    Format,
    /// `buffer_type`, `flush_interval` and so on become `<buffer>`, with this chunk key or none.
    Buffer(&'static str),
    /// The listed parameters of the plugin also count as flat parameters.
    Shared(&'static [&'static str]),
    /// `format1` to `format20` go to the parser, even if the user wrote a `<parse>`.
    #[doc(hidden)]
    NumberedFormats,
    /// `in_format`, `out_time_key` and so on configure a program's input and output.
    #[doc(hidden)]
    BothDirections,
    /// The plugin is a placeholder, so its `<buffer>` and `<secondary>` are removed.
    #[doc(hidden)]
    NoSections,
    /// The plugin has a parameter of this name and also takes a section of it, which it gets as `<@NAME>`.
    #[doc(hidden)]
    AlsoSection(&'static str),
}

/// Flat names, each with its name in the new section.
type Renames = [(&'static str, &'static str)];

const BUFFER: &Renames = &[
    ("buffer_type", "@type"),
    ("buffer_path", "path"),
    ("buffer_chunk_limit", "chunk_limit_size"),
    ("buffer_queue_limit", "queue_limit_length"),
    ("buffer_queue_full_action", "overflow_action"),
    ("num_threads", "flush_thread_count"),
    ("flush_interval", "flush_interval"),
    ("flush_at_shutdown", "flush_at_shutdown"),
    ("try_flush_interval", "flush_thread_interval"),
    ("queued_chunk_flush_interval", "flush_thread_burst_interval"),
    ("retry_wait", "retry_wait"),
    ("retry_limit", "retry_max_times"),
    ("max_retry_wait", "retry_max_interval"),
    ("disable_retry_limit", "retry_forever"),
    ("time_slice_wait", "timekey_wait"),
    ("timezone", "timekey_zone"),
];

/// Any of these parameters on a source implies a `<parse>` section.
const PARSE: &[&str] = &[
    "types",
    "keys",
    "time_key",
    "time_format",
    "keep_time_key",
    "delimiter",
    "label_delimiter",
    "null_empty_string",
    "null_value_pattern",
    "json_parser",
    "format_firstline",
    "message_key",
    "with_priority",
    "message_format",
    "rfc5424_time_format",
];

/// The sections that belong to the parser of a flat `format`.
const PARSE_SECTIONS: [&str; 2] = ["pattern", "format"];

/// Any of these parameters on an output implies a `<format>` section.
const FORMAT: &[&str] = &[
    "delimiter",
    "label_delimiter",
    "force_quotes",
    "keys",
    "fields",
    "json_parser",
    "output_time",
    "output_tag",
    "output_type",
    "message_key",
    "add_newline",
    "localtime",
    "utc",
    "timezone",
];

/// What `<inject>` and `<extract>` take.
const TIME_AND_TAG: &[&str] = &["time_key", "time_format", "timezone", "tag_key"];

/// Returns `section` with the sections that its flat parameters imply.
///
/// `own_keys` are the plugin's own parameters. Others go to its parser or formatter.
pub fn rewrite(section: SectionReader<'_>, groups: &[Flat], own_keys: &[String]) -> Result<Section, Error> {
    let is_shared = |key: &str| groups.iter().any(|group| matches!(group, Flat::Shared(keys) if keys.contains(&key)));
    let reserved = own_keys.iter().map(String::as_str).filter(|key| !is_shared(key)).collect();
    let mut plugin = Rewrite { old: section, new: section.raw.clone(), own_keys, reserved };
    for group in groups {
        match group {
            Flat::Parse => plugin.add("parse", Rewrite::parse)?,
            Flat::Extract => plugin.add("extract", Rewrite::extract)?,
            Flat::Inject => plugin.add("inject", Rewrite::inject)?,
            Flat::Format => plugin.add("format", Rewrite::format)?,
            Flat::Buffer(chunk_key) => plugin.add_buffer(chunk_key)?,
            Flat::NumberedFormats => plugin.add_numbered_formats(),
            Flat::BothDirections => plugin.add_both_directions()?,
            Flat::NoSections => plugin.new.children.drain(..).for_each(|child| section.reading(&child).ignore_all()),
            Flat::AlsoSection(name) => {
                plugin
                    .new
                    .children
                    .iter_mut()
                    .filter(|child| child.name == *name)
                    .for_each(|child| child.name.insert(0, '@'));
            }
            Flat::Shared(_) => {}
        }
    }
    Ok(plugin.new)
}

/// The `<parse>` section that one with `@type /regex/` stands for. `None` if it has another type.
pub fn with_regex_as_type(parse: &Section) -> Option<Section> {
    let written = parse.untracked().type_param().filter(|param| is_regex(&param.value))?;
    let mut section = parse.clone();
    section.params.extend((!parse.has("expression")).then(|| Param { key: "expression".into(), ..written.clone() }));
    section.set(&written.key, "regexp");
    Some(section)
}

fn is_regex(text: &str) -> bool {
    text.strip_prefix('/').is_some_and(|rest| rest.trim_end_matches(['i', 'm', 'x']).ends_with('/'))
}

struct Rewrite<'a> {
    old: SectionReader<'a>,
    new: Section,
    own_keys: &'a [String],
    /// The plugin's own keys that are not also flat parameters.
    reserved: Vec<&'a str>,
}

impl Rewrite<'_> {
    /// Adds the section that `fill` makes, unless the user wrote one or there is nothing to put in it.
    fn add(&mut self, name: &str, fill: impl FnOnce(&Self, &mut Section) -> Result<(), Error>) -> Result<(), Error> {
        if self.old.children.iter().all(|child| child.name != name) {
            let mut section = self.old.implied_child(name);
            fill(self, &mut section)?;
            if !section.params.is_empty() {
                self.new.children.push(section);
            }
        }
        Ok(())
    }

    fn child_mut(&mut self, name: &str) -> Option<&mut Section> {
        self.new.children.iter_mut().find(|child| child.name == name)
    }

    fn copy(&self, flat: &str, section: &mut Section, key: &str) {
        self.convert(flat, section, key, str::to_owned);
    }

    /// Gives `section` a `key` made from a flat parameter, unless it has one already.
    fn convert(&self, flat: &str, section: &mut Section, key: &str, convert: impl FnOnce(&str) -> String) {
        self.old.would_accept(flat);
        let is_reserved = self.reserved.contains(&flat) && section.name != "buffer";
        if let Some(param) = self.old.param(flat).filter(|_| !section.has(key) && !is_reserved) {
            section.params.push(Param { key: key.into(), value: convert(&param.value), ..param.clone() });
        }
    }

    /// Copies the parameters that neither the plugin nor the engine knows, apart from those in `taken`.
    fn pass_on_unknown(&self, section: &mut Section, taken: &[&str]) {
        let is_known = |key: &str| {
            key.starts_with('@')
                || ["type", "id", "log_level", "format", "message_matcher"].contains(&key)
                || taken.contains(&key)
                || self.own_keys.iter().any(|own| own == key)
                || section.has(key)
        };
        let unknown: Vec<_> = self.old.params.iter().filter(|param| !is_known(&param.key)).cloned().collect();
        section.params.extend(unknown);
    }

    fn is_on(&self, key: &str) -> Result<bool, Error> {
        Ok(self.switch(key)?.unwrap_or(false))
    }

    fn switch(&self, key: &str) -> Result<Option<bool>, Error> {
        if self.reserved.contains(&key) { Ok(None) } else { self.old.value(key) }
    }

    /// Combines `utc` and `localtime`. `None` if neither is set.
    fn uses_utc(&self) -> Result<Option<bool>, Error> {
        match (self.switch("utc")?, self.switch("localtime")?) {
            (Some(utc), Some(local)) if utc == local => Err(self
                .old
                .error_at("utc", "`utc` and `localtime` contradict each other")
                .with_help("keep one of them")),
            (utc, local) => Ok(utc.or(local.map(|local| !local))),
        }
    }

    fn set_localtime(&self, section: &mut Section) -> Result<(), Error> {
        if let Some(utc) = self.uses_utc()? {
            section.set("localtime", (!utc).to_string());
        }
        Ok(())
    }

    fn regexp_format(&self) -> bool {
        self.old.param("format").is_some_and(|format| is_regex(&format.value))
    }

    fn parse(&self, parse: &mut Section) -> Result<(), Error> {
        if self.regexp_format() {
            self.convert("format", parse, "@type", |_| "regexp".into());
            self.copy("format", parse, "expression");
        }
        self.copy("format", parse, "@type");
        self.convert("types", parse, "types", |types| self.types_as_json(types));
        PARSE.iter().for_each(|key| self.copy(key, parse, key));
        self.set_localtime(parse)?;
        if !parse.params.is_empty() {
            self.pass_on_unknown(parse, &["utc", "types_delimiter", "types_label_delimiter"]);
            parse
                .children
                .extend(self.old.children.iter().filter(|child| PARSE_SECTIONS.contains(&&*child.name)).cloned());
        }
        Ok(())
    }

    fn types_as_json(&self, types: &str) -> String {
        // A value that `Names` would refuse is left unchanged, so that it is still refused.
        if types.starts_with(['{', '=']) || config::lookalike(types).is_some() {
            return types.into();
        }
        let between_pairs = self.old.get("types_delimiter").unwrap_or(",");
        let within_pair = self.old.get("types_label_delimiter").unwrap_or(":");
        let pairs = types.split(between_pairs).filter(|pair| !pair.is_empty());
        serde_json::Value::from_iter(
            pairs.map(str::trim_start).map(|pair| pair.split_once(within_pair).unwrap_or((pair, ""))),
        )
        .to_string()
    }

    fn add_numbered_formats(&mut self) {
        let old = self.old;
        if let Some(parse) = self.child_mut("parse") {
            for param in (1..=20).filter_map(|number| old.param(&format!("format{number}"))) {
                parse.params.retain(|own| own.key != param.key);
                parse.params.push(param.clone());
            }
        }
    }

    fn extract(&self, extract: &mut Section) -> Result<(), Error> {
        TIME_AND_TAG.iter().for_each(|key| self.copy(key, extract, key));
        self.set_time_key(extract, self.regexp_format())?;
        self.set_localtime(extract)
    }

    fn inject(&self, inject: &mut Section) -> Result<(), Error> {
        TIME_AND_TAG.iter().for_each(|key| self.copy(key, inject, key));
        let include_time = self.is_on("include_time_key")?;
        self.set_localtime(inject)?;
        if self.is_on("include_tag_key")? && !inject.has("tag_key") {
            inject.set("tag_key", "tag");
        }
        // On its own, `time_as_epoch` is for the formatter.
        if !inject.params.is_empty() || self.old.has("include_time_key") || self.old.has("include_tag_key") {
            self.set_time_key(inject, include_time)?;
        }
        // `time_format` applies only to a time injected as text. Otherwise it stays unread, which causes a warning.
        if inject.param("time_type").is_none_or(|time_type| time_type.value != "string") {
            inject.params.retain(|param| param.key != "time_format");
        }
        Ok(())
    }

    fn set_time_key(&self, section: &mut Section, as_string: bool) -> Result<(), Error> {
        let as_epoch = self.is_on("time_as_epoch")?;
        if as_epoch || as_string {
            section.set("time_type", if as_epoch { "unixtime" } else { "string" });
            if !section.has("time_key") {
                section.set("time_key", "time");
            }
        }
        Ok(())
    }

    fn format(&self, format: &mut Section) -> Result<(), Error> {
        self.copy("format", format, "@type");
        FORMAT.iter().for_each(|key| self.copy(key, format, key));
        if !format.params.is_empty() {
            if self.is_on("time_as_epoch")? {
                format.set("time_type", "unixtime");
            }
            self.pass_on_unknown(format, TIME_AND_TAG);
        }
        Ok(())
    }

    fn add_both_directions(&mut self) -> Result<(), Error> {
        for (side, fields, codec) in [("in", "inject", "format"), ("out", "extract", "parse")] {
            self.add(fields, |plugin, section| {
                for key in ["tag_key", "time_key", "time_format"] {
                    plugin.copy(key, section, key);
                    plugin.copy(&format!("{side}_{key}"), section, key);
                }
                Ok(())
            })?;
            self.add(codec, |plugin, section| {
                for (flat, key) in [("format", "@type"), ("keys", "keys"), ("stream_buffer_size", "stream_buffer_size")]
                {
                    plugin.copy(&format!("{side}_{flat}"), section, key);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn add_buffer(&mut self, chunk_key: &str) -> Result<(), Error> {
        self.add("buffer", |plugin, buffer| plugin.buffer(buffer, chunk_key))?;
        // A flat interval has always applied to time slices too, which otherwise wait for their end.
        let has_interval = self.old.has("flush_interval");
        if let Some(buffer) = self.child_mut("buffer").filter(|buffer| has_interval && !buffer.has("flush_mode")) {
            buffer.set("flush_mode", "interval");
        }
        Ok(())
    }

    fn buffer(&self, buffer: &mut Section, chunk_key: &str) -> Result<(), Error> {
        self.convert("buffer_queue_full_action", buffer, "overflow_action", |action| {
            if action == "exception" { "throw_exception" } else { action }.into()
        });
        BUFFER.iter().for_each(|(flat, key)| self.copy(flat, buffer, key));
        buffer.arg = chunk_key.into();
        if let Some(slice) = self.old.get("time_slice_format") {
            let units = [("%S", "1"), ("%M", "60"), ("%H", "3600"), ("%d", "86400")];
            let (_, timekey) = units.into_iter().find(|(directive, _)| slice.contains(directive)).ok_or_else(|| {
                self.old.error_at("time_slice_format", "`time_slice_format` needs one of %d, %H, %M and %S")
            })?;
            buffer.arg = "time".into();
            buffer.set("timekey", timekey);
            if let Some(utc) = self.uses_utc()? {
                buffer.set("timekey_use_utc", utc.to_string());
            }
        } else if chunk_key == "time" && !buffer.params.is_empty() {
            buffer.set("timekey", "86400");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugin(body: &str) -> Section {
        crate::config::parse(&format!("<plugin>\n{}\n</plugin>", body.replace("; ", "\n")), "c")
            .unwrap()
            .children
            .remove(0)
    }

    fn rewrite(section: SectionReader<'_>, kind: &str, name: &str, own_keys: &[String]) -> Result<Section, Error> {
        let registry = crate::builtin::registry();
        let entry = registry.entries().iter().find(|entry| entry.kind == kind && entry.name == name).unwrap();
        super::rewrite(section, entry.flat, own_keys)
    }

    #[test]
    fn a_plugins_own_parameters_are_not_flat_ones_too() {
        let section = plugin("time_key when; tag_key service; delimiter x; include_tag_key maybe");
        let own = ["time_key", "tag_key", "delimiter", "include_tag_key"].map(String::from);
        assert!(super::rewrite(section.untracked(), &[Flat::Inject, Flat::Format], &own).unwrap().children.is_empty());
        let shared = super::rewrite(section.untracked(), &[Flat::Inject, Flat::Shared(&["tag_key"])], &own).unwrap();
        assert_eq!(shared.children[0].outline(), "<inject> tag_key=service </>");
    }

    fn sections(role: &str, type_name: &str, body: &str) -> Vec<String> {
        let rewritten = rewrite(plugin(body).untracked(), role, type_name, &["path".into()]).unwrap();
        rewritten.children.iter().map(Section::outline).collect()
    }

    #[test]
    fn a_source_hands_what_it_does_not_know_to_its_parser() {
        assert_eq!(
            sections("input", "tail", "type tail; path p; format none_with_hostname; hostname web7; utc"),
            ["<parse> @type=none_with_hostname localtime=false hostname=web7 </>"]
        );
        assert_eq!(
            sections(
                "input",
                "tcp",
                "format /a/; types a=integer|b=array:,; types_delimiter |; types_label_delimiter ="
            ),
            [r#"<parse> @type=regexp expression=/a/ types={"a":"integer","b":"array:,"} </>"#]
        );
        assert!(sections("input", "http", "colour blue").is_empty());
    }

    #[test]
    fn written_sections_win() {
        assert_eq!(
            sections("input", "tail", "format none; format1 /a/; <parse>; @type multiline; </parse>"),
            ["<parse> @type=multiline format1=/a/ </>"]
        );
        assert_eq!(
            sections("output", "forward", "buffer_type file; flush_interval 1h; <buffer>; flush_mode lazy; </buffer>"),
            ["<buffer> flush_mode=lazy </>"]
        );
    }

    #[test]
    fn outputs_get_the_sections_that_they_have_in_fluentd() {
        assert_eq!(
            sections("output", "forward", "buffer_queue_full_action exception; retry_limit 3; include_tag_key"),
            ["<buffer tag> overflow_action=throw_exception retry_max_times=3 </>"]
        );
        assert_eq!(
            sections("output", "file", "path p; format SingleValue; newline crlf"),
            ["<format> @type=SingleValue newline=crlf </>"]
        );
        assert_eq!(
            sections("output", "file", "flush_interval 1s; include_time_key; include_tag_key"),
            [
                "<inject> tag_key=tag time_type=string time_key=time </>",
                "<buffer time> flush_interval=1s timekey=86400 flush_mode=interval </>"
            ]
        );
        assert_eq!(
            sections("output", "file", "time_slice_format %Y%m%d%H; utc")[2],
            "<buffer time> timekey=3600 timekey_use_utc=true </>"
        );
        assert_eq!(
            sections("output", "exec_filter", "in_keys a; out_format json; out_tag_key t"),
            ["<format> keys=a </>", "<extract> tag_key=t </>", "<parse> @type=json </>"]
        );
        assert!(sections("output", "stdout", "flush_interval 1s").is_empty());
    }

    #[test]
    fn warnings_speak_of_what_the_user_wrote() {
        let usage = crate::config::Usage::default();
        let source = plugin("format none; pos_flie p; message_kye m");
        let rewritten = rewrite(source.tracked(&usage), "input", "tail", &["pos_file".into()]).unwrap();
        let parse = rewritten.tracked(&usage).child("parse").unwrap();
        assert_eq!(parse.type_param().unwrap().place.to_string(), "c:2");
        assert_eq!((rewritten.tracked(&usage).get("pos_file"), parse.get("message_key")), (None, None));
        assert_eq!(
            usage.unused(&source).iter().map(Error::one_line).collect::<Vec<_>>(),
            [
                "c:3: parameter `pos_flie` in <plugin> is not used; did you mean `pos_file`?",
                "c:4: parameter `message_kye` in <plugin> is not used; did you mean `message_key`?"
            ]
        );
    }

    #[test]
    fn a_flat_parameter_that_is_misspelt_or_has_no_effect_draws_a_warning() {
        let usage = crate::config::Usage::default();
        let output = plugin("flush_intervall 1s; time_format %F");
        let rewritten = rewrite(output.tracked(&usage), "output", "file", &[]).unwrap();
        assert!(rewritten.children.is_empty());
        assert_eq!(
            usage.unused(&output).iter().map(Error::one_line).collect::<Vec<_>>(),
            [
                "c:2: parameter `flush_intervall` in <plugin> is not used; did you mean `flush_interval`?",
                "c:3: parameter `time_format` in <plugin> is not used"
            ]
        );
    }

    #[test]
    fn impossible_settings_are_refused_at_their_line() {
        for (body, expected) in
            [("localtime; utc", "c:3: `utc` and"), ("time_slice_format %Y%m", "c:2: `time_slice_format`")]
        {
            assert!(
                rewrite(plugin(body).untracked(), "output", "file", &[]).unwrap_err().one_line().starts_with(expected)
            );
        }
    }
}
