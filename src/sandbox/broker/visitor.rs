//! Lets other threads at a running broker's guard, between two calls.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, sync_channel};

pub(super) enum Order<G> {
    Visit(Box<dyn FnOnce(&mut G) + Send>),
    Stop,
}

pub struct Visitor<G> {
    pub(super) orders: Sender<Order<G>>,
    /// An eventfd that counts the orders.
    pub(super) wake: Arc<OwnedFd>,
}

impl<G> Visitor<G> {
    /// Has the broker's thread call `visit`. If that thread has ended, nothing is received.
    pub fn visit<T: Send + 'static>(
        &self,
        visit: impl FnOnce(&mut G) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (answer, answered) = sync_channel(1);
        self.order(Order::Visit(Box::new(move |guard| drop(answer.send(visit(guard))))));
        answered
    }

    pub(super) fn order(&self, order: Order<G>) {
        if self.orders.send(order).is_ok() {
            // The counter is far from full, so this cannot fail.
            let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
        }
    }
}

impl<G> Clone for Visitor<G> {
    fn clone(&self) -> Self {
        Self { orders: self.orders.clone(), wake: Arc::clone(&self.wake) }
    }
}
