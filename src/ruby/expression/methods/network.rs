//! The host's own addresses, and lookups of names and addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Call, Table, functions, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::HOSTNAME;
use crate::ruby::expression::object::Object;

/// A lookup may wait for a server. With this cost, one event makes at most 17.
const LOOKUP_COST: usize = 15 << 20;

pub(super) const FUNCTIONS: Table = functions(&[
    row("Socket.gethostname", 0..=0, |call| call.give(HOSTNAME.as_slice())),
    row("Socket.ip_address_list", 0..=0, own_addresses).varying(),
    row("Resolv.getname", 1..=1, |call| {
        let name = name_of(call)?.ok_or_else(|| not_found(call, "name"))?;
        call.machine.string(name)
    })
    .varying(),
    row("Resolv.getaddress", 1..=1, |call| {
        call.machine.string(addresses_of(call)?.first().ok_or_else(|| not_found(call, "address"))?.to_string())
    })
    .varying(),
    row("Resolv.getaddresses", 1..=1, |call| {
        call.machine.try_array(addresses_of(call)?.iter().map(|address| call.machine.string(address.to_string())))
    })
    .varying(),
]);

pub(super) const METHODS: Table = methods(
    &[Class::Addrinfo],
    &[
        row("ip_address", 0..=0, |call| call.give(this(call)?.text.as_bytes())),
        row("ip?", 0..=0, |_| Ok(true.into())),
        row("ipv4?", 0..=0, |call| is_v4(call, |_| true)),
        row("ipv4_private?", 0..=0, |call| is_v4(call, Ipv4Addr::is_private)),
        row("ipv4_loopback?", 0..=0, |call| is_v4(call, Ipv4Addr::is_loopback)),
        row("ipv4_multicast?", 0..=0, |call| is_v4(call, Ipv4Addr::is_multicast)),
        row("ipv6?", 0..=0, |call| is_v6(call, |_| true)),
        row("ipv6_loopback?", 0..=0, |call| is_v6(call, Ipv6Addr::is_loopback)),
        row("ipv6_linklocal?", 0..=0, |call| is_v6(call, Ipv6Addr::is_unicast_link_local)),
        row("ipv6_multicast?", 0..=0, |call| is_v6(call, Ipv6Addr::is_multicast)),
        gap("to_s to_json"),
    ],
);

pub struct Addrinfo<'a> {
    address: IpAddr,
    /// A link-local address ends in the name of its interface.
    pub text: &'a str,
}

fn this<'a>(call: &Call<'a>) -> Outcome<&'a Addrinfo<'a>> {
    if let Object::Addrinfo(info) = call.this { Ok(info) } else { Err(call.this.is_not(Class::Addrinfo)) }
}

fn is_v4<'a>(call: &Call<'a>, holds: fn(&Ipv4Addr) -> bool) -> Outcome<Object<'a>> {
    Ok(matches!(this(call)?.address, IpAddr::V4(address) if holds(&address)).into())
}

fn is_v6<'a>(call: &Call<'a>, holds: fn(&Ipv6Addr) -> bool) -> Outcome<Object<'a>> {
    Ok(matches!(this(call)?.address, IpAddr::V6(address) if holds(&address)).into())
}

/// The addresses of the interfaces that are up, in the system's order.
fn own_addresses<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.spend(LOOKUP_COST)?;
    let arena = call.machine.arena;
    let interfaces = nix::ifaddrs::getifaddrs().map_err(|error| Class::SystemCallError.with(error))?;
    let up = interfaces.filter(|interface| interface.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP));
    call.machine.array(up.filter_map(|interface| {
        let socket = interface.address?;
        let address = socket
            .as_sockaddr_in()
            .map(|v4| IpAddr::V4(v4.ip()))
            .or(socket.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
        let text = match address {
            IpAddr::V6(v6) if v6.is_unicast_link_local() => format!("{address}%{}", interface.interface_name),
            _ => address.to_string(),
        };
        Some(Object::Addrinfo(arena.alloc(Addrinfo { address, text: arena.alloc_str(&text) })))
    }))
}

fn not_found(call: &Call<'_>, wanted: &str) -> Fault {
    let given = call.argument(0).bytes().unwrap_or_default();
    Class::ResolvError.with(format_args!("no {wanted} for {}", given[..given.len().min(255)].escape_ascii()))
}

fn name_of(call: &Call<'_>) -> Outcome<Option<String>> {
    let address = call.argument(0).utf8().ok().and_then(|text| text.parse().ok());
    let address = address.ok_or_else(|| Class::ResolvError.with("cannot interpret as address"))?;
    call.machine.spend(LOOKUP_COST)?;
    Ok(dns_lookup::lookup_addr(&address).ok())
}

/// IPv4 addresses come first.
fn addresses_of(call: &Call<'_>) -> Outcome<Vec<IpAddr>> {
    let name = call.argument(0).utf8().map_err(|_| Class::ArgumentError.with("cannot interpret as DNS name"))?;
    if let Ok(address) = name.parse() {
        return Ok(vec![address]);
    }
    call.machine.spend(LOOKUP_COST)?;
    let mut addresses: Vec<_> = dns_lookup::lookup_host(name).into_iter().flatten().collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.dedup();
    Ok(addresses)
}
