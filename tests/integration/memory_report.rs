//! `status`, `monitor_agent` and Prometheus show which plugins hold the memory.

use serde_json::Value as Json;

use crate::support::{Agent, free_port, get, tail, wait_until};

#[test]
fn the_holders_of_memory_add_up_to_the_total() {
    let port = free_port();
    let monitor = free_port();
    let mut agent = Agent::new(&format!(
        "<system>\nmemory_limit 16m\n</system>\n{}<source>\n@type prometheus\nbind 127.0.0.1\nport {port}\n</source>
         <source>\n@type monitor_agent\nbind 127.0.0.1\nport {monitor}\n</source>
         <filter app>\n@type concat\n@id join\nkey message\nmultiline_end_regexp /^end/\nflush_interval 0\n</filter>
         <match app>\n@type aggregate\n@id count\ntag sum\ninterval 3650d\n</match>\n<match sum>\n@type null\n</match>",
        tail("format none")
    ));
    agent.write("in.log", "x".repeat(100_000) + "\n");
    agent.start();
    let held = |id| agent.report(id)["memory_bytes"].as_u64().unwrap();
    wait_until("the line is held", || held("join") > 100_000);
    assert_eq!(held("count"), 0);

    let status: Json = serde_json::from_str(&agent.command(&["status", "--json"]).1).unwrap();
    let sum: u64 =
        status["plugins"].as_array().unwrap().iter().filter_map(|plugin| plugin["memory_bytes"].as_u64()).sum();
    assert_eq!([&status["memory_bytes"], &status["memory_limit_bytes"]], [sum, 16 << 20]);
    let text = agent.command(&["status"]).1;
    assert!(text.contains(" of 16.00 MiB (") && text.contains("KiB of events"), "{text}");
    let page = get(port, "/metrics").1;
    let labels = r#"plugin_id="join",plugin_category="filter",type="concat""#;
    assert!(page.contains(&format!("tailfwd_memory_bytes{{{labels}}} {}.0\n", held("join"))), "{page}");
    assert!(page.contains("tailfwd_memory_limit_bytes 16777216.0\n"), "{page}");
    let row = get(monitor, "/api/plugins?@id=join&with_memory").1;
    assert!(row.ends_with(&format!("\tmemory_bytes:{}\n", held("join"))), "{row}");

    agent.append("in.log", "end\n");
    wait_until("the record has moved on", || held("join") < 20_000 && held("count") > 0);
}

#[cfg(feature = "lua")]
#[test]
fn the_memory_of_a_script_is_shown_apart_from_the_budget() {
    let mut agent =
        Agent::new(&format!("{}<filter app>\n@type lua\n@id big\npath big.lua\n</filter>", tail("format none")));
    agent.write("big.lua", "local text = string.rep('x', 3000000) function filter() return {size = #text} end");
    agent.start();
    let report = agent.report("big");
    assert!(report["script_memory_bytes"].as_u64() > Some(3_000_000) && report["memory_bytes"].is_null(), "{report}");
}
