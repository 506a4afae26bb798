//! Renders the URL for a chunk. A tag or field is percent-encoded, so it cannot add a path segment or a parameter, and
//! it can select a host only from `allowed_hosts`.

use hyper::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::metrics::excerpt;
use crate::net::http::client::Origin;
use crate::plugin::{ChunkId, ChunkKey, Chunking, Template};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct UrlTemplate {
    template: Template,
    /// The URL with a dummy value for each placeholder.
    pub sample: Uri,
    /// `None` if the host is fixed.
    allowed_hosts: Option<Vec<String>>,
}

impl UrlTemplate {
    pub fn new(source: &str, allowed_hosts: Vec<String>, chunking: &Chunking) -> Result<Self, String> {
        let template = Template::with_percent_escapes(source, chunking)?;
        let sample = |filler: u8| {
            let key = ChunkKey { timekey: Some(i64::from(filler) << 30), ..ChunkKey::default() };
            let id = ChunkId([filler; 16]);
            let url = Uri::try_from(template.render_with(&key, id, |_, out| out.push(filler)));
            let url = url.map_err(|error| format!("`endpoint` is not a valid URL: {error}"))?;
            Ok::<_, String>((Origin::of(&url)?, url))
        };
        let (other, _) = sample(b'b')?;
        let (origin, sample) = sample(b'a')?;
        let authority = source.split('/').nth(2).and_then(|rest| rest.split('?').next()?.rsplit('@').next());
        let is_fixed = origin == other && !authority.unwrap_or_default().contains(['$', '%']);
        if !is_fixed && allowed_hosts.is_empty() {
            return Err("a placeholder in the host of `endpoint` needs `allowed_hosts`".into());
        }
        Ok(Self { template, sample, allowed_hosts: (!is_fixed).then_some(allowed_hosts) })
    }

    pub fn has_fixed_host(&self) -> bool {
        self.allowed_hosts.is_none()
    }

    pub fn render(&self, key: &ChunkKey, id: ChunkId) -> Result<Uri, String> {
        let text = self.template.render_with(key, id, |value, out| {
            percent_encode(value, RESERVED).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
        });
        let url = Uri::try_from(text).map_err(|error| format!("a tag or field makes the URL invalid: {error}"))?;
        let origin = Origin::of(&url)?;
        let is_target = |host: &String| host.eq_ignore_ascii_case(&origin.host);
        if self.allowed_hosts.as_ref().is_some_and(|hosts| !hosts.iter().any(is_target)) {
            return Err(format!("the host {:?} is not in `allowed_hosts`", excerpt(origin.host.as_bytes())));
        }
        // A server resolves dots even where they are escaped.
        let dot_segments = |url: &Uri| url.path().split('/').filter(|segment| matches!(*segment, "." | "..")).count();
        if dot_segments(&url) != dot_segments(&self.sample) {
            return Err("a tag or field puts `.` or `..` into the URL's path".into());
        }
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::Slicing;
    use crate::text::Zone;

    fn render(source: &str, hosts: &[&str], tag: &str) -> Result<String, String> {
        let by_time = source.contains("%Y").then(|| Slicing { seconds: 60, zone: Zone::utc() });
        let chunking = Chunking { by_tag: true, by_time, ..Chunking::default() };
        let template = UrlTemplate::new(source, hosts.iter().map(|&host| host.into()).collect(), &chunking)?;
        let key = ChunkKey { tag: Some(tag.into()), timekey: Some(0), ..ChunkKey::default() };
        Ok(template.render(&key, ChunkId([0; 16]))?.to_string())
    }

    #[test]
    fn a_value_is_escaped_and_written_escapes_stay() {
        let url = render("http://h/a%2Fb%c3%a9/${tag}?t=${tag}", &[], "a.b/?&# \r\n@").unwrap();
        assert_eq!(url, "http://h/a%2Fb%c3%a9/a.b%2F%3F%26%23%20%0D%0A%40?t=a.b%2F%3F%26%23%20%0D%0A%40");
        assert_eq!(render("http://h/%Y%m%d%2F%H%20", &[], "").unwrap(), "http://h/19700101%2F00%20");
        assert!(render("http://h/a/${tag}/b", &[], "..").is_err());
        assert!(render("http://h/%H", &[], "").unwrap_err().contains("`time` is not a chunk key"));
    }

    #[test]
    fn a_value_picks_only_a_listed_host() {
        for source in ["http://${tag}/", "http://h${tag}", "http://${tag}.h:1/", "http://h-%Y/"] {
            assert!(render(source, &[], "a").unwrap_err().contains("needs `allowed_hosts`"), "{source}");
        }
        for source in ["${tag}://h/", "http://h:${tag}/", "${tag}"] {
            assert!(render(source, &["h"], "1").is_err(), "{source}");
        }
        assert_eq!(render("http://${tag}.test/", &["A.test"], "a").unwrap(), "http://a.test/");
        for tag in ["b", "b/a", "b@a", "a.test:1#", "a.test/", ""] {
            assert!(render("http://${tag}.test/", &["a.test"], tag).is_err(), "{tag}");
        }
    }
}
