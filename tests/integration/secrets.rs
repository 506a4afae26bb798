//! No secret reaches a command's output, the log or an endpoint.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use crate::support::{Agent, files_in, free_port, get, tail, wait_until};

/// Each `<<name>>` is a secret, which is written out or taken from the environment.
const CONFIG: &str = r#"
<system>
  log_level trace
  rpc_endpoint 127.0.0.1:{RPC}
  enable_get_dump true
</system>
<source>
  @type monitor_agent
  bind 127.0.0.1
  port {MONITOR}
</source>
<source>
  @type prometheus
  bind 127.0.0.1
  port {METRICS}
</source>
<source>
  @type forward
  bind 127.0.0.1
  port {FORWARD}
  <transport tls>
    insecure true
    private_key_passphrase "<<a>>"
    ca_private_key_passphrase "<<b>>"
  </transport>
  <security>
    self_hostname server
    shared_key "<<c>>"
    <user>
      username u
      password "<<d>>"
    </user>
    <client>
      host 127.0.0.1
      shared_key "<<e>>"
    </client>
  </security>
</source>
<source>
  @type exec
  command "false --password <<f>>"
  run_interval 60
  tag exec
  format json
</source>
<source>
  @type tail
  path none.log
  tag psv
  <parse>
    @type psv_schema
    schema_path "http://u:<<g>>@127.0.0.1:{ECHO}/s.json?key=<<h>>"
    access_key_id "<<i>>"
    secret_access_key "<<j>>"
    session_token "<<k>>"
  </parse>
</source>
<filter app>
  @type tell
  hook "<<l>>"
</filter>
<match td>
  @type tdlog
  apikey YOUR_API_KEY
</match>
<match app>
  @type copy
  <store>
    @type forward
    @id forward
    flush_interval 0.05
    transport tcp
    tls_client_private_key_passphrase "<<m>>"
    <security>
      self_hostname client
      shared_key "<<n>>"
    </security>
    <server>
      host 127.0.0.1
      port {CLOSED}
      shared_key "<<o>>"
      password "<<p>>"
    </server>
  </store>
  <store>
    @type http
    @id http
    flush_interval 0.05
    endpoint "http://u:<<q>>@localhost:{ECHO}/hooks/<<r>>0123456789?token=<<s>>"
    proxy "http://u:<<t>>@127.0.0.1:{ECHO}"
    headers {"X-Org":"<<u>>"}
    headers_from_placeholders {"Cookie":"<<v>>"}
    tls_private_key_passphrase "<<w>>"
    <auth>
      method basic
      username u
      password "<<x>>"
      aws_role_arn "<<xr>>"
    </auth>
  </store>
  <store>
    @type elasticsearch
    @id elasticsearch
    flush_interval 0.05
    host "http://u:<<y>>@127.0.0.1:{ECHO}"
    hosts "u:<<z>>@127.0.0.1:{ECHO}"
    cloud_auth "u:<<aa>>"
    user u
    password "<<ab>>"
    api_key "<<ac>>"
    custom_headers {"X-Token":"Bearer <<ad>>"}
    client_key_pass "<<ae>>"
  </store>
  <store>
    @type opensearch
    @id opensearch
    flush_interval 0.05
    <endpoint>
      url http://127.0.0.1:{ECHO}
      region eu-west-1
      access_key_id "<<ea>>"
      secret_access_key "<<eb>>"
      assume_role_arn "<<ec>>"
    </endpoint>
  </store>
  <store>
    @type opentelemetry
    @id opentelemetry
    <http>
      endpoint "http://u:<<oa>>@127.0.0.1:{ECHO}/?key=<<ob>>"
      headers {"X-Token":"<<oc>>"}
    </http>
    <buffer tag>
      flush_interval 0.05
    </buffer>
  </store>
  <store>
    @type loki
    @id loki
    flush_interval 0.05
    url http://127.0.0.1:{ECHO}
    username u
    password "<<la>>"
    custom_headers {"X-Token":"<<lb>>"}
  </store>
  <store>
    @type splunk_hec
    @id splunk_hec
    flush_interval 0.05
    full_url http://127.0.0.1:{ECHO}
    hec_token "<<sa>>"
  </store>
  <store>
    @type s3
    @id s3
    flush_interval 0.05
    s3_endpoint http://127.0.0.1:{ECHO}
    s3_bucket logs
    force_path_style true
    check_bucket false
    check_apikey_on_start false
    aws_key_id "<<af>>"
    aws_sec_key "<<ag>>"
    use_server_side_encryption aws:kms
    ssekms_key_id "<<ah>>"
    proxy_uri "http://u:<<ai>>@127.0.0.1:{ECHO}"
    buffer_type memory
  </store>
  {KAFKA}
</match>
<match unused>
  @type s3
  s3_endpoint http://127.0.0.1:{CLOSED}
  s3_bucket logs
  check_bucket false
  check_apikey_on_start false
  sse_customer_algorithm AES256
  sse_customer_key "<<aj>>012345678901234567"
  buffer_type memory
  <web_identity_credentials>
    role_arn "<<ak>>"
    role_session_name s
    web_identity_token_file none
    sts_endpoint_url http://127.0.0.1:{CLOSED}
  </web_identity_credentials>
</match>
<match unused_role>
  @type s3
  s3_endpoint http://127.0.0.1:{CLOSED}
  s3_bucket logs
  aws_key_id "<<ra>>"
  aws_sec_key "<<rb>>"
  buffer_type memory
  <assume_role_credentials>
    role_arn "<<rc>>"
    role_session_name s
    external_id "<<rd>>"
    sts_http_proxy "http://u:<<re>>@127.0.0.1:{CLOSED}"
    sts_endpoint_url http://127.0.0.1:{CLOSED}
  </assume_role_credentials>
</match>
"#;

const KAFKA: &str = r#"<store>
    @type kafka2
    brokers 127.0.0.1:{CLOSED}
    default_topic logs
    get_kafka_client_log true
    username u
    password "<<al>>"
    sasl_over_ssl false
    ssl_client_cert_key_password "<<am>>"
    rdkafka_options {"sasl.password":"<<an>>"}
    headers {"token":"<<ao>>"}
    <buffer>
      flush_interval 0.05
      flush_at_shutdown false
    </buffer>
  </store>"#;

const PLANTED: &str = "Planted_value";

fn plant(agent: &mut Agent, config: &str, from_environment: bool) -> String {
    let mut parts = config.split("<<");
    let mut planted = parts.next().unwrap().to_owned();
    for (name, rest) in parts.map(|part| part.split_once(">>").unwrap()) {
        let (variable, secret) = (format!("V{name}"), format!("{PLANTED}{name:_<1}"));
        planted += &if from_environment { format!("#{{ENV['{variable}']}}") } else { secret.clone() };
        planted += rest;
        agent.env.push((variable, secret));
    }
    agent.configure(&planted);
    planted
}

#[track_caller]
fn assert_secretless(place: &str, text: &str) {
    let leak = text.lines().find(|line| line.to_lowercase().replace('_', "").contains("plantedvalue"));
    assert_eq!(leak, None, "in {place}");
}

/// Refuses each request, and quotes its head, as some servers do.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 8192];
            let length = client.read(&mut request).unwrap_or(0);
            let text = String::from_utf8_lossy(&request[..length]);
            let quoted = Vec::from_iter(text.lines().filter(|line| line.contains(PLANTED))).join(" ");
            let _ = write!(client, "HTTP/1.1 400 Bad\r\nContent-Length: {}\r\n\r\n{quoted}", quoted.len());
        }
    });
    port
}

#[test]
fn the_configuration_here_has_every_secret_parameter() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut checked = 0;
    for file in files_in(&source).iter().filter(|file| !file.starts_with("config/") && !file.starts_with("net/tls/")) {
        let text = std::fs::read_to_string(source.join(file)).unwrap_or_default();
        let fields = text.lines().filter_map(|line| line.split_once(": ")).filter(|(_, kind)| kind.ends_with(">,"));
        for (name, _) in fields.filter(|(_, kind)| kind.trim_start_matches("Option<").starts_with("Secret<")) {
            let name = format!(" {} ", name.rsplit(' ').next().unwrap());
            assert!(CONFIG.contains(&name) || KAFKA.contains(&name), "{name} of {file}");
            checked += 1;
        }
    }
    assert!(checked > 30, "{checked}");
}

#[test]
fn a_running_agent_shows_no_secret() {
    for from_environment in [false, true] {
        let [rpc, monitor, metrics, forward, closed] = [(); 5].map(|()| free_port());
        let mut config =
            tail("format none") + &CONFIG.replace("{KAFKA}", if cfg!(feature = "kafka") { KAFKA } else { "" });
        let names = ["{RPC}", "{MONITOR}", "{METRICS}", "{FORWARD}", "{CLOSED}", "{ECHO}"];
        for (name, port) in names.into_iter().zip([rpc, monitor, metrics, forward, closed, echo_server()]) {
            config = config.replace(name, &port.to_string());
        }
        let mut agent = Agent::new("");
        plant(&mut agent, &config, from_environment);
        agent.write("in.log", "a line\n");
        agent.write(
            "plugin/filter_tell.lua",
            "params = { hook = { secret = true } }\nfunction filter(_, _, r) log.warn('to ' .. params.hook) return r end",
        );
        agent.start();
        for id in ["forward", "http", "elasticsearch", "s3"] {
            wait_until(&format!("{id} has failed"), || agent.report(id)["warnings"][0].is_object());
        }
        let plugins = get(monitor, "/api/plugins.json").1;
        assert_eq!(plugins.contains("false --password #{ENV['Vf']}"), from_environment, "{plugins}");
        for (port, route) in [
            (monitor, "/api/plugins.json"),
            (monitor, "/api/plugins"),
            (monitor, "/api/config.json"),
            (monitor, "/api/health"),
            (metrics, "/metrics"),
            (metrics, "/health"),
            (rpc, "/api/config.getDump"),
            (rpc, "/api/config.dump"),
        ] {
            let (status, body) = get(port, route);
            assert!(matches!(status, 200 | 503), "{route}: {status}");
            assert_secretless(route, &body);
        }
        for command in ["status", "status --json", "check", "check --json", "--dry-run", "try in.log"] {
            let (has_succeeded, printed) = agent.command(&Vec::from_iter(command.split(' ')));
            // The outputs are failing, and `status` says so.
            assert_eq!(has_succeeded, !command.starts_with("status"), "{command}: {printed}");
            assert!(has_succeeded || printed.contains("Connection refused"), "{command}: {printed}");
            assert_secretless(command, &printed);
        }
        agent.kill();
        assert!(agent.log().contains("to ******") || agent.log().contains("to #{ENV['Vl']}"), "{}", agent.log());
        assert_secretless("the log", &agent.log());
        for command in ["buffer ls", "buffer ls --json", "buffer cat", "buffer replay"] {
            assert_secretless(command, &agent.command(&Vec::from_iter(command.split(' '))).1);
        }
    }
}

#[test]
fn an_error_shows_no_secret() {
    for line in [
        r#"endpoint "https://u:<<a>>@example.com/<<b>>?k=<<c>>" oops"#,
        r#"endpoint "htp://u:<<a>>@example.com/services/<<b>>""#,
        r#"endpoint "http://example.com/<<a>>/${tag}""#,
        r#"headers {"Authorization": "Bearer <<a>>", }"#,
        r#"headers "X-Api-Key <<a>>""#,
        r#"anything {"key": "<<a>>""#,
        r#"pasword "<<a>>"#,
        r#""https://u:<<a>>@example.com""#,
        r#"open_timeout "token=<<a>>""#,
        "password:<<a>>",
        r#""<<a>>""#,
        "<auth> password <<a>>",
    ] {
        for from_environment in [false, true] {
            let mut agent = Agent::new("");
            let config = format!("<match a>\n@type http\nendpoint http://127.0.0.1:1\n{line}\n</match>");
            plant(&mut agent, &config, from_environment);
            for command in ["check", "check --json", "--once", "buffer ls", "try"] {
                let printed = agent.command(&Vec::from_iter(command.split(' '))).1;
                assert_secretless(&format!("{command} on {line}"), &printed);
            }
            assert!(agent.command(&["check"]).1.contains(":4"), "{line}");
        }
    }
}

#[test]
fn an_error_does_not_quote_what_came_from_outside() {
    for (name, config) in [
        ("a.conf", "<source>\n@type forward\nport \"#{ENV['V']}\"\n</source>"),
        ("a.conf", "<source>\n@type \"#{File.read('file').strip}\"\n</source>"),
        (
            "a.conf",
            "<source>\n@type forward\n<transport tls>\ncert_path \"/#{`cat file`.strip}\"\nprivate_key_path k\n</transport>\n</source>",
        ),
        ("a.yaml", "config:\n- source:\n    $type: forward\n    port: !fluent/s \"x#{ENV['V']}\""),
    ] {
        let mut agent = Agent::new("");
        agent.config_name = name.into();
        agent.configure(config);
        agent.env.push(("V".into(), PLANTED.into()));
        agent.write("file", format!("{PLANTED}\n"));
        let (has_succeeded, printed) = agent.command(&["--dry-run"]);
        assert!(!has_succeeded && printed.contains("#{"), "{printed}");
        assert_secretless(config, &printed);
    }
}
