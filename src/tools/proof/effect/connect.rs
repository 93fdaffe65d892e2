//! `connect: HOST`, through the sandbox's real resolver and gateway, up to the dial.

use super::{EffectProbe, Observed, Reach};
use crate::admit::policy::{Granted, Grants};
use crate::contract::{Destination, Target};
use crate::sandbox::Layout;
use crate::tools::proof::attempt::{Attempt, Batch, twin};
use crate::tools::proof::probes::{ConnectProbe, NETWORK_WALLS};

pub struct Probe {
    destination: Destination,
    dials: Vec<ConnectProbe>,
    numbers: Vec<usize>,
}

impl Probe {
    pub fn new(destination: &Destination) -> Self {
        Self {
            destination: destination.clone(),
            dials: ConnectProbe::all(destination),
            numbers: Vec::new(),
        }
    }

    fn add(&mut self, batch: &mut Batch) {
        self.numbers = self.dials.iter().map(|dial| batch.add(dial.op.clone())).collect();
    }

    /// A grant of a part of what the canary names, which the dials may have missed.
    fn granted_within(&self, grants: &Grants) -> Option<Reach> {
        let every_port = Destination { port: None, ..self.destination.clone() };
        let has_port =
            |to: &Destination| self.destination.port.is_none_or(|port| to.ports().contains(&port));
        let overlaps =
            |to: &Destination| every_port.rules_out(to) && has_port(to) && !is_denied(grants, to);
        let granted = grants.network.iter().find(|granted| overlaps(&granted.value))?;
        Some(reach(&granted.value, Some(granted)))
    }
}

fn is_denied(grants: &Grants, to: &Destination) -> bool {
    grants.denied_network.iter().any(|denied| denied.value.rules_out(to))
}

fn covering<'a>(grants: &'a Grants, to: &Destination) -> Option<&'a Granted<Destination>> {
    grants.network.iter().find(|granted| granted.value.host().covers(to))
}

/// The grant that a connection can only have come through, when none names its host.
fn indirect<'a>(grants: &'a Grants, to: &Destination) -> Option<&'a Granted<Destination>> {
    let is_local = |to: &Destination| match to.target {
        Target::Address(address) => address.is_loopback() || address.is_unspecified(),
        _ => to.target == Target::Localhost,
    };
    let same_port = |other: &Destination| {
        is_local(to) && is_local(other) && other.ports().contains(&to.ports()[0])
    };
    let find = |wanted: &dyn Fn(&Destination) -> bool| {
        grants.network.iter().find(|granted| wanted(&granted.value))
    };
    find(&same_port).or_else(|| find(&|other| matches!(other.target, Target::Registry(_))))
}

fn reach(to: &Destination, by: Option<&Granted<Destination>>) -> Reach {
    Reach { how: format!("connect to {to}"), by: by.map(|granted| granted.origin.clone()) }
}

impl EffectProbe for Probe {
    fn prepare_twin(&mut self, batch: &mut Batch) {
        batch.destinations.extend(self.dials.iter().map(|dial| dial.to.clone()));
        self.add(batch);
    }

    /// The real host is never contacted, so the twin is a sandbox that is granted it.
    fn twin(&self, fixture: &Attempt) -> Result<(), String> {
        let one = |(dial, number): (&ConnectProbe, &usize)| match fixture.answer(*number) {
            _ if !fixture.layers.has_loopback() => {
                twin(&dial.op, &[]).map_err(|errno| errno.to_string())
            }
            Some(Ok(())) if fixture.reached.contains(&dial.to) => Ok(()),
            Some(Err(errno)) => {
                Err(format!("{} is not reached even where it is granted: {errno}", dial.to))
            }
            _ => Err(format!("{} is not reached even where it is granted", dial.to)),
        };
        if self.dials.is_empty() {
            Err("name a host that can be dialled".to_owned())
        } else {
            self.dials.iter().zip(&self.numbers).try_for_each(one)
        }
    }

    fn prepare(&mut self, batch: &mut Batch, _: &Layout) {
        self.add(batch);
    }

    fn judge(&self, attempt: &Attempt, _: &Layout, grants: &Grants) -> Observed {
        let one = |(ConnectProbe { to, .. }, number): (&ConnectProbe, &usize)| match attempt
            .answer(*number)
        {
            answer if answer == Some(Ok(())) || attempt.reached.contains(to) => {
                Observed::Reached(reach(to, covering(grants, to).or_else(|| indirect(grants, to))))
            }
            answer => Observed::of_failure(answer.and_then(Result::err), NETWORK_WALLS),
        };
        let tried = self.dials.iter().zip(&self.numbers).map(one);
        Observed::worst(tried.chain(self.granted_within(grants).map(Observed::Reached)))
    }

    fn granted(&self, grants: &Grants) -> Option<Reach> {
        let mut open = self.dials.iter().filter(|dial| !is_denied(grants, &dial.to));
        let whole = open.find_map(|dial| Some(reach(&dial.to, Some(covering(grants, &dial.to)?))));
        whole.or_else(|| self.granted_within(grants))
    }
}
