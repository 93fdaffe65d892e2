//! The fake address that stands for each name, and the real addresses behind it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::routes::is_local_address;
use crate::contract::{Destination, HostName, Target};
use crate::sys::names::look_up;

/// 198.19.192.0/18: the far end of the benchmarking range, which VPNs fill from its start.
const FAKE_IP_BASE: Ipv4Addr = Ipv4Addr::new(198, 19, 192, 0);
pub const MAX_NAMES: usize = 1 << 14;

/// How long a real answer is used. The host's resolver does not pass on the record's own time.
const CACHE_TTL: Duration = Duration::from_secs(30);

pub struct FakeIpTable {
    /// By position in the range. `None` is an address that must not stand for a name.
    names: Vec<Option<HostName>>,
    addresses: HashMap<HostName, Ipv4Addr>,
    granted: Vec<Destination>,
}

impl FakeIpTable {
    pub fn new(granted: &[Destination]) -> Self {
        Self { names: vec![None], addresses: HashMap::new(), granted: granted.to_vec() }
    }

    /// `None` once the range is used up. An address is never given to a second name.
    pub fn address(&mut self, name: &HostName) -> Option<Ipv4Addr> {
        while !self.addresses.contains_key(name) && self.names.len() < MAX_NAMES {
            let address = Ipv4Addr::from(FAKE_IP_BASE.to_bits() + self.names.len() as u32);
            let free = self.granted.iter().all(|raw| raw.target != Target::Address(address.into()));
            self.names.push(free.then(|| name.clone()));
            if free {
                self.addresses.insert(name.clone(), address);
            }
        }
        self.addresses.get(name).copied()
    }

    pub fn name(&self, address: IpAddr) -> Option<&HostName> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(address.to_bits().wrapping_sub(FAKE_IP_BASE.to_bits()) as usize)?.as_ref()
    }
}

/// A real address, and whether it is the host's own.
pub type Found = (IpAddr, bool);

pub fn classify(address: IpAddr) -> io::Result<Found> {
    Ok((address, is_local_address(address)?))
}

/// When the resolver answered, and what.
type Answer = (Instant, Result<Vec<Found>, String>);

/// Shares one look-up between all who wait for a name, and keeps the answer for a while.
#[derive(Default)]
pub struct Resolver(RefCell<HashMap<HostName, Rc<OnceCell<Answer>>>>);

impl Resolver {
    pub async fn resolve(&self, name: &HostName) -> io::Result<Vec<Found>> {
        let cell = {
            let mut cache = self.0.borrow_mut();
            let cell = cache.entry(name.clone()).or_default();
            if cell.get().is_some_and(|(at, answer)| answer.is_err() || at.elapsed() > CACHE_TTL) {
                *cell = Rc::default();
            }
            Rc::clone(cell)
        };
        let (_, answer) = cell.get_or_init(|| ask(name.clone())).await;
        answer.clone().map_err(io::Error::other)
    }
}

async fn ask(name: HostName) -> Answer {
    let answer = tokio::task::spawn_blocking(move || -> io::Result<Vec<Found>> {
        let addresses = look_up(name.as_str())?;
        addresses.map(|address| classify(address.ip().to_canonical())).collect()
    });
    let answer = answer.await.unwrap_or_else(|error| Err(error.into()));
    (Instant::now(), answer.map_err(|error| error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_its_own_address_until_the_range_is_full() {
        let granted = Ipv4Addr::new(198, 19, 192, 2);
        let mut table = FakeIpTable::new(&[format!("{granted}:443").parse().unwrap()]);
        let name = |index: usize| format!("n{index}.test").parse().unwrap();
        let given: Vec<_> = (0..MAX_NAMES).map_while(|index| table.address(&name(index))).collect();
        assert_eq!(given.len(), MAX_NAMES - 2);
        assert_eq!(table.name(granted.into()), None);
        for (index, address) in given.into_iter().enumerate() {
            assert_eq!(table.name(address.into()), Some(&name(index)));
            assert_eq!(table.address(&name(index)), Some(address));
        }
    }
}
