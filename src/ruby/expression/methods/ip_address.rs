//! `IPAddr`: an address or a network.

use std::cmp::Ordering;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{Call, Table, functions, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::{IntoObject, Object};

pub(super) const FUNCTIONS: Table = functions(&[row("IPAddr.new", 1..=2, |call| {
    let is_v4 = match call.optional(1) {
        None | Some(Object::Int(0)) => None,
        Some(family) => Some(family_is_v4(family)?),
    };
    let address = match (call.argument(0), is_v4) {
        (Object::Str(text), _) => IpAddress::parse(text.text().bytes)?,
        (number, Some(is_v4)) => IpAddress::of_number(number, is_v4)?,
        (_, None) => return Err(Class::AddressFamilyError.with("address family must be specified")),
    };
    if is_v4.is_some_and(|is_v4| is_v4 != address.is_v4()) {
        return Err(Class::AddressFamilyError.with("address family mismatch"));
    }
    call.give(address)
})
.giving(Class::IpAddr)]);

pub(super) const METHODS: Table = methods(
    &[Class::IpAddr],
    &[
        row("to_i", 0..=0, |call| call.machine.integer(&this(call)?.bits().into())),
        row("to_string", 0..=0, |call| call.machine.string(this(call)?.to_full_string())),
        row("prefix", 0..=0, |call| Ok(i64::from(this(call)?.network.prefix_len()).into())),
        row("include?", 1..=1, |call| call.machine.covers(call.this, call.argument(0)).map(Object::Bool)),
        row("mask", 1..=1, |call| {
            let mask = call.machine.to_s(call.argument(0))?;
            this(call)?.masked(&String::from_utf8_lossy(mask.bytes)).and_then(|network| call.give(network))
        })
        .giving(Class::IpAddr),
        row("native", 0..=0, native).giving(Class::IpAddr),
        row("ipv4?", 0..=0, |call| Ok(this(call)?.is_v4().into())),
        row("ipv6?", 0..=0, |call| Ok((!this(call)?.is_v4()).into())),
        row("ipv4_mapped?", 0..=0, |call| is(call, |_| false, |address| address.to_ipv4_mapped().is_some())),
        row("private?", 0..=0, |call| is(call, Ipv4Addr::is_private, Ipv6Addr::is_unique_local)),
        row("loopback?", 0..=0, |call| is(call, Ipv4Addr::is_loopback, Ipv6Addr::is_loopback)),
        row("link_local?", 0..=0, |call| is(call, Ipv4Addr::is_link_local, Ipv6Addr::is_unicast_link_local)),
        gap("& | << >> succ reverse"),
    ],
);

/// The bits beyond the prefix are zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct IpAddress<'a> {
    network: IpNet,
    /// Empty, or such as `%eth0`.
    zone: &'a str,
}

impl<T: Into<IpNet>> From<T> for IpAddress<'_> {
    fn from(network: T) -> Self {
        Self { network: network.into(), zone: "" }
    }
}

impl<'a> IntoObject<'a> for IpAddress<'a> {
    fn into_object(self, machine: &Machine<'a>) -> Object<'a> {
        Object::IpAddr(machine.arena.alloc(self))
    }
}

impl<'a> IpAddress<'a> {
    fn parse(text: &'a [u8]) -> Outcome<Self> {
        let invalid = || {
            Class::InvalidAddressError
                .with(format_args!("invalid address: {}", text[..text.len().min(100)].escape_ascii()))
        };
        let text = str::from_utf8(text).ok().filter(|text| text.len() <= 200).ok_or_else(invalid)?;
        let (address, mask) = text.split_once('/').map_or((text, None), |(address, mask)| (address, Some(mask)));
        let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let bare = bare.unwrap_or(address);
        let (as_v6, zone) = bare.split_at(bare.find('%').unwrap_or(bare.len()));
        // Only IPv6 has brackets and a zone.
        let address: IpAddr = address.parse().or_else(|_| as_v6.parse().map(IpAddr::V6)).map_err(|_| invalid())?;
        let address = Self { zone, ..address.into() };
        mask.map_or(Ok(address), |mask| address.masked(mask))
    }

    fn of_number(number: Object<'_>, is_v4: bool) -> Outcome<Self> {
        let bits = match number {
            Object::BigInt(number) => u128::try_from(number.value()).ok(),
            Object::Int(number) => u128::try_from(number).ok(),
            // Ruby calls `to_i`, so a missing field counts as 0.0.0.0.
            Object::Nil => Some(0),
            Object::Time(time) => u128::try_from(time.get().time.seconds()).ok(),
            _ => number.int().ok().and_then(|number| number.try_into().ok()),
        };
        let address = bits.and_then(|bits| match is_v4 {
            true => u32::try_from(bits).ok().map(|bits| IpAddr::V4(bits.into())),
            false => Some(IpAddr::V6(bits.into())),
        });
        address.map(Self::from).ok_or_else(|| Class::InvalidAddressError.with("invalid address"))
    }

    /// The address that the other operand of `own` stands for.
    pub fn like(own: Self, other: Object<'a>) -> Outcome<Self> {
        match other {
            Object::IpAddr(&address) => Ok(address),
            Object::Str(text) => Self::parse(text.text().bytes),
            _ => Self::of_number(other, own.is_v4()),
        }
    }

    /// `mask` is a prefix length or a netmask.
    fn masked(self, mask: &str) -> Outcome<Self> {
        let address = self.network.addr();
        let network = if mask.bytes().all(|byte| byte.is_ascii_digit()) && !mask.is_empty() {
            mask.parse()
                .ok()
                .filter(|_| mask == "0" || !mask.starts_with('0'))
                .and_then(|length| IpNet::new(address, length).ok())
        } else {
            let netmask = IpAddress::parse(mask.as_bytes().split(|&byte| byte == b'/').next().unwrap_or_default())?;
            IpNet::with_netmask(address, netmask.network.addr()).ok().filter(|_| netmask.is_v4() == self.is_v4())
        };
        network
            .map(|network| Self { network: network.trunc(), ..self })
            .ok_or_else(|| Class::InvalidPrefixError.with("invalid length"))
    }

    pub fn without_zone(self) -> Option<IpNet> {
        self.zone.is_empty().then_some(self.network)
    }

    fn to_full_string(self) -> String {
        in_full(self.network.addr()) + self.zone
    }

    fn is_v4(self) -> bool {
        self.network.addr().is_ipv4()
    }

    pub fn bits(self) -> u128 {
        match self.network.addr() {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        }
    }

    pub fn order(self, other: Self) -> Option<Ordering> {
        (self.is_v4() == other.is_v4()).then(|| self.bits().cmp(&other.bits()))
    }

    pub fn includes(self, other: Self) -> bool {
        self.network.contains(&other.network)
    }
}

/// `to_s`
impl fmt::Display for IpAddress<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.network.addr() {
            IpAddr::V6(address) if self.bits() >> 16 != 0 && self.bits() >> 32 == 0 => {
                write!(formatter, "::{}", Ipv4Addr::from_bits(address.to_bits() as u32))
            }
            address => write!(formatter, "{address}{}", self.zone),
        }
    }
}

/// `inspect`
impl fmt::Debug for IpAddress<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = if self.is_v4() { 4 } else { 6 };
        write!(formatter, "#<IPAddr: IPv{version}:{}/{}>", self.to_full_string(), in_full(self.network.netmask()))
    }
}

fn in_full(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:04x}")).join(":"),
    }
}

fn family_is_v4(family: Object<'_>) -> Outcome<bool> {
    match family.int().ok().and_then(|family| family.try_into().ok()) {
        Some(libc::AF_INET) => Ok(true),
        Some(libc::AF_INET6) => Ok(false),
        _ => Err(Class::AddressFamilyError.with("unsupported address family")),
    }
}

fn this<'a>(call: &Call<'a>) -> Outcome<IpAddress<'a>> {
    if let Object::IpAddr(&address) = call.this { Ok(address) } else { Err(call.this.is_not(Class::IpAddr)) }
}

fn is<'a>(call: &Call<'a>, of_v4: fn(&Ipv4Addr) -> bool, of_v6: fn(&Ipv6Addr) -> bool) -> Outcome<Object<'a>> {
    Ok(Object::Bool(match this(call)?.network.addr() {
        IpAddr::V4(address) => of_v4(&address),
        IpAddr::V6(address) => of_v6(&address),
    }))
}

/// The IPv4 address that an IPv6 address is mapped from or compatible with.
fn native<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let address = this(call)?;
    call.give(match address.network.addr() {
        IpAddr::V6(outer)
            if address.bits() > 1
                && let Some(inner) = outer.to_ipv4() =>
        {
            IpAddr::V4(inner).into()
        }
        _ => address,
    })
}
