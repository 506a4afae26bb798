//! The fields that hold the address and the host name of an event's sender.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::event::{Raw, encode};
use crate::net::ReverseLookup;

const CACHE_LIFETIME: Duration = Duration::from_secs(300);
/// Source addresses are unlimited and can be spoofed, so the cache is bounded.
const MAX_CACHED: usize = 16_384;

/// Encoded fields with distinct keys.
#[derive(Clone, Default)]
pub struct SenderFields(Arc<[(Vec<u8>, Vec<u8>)]>);

impl SenderFields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn encoded_length(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    pub fn fields(&self) -> impl Iterator<Item = (Raw<'_>, Raw<'_>)> + Clone {
        self.0.iter().map(|(key, value)| (Raw::new(key), Raw::new(value)))
    }
}

/// Finds the fields of a sender and caches them, so that not every datagram needs a reverse lookup.
pub struct SenderLookup {
    address_key: Option<String>,
    name_key: Option<String>,
    names: ReverseLookup,
    cache: Mutex<HashMap<IpAddr, (SenderFields, Instant)>>,
}

impl SenderLookup {
    pub fn new(address_key: Option<String>, name_key: Option<String>) -> Self {
        let address_key = address_key.filter(|key| Some(key) != name_key.as_ref());
        Self { address_key, name_key, names: ReverseLookup::default(), cache: Mutex::default() }
    }

    pub fn is_enabled(&self) -> bool {
        self.address_key.is_some() || self.name_key.is_some()
    }

    /// If the host name is not found by the deadline, the address is used instead.
    pub async fn find(&self, address: IpAddr, deadline: Instant) -> SenderFields {
        // The deadline is near enough to the current time for the cache, and saves reading the clock.
        if let Some((sender, _)) = self.cache.lock().get(&address).filter(|(_, expiry)| deadline < *expiry) {
            return sender.clone();
        }
        if self.name_key.is_some() && deadline <= Instant::now() {
            return self.sender(address, None);
        }
        let name = match self.name_key {
            Some(_) => timeout_at(deadline, self.names.host_name_of(address)).await.ok(),
            None => None,
        };
        let sender = self.sender(address, name);
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(address, (sender.clone(), deadline + CACHE_LIFETIME));
        sender
    }

    /// Like `find`, but with the resolver's own timeout and without the cache.
    pub async fn find_uncached(&self, address: IpAddr) -> SenderFields {
        let name = if self.name_key.is_some() { Some(self.names.host_name_of(address).await) } else { None };
        self.sender(address, name)
    }

    fn sender(&self, address: IpAddr, name: Option<String>) -> SenderFields {
        let address = address.to_string();
        let fields = [(&self.address_key, &address), (&self.name_key, name.as_ref().unwrap_or(&address))];
        let encoded = |(key, value): (&Option<String>, &String)| {
            Some((encode::encoded_str(key.as_ref()?), encode::encoded_str(value)))
        };
        SenderFields(fields.into_iter().filter_map(encoded).collect())
    }
}
