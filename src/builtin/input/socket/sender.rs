//! The fields that name an event's sender.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::event::{Raw, encode};
use crate::net;

const MEMORY: Duration = Duration::from_secs(300);
/// Addresses come from outside.
const MAX_KNOWN: usize = 16_384;

/// Encoded fields with distinct keys.
#[derive(Clone, Default)]
pub struct Sender(Arc<[(Vec<u8>, Vec<u8>)]>);

impl Sender {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fields(&self) -> impl Iterator<Item = (Raw<'_>, Raw<'_>)> + Clone {
        self.0.iter().map(|(key, value)| (Raw::new(key), Raw::new(value)))
    }
}

/// Remembers senders for a while, so that a datagram costs no lookup.
pub struct Senders {
    address_key: Option<String>,
    name_key: Option<String>,
    known: Mutex<HashMap<IpAddr, (Sender, Instant)>>,
}

impl Senders {
    pub fn new(address_key: Option<String>, name_key: Option<String>) -> Self {
        let address_key = address_key.filter(|key| Some(key) != name_key.as_ref());
        Self { address_key, name_key, known: Mutex::default() }
    }

    pub fn has_keys(&self) -> bool {
        self.address_key.is_some() || self.name_key.is_some()
    }

    /// The address stands in for a name that is not found by the deadline.
    pub async fn find(&self, address: IpAddr, deadline: Instant) -> Sender {
        if let Some((sender, _)) = self.known.lock().get(&address).filter(|(_, expiry)| deadline < *expiry) {
            return sender.clone();
        }
        if self.name_key.is_some() && deadline <= Instant::now() {
            return self.sender(address, None);
        }
        let name = match self.name_key {
            Some(_) => timeout_at(deadline, net::host_name_of(address)).await.ok(),
            None => None,
        };
        let (sender, mut known) = (self.sender(address, name), self.known.lock());
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(address, (sender.clone(), deadline + MEMORY));
        sender
    }

    fn sender(&self, address: IpAddr, name: Option<String>) -> Sender {
        let address = address.to_string();
        let fields = [(&self.address_key, &address), (&self.name_key, name.as_ref().unwrap_or(&address))];
        let encoded = |(key, value): (&Option<String>, &String)| {
            Some((encode::encoded_str(key.as_ref()?), encode::encoded_str(value)))
        };
        Sender(fields.into_iter().filter_map(encoded).collect())
    }
}
