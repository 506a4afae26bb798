//! The real binary against a Kafka broker that demands SASL or TLS. Only PLAIN works without the feature `kafka-tls`.

use serde_json::json;

use crate::kafka_broker::{Broker, PASSWORD, State, USER};
use crate::support::Agent;

fn credentials(password: &str) -> String {
    format!("username {USER}\npassword {password}")
}

#[track_caller]
fn assert_delivers(broker: &Broker, mut agent: Agent) {
    agent.write("in.log", "{\"n\": 1}\n");
    agent.start();
    assert_eq!(broker.wait_for(1), [json!({"n": 1})]);
    assert_eq!(agent.stop(), Some(0));
    assert!(!agent.log().contains(PASSWORD));
    broker.state().stored.clear();
}

#[track_caller]
fn assert_fails(broker: &Broker, mut agent: Agent, reason: &str) {
    agent.write("in.log", "{\"n\": 1}\n");
    agent.start();
    agent.wait_for_log(reason);
    agent.wait_for_log("failed to flush the buffer");
    assert_eq!(agent.report("out")["events"]["buffered"], 1);
    assert!(broker.state().stored.is_empty() && !agent.log().contains("hush"));
}

#[test]
fn plain_needs_the_right_password() {
    let broker = Broker::start(State { mechanism: Some("PLAIN"), ..State::default() });
    let agent = |password| broker.agent(&format!("{}\nsasl_over_ssl false", credentials(password)), "");
    assert_delivers(&broker, agent(PASSWORD));
    assert_fails(&broker, agent("hush"), "wrong credentials");
}

#[test]
fn empty_values_from_the_environment_mean_none() {
    let broker = Broker::start(State::default());
    let names = "compression_codec max_send_limit_bytes ack_timeout topic zookeeper ssl_client_cert ssl_client_cert_key \
                 ssl_client_cert_chain ssl_client_cert_key_password username password scram_mechanism principal keytab";
    let empty = String::from_iter(names.split(' ').map(|name| format!("{name} \"#{{ENV['NOT_SET'] || nil}}\"\n")));
    for authorities in [r#""""#, r#"["", " "]"#, "[]"] {
        assert_delivers(&broker, broker.agent(&format!("{empty}ssl_ca_cert {authorities}"), ""));
    }
}

#[cfg(feature = "kafka-tls")]
mod tls {
    use std::sync::Arc;

    use rcgen::{CertificateParams, CertifiedKey, DnType, KeyPair};
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use rustls::server::WebPkiClientVerifier;
    use rustls::{RootCertStore, ServerConfig};

    use super::*;

    const UNTRUSTED: &str = "certificate verify failed";

    fn self_signed(name: &str) -> CertifiedKey<KeyPair> {
        let signing_key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key }
    }

    /// The state of a broker that has the certificate `own`, and may demand the certificate `client`.
    fn with_tls(own: &CertifiedKey<KeyPair>, client: Option<&CertifiedKey<KeyPair>>) -> State {
        #[expect(deprecated, reason = "ring is the provider that is built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.cert.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(verifier);
        let config = config.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap();
        State { tls: Some(Arc::new(config)), ..State::default() }
    }

    fn trusting(broker: &Broker, trusted: &CertifiedKey<KeyPair>, more: &str) -> Agent {
        let agent = broker.agent(&format!("ssl_ca_cert [\"\", \"ca.pem\"]\n{more}"), "");
        agent.write("ca.pem", trusted.cert.pem());
        agent
    }

    #[test]
    fn a_broker_needs_a_trusted_certificate() {
        let identity = self_signed("127.0.0.1");
        let broker = Broker::start(with_tls(&identity, None));
        assert_delivers(&broker, trusting(&broker, &identity, "ssl_client_cert \"\"\nssl_client_cert_key \"\""));
        assert_fails(&broker, trusting(&broker, &self_signed("127.0.0.1"), ""), UNTRUSTED);
    }

    #[test]
    fn the_certificate_must_have_the_name_of_the_broker_unless_that_check_is_off() {
        let identity = self_signed("other.example");
        let broker = Broker::start(with_tls(&identity, None));
        assert_delivers(&broker, trusting(&broker, &identity, "ssl_verify_hostname false"));
        assert_fails(&broker, trusting(&broker, &identity, ""), UNTRUSTED);
    }

    #[test]
    fn the_agent_shows_its_certificate() {
        let identity = self_signed("127.0.0.1");
        let client = self_signed("client.example");
        let broker = Broker::start(with_tls(&identity, Some(&client)));
        let agent = trusting(&broker, &identity, "ssl_client_cert client.pem\nssl_client_cert_key client.key");
        agent.write("client.pem", client.cert.pem());
        agent.write("client.key", client.signing_key.serialize_pem());
        assert_delivers(&broker, agent);
        assert_fails(&broker, trusting(&broker, &identity, ""), "cannot reach Kafka");
    }

    #[test]
    fn each_mechanism_needs_the_right_password() {
        let identity = self_signed("127.0.0.1");
        for (mechanism, scram) in [("PLAIN", ""), ("SCRAM-SHA-256", "sha256"), ("SCRAM-SHA-512", "sha512")] {
            let broker = Broker::start(State { mechanism: Some(mechanism), ..with_tls(&identity, None) });
            let login = |password| format!("{}\nscram_mechanism \"{scram}\"", credentials(password));
            assert_delivers(&broker, trusting(&broker, &identity, &login(PASSWORD)));
            assert_fails(&broker, trusting(&broker, &identity, &login("hush")), "wrong credentials");
        }
    }
}
