//! The configurations in `conf` do what the docs say of them.

use crate::support::{Agent, example, wait_until};
use serde_json::{Value as Json, json};

/// Waits for at least `count` lines of JSON in a file, and returns all.
#[track_caller]
fn lines(agent: &Agent, name: &str, count: usize) -> Json {
    let is_complete = || agent.read(name).iter().filter(|&&byte| byte == b'\n').count() >= count;
    wait_until(&format!("{name} has {count} lines"), is_complete);
    serde_json::Deserializer::from_slice(&agent.read(name)).into_iter::<Json>().map(Result::unwrap).collect()
}

#[test]
fn each_application_gets_its_file_and_a_new_one_needs_no_restart() {
    let mut agent = example("conf/schemas", "agent.conf");
    agent.start();
    assert_eq!(
        lines(&agent, "out/web.log", 2),
        json!([{"client_ip": "203.0.113.4", "method": "GET", "status": 200},
               {"client_ip": "203.0.113.5", "method": "PUT", "status": 404}])
    );
    assert_eq!(lines(&agent, "out/databases.log", 1), json!([{"name": "db-01", "engine": "MySQL", "version": "8.4"}]));
    assert_eq!(
        lines(&agent, "out/payments.log", 1),
        json!([{"order": "A-1001", "amount": 19.9, "note": "gift|wrapped"}])
    );
    let added = r#"{"mail": {"fields": ["to", "result"], "logstore": "mail"},"#;
    let schemas = include_str!("../../conf/schemas/schemas.json").replacen('{', added, 1);
    agent.write("conf/schemas/schemas.json", schemas);
    agent.append("conf/schemas/central.log", "mail|ops@example.com|sent\ndb|db-02\n");
    assert_eq!(lines(&agent, "out/mail.log", 1), json!([{"to": "ops@example.com", "result": "sent"}]));
    assert_eq!(lines(&agent, "out/unmatched.log", 1), json!([{"unmatched_line": "db|db-02", "reason": "field_count"}]));
    assert_eq!(agent.stop(), Some(0));
}

#[test]
fn errors_are_routed_by_content_and_counted() {
    let mut agent = example("conf/errors", "agent.conf");
    agent.start();
    let took = |events: Json| Json::from_iter(events.as_array().unwrap().iter().map(|event| event["took"].clone()));
    assert_eq!(took(lines(&agent, "out/errors.log", 3)), json!([3000, 41, 250]));
    assert_eq!(took(lines(&agent, "out/app.log", 1)), json!([12]));
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(
        lines(&agent, "out/error_counts.log", 2),
        json!([{"service": "cart", "count": 2, "took_max": 3000.0, "took_p99": 3000.0},
               {"service": "search", "count": 1, "took_max": 41.0, "took_p99": 41.0}])
    );
}

#[test]
fn grok_makes_fields_of_records_and_marks_what_it_cannot_read() {
    let mut agent = example("conf/grok", "agent.conf");
    agent.start();
    agent.wait_for_log(r#"{"level":"ERROR","order":"A-1002","took":3000,"message":"timed out\n  at Payment.charge"}"#);
    agent.wait_for_log(r#"{"message":"something else","grok_failure":"No grok pattern matched"}"#);
}
