//! Signatures for AWS, against mocks of STS, of the metadata service and of the service itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use sha2::{Digest, Sha256};

use crate::support::{Agent, TIMEOUT, tail, wait_until};

/// Answers the next request, and returns its head in lower case and its body.
fn answer(listener: &TcpListener, reply: &str) -> (String, String) {
    let mut accepted = None;
    wait_until("a request comes", || accepted.insert(listener.accept()).is_ok());
    let mut socket = accepted.unwrap().unwrap().0;
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut reader = BufReader::new(&socket);
    let head = Vec::from_iter(reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    let head = head.join("\n").to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0").parse().unwrap();
    let body = std::io::read_to_string(reader.take(length)).unwrap();
    write!(socket, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{reply}", reply.len()).unwrap();
    (head, body)
}

#[test]
fn the_http_output_signs_with_the_keys_of_a_role_that_it_assumes_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let auth = "<auth>\nmethod aws_sigv4\naws_service osis\naws_region eu-west-1\naws_role_arn arn:role/logs\n</auth>";
    let output = format!("<match app>\n@type http\nendpoint {url}/in\nflush_interval 0.05\n{auth}\n</match>");
    let mut agent = Agent::new(&(tail("format none") + &output));
    let variables = [("AWS_ACCESS_KEY_ID", "own"), ("AWS_SECRET_ACCESS_KEY", "secret"), ("AWS_ENDPOINT_URL_STS", &url)];
    agent.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    agent.write("in.log", "");
    agent.start();
    for message in ["first", "second"] {
        agent.append("in.log", format!("{message}\n"));
        if message == "first" {
            let keys =
                "<AccessKeyId>lent</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t0</SessionToken>";
            let (head, form) = answer(&listener, keys);
            assert!(head.contains("credential=own/") && head.contains("/eu-west-1/sts/aws4_request"), "{head}");
            assert!(form.contains("Action=AssumeRole") && form.contains("RoleArn=arn%3Arole%2Flogs"), "{form}");
        }
        let (head, body) = answer(&listener, "");
        let digest = String::from_iter(Sha256::digest(&body).iter().map(|byte| format!("{byte:02x}")));
        assert_eq!(body, format!("{{\"message\":\"{message}\"}}\n"));
        for part in
            ["post /in ", "credential=lent/", "/eu-west-1/osis/aws4_request", "x-amz-security-token: t0", &digest]
        {
            assert!(head.contains(part), "{part}: {head}");
        }
    }
}

#[test]
fn empty_keys_go_down_the_chain_to_a_metadata_service_that_has_no_tokens() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let login = format!("aws_key_id \"\"\naws_sec_key \"\"\ns3_endpoint {url}\ns3_bucket logs");
    let output = format!("<match app>\n@type s3\n{login}\n<buffer []>\nflush_interval 0.05\n</buffer>\n</match>");
    let mut agent = Agent::new(&(tail("format none") + &output));
    // The mock must be the only source, whatever the environment of the test has.
    let inherited = std::env::vars().filter(|(name, _)| name.starts_with("AWS_") || name.starts_with("AMAZON_"));
    agent.env.extend(inherited.map(|(name, _)| (name, String::new())));
    let variables = [
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*url),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ("AWS_ACCESS_KEY_ID", "without-a-secret"),
    ];
    agent.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    agent.write("credentials", "[default]\naws_access_key_id =\naws_secret_access_key =\n");
    agent.write("in.log", "line\n");
    agent.start();
    // As in a container that is too many hops from the service.
    let mut unanswered = None;
    wait_until("a token is asked for", || unanswered.insert(listener.accept()).is_ok());
    for reply in ["role", r#"{"AccessKeyId": "lent", "SecretAccessKey": "s", "Token": "t0"}"#] {
        let (head, _) = answer(&listener, reply);
        assert!(head.starts_with("get /latest/meta-data/iam/") && !head.contains("metadata-token"), "{head}");
    }
    let (head, _) = answer(&listener, "");
    assert!(head.starts_with("head /logs/") && head.contains("credential=lent/"), "{head}");
}
