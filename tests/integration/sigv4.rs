//! The `http` output's signatures for AWS, against a mock of STS and of the service.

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
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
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
