//! Serves what a broker brings.

use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;

use tokio::net::TcpStream;
use tokio::task::spawn_local;

use super::Server;
use crate::egress::brokered::Call;
use crate::egress::dns::Query;
use crate::egress::host_files::LocalNames;
use crate::sandbox::broker::net::Attempt;

/// `None` if the task has given up.
fn accept(attempt: Attempt) -> io::Result<Option<TcpStream>> {
    attempt.accept().ok().map(|socket| TcpStream::from_std(socket.into())).transpose()
}

impl Server {
    pub(super) fn on_call(self: &Rc<Self>, call: Call, names: &LocalNames) -> io::Result<()> {
        match call {
            Call::Unanswered(port) => self.log.borrow_mut().local_reset(port),
            Call::Query(bytes, reply) => match self.local_answer(&bytes, names) {
                Some(answer) => reply(answer),
                None => self.query(&bytes, reply),
            },
            Call::Connect(attempt, Some(leads_to)) => {
                let (port, unflushed) = (attempt.to.port(), self.relay.unflushed());
                if let Some(stream) = accept(attempt)? {
                    spawn_local(Rc::clone(self).accepted(stream, port, leads_to, unflushed));
                }
            }
            Call::Connect(attempt, None) => {
                let (server, request) = (Rc::clone(self), self.request_for(attempt.to));
                if self.admits(&request) {
                    spawn_local(async move {
                        // The task learns of a failure when this is dropped, after it is recorded.
                        let mut attempt = Some(attempt);
                        let meet = async || attempt.take().map_or(Ok(None), accept);
                        if let Err(failure) = server.answer(&request, meet).await {
                            server.record(&request, failure);
                        }
                    });
                }
            }
        }
        Ok(())
    }

    /// For the questions that a task with resolver files of its own would not have asked.
    fn local_answer(&self, bytes: &[u8], names: &LocalNames) -> Option<Vec<u8>> {
        let query = Query::parse(bytes).ok()?;
        let name = query.name().ok()?;
        let is_granted =
            |name: &str| name.parse().is_ok_and(|it| self.dialer().rules.name(&it).is_ok());
        let is_judged = |stem: &str| {
            stem == names.own || is_granted(stem) || self.log.borrow().has_denied(stem)
        };
        if is_granted(name.as_str()) {
            None
        } else if name.as_str() == names.own {
            query.reply(Some(Ipv4Addr::LOCALHOST))
        } else if names.stems(name.as_str()).any(is_judged) {
            query.reply(None)
        } else {
            None
        }
    }
}
