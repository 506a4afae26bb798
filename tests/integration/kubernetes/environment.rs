//! A DaemonSet's configuration takes its values from environment variables, many of which are not set.

use crate::support::{Agent, Sink, forward, tail};

#[test]
fn the_url_of_the_api_server_has_brackets_only_around_an_ipv6_address() {
    let url = "#{ENV['URL'] || (name = ENV.fetch('HOST'); name = (IPAddr.new(name).ipv6? ? '[' + name + ']' : name \
               rescue name); 'https://' + name + ':443')}";
    let filter = format!("<filter app>\n@type record_transformer\n<record>\nmessage \"{url}\"\n</record>\n</filter>\n");
    for (host, expected) in [("192.0.2.1", "192.0.2.1"), ("2001:db8::1", "[2001:db8::1]"), ("api.test", "api.test")] {
        let sink = Sink::start();
        let mut agent = Agent::new(&[&*tail("format none"), &filter, &forward("**", sink.port, "")].concat());
        agent.env.push(("HOST".into(), host.into()));
        agent.write("in.log", "line\n");
        agent.start();
        sink.wait_for(1);
        assert_eq!(sink.messages(), [format!("https://{expected}:443")]);
    }
}

#[test]
fn an_optional_parameter_may_come_from_a_variable_that_is_not_set() {
    let mut outputs = vec![
        (
            "opensearch\nhost 127.0.0.1\nscheme https",
            "path ca_file user password client_cert client_key client_key_pass",
        ),
        ("elasticsearch\nhost 127.0.0.1\nscheme https", "path"),
        ("remote_syslog\nhost 127.0.0.1\nprotocol tcp\ntls true", "ca_file verify_mode"),
    ];
    if cfg!(feature = "kafka") {
        let names = "default_topic ack_timeout compression_codec max_send_limit_bytes";
        outputs.extend([("kafka2\nbrokers 127.0.0.1:9", names), ("kafka_buffered\nbrokers 127.0.0.1:9", names)]);
    }
    for (output, names) in outputs {
        let unset = String::from_iter(names.split(' ').map(|name| format!("{name} \"#{{ENV['NOT_SET']}}\"\n")));
        let agent = Agent::new(&format!("{}<match **>\n@type {output}\n{unset}</match>\n", tail("format none")));
        let (is_valid, text) = agent.command(&["check"]);
        assert!(is_valid && text.contains("with 0 warnings"), "{text}");
    }
}
