//! What the `tls_*` parameters mean.

use std::path::PathBuf;

use super::params::{Params, Transport};
use crate::config;
use crate::net::tls::{ClientOptions, Connector, Verify};
use crate::plugin::Setup;

/// `None` for plain TCP.
pub fn connector(params: &Params, setup: &Setup<'_>) -> Result<Option<Connector>, config::Error> {
    let section = setup.section();
    // Fluentd accepts the section of its listeners here, and sends as it does without one.
    section.children_named("@transport").for_each(|transport| transport.ignore_all());
    let tls_section = section.children_named("@transport").find(|transport| transport.arg.eq_ignore_ascii_case("tls"));
    if params.transport == Transport::Tcp {
        let in_vain = |what: &str| format!("without `transport tls`, {what} has no effect and nothing is encrypted");
        let tls_param = section.params.iter().find(|param| param.key.starts_with("tls_"));
        let error = tls_param.map(|param| section.error_at(&param.key, in_vain(&format!("`{}`", param.key))));
        if let Some(error) = error.or_else(|| tls_section.map(|transport| transport.error(in_vain("<transport tls>"))))
        {
            if !section.has("transport") {
                return Err(error
                    .with_help("add `transport tls`, or `transport tcp` to send in clear")
                    .unsafe_in_fluentd());
            }
            setup.warn(error);
        }
        return Ok(None);
    }
    if let Some(transport) = tls_section {
        let warning = transport.error("<transport tls> has no effect in an output");
        setup.warn(warning.with_help("an output takes the parameters that are named `tls_*`"));
    }
    if let Some(key) = ["tls_cert_thumbprint", "tls_cert_logical_store_name"].into_iter().find(|key| section.has(key)) {
        return Err(section.error_at(key, format!("`{key}` is only for Windows; use `tls_cert_path`")));
    }
    let verify = match (params.tls_insecure_mode, params.tls_verify_hostname) {
        (true, _) => {
            setup.warn(
                section.error_at("tls_insecure_mode", "any certificate is accepted, so anyone can pose as a server"),
            );
            Verify::Nothing
        }
        (false, true) => Verify::ChainAndName,
        (false, false) => Verify::Chain,
    };
    let trusted = if params.tls_cert_path.is_empty() { &params.tls_ca_cert_path } else { &params.tls_cert_path };
    let options = ClientOptions {
        ca_paths: trusted.iter().map(PathBuf::from).collect(),
        cert_path: params.tls_client_cert_path.as_ref().map(PathBuf::from),
        private_key_path: params.tls_client_private_key_path.as_ref().map(PathBuf::from),
        passphrase: params.tls_client_private_key_passphrase.clone(),
        verify,
        versions: params.tls_version.map_or(ClientOptions::default().versions, |version| version..=version),
        ciphers: params.tls_ciphers.clone(),
    };
    Connector::new(options).map(Some).map_err(|error| section.error_at("transport", error))
}
