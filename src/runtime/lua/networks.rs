//! The global `ip_networks`: a set of networks, and the test whether an address is in one of them.
//!
//! A set is a Lua string of sorted, disjoint ranges, so it counts towards the script's memory.

use std::net::IpAddr;
use std::sync::Arc;

use mlua::{BorrowedStr, Lua, LuaString, Table, Value};

use super::budget::Budget;
use super::error::fail;
use crate::net::{parse_network, without_brackets};

/// An address after a byte for its family, which keeps the families apart in the order of keys.
type Key = [u8; 17];

const INSTRUCTIONS_PER_ADDRESS: u64 = 20;

pub fn install(lua: &Lua, budget: &Arc<Budget>) -> mlua::Result<()> {
    let contains = |_: &Lua, (set, text): (Table, Value)| {
        let ranges = set.raw_get::<LuaString>("ranges")?.as_bytes();
        let ranges: &[[Key; 2]] = ranges.as_chunks().0.as_chunks().0;
        let Some(key) = text.as_string().and_then(|text| address(&text.to_str().ok()?)).map(key_of) else {
            return Ok(false);
        };
        Ok(ranges.get(ranges.partition_point(|[_, last]| *last < key)).is_some_and(|[first, _]| *first <= key))
    };
    let methods = lua.create_table_from([("contains", lua.create_function(contains)?)])?;
    let metatable = lua.create_table_from([("__index", methods)])?;
    let budget = budget.clone();
    let create = move |lua: &Lua, list: Value| {
        let mut ranges = Vec::new();
        let mut add = |text: BorrowedStr| {
            budget.spend(lua, INSTRUCTIONS_PER_ADDRESS)?;
            // A list that is read from a file may have empty lines.
            if text.trim().is_empty() {
                return Ok(());
            }
            let Some(network) = parse_network(text.trim()) else {
                return fail(format_args!("`{}` is not a network", &*text));
            };
            ranges.push([network.network(), network.broadcast()].map(key_of));
            Ok(())
        };
        match list {
            // An array from a record or from JSON may be decoded only when it is indexed.
            Value::Table(list) => (1..=list.len()?).try_for_each(|index| add(list.get(index)?))?,
            single => add(lua.unpack(single)?)?,
        }
        let set =
            lua.create_table_from([("ranges", lua.create_string(merged(ranges).as_flattened().as_flattened())?)])?;
        set.set_metatable(Some(metatable.clone()))?;
        Ok(set)
    };
    lua.globals().set("ip_networks", lua.create_function(create)?)
}

/// Ignores the zone in `fe80::1%eth0`, and reads `::ffff:192.0.2.1` as an IPv4 address.
fn address(text: &str) -> Option<IpAddr> {
    let text = without_brackets(text);
    let text = text.split_once('%').filter(|(address, _)| address.contains(':')).map_or(text, |(address, _)| address);
    text.parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn key_of(address: IpAddr) -> Key {
    let mut key = [u8::from(address.is_ipv6()); 17];
    match address {
        IpAddr::V4(address) => key[13..].copy_from_slice(&address.octets()),
        IpAddr::V6(address) => key[1..].copy_from_slice(&address.octets()),
    }
    key
}

fn merged(mut ranges: Vec<[Key; 2]>) -> Vec<[Key; 2]> {
    ranges.sort_unstable();
    ranges.dedup_by(|[first, last], [_, last_before]| {
        let overlaps = first <= last_before;
        if overlaps {
            *last_before = (*last).max(*last_before);
        }
        overlaps
    });
    ranges
}
