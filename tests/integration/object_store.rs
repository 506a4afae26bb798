//! The real binary with a real S3 server. `.ci/run` installs it and runs these tests, which are otherwise ignored.

use crate::support::{Agent, Seaweed, Sink, wait_until};
use serde_json::json;

/// An agent whose lines are `ID|NUMBER`, numbered from 0.
struct Flow {
    agent: Agent,
    sink: Sink,
    written: usize,
}

impl Flow {
    fn write(&mut self, id: &str) {
        let numbers = self.written..self.written + 20;
        self.agent.append("in.log", String::from_iter(numbers.clone().map(|number| format!("{id}|{number}\n"))));
        self.written = numbers.end;
    }

    /// Writes lines until one of them arrives under `tag`, and then waits for the rest.
    #[track_caller]
    fn until(&mut self, id: &str, tag: &str) {
        let before = self.sink.count();
        wait_until(&format!("a line arrives under {tag}"), || {
            self.write(id);
            self.sink.events()[before..].iter().any(|event| event.tag == tag)
        });
        self.sink.wait_for(self.written);
    }
}

fn schemas(id: &str, logstore: &str) -> String {
    json!({id: {"fields": ["n"], "logstore": logstore}}).to_string()
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn schemas_are_edited_and_the_store_fails_while_lines_flow() {
    let (mut store, sink) = (Seaweed::start(), Sink::start());
    let mut agent = Agent::new(&format!(
        "<source>\n@type tail\npath {{DIR}}/in.log\npos_file {{DIR}}/in.pos\nread_from_head true\ntag app
         <parse>\n@type psv_schema\nschema_path s3://logs/schemas.json\nschema_refresh_interval 0.2s
         endpoint {}\n</parse>\n</source>
         <match app.*>\n@type forward\nflush_interval 0.05\n<server>\nhost 127.0.0.1\nport {}\n</server>\n</match>",
        store.endpoint, sink.port
    ));
    agent.env = vec![("AWS_ACCESS_KEY_ID".into(), "id".into()), ("AWS_SECRET_ACCESS_KEY".into(), "secret".into())];
    let mut flow = Flow { agent, sink, written: 0 };

    flow.write("a");
    flow.agent.start();
    flow.agent.wait_for_log("lines wait for it");
    assert_eq!(flow.sink.count(), 0);
    store.put("schemas.json", &schemas("a", "first"));
    flow.until("a", "app.first");
    store.put("schemas.json", &schemas("a", "second"));
    flow.until("a", "app.second");

    store.put("schemas.json", "{\"a\": ");
    flow.agent.wait_for_log("is invalid");
    flow.until("a", "app.second");

    store.kill();
    flow.agent.wait_for_log("the last good one stays in use");
    flow.until("a", "app.second");
    assert_eq!(flow.agent.stop(), Some(0));
    flow.agent.start();
    flow.agent.wait_for_log("the stored copy of the schemas is in use");
    flow.until("a", "app.second");
    let first_of_b = flow.written;
    flow.until("b", "app.unmatched");

    store.restart();
    store.put("schemas.json", &schemas("b", "third"));
    flow.until("b", "app.third");
    assert_eq!(flow.agent.stop(), Some(0));
    flow.sink.drain();

    let mut lines = Vec::from_iter(flow.sink.events().into_iter().map(|event| {
        let text = event.record["n"].as_str().or_else(|| event.record["unmatched_line"].as_str()?.strip_prefix("b|"));
        (text.unwrap().parse::<usize>().unwrap(), event.tag)
    }));
    lines.sort();
    assert!(lines.iter().map(|(number, _)| *number).eq(0..flow.written));
    lines.dedup_by(|later, earlier| later.1 == earlier.1);
    let tags = Vec::from_iter(lines.iter().map(|(_, tag)| tag.as_str()));
    assert_eq!((tags, lines[2].0), (vec!["app.first", "app.second", "app.unmatched", "app.third"], first_of_b));
}
