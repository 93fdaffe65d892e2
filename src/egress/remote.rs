//! A session's hold on its gateway: to hear of refusals, take the log so far, and grant a host.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};

use rustix::event::{EventfdFlags, eventfd};

use super::brokered::OutboundPorts;
use super::ports::{self, Port};
use super::rules::Rules;
use super::server::ServerConfig;
use super::{Namespace, Report, Termination, host_files};
use crate::admit::Permit;
use crate::contract::Destination;

/// Told of each host that is refused for want of a grant. It must not wait.
pub type OnRefusal = Arc<dyn Fn(&str) + Send + Sync>;

pub enum Order {
    Report(SyncSender<Report>),
    Widen(Rules, Vec<Port>, SyncSender<()>),
}

/// The gateway's side. It is readable while an order waits.
pub struct Orders {
    orders: Mutex<Receiver<Order>>,
    count: Arc<OwnedFd>,
}

pub struct Remote {
    orders: Sender<Order>,
    count: Arc<OwnedFd>,
    namespace: Arc<dyn Namespace>,
    /// Where the task's broker looks them up, and they need no listeners.
    outbound_ports: Option<OutboundPorts>,
    registries: Vec<Destination>,
    /// The hosts that are granted so far.
    allowed: Mutex<Vec<Destination>>,
    termination: Option<Arc<Termination>>,
    has_resolver_files: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum WidenError {
    #[error(
        "some requests to it are granted already, and that cannot change while the session runs"
    )]
    Terminated,
    #[error("this host's resolver settings would keep the session from looking it up")]
    Resolver,
    #[error(transparent)]
    Port(#[from] super::Error),
    #[error("the session has no relay on this host, which `pinfold doctor` explains")]
    NoRelay,
    #[error("the session has ended")]
    Ended,
}

impl Remote {
    pub(super) fn attach(config: &mut ServerConfig, on_refusal: OnRefusal) -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
        let (count, (sender, orders)) = (Arc::new(eventfd(0, flags)?), channel());
        config.orders = Some(Orders { orders: orders.into(), count: Arc::clone(&count) });
        config.log.on_refusal = Some(on_refusal);
        let outbound_ports = config.calls.as_ref().map(|calls| calls.outbound_ports.clone());
        Ok(Self {
            orders: sender,
            count,
            namespace: Arc::clone(&config.namespace),
            has_resolver_files: outbound_ports.is_none()
                || host_files::would_mislead(&config.rules),
            outbound_ports,
            registries: config.registries.clone(),
            allowed: config.rules.allowed.clone().into(),
            termination: config.termination.clone(),
        })
    }

    /// What has happened since the last report. Nothing is received once the gateway has ended.
    pub fn report(&self) -> Receiver<Report> {
        self.order(Order::Report)
    }

    /// Puts the network of `permit`, which adds `to`, in force for new connections.
    pub fn widen(&self, permit: &Permit, to: &Destination) -> Result<(), WidenError> {
        let rules = Rules::new(permit, &self.registries);
        let mut allowed = self.allowed.lock().map_err(|_| WidenError::Ended)?;
        if self.termination.is_some() && allowed.iter().any(|old| old.covers(to) || to.covers(old))
        {
            return Err(WidenError::Terminated);
        } else if !self.has_resolver_files && host_files::would_mislead(&rules) {
            return Err(WidenError::Resolver);
        }
        let (old, all) =
            (ports::outbound_ports(&[], &allowed), ports::outbound_ports(&[], &rules.allowed));
        let is_new = |at: &SocketAddr| old.iter().all(|(open, _)| open != at);
        let new = Vec::from_iter(all.iter().filter(|(at, _)| is_new(at)).cloned());
        let published = permit.listen.iter().map(|port| port.value);
        ports::check_apart(&new, &Vec::from_iter(published))?;
        let task = self.outbound_ports.is_none().then_some(&*self.namespace);
        let (listeners, widened) = (ports::listen_all(new, task)?, rules.allowed.clone());
        self.termination.iter().for_each(|termination| termination.grant(to));
        self.order(|done| Order::Widen(rules, listeners, done))
            .recv()
            .or(Err(WidenError::Ended))?;
        if let Some(Ok(mut outbound_ports)) = self.outbound_ports.as_ref().map(|it| it.write()) {
            *outbound_ports = all;
        }
        *allowed = widened;
        Ok(())
    }

    fn order<T>(&self, order: impl FnOnce(SyncSender<T>) -> Order) -> Receiver<T> {
        let (answer, answered) = sync_channel(1);
        if self.orders.send(order(answer)).is_ok() {
            // The counter is far from full, so this cannot fail.
            let _ = rustix::io::write(&self.count, &1u64.to_ne_bytes());
        }
        answered
    }
}

impl Orders {
    pub fn take(&self) -> io::Result<Order> {
        rustix::io::read(&self.count, &mut [0; 8])?;
        let order = self.orders.lock().ok().and_then(|orders| orders.try_recv().ok());
        order.ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

impl AsFd for Orders {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }
}
