//! Writes the `Resource` of an ordinary event: what produced it.

use super::value;
use crate::event::{Accessor, Record, Value};
use crate::net::otlp::wire::OpenField;
use crate::plugin::{Chunk, Template};

/// Its attributes, each with a name of its own.
pub struct Resource(pub Vec<Attribute>);

pub struct Attribute {
    pub name: String,
    pub field: Option<Accessor>,
    /// For a record without that field. An empty text leaves the attribute out.
    pub text: Option<Template>,
}

/// Has the encoded `text` of each attribute.
pub struct ChunkResource<'a>(Vec<(&'a Attribute, Vec<u8>)>);

impl Resource {
    pub fn for_chunk(&self, chunk: &Chunk) -> ChunkResource<'_> {
        let encode = |attribute: &Attribute| {
            let render =
                |text: &Template| text.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
            let mut pair = Vec::new();
            if let Some(text) = attribute.text.as_ref().map(render).filter(|text| !text.is_empty()) {
                value::write_named(1, &attribute.name, &mut pair, |out| value::write_text(2, &text, out));
            }
            pair
        };
        ChunkResource(self.0.iter().map(|attribute| (attribute, encode(attribute))).collect())
    }
}

impl ChunkResource<'_> {
    /// Appends the field `resource` of a `ResourceLogs`.
    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        let resource = OpenField::new(out, 1);
        for (attribute, fixed) in &self.0 {
            match attribute.field.as_ref().and_then(|field| field.get(record)).filter(|own| own.value() != Value::Nil) {
                Some(own) => value::write_named(1, &attribute.name, out, |out| value::write(2, own, 0, out)),
                None => out.extend_from_slice(fixed),
            }
        }
        resource.close(out);
    }
}
