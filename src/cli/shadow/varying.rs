//! Replaces the values that differ between any two runs, such as `${Time.now}`, with one that both agents give.

use crate::config::{Section, same_name};
use crate::text::Regex;

/// It is also a valid number and time, in case a later filter needs one.
const FIXED_VALUE: &str = "0";
/// A call whose result changes. The first alternative passes over the key in `record["key"]`.
const VARYING_CALL: &str = r##"/\A(?>\[\s*(?:"[^"#]*"|'[^']*')\s*\]|.)*?(?:\.(?:now|today)\b|\bTime\.new\b|\b(?:SecureRandom|Random|Process)\.|(?<![\w.:])rand\b|\$\$)/m"##;

/// Changes a filter or a routing output, and returns the names of the fields that are now fixed.
pub fn fix_values(section: &mut Section) -> Vec<String> {
    let kind = section.written_type().unwrap_or_default();
    if same_name(kind, "elasticsearch_genid") {
        let field = section.param("hash_id_key").map_or("_hash".into(), |key| key.value.clone());
        let mut record = Section::new("record", "", section.place.clone());
        record.set(&field, FIXED_VALUE);
        *section = Section::new(&section.name, &section.arg, section.place.clone());
        section.set("@type", "record_transformer");
        section.children.push(record);
        return vec![field];
    }
    let is_reformer = same_name(kind, "record_reformer");
    let mut fields = Vec::new();
    let mut fix = |part: &mut Section| {
        let varying = part.params.iter().filter(|param| is_varying(&param.value));
        let keys = varying.map(|param| param.key.clone());
        // A reformer's own `tag` decides the route.
        for key in Vec::from_iter(keys.filter(|key| part.name == "record" || !["tag", "output_tag"].contains(&&**key)))
        {
            part.set(&key, FIXED_VALUE);
            fields.push(key);
        }
    };
    section.children.iter_mut().filter(|child| child.name == "record").for_each(&mut fix);
    if is_reformer {
        fix(section);
    }
    fields
}

fn is_varying(value: &str) -> bool {
    let Some((_, ruby)) = value.split_once("${") else { return false };
    Regex::from_config(VARYING_CALL).is_ok_and(|call| call.matcher().is_match(ruby.as_bytes()).unwrap_or(false))
}

#[cfg(test)]
mod tests {
    use super::is_varying;

    #[test]
    fn a_call_varies_and_a_key_of_a_like_name_does_not() {
        for value in ["${Time.now.to_f}", r#"${record["a"] || SecureRandom.uuid}"#, "x${rand(5)}", "${Process.pid}"] {
            assert!(is_varying(value), "{value}");
        }
        for value in [r#"${record["Process.Name"]}"#, "${record['a.now']}", "${brand(1)}", "${a.nowhere}", "Time.now"] {
            assert!(!is_varying(value), "{value}");
        }
    }
}
