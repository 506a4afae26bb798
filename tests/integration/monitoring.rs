//! The account of events, `monitor_agent` and Prometheus, in the real binary.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{Agent, Sink, forward, free_port, get, send_acked, tail, wait_until};
use serde_json::{Value as Json, json};

/// The counts that are not zero.
fn account(agent: &Agent, id: &str) -> Json {
    let report = agent.report(id);
    let counts = ["events", "dropped"].into_iter().flat_map(|part| report[part].as_object().unwrap().clone());
    counts.filter(|(_, count)| count != 0).collect()
}

#[test]
fn the_counters_balance_after_bad_lines_filters_and_an_outage() {
    let (port, web) = (free_port(), free_port());
    let mut agent = Agent::new(&format!(
        "{}<source>\n@type monitor_agent\nbind 127.0.0.1\nport {web}\nunhealthy_after 0\n</source>
         <filter app>\n@type lua\n@id sort\npath sort.lua\n</filter>\n{}",
        tail("format json\nmax_line_size 100"),
        forward("app", port, "retry_limit 1000")
    ));
    let script = "function filter(tag, time, r) assert(r.n ~= 1) if r.n == 2 then emit('stray', time, r) end
                  if r.n == 3 then emit(tag, time, r) end return r.n > 2 and r or nil end";
    agent.write("sort.lua", script);
    let round = String::from_iter((0..5).map(|n| format!("{{\"n\":{n}}}\n"))) + "not json\n" + &"x".repeat(200) + "\n";
    agent.write("in.log", round.repeat(10));
    agent.start();
    wait_until("the output is stuck", || get(web, "/api/health").0 == 503);
    assert!(get(web, "/api/health").1.contains("Connection refused"));
    assert_eq!(account(&agent, "out"), json!({"received": 30, "buffered": 30}));
    assert_eq!(agent.report("in")["files"][0]["lag_bytes"], round.len() * 10);

    let sink = Sink::start_on(port);
    agent.append("in.log", round.repeat(10));
    wait_until("all is delivered", || {
        agent.report("in")["files"][0]["position"] == round.len() * 20 || sink.count() == 60
    });
    wait_until("the acks have come", || account(&agent, "out") == json!({"received": 60, "delivered": 60}));
    assert_eq!(account(&agent, "sort"), json!({"received": 100, "passed": 80, "rejected": 20}));
    assert_eq!(account(&agent, "rejected"), json!({"received": 80, "buffered": 80}));
    let read = json!({"received": 140, "unparsed": 20, "too_long": 20, "rejected": 20, "unmatched": 20, "passed": 60});
    assert_eq!(account(&agent, "in"), read);
    assert_eq!((sink.count(), get(web, "/api/health").0), (60, 200));
}

#[test]
fn filtered_dropped_and_set_aside_events_are_counted() {
    let store =
        |id: &str, buffer: &str| forward("", free_port(), buffer).replace("match", "store").replace("@id out", id);
    let mut agent = Agent::new(&format!(
        "{}<filter app>\n@type grep\n@id grep\nexclude1 message ^b\n</filter>\n<match app>\n@type copy\n{}{}</match>",
        tail("format none"),
        store("@id brief", "retry_limit 0"),
        store(
            "@id small",
            "<buffer tag>\nchunk_limit_size 30\ntotal_limit_size 60\noverflow_action drop_oldest_chunk\n</buffer>"
        )
    ));
    agent.write("in.log", "a\nb\n".repeat(10));
    agent.start();
    wait_until("the retries are used up", || account(&agent, "brief") == json!({"received": 10, "set_aside": 10}));
    assert_eq!(account(&agent, "in"), json!({"received": 20, "filtered": 10, "passed": 10}));
    assert_eq!(account(&agent, "grep"), account(&agent, "in"));
    assert_eq!(account(&agent, "small"), json!({"received": 10, "buffered": 2, "overflow": 8}));
}

/// The lists of fields are those of Fluentd 1.16, with two of 1.19's for `tail`.
#[test]
fn monitor_agent_has_fluentds_routes_and_fields() {
    let web = free_port();
    let mut agent = Agent::new(&format!(
        "{}<source>\n@type monitor_agent\nbind 127.0.0.1\nport {web}\ntag own\nemit_interval 0.05\n</source>
         <filter app>\n@type grep\n</filter>\n<match own>\n@type stdout\n</match>\n{}",
        tail("format none"),
        forward("**", free_port(), "shared_key hunter2")
    ));
    agent.write("in.log", "a\n");
    agent.start();
    let plugins = |query: &str| {
        serde_json::from_str::<Json>(&get(web, &format!("/api/plugins.json{query}")).1).unwrap()["plugins"].take()
    };
    let names = |object: &Json| Vec::from_iter(object.as_object().unwrap().keys().cloned()).join(" ");
    wait_until("a write has failed", || plugins("?@id=out")[0]["retry_count"] != 0);
    let all = plugins("");
    let kinds = Vec::from_iter(all.as_array().unwrap().iter().map(|plugin| plugin["type"].as_str().unwrap()));
    assert_eq!(kinds, ["tail", "monitor_agent", "stdout", "forward", "grep"]);
    let common = "plugin_id plugin_category type config output_plugin";
    assert_eq!(names(&all[4]), format!("{common} retry_count emit_records emit_size"));
    let of_tail = "opened_file_count closed_file_count rotated_file_count throttled_log_count tracked_file_count";
    assert_eq!(names(&all[0]), format!("{} {of_tail}", names(&all[4])));
    assert_eq!(
        names(&all[3]),
        format!(
            "{common} buffer_queue_length buffer_timekeys buffer_total_queued_size retry_count emit_records emit_size \
             emit_count write_count rollback_count slow_flush_count flush_time_count buffer_stage_length \
             buffer_stage_byte_size buffer_queue_byte_size buffer_available_buffer_space_ratios \
             healthy_nodes_count registered_nodes_count retry"
        )
    );
    assert_eq!(
        (names(&all[3]["retry"]), &all[3]["config"]["shared_key"]),
        ("start steps next_time".into(), &json!("xxxxxx"))
    );
    assert_eq!(
        [&plugins("?tag=x")[0]["type"], &plugins("?type=grep&with_config=no")[0]["config"]],
        [&json!("forward"), &Json::Null]
    );
    assert!(
        get(web, "/api/plugins")
            .1
            .starts_with("plugin_id:in\tplugin_category:input\ttype:tail\toutput_plugin:false\tretry_count:\t")
    );
    assert!(get(web, "/api/config.json").1.contains(&format!("\"pid\":{}", agent.pid())));
    assert_eq!(get(web, "/other").0, 404);
    agent.wait_for_log(r#"own: {"plugin_id":"out","plugin_category":"output""#);
}

/// It has read three lines from a log, and one event from a sender.
fn instrumented(web: u16, sink: &Sink) -> Agent {
    let relay = free_port();
    let monitors = ["monitor", "output_monitor", "tail_monitor"].map(|kind| {
        format!("<source>\n@type prometheus_{kind}\ninterval 5\n<labels>\nsite x${{worker_id}}\n</labels>\n</source>\n")
    });
    let mut agent = Agent::new(&format!(
        "{}{}<source>\n@type prometheus\nbind 127.0.0.1\nport {web}\n</source>
         <source>\n@type forward\nbind 127.0.0.1\nport {relay}\ntag relayed\n</source>
         <match relayed>\n@type null\n</match>
         <filter app>\n@type prometheus\n<labels>\ntag ${{tag_parts[0]}}\n</labels>
           <metric>\nname requests_total\ntype counter\ndesc Requests.\ninitialized true
             <labels>\npath $.r.path\n</labels>\n<initlabels>\npath /none\ntag app\n</initlabels>\n</metric>
           <metric>\nname took_seconds\ntype histogram\ndesc Time.\nkey took\nbuckets 0.5, 1\n</metric>
         </filter>\n{}",
        tail("format json"),
        monitors.concat(),
        forward("app", sink.port, "")
    ));
    agent.write("in.log", r#"{"r":{"path":"/a\"\n"},"took":0.5}|{"took":"3"}|{"took":"-"}|"#.replace('|', "\n"));
    agent.start();
    wait_until("all is safe", || agent.report("in")["files"][0]["lag_bytes"] == 0);
    send_acked(relay, "relayed");
    agent
}

#[test]
fn metrics_have_the_gems_names_and_outlive_a_reload() {
    let (web, sink) = (free_port(), Sink::start());
    let mut agent = instrumented(web, &sink);
    assert!(agent.reload());
    let page = get(web, "/metrics").1;
    for line in [
        r#"requests_total{tag="app",path="/a\"\n"} 1.0"#,
        r#"requests_total{tag="app",path=""} 2.0"#,
        r#"requests_total{tag="app",path="/none"} 0.0"#,
        r#"took_seconds_bucket{tag="app",le="0.5"} 1.0"#,
        r#"took_seconds_bucket{tag="app",le="1"} 1.0"#,
        r#"took_seconds_bucket{tag="app",le="+Inf"} 2.0"#,
        r#"took_seconds_sum{tag="app"} 3.5"#,
        r#"fluentd_status_retry_count{site="x0",plugin_id="out",type="forward",plugin_category="output"} 0.0"#,
        r#"fluentd_output_status_emit_records{site="x0",plugin_id="out",type="forward"} 3.0"#,
        r#"fluentd_tail_file_position{site="x0",plugin_id="in",type="tail",path="in.log"} 61.0"#,
        r#"tailfwd_events_total{plugin_id="out",plugin_category="output",type="forward",step="delivered"} 3.0"#,
    ] {
        assert_eq!(page.lines().filter(|own| *own == line).count(), 1, "{line} in {page}");
    }
    assert_eq!(get(web, "/health").0, 200);
}

#[track_caller]
fn metric(web: u16, series: &str) -> f64 {
    let page = get(web, "/metrics").1;
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("{series} in {page}")).parse().unwrap()
}

fn unix_time() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[test]
fn the_metrics_of_the_process_agree_with_the_kernel() {
    let web = free_port();
    let sink = Sink::start();
    let before = unix_time();
    let agent = instrumented(web, &sink);
    // The kernel gives the time of its boot in whole seconds.
    assert!((before - 2.0..unix_time() + 2.0).contains(&metric(web, "process_start_time_seconds")));
    let resident_kib = metric(web, "process_resident_memory_bytes") / 1024.0;
    assert!((agent.resident_kib() as f64..1e6).contains(&resident_kib), "{resident_kib}");
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", agent.pid())).unwrap();
    let limit = limits.split("Max open files").nth(1).unwrap().split_whitespace().next().unwrap();
    assert_eq!(metric(web, "process_max_fds").to_string(), limit);
    let open = || std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count() as f64;
    wait_until("only the scrape's connection differs", || open() + 1.0 == metric(web, "process_open_fds"));
    let cpu = metric(web, "process_cpu_seconds_total");
    wait_until("the scrapes have cost CPU time", || metric(web, "process_cpu_seconds_total") > cpu);
    assert_eq!(metric(web, r#"tailfwd_dead_letter_events{reason="out_of_retries"}"#), 0.0);
}

#[test]
fn a_failed_reload_is_reported_until_one_succeeds() {
    let web = free_port();
    let config = |more: &str| format!("<source>\n@type prometheus\nbind 127.0.0.1\nport {web}\n</source>\n{more}");
    let state = || {
        let page = get(web, "/metrics").1;
        let info = page.lines().find(|line| line.starts_with("tailfwd_config_info{")).unwrap().to_owned();
        let figures = ["last_reload_successful", "reload_failures_total"];
        (info, figures.map(|name| metric(web, &format!("tailfwd_config_{name}"))))
    };
    let mut agent = Agent::new(&config(""));
    let before = unix_time().floor();
    agent.start();
    let (first, figures) = state();
    assert_eq!(figures, [1.0, 0.0]);
    assert!((before..unix_time()).contains(&metric(web, "tailfwd_config_loaded_timestamp_seconds")));

    agent.configure(&config("<match a>\n@type nonesuch\n</match>"));
    assert!(!agent.reload());
    assert_eq!(state(), (first.clone(), [0.0, 1.0]));
    let (is_fine, text) = agent.command(&["status"]);
    let problem = text.lines().find(|line| line.starts_with("! a reload failed"));
    assert!(!is_fine && problem.is_some_and(|line| line.contains("nonesuch")), "{text}");

    agent.configure(&config("<match a>\n@type null\n</match>"));
    assert!(agent.reload());
    let (second, figures) = state();
    assert!(second != first && figures == [1.0, 1.0], "{second} {figures:?}");
    assert!(agent.command(&["status"]).0);
}

#[test]
fn the_hash_of_a_configuration_ignores_the_host_the_layout_and_secrets() {
    let hash = |name: &str, config: &str| {
        let mut agent = Agent::new("");
        agent.config_name = name.into();
        agent.configure(config);
        agent.start();
        let status: Json = serde_json::from_str(&agent.command(&["status", "--json"]).1).unwrap();
        status["configuration"]["hash"].as_str().unwrap().to_owned()
    };
    // The process id stands for a value that differs between hosts.
    let config =
        forward("a", free_port(), "<security>\nself_hostname \"h#{Process.pid}\"\nshared_key one\n</security>");
    let first = hash("a.conf", &config);
    assert_eq!(hash("b.conf", &format!("# A comment.\n\n{}", config.replace("key one", "key   two"))), first);
    assert_ne!(hash("a.conf", &config.replace("retry_wait 0.1", "retry_wait 0.2")), first);
    let yaml = "config:\n- match:\n    $tag: !fluent/s \"a#{Process.pid}\"\n    $type: null\n    $id: !fluent/s \"b#{Process.pid}\"\n";
    assert_eq!(hash("a.yaml", yaml), hash("a.yaml", yaml));
}

const PACKAGED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus");

struct Server(Child);

impl Server {
    /// A Prometheus on `port` that has the alert rules, and scrapes the agent's port `web`.
    fn prometheus(port: u16, agent: &Agent, web: u16) -> Self {
        let job =
            format!("{{job_name: t, scrape_interval: 200ms, static_configs: [{{targets: ['127.0.0.1:{web}']}}]}}");
        agent.write("prometheus.yml", format!("rule_files: [{PACKAGED}/alerts.yml]\nscrape_configs: [{job}]"));
        let mut prometheus = Command::new("prometheus");
        prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
        Self(prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(agent.dir()).spawn().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn a_real_prometheus_scrapes_it_and_promtool_accepts_the_metrics_and_the_alerts() {
    let ([web, port], sink) = ([free_port(), free_port()], Sink::start());
    let agent = instrumented(web, &sink);
    let page = get(web, "/metrics").1;
    let mut lint = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    lint.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    // The gem's own names break a rule of style, and dashboards depend on them.
    let complaints = String::from_utf8(lint.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        complaints.lines().all(|line| line.starts_with("fluentd_") && line.contains("\"_count\" suffix")),
        "{complaints}"
    );
    assert!(
        Command::new("promtool")
            .args(["test", "rules", "alerts_test.yml"])
            .current_dir(PACKAGED)
            .status()
            .unwrap()
            .success()
    );
    let alerts = std::fs::read_to_string(format!("{PACKAGED}/alerts.yml")).unwrap();
    let mut used = alerts.split(|c: char| c != '_' && !c.is_alphabetic()).filter(|word| word.starts_with("tailfwd_"));
    // This agent has no Ruby plugins. A unit test of the page looks for their metrics.
    assert_eq!(
        used.find(|name| !name.starts_with("tailfwd_ruby_") && !page.contains(&format!("# TYPE {name} "))),
        None
    );

    let _server = Server::prometheus(port, &agent, web);
    wait_until("it has scraped", || get(port, "/api/v1/query?query=sum(requests_total)").1.contains(",\"3\"]"));
}

/// The `data` of an answer of Prometheus's API, or null while it is starting.
#[track_caller]
fn ask_prometheus(port: u16, path: &str, parameters: &[(&str, &str)]) -> Json {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    match get(port, &format!("/api/v1/{path}?{query}")) {
        (0 | 503, _) => Json::Null,
        (200, body) => serde_json::from_str::<Json>(&body).unwrap()["data"].take(),
        (status, body) => panic!("{status} for {parameters:?}: {body}"),
    }
}

/// The values of `expr`, at any depth, since a collapsed row has its panels inside it.
fn expressions(json: &Json) -> Vec<&str> {
    match json {
        Json::Array(items) => items.iter().flat_map(expressions).collect(),
        Json::Object(fields) => {
            json["expr"].as_str().into_iter().chain(fields.values().flat_map(expressions)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
#[ignore = "needs prometheus"]
fn each_query_of_the_dashboard_returns_data_from_a_real_prometheus() {
    let web = free_port();
    let port = free_port();
    let sink = Sink::start();
    let agent = instrumented(web, &sink);
    let _server = Server::prometheus(port, &agent, web);
    let dashboard: Json =
        serde_json::from_slice(&std::fs::read(format!("{PACKAGED}/dashboard.json")).unwrap()).unwrap();

    // Each variable gets the values that its own query returns, as with "All" in Grafana.
    let mut variables = vec![("$__rate_interval".to_owned(), "1m".to_owned()), ("$__range".into(), "1h".into())];
    let expand = |query: &str, variables: &[(String, String)]| {
        let expanded = variables.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value));
        assert!(!expanded.contains('$'), "an unknown variable in {expanded}");
        expanded
    };
    for variable in dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] != "datasource") {
        let query = expand(variable["query"].as_str().unwrap(), &variables);
        let arguments = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')')).unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let values = || ask_prometheus(port, &format!("label/{label}/values"), &[("match[]", selector)]);
        wait_until(&format!("{query} has a value"), || values()[0].is_string());
        let values: Vec<String> = serde_json::from_value(values()).unwrap();
        variables.push((format!("${}", variable["name"].as_str().unwrap()), values.join("|")));
    }
    assert_eq!(variables[2..], [("$job".into(), "t".into()), ("$instance".into(), format!("127.0.0.1:{web}"))]);

    for panel in dashboard["panels"].as_array().unwrap() {
        let queries = expressions(panel);
        assert!(panel["type"] == "row" || !queries.is_empty(), "{panel}");
        for query in queries {
            assert!(query.contains(r#"job=~"$job", instance=~"$instance""#), "{query} ignores the variables");
            let query = expand(query, &variables);
            wait_until(&format!("{query} has data"), || {
                let data = ask_prometheus(port, "query", &[("query", &query)]);
                data["result"][0]["value"][1].as_str().is_some_and(|value| value.parse::<f64>().unwrap().is_finite())
            });
        }
    }
}
