//! Renders an event's tag from `tag_template`.

#[derive(Clone)]
pub struct TagTemplate {
    parts: Vec<TagPart>,
    rendered: String,
}

#[derive(Clone)]
enum TagPart {
    Literal(String),
    Tag,
    Logstore,
    SchemaId,
}

impl TagTemplate {
    pub fn new(source: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut rest = source;
        while let Some((literal, opened)) = rest.split_once("${") {
            let (name, after) = opened.split_once('}').ok_or("a `${` is never closed")?;
            parts.extend((!literal.is_empty()).then(|| TagPart::Literal(literal.into())));
            parts.push(match name.trim().to_ascii_lowercase().as_str() {
                "tag" => TagPart::Tag,
                "logstore" => TagPart::Logstore,
                "schema_id" => TagPart::SchemaId,
                _ => {
                    return Err(format!(
                        "unknown placeholder `${{{name}}}`; use ${{tag}}, ${{logstore}} or ${{schema_id}}"
                    ));
                }
            });
            rest = after;
        }
        parts.extend((!rest.is_empty()).then(|| TagPart::Literal(rest.into())));
        if parts.is_empty() { Err("it is empty".into()) } else { Ok(Self { parts, rendered: String::new() }) }
    }

    #[inline]
    pub fn render(&mut self, tag: &str, logstore: &str, id: &[u8]) -> &str {
        self.rendered.clear();
        for part in &self.parts {
            self.rendered.push_str(match part {
                TagPart::Literal(text) => text,
                TagPart::Tag => tag,
                TagPart::Logstore => logstore,
                // It equals an id of the schema file, which is UTF-8.
                TagPart::SchemaId => str::from_utf8(id).unwrap_or_default(),
            });
        }
        &self.rendered
    }
}
