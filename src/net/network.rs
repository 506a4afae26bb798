//! Parses IP addresses and networks as a configuration writes them.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

/// Accepts the same forms as Ruby's `IPAddr`: an address alone, with a prefix length, or with a mask.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let (address, mask) = text.split_once('/').map_or((text, None), |(address, mask)| (address, Some(mask)));
    let address: IpAddr = address.trim_start_matches('[').trim_end_matches(']').parse().ok()?;
    let network = match mask.map(|mask| (mask.parse(), mask.parse())) {
        None => address.into(),
        Some((Ok(length), _)) => IpNet::new(address, length).ok()?,
        Some((_, mask)) => IpNet::with_netmask(address, mask.ok()?).ok()?,
    };
    // A peer's address is IPv4 even on an IPv6 socket.
    let mapped_length = network.prefix_len().checked_sub(128 - Ipv4Addr::BITS as u8);
    match (address.to_canonical(), mapped_length) {
        (mapped @ IpAddr::V4(_), Some(length)) => IpNet::new(mapped, length).ok(),
        _ => Some(network),
    }
}

/// Removes the brackets that an IPv6 address has in a URL.
pub fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_has_rubys_forms() {
        for (text, network) in [
            ("10.1.2.3", Some("10.1.2.3/32")),
            ("10.1.2.3/8", Some("10.0.0.0/8")),
            ("10.1.0.0/255.255.0.0", Some("10.1.0.0/16")),
            ("[fd00::]/8", Some("fd00::/8")),
            ("::ffff:10.0.0.0/104", Some("10.0.0.0/8")),
            ("10.0.0.0/33", None),
            ("10.0.0.0/", None),
            ("web1", None),
        ] {
            assert_eq!(parse_network(text).map(|network| network.trunc().to_string()).as_deref(), network, "{text}");
        }
    }
}
