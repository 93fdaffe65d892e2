//! Carries out what a session asks of its gateway.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;

use tokio::task::{spawn_local, yield_now};

use super::{Server, Source};
use crate::egress::dial::Dialer;
use crate::egress::names::Resolver;
use crate::egress::remote::Order;
use crate::sys::net::watch;

impl Server {
    pub(super) fn on_order(self: &Rc<Self>, order: Order) -> io::Result<()> {
        match order {
            Order::Report(answer) => {
                let server = Rc::clone(self);
                spawn_local(async move {
                    // What the command sent last may be waiting on another socket.
                    yield_now().await;
                    let _ = answer.send(server.log.borrow_mut().take(&server.published));
                });
            }
            Order::Widen(rules, ports, done) => {
                let (proxies, resolver) = (self.dialer().proxies.clone(), Resolver::default());
                self.dialer.replace(Dialer { rules, proxies, resolver }.into());
                for source in ports.into_iter().map(Source::Port) {
                    let events = watch(source.as_fd().try_clone_to_owned()?)?;
                    spawn_local(Rc::clone(self).serve_source(events, source.into()));
                }
                let _ = done.send(());
            }
        }
        Ok(())
    }
}
