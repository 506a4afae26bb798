//! Fluentd's YAML format: reads a document into nodes, and turns those into sections.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::Value;

use super::loader::{Loader, MAX_NESTING, other_language};
use super::section_builder::{Form, SectionBuilder};
use super::template::{Piece, Template};
use super::typing::{lookalike, lookalike_space};
use super::{Error, Names, Place, protections, secrets};

/// The bytes that a node adds to the size limit besides its text, each time that an alias repeats it.
const NODE_BYTES: u64 = 64;
const TAGS: &str = "the tags are !include, !fluent/s and !fluent/json; text that starts with `!` needs quotes";

#[derive(Clone)]
struct Position {
    file: Arc<str>,
    number: usize,
}

impl Position {
    /// One line may hold many parameters, and a secret among them, so a place shows `text` and not the line.
    fn place(&self, text: &str) -> Place {
        Place::new(self.file.clone(), self.number, text.lines().next().unwrap_or_default())
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(self.place("…"), message)
    }
}

struct Node {
    kind: NodeKind,
    line: Position,
    /// The size and depth with all aliases written out.
    bytes: u64,
    depth: usize,
}

enum NodeKind {
    /// Without quotes, so it may be null, a boolean or a number.
    Plain(String),
    Quoted(String),
    /// `!fluent/s`: the inside of a Ruby string.
    Ruby(String),
    /// `!fluent/json`
    Json(Rc<Node>),
    List(Vec<Rc<Node>>),
    Map(Vec<Pair>),
}

#[derive(Clone)]
struct Pair {
    key: String,
    line: Position,
    value: Rc<Node>,
}

impl Node {
    fn new(kind: NodeKind, line: Position) -> Rc<Self> {
        let add = |(bytes, depth): (u64, usize), node: &Rc<Node>| (bytes + node.bytes, depth.max(node.depth));
        let (bytes, depth) = match &kind {
            NodeKind::Plain(text) | NodeKind::Quoted(text) | NodeKind::Ruby(text) => (text.len() as u64, 0),
            NodeKind::Json(node) => add((0, 0), node),
            NodeKind::List(items) => items.iter().fold((0, 0), add),
            NodeKind::Map(pairs) => {
                let keys = pairs.iter().map(|pair| pair.key.len() as u64).sum();
                pairs.iter().map(|pair| &pair.value).fold((keys, 0), add)
            }
        };
        Rc::new(Self { kind, line, bytes: bytes + NODE_BYTES, depth: depth + 1 })
    }

    fn is_null(&self) -> bool {
        matches!(&self.kind, NodeKind::Plain(text) if plain_value(text).is_null())
    }

    fn is_collection(&self) -> bool {
        matches!(self.kind, NodeKind::List(_) | NodeKind::Map(_))
    }

    fn pairs(&self) -> Result<&[Pair], Error> {
        match &self.kind {
            NodeKind::Map(pairs) => Ok(pairs),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.line.error("expected `key: value` pairs here")),
        }
    }
}

/// What a scalar without quotes means in YAML 1.1, which is the version that Ruby reads.
fn plain_value(text: &str) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "" | "~" | "null" => Value::Null,
        "true" | "yes" | "on" => true.into(),
        "false" | "no" | "off" => false.into(),
        _ => text.parse().map_or_else(|_| text.into(), Value::Number),
    }
}

/// Adds what a YAML file holds to the root section.
pub fn read(loader: &mut Loader, text: &str, path: &Path, root: &mut SectionBuilder) -> Result<(), Error> {
    let Some(document) = Reader::document(loader, text, path)? else { return Ok(()) };
    if matches!(document.kind, NodeKind::List(_)) {
        return directives(loader, &document, root);
    }
    let pairs = document.pairs().map_err(|_| other_language(path))?;
    if !pairs.is_empty() && !pairs.iter().any(|pair| matches!(pair.key.as_str(), "config" | "system")) {
        return Err(other_language(path));
    }
    for pair in pairs {
        match pair.key.as_str() {
            "config" => directives(loader, &pair.value, root)?,
            "system" => section(loader, pair, &pair.value, root)?,
            // The value is the target of an alias.
            _ if Rc::strong_count(&pair.value) > 1 => {}
            // No plugin reads this key, so it is reported as unused.
            key => root.set(key.into(), Some(String::new()), Form::default(), pair.line.place(&format!("{key}:")))?,
        }
    }
    Ok(())
}

struct Reader<'a, 'r> {
    loader: &'a mut Loader<'r>,
    events: Parser<'a, StrInput<'a>>,
    text: &'a str,
    path: &'a Path,
    file: Arc<str>,
    anchors: HashMap<usize, Rc<Node>>,
}

impl<'a, 'r> Reader<'a, 'r> {
    /// The first document of a file, if it has any.
    fn document(loader: &'a mut Loader<'r>, text: &'a str, path: &'a Path) -> Result<Option<Rc<Node>>, Error> {
        let events = Parser::new_from_str(text);
        let file = path.to_string_lossy().into();
        let mut reader = Self { loader, events, text, path, file, anchors: HashMap::new() };
        let document = reader.node()?;
        // Read to the end, to detect stray text after the document.
        while let Some(second) = reader.node()? {
            if !second.is_null() {
                return Err(second.line.error("a file may hold only one YAML document"));
            }
        }
        Ok(document)
    }

    fn event(&mut self) -> Result<(Event<'a>, Position), Error> {
        let line = |number: usize| Position { file: self.file.clone(), number: number.max(1) };
        match self.events.next_event() {
            None => Ok((Event::StreamEnd, line(1))),
            Some(Ok((event, span))) => Ok((event, line(span.start.line()))),
            Some(Err(error)) => {
                let line = line(error.marker().line());
                let text = self.text.lines().nth(line.number - 1).unwrap_or_default();
                let place = line.place(text.trim_start_matches([' ', '\t', '-']));
                place.conceal();
                // A key that lacks its `: ` is noticed only on the next line.
                let mut nearby = (1..).zip(self.text.lines()).take(line.number).skip(line.number.saturating_sub(2));
                let help = match nearby.find_map(|(number, text)| Some((number, lookalike_space(text)?))) {
                    Some((number, blank)) => format!("line {number} holds {blank}"),
                    None => "indent with spaces, and quote a value that starts with a symbol such as `@` or `*`".into(),
                };
                Err(Error::new(place, format!("invalid YAML: {}", error.info())).with_help(help))
            }
        }
    }

    /// The next node, or `None` at the end of a collection or of the file.
    fn node(&mut self) -> Result<Option<Rc<Node>>, Error> {
        let (event, line) = loop {
            match self.event()? {
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing, _) => {}
                found => break found,
            }
        };
        self.loader.count_item().map_err(|why| line.error(why))?;
        let too_deep = || line.error(format!("YAML nests more than {MAX_NESTING} deep"));
        if self.loader.nesting > MAX_NESTING {
            return Err(too_deep());
        }
        self.loader.nesting += 1;
        let (kind, anchor, tag) = match event {
            Event::Scalar(text, ..) if text.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(line.error("this line is not valid UTF-8").with_help("save the file as UTF-8"));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, tag) => (NodeKind::Plain(text.into()), anchor, tag),
            Event::Scalar(text, _, anchor, tag) => (NodeKind::Quoted(text.into()), anchor, tag),
            Event::SequenceStart(anchor, tag) => {
                let items = std::iter::from_fn(|| self.node().transpose()).collect::<Result<_, _>>()?;
                (NodeKind::List(items), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => (NodeKind::Map(self.pairs()?), anchor, tag),
            Event::Alias(anchor) => {
                self.loader.nesting -= 1;
                let node =
                    self.anchors.get(&anchor).ok_or_else(|| line.error("this alias is inside its own anchor"))?;
                if self.loader.nesting + node.depth > MAX_NESTING {
                    return Err(too_deep());
                }
                let too_large = || line.error("aliases make the configuration too large");
                self.loader.bytes_left = self.loader.bytes_left.checked_sub(node.bytes).ok_or_else(too_large)?;
                return Ok(Some(node.clone()));
            }
            _ => {
                self.loader.nesting -= 1;
                return Ok(None);
            }
        };
        let node = self.tagged(kind, tag.as_deref(), line)?;
        self.loader.nesting -= 1;
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    /// A repeated key keeps its last value. `<<` merges other maps in, and the first of them takes precedence.
    fn pairs(&mut self) -> Result<Vec<Pair>, Error> {
        let mut pairs = Vec::new();
        let mut positions = HashMap::new();
        let mut add = |pair: Pair| match positions.entry(pair.key.clone()) {
            Entry::Occupied(first) => pairs[*first.get()] = pair,
            Entry::Vacant(position) => {
                position.insert(pairs.len());
                pairs.push(pair);
            }
        };
        let mut own_keys = HashSet::new();
        while let Some(key) = self.node()? {
            let value = self.node()?.ok_or_else(|| key.line.error("this key has no value"))?;
            match (&key.kind, &value.kind) {
                (NodeKind::Plain(name), NodeKind::List(maps)) if name == "<<" => {
                    for map in maps.iter().rev() {
                        map.pairs()?.iter().cloned().for_each(&mut add);
                    }
                }
                (NodeKind::Plain(name), _) if name == "<<" => value.pairs()?.iter().cloned().for_each(&mut add),
                (NodeKind::Plain(name), _) if let Some(character) = lookalike(name) => {
                    let error = key.line.error(format!("the key on this line holds {character}"));
                    return Err(error.with_help("if it really does, put it in quotes"));
                }
                (NodeKind::Plain(name) | NodeKind::Quoted(name), _) => {
                    if protections::must_be_single("", name) && !own_keys.insert(name.clone()) {
                        let error =
                            key.line.error(format!("`{name}` is given twice, so the first would have no effect"));
                        return Err(error.with_help("join them in a list"));
                    }
                    add(Pair { key: name.clone(), line: key.line.clone(), value });
                }
                _ => return Err(key.line.error("a key must be text").with_help("quote a value that starts with `{`")),
            }
        }
        Ok(pairs)
    }

    fn tagged(&mut self, kind: NodeKind, tag: Option<&Tag>, line: Position) -> Result<Rc<Node>, Error> {
        let kind = match (tag.map(|tag| (tag.is_yaml_core_schema(), tag.suffix.as_str())), kind) {
            (Some((true, "str")), NodeKind::Plain(text)) => NodeKind::Quoted(text),
            (None | Some((true, _)), kind) => kind,
            (Some((_, "fluent/s")), NodeKind::Plain(text) | NodeKind::Quoted(text)) => NodeKind::Ruby(text),
            (Some((_, "fluent/json")), kind) => NodeKind::Json(Node::new(kind, line.clone())),
            (Some((_, "include")), NodeKind::Plain(target) | NodeKind::Quoted(target)) => {
                return self.include(&target, line);
            }
            // The error does not quote the tag, since it may be a password that starts with `!`.
            (Some(_), _) => return Err(line.error("this tag is not allowed here").with_help(TAGS)),
        };
        Ok(Node::new(kind, line))
    }

    /// Returns the document of a single included file, or the documents of several concatenated into one list.
    fn include(&mut self, target: &str, line: Position) -> Result<Rc<Node>, Error> {
        let place = line.place(&format!("!include {target}"));
        let mut documents = Vec::new();
        for path in self.loader.find(target, self.path, &place)? {
            documents
                .extend(self.loader.with_file(&path, &place, |loader, text| Reader::document(loader, text, &path))?);
        }
        if let [only] = &documents[..] {
            return Ok(only.clone());
        }
        let items = documents.iter().filter(|document| !document.is_null()).flat_map(|document| match &document.kind {
            NodeKind::List(items) => &items[..],
            _ => std::slice::from_ref(document),
        });
        Ok(Node::new(NodeKind::List(items.cloned().collect()), line))
    }
}

/// Adds the items of a `config` list. An include makes a list inside it.
fn directives(loader: &mut Loader, node: &Node, parent: &mut SectionBuilder) -> Result<(), Error> {
    match &node.kind {
        NodeKind::List(items) => items.iter().try_for_each(|item| directives(loader, item, parent)),
        _ => node.pairs()?.iter().try_for_each(|pair| section(loader, pair, &pair.value, parent)),
    }
}

/// Adds the section that `heading` names and `body` fills.
fn section(loader: &mut Loader, heading: &Pair, body: &Node, parent: &mut SectionBuilder) -> Result<(), Error> {
    let name = heading.key.as_str();
    // Each item of a list has a line of its own.
    let line = if matches!(heading.value.kind, NodeKind::List(_)) { &body.line } else { &heading.line };
    if body.is_null() && name != "system" {
        let help = format!("indent its parameters further than the word `{name}`");
        return Err(Error::new(line.place(&format!("{name}:")), format!("`{name}` is empty")).with_help(help));
    }
    let mut builder = SectionBuilder::new(name, "", line.place(&format!("{name}:")));
    let is_argument = |pair: &&Pair| matches!(pair.key.as_str(), "$arg" | "$tag" | "$name");
    let pairs = body.pairs()?;
    for pair in pairs.iter().filter(is_argument) {
        builder.section.arg = argument(loader, pair)?;
        builder.section.written_arg = reads_outside(&pair.value).then(|| as_written(&pair.value));
        builder.section.unexpanded_arg = has_ruby(&pair.value, |_| true).then(|| as_written(&pair.value));
    }
    let outer_worker = loader.enter(&builder.section);
    for pair in pairs.iter().filter(|pair| !is_argument(pair)) {
        match (pair.key.as_str(), &pair.value.kind) {
            ("config", _) if matches!(name, "label" | "worker") => directives(loader, &pair.value, &mut builder)?,
            (_, NodeKind::Map(_)) => section(loader, pair, &pair.value, &mut builder)?,
            (_, NodeKind::List(items)) if items.first().is_some_and(|item| item.is_collection()) => {
                sections(loader, pair, items, &mut builder)?;
            }
            _ => parameter(loader, pair, &mut builder)?,
        }
    }
    loader.worker = outer_worker;
    parent.section.children.push(builder.finish());
    Ok(())
}

fn sections(loader: &mut Loader, heading: &Pair, items: &[Rc<Node>], parent: &mut SectionBuilder) -> Result<(), Error> {
    items.iter().try_for_each(|item| match &item.kind {
        NodeKind::List(included) => sections(loader, heading, included, parent),
        _ => section(loader, heading, item, parent),
    })
}

fn argument(loader: &mut Loader, pair: &Pair) -> Result<String, Error> {
    let items = match &pair.value.kind {
        NodeKind::List(items) => &items[..],
        _ => std::slice::from_ref(&pair.value),
    };
    let words = items.iter().map(|item| Ok(text(loader, item, &pair.key)?.unwrap_or_default()));
    Ok(words.collect::<Result<Vec<_>, Error>>()?.join(if pair.key == "$tag" { " " } else { "," }))
}

fn parameter(loader: &mut Loader, Pair { key, line, value }: &Pair, builder: &mut SectionBuilder) -> Result<(), Error> {
    let (written, text) = match &value.kind {
        // `null` is the name of an output here, and not a missing value.
        NodeKind::Plain(name) if key == "$type" => (name.as_str(), Some(name.clone())),
        NodeKind::Plain(written) | NodeKind::Quoted(written) | NodeKind::Ruby(written) => {
            (&**written, text(loader, value, key)?)
        }
        _ => ("…", text(loader, value, key)?),
    };
    let place = line.place(&format!("{key}: {written}"));
    let key = match key.strip_prefix('$') {
        Some(name @ ("type" | "id" | "label" | "log_level")) => format!("@{name}"),
        _ => key.clone(),
    };
    if let (NodeKind::List(items), Names::Fields | Names::FieldsToRemove) = (&value.kind, Names::of(&key)) {
        for item in items {
            let NodeKind::Plain(name) = &item.kind else { continue };
            let refusal = |cause| item.line.error(cause).with_help("if a field really has that name, put it in quotes");
            Names::Fields.check(name).map_err(refusal)?;
        }
    }
    let is_json = match &value.kind {
        NodeKind::Plain(written) => !plain_value(written).is_string(),
        kind => matches!(kind, NodeKind::List(_)),
    };
    let written = reads_outside(value).then(|| as_written(value));
    let unexpanded = has_ruby(value, |_| true).then(|| as_written(value));
    builder.set(key, text, Form { is_json, written, unexpanded }, place)
}

fn reads_outside(node: &Node) -> bool {
    has_ruby(node, secrets::reads_outside)
}

fn has_ruby(node: &Node, is_wanted: fn(&str) -> bool) -> bool {
    match &node.kind {
        NodeKind::Plain(_) | NodeKind::Quoted(_) => false,
        NodeKind::Ruby(inside) => is_wanted(inside),
        NodeKind::Json(node) => has_ruby(node, is_wanted),
        NodeKind::List(items) => items.iter().any(|item| has_ruby(item, is_wanted)),
        NodeKind::Map(pairs) => pairs.iter().any(|pair| has_ruby(&pair.value, is_wanted)),
    }
}

/// The node's text, without running its embedded Ruby.
fn as_written(node: &Node) -> String {
    match &node.kind {
        NodeKind::Plain(text) | NodeKind::Quoted(text) | NodeKind::Ruby(text) => text.clone(),
        NodeKind::Json(node) => as_written(node),
        NodeKind::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(|item| as_written(item))).join(", ")),
        NodeKind::Map(pairs) => {
            let pairs = pairs.iter().map(|pair| format!("{}: {}", pair.key, as_written(&pair.value)));
            format!("{{{}}}", Vec::from_iter(pairs).join(", "))
        }
    }
}

/// Redacts the result of the Ruby inside a string, even where a message quotes it without the surrounding text.
fn add_embedded(inside: &str, text: &str) -> Option<()> {
    let (before, rest) = inside.split_once("#{")?;
    let (code, after) = rest.rsplit_once('}')?;
    secrets::add_result(code, text.strip_prefix(before)?.strip_suffix(after)?);
    Some(())
}

/// A node as a parameter's value, or `None` if it is null.
fn text(loader: &mut Loader, node: &Node, key: &str) -> Result<Option<String>, Error> {
    Ok(match (&node.kind, json(loader, node, key)?) {
        (_, Value::Null) => None,
        (NodeKind::Plain(written), Value::Number(_)) => Some(written.clone()),
        (_, Value::String(text)) => Some(text),
        (_, other) => Some(other.to_string()),
    })
}

fn json(loader: &mut Loader, node: &Node, key: &str) -> Result<Value, Error> {
    Ok(match &node.kind {
        NodeKind::Plain(text) => plain_value(text),
        NodeKind::Quoted(text) => text.as_str().into(),
        NodeKind::Ruby(inside) => {
            let template = Template::default().and(Piece::Ruby(format!("\"{inside}\"")));
            let text = loader.expand(&template, &node.line.place(&format!("{key}: !fluent/s {inside}")))?;
            text.iter().for_each(|text| _ = add_embedded(inside, text));
            text.into()
        }
        NodeKind::Json(node) => json(loader, node, key)?,
        NodeKind::List(items) => items.iter().map(|item| json(loader, item, key)).collect::<Result<_, _>>()?,
        NodeKind::Map(pairs) => {
            let pairs = pairs.iter().map(|pair| Ok((pair.key.clone(), json(loader, &pair.value, key)?)));
            Value::Object(pairs.collect::<Result<_, Error>>()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::parse;

    fn outline(text: &str) -> String {
        parse(text, "c.yaml").unwrap().children.iter().map(|child| child.outline()).collect()
    }

    #[test]
    fn a_document_gives_the_sections_of_the_usual_grammar() {
        let text = r##"
base: &base {a: 1, b: 2}
system: {log_level: info}
config:
  - label:
      $name: '@L'
      config:
        - match:
            $tag: [a.**, b]
            $type: null
            <<: *base
            b: 0640
            flag: on
            absent:
            keys: [x, 1, "2"]
            types: !fluent/json {n: integer}
            sum: !fluent/s "n#{1 + 1}"
            usual: !fluent/s "#{use_default}"
            buffer: {$arg: [tag, time]}
            store: [{$id: s}, {$arg: ignore_error}]
"##;
        let expected = r#"<system> log_level=info </><label @L> <match a.** b> @type=null a=1 b=0640 flag=true keys=["x",1,"2"] types={"n":"integer"} sum=n2 <buffer tag,time> </> <store> @id=s </> <store ignore_error> </> </> </>"#;
        assert_eq!(outline(text), expected);
        assert_eq!(outline(&format!("\u{feff}---{}---\n", text.replace('\n', "\r\n"))), expected);
        assert_eq!(outline("# nothing"), "");
    }

    #[test]
    fn mistakes_point_at_their_line() {
        let doubling: String = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        let deepening: String = (1..99).map(|n| format!("k{n}: &a{n} [*a{}]\n", n - 1)).collect();
        for (text, expected) in [
            ("config:\n- match:\n    $label: @A", "c.yaml:3: invalid YAML"),
            ("config:\n- source:\n  $type: tail", "c.yaml:2: `source` is empty"),
            ("config:\n- source: tail", "c.yaml:2: expected `key: value`"),
            ("config: !fluent/x a", "c.yaml:1: this tag is not allowed here"),
            ("a: 1\n---\nb: 2", "c.yaml:3: a file may hold only one"),
            ("a: 1\nb:\u{a0}2\nc: 3", "line 2 holds a no-break space"),
            ("a: &a [*a]", "inside its own anchor"),
            (&"- ".repeat(10_000), "nests more than 64"),
            (&format!("k0: &a0 x\n{doubling}"), "too large"),
            (&format!("k0: &a0 x\n{deepening}"), "nests more than 64"),
        ] {
            let said = parse(text, "c.yaml").unwrap_err().one_line();
            assert!(said.contains(expected), "{said}");
        }
    }

    #[test]
    fn a_place_shows_no_other_value_of_its_line() {
        let root = parse("system:\n  {word: hunter2, port: x}", "c.yaml").unwrap();
        let shown = root.children[0].untracked().value::<u16>("port").unwrap_err().render();
        assert!(shown.contains("c.yaml:2") && shown.contains("port: x") && !shown.contains("hunter2"), "{shown}");
    }
}
