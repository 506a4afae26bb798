//! Suggests a replacement for a section whose type is a retired gem with a built-in equivalent.

use crate::config::{SectionReader, same_name};

/// The help text with the replacement, or `None` if the section's type is not a retired gem.
pub fn replacement(section: SectionReader<'_>) -> Option<String> {
    let kind = &section.type_param()?.value;
    let is = |name| same_name(kind, name);
    let lines = match section.name.as_str() {
        "source" if is("tail_ex") => tail_ex(section),
        "source" if is("tail_multiline") => tail_multiline(section),
        "source" if is("secure_forward") => secure_input(section),
        "source" | "filter" => return None,
        _ if is("secure_forward") => secure_output(section),
        _ if is("file_alternative") => file_alternative(section),
        _ if is("forest") => forest(section),
        _ if is("route") => route(section),
        _ if is("record_reformer") => as_filter(section, "record_transformer", record_reformer(section)),
        _ if is("parser") => as_filter(section, "parser", body_except(section, &TAG_PARAMS)),
        _ => return None,
    };
    Some(format!("`{kind}` is a retired gem. Write this in its place:\n\n{}", lines.join("\n")))
}

const TAG_PARAMS: [&str; 5] = ["tag", "output_tag", "add_prefix", "remove_prefix", "remove_tag_prefix"];

fn block(head: &str, body: Vec<String>) -> Vec<String> {
    let name = head.split(' ').next().unwrap_or(head);
    let body = body.into_iter().map(|line| format!("  {line}"));
    std::iter::once(format!("<{}>", head.trim())).chain(body).chain([format!("</{name}>")]).collect()
}

fn lines(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

/// The section's parameters as they were written, with secrets masked.
fn params_except(section: SectionReader<'_>, left_out: &[&str]) -> Vec<String> {
    let is_kept = |key: &str| !["type", "@type"].contains(&key) && !left_out.contains(&key);
    section.params.iter().filter(|param| is_kept(&param.key)).map(|param| param.place.excerpt()).collect()
}

/// The section's parameters and its nested sections.
fn body_except(section: SectionReader<'_>, left_out: &[&str]) -> Vec<String> {
    let inner = section.children.iter().flat_map(|child| {
        let child = child.untracked();
        let kind = child.type_param().map(|kind| format!("@type {}", kind.value));
        block(&format!("{} {}", child.name, child.arg), kind.into_iter().chain(body_except(child, &[])).collect())
    });
    params_except(section, left_out).into_iter().chain(inner).collect()
}

/// A section with the name and argument of `section`, and a new type and body.
fn new_section(section: SectionReader<'_>, kind: &str, body: Vec<String>) -> Vec<String> {
    block(&format!("{} {}", section.name, section.arg), [vec![format!("@type {kind}")], body].concat())
}

/// `section` with a new type, and with some parameters removed and others added.
fn retyped(section: SectionReader<'_>, kind: &str, left_out: &[&str], added: &[String]) -> Vec<String> {
    new_section(section, kind, [body_except(section, left_out), added.to_vec()].concat())
}

fn as_filter(section: SectionReader<'_>, kind: &str, body: Vec<String>) -> Vec<String> {
    let pattern = if section.name == "match" { &section.arg } else { "**" };
    let filter = block(&format!("filter {pattern}"), [vec![format!("@type {kind}")], body].concat());
    [filter, lines(&["# A filter keeps the tag: match the old one below, or change it with rewrite_tag_filter."])]
        .concat()
}

fn record_reformer(section: SectionReader<'_>) -> Vec<String> {
    const OWN: [&str; 6] =
        ["renew_record", "renew_time_key", "keep_keys", "remove_keys", "enable_ruby", "auto_typecast"];
    let is_own =
        |line: &String| line.starts_with('@') || OWN.iter().any(|key| line.split([' ', '\t']).next() == Some(key));
    let (mut own, mut fields): (Vec<_>, Vec<_>) = params_except(section, &TAG_PARAMS).into_iter().partition(is_own);
    fields.extend(section.children_named("record").flat_map(|record| params_except(record, &[])));
    // In the gem, `enable_ruby` is true by default.
    own.extend((!section.has("enable_ruby")).then(|| "enable_ruby true".into()));
    [own, block("record", fields)].concat()
}

fn tail_ex(section: SectionReader<'_>) -> Vec<String> {
    // By default, the gem reads a new file from its start.
    let from_head = format!("read_from_head {}", section.get("read_all").unwrap_or("true"));
    retyped(section, "tail", &["expand_date", "read_all"], &[from_head])
}

fn tail_multiline(section: SectionReader<'_>) -> Vec<String> {
    let added = ["format multiline".to_owned()].into_iter();
    let first =
        (!section.has("format1")).then(|| format!("format1 {}", section.get("format").unwrap_or("/(?<message>.*)/")));
    retyped(section, "tail", &["format", "auto_flush_sec"], &added.chain(first).collect::<Vec<_>>())
}

fn security(section: SectionReader<'_>) -> Vec<String> {
    let host = format!("self_hostname {}", section.get("self_hostname").unwrap_or("HOST"));
    block("security", vec![host, "shared_key YOUR_KEY".into()])
}

fn secure_input(section: SectionReader<'_>) -> Vec<String> {
    let tls = block("transport tls", lines(&["cert_path CERTIFICATE.pem", "private_key_path KEY.pem"]));
    let port = vec![
        "# Both ends must change: the protocols differ.".into(),
        format!("port {}", section.get("port").unwrap_or("24284")),
    ];
    let label = Vec::from_iter(section.param("@label").map(|label| format!("@label {}", label.value)));
    new_section(section, "forward", [label, port, tls, security(section)].concat())
}

fn secure_output(section: SectionReader<'_>) -> Vec<String> {
    let authority = format!("tls_cert_path {}", section.get("ca_cert_path").unwrap_or("AUTHORITY.pem"));
    let mut body = vec!["# Both ends must change: the protocols differ.".into(), "transport tls".into(), authority];
    body.extend(security(section));
    for server in section.children_named("server") {
        let address =
            [("host", "HOST"), ("port", "24284")].map(|(key, or)| format!("{key} {}", server.get(key).unwrap_or(or)));
        body.extend(block("server", address.to_vec()));
    }
    new_section(section, "forward", body)
}

fn file_alternative(section: SectionReader<'_>) -> Vec<String> {
    const GEM_PARAMS: [&str; 6] = [
        "output_data_type",
        "output_include_time",
        "output_include_tag",
        "field_separator",
        "dir_mode",
        "set_dir_mode",
    ];
    let format = match section.get("output_data_type").unwrap_or("json").strip_prefix("attr:") {
        Some(key) if !key.contains(',') => vec!["@type single_value".into(), format!("message_key {key}")],
        Some(keys) => vec!["@type tsv".into(), format!("keys {keys}")],
        None => {
            let shows = |what: &str| {
                format!("output_{what} {}", section.get(&format!("output_include_{what}")).unwrap_or("true"))
            };
            vec!["@type out_file".into(), shows("time"), shows("tag")]
        }
    };
    retyped(section, "file", &GEM_PARAMS, &[lines(&["append true"]), block("format", format)].concat())
}

fn forest(section: SectionReader<'_>) -> Vec<String> {
    let template = section.children_named("template").flat_map(|template| body_except(template, &["buffer_path"]));
    let template = template.map(|line| line.replace("__TAG__", "${tag}").replace("${tag_parts[", "${tag["));
    let buffer = block("buffer tag,time", lines(&["@type file", "path BUFFER_FOLDER", "timekey 1d"]));
    let output = new_section(section, section.get("subtype").unwrap_or("file"), template.chain(buffer).collect());
    [output, lines(&["# Each <case PATTERN> becomes a <match PATTERN> of its own, above this one."])].concat()
}

fn route(section: SectionReader<'_>) -> Vec<String> {
    let mut stores = Vec::new();
    let mut labels = Vec::new();
    for (index, route) in section.children_named("route").enumerate() {
        let label = format!("@ROUTE{}", index + 1);
        stores.extend(block("store", vec!["@type relabel".into(), format!("@label {label}")]));
        let mut body = match route.param("@label") {
            Some(target) => vec!["@type relabel".into(), format!("@label {}", target.value)],
            None => lines(&["# the output for this route"]),
        };
        if ["add_tag_prefix", "remove_tag_prefix"].iter().any(|key| route.has(key) || section.has(key)) {
            body.push("# The tag stays as it is: change it with rewrite_tag_filter.".into());
        }
        // A route without `copy` consumes its events, so later routes must skip them.
        let consumers = section.children_named("route").take(index).filter(|earlier| !earlier.has("copy"));
        let skips = consumers.flat_map(|consumer| block(&format!("match {}", consumer.arg), lines(&["@type null"])));
        let output = skips.chain(block(&format!("match {}", route.arg), body)).collect();
        labels.extend(block(&format!("label {label}"), output));
    }
    [new_section(section, "copy", stores), labels].concat()
}
