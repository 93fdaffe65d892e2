//! Reads the requests to a host that has a rule on them or a secret.
//!
//! Each of the task's connections has one to the server, in the same protocol. Every request is
//! parsed and written anew, so the server sees only what was judged.

mod authority;
mod body;
mod control;
mod exchange;
mod judge;
mod plan;
mod range;
mod refresh;
mod tls;
mod verify;
mod websocket;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use authority::Authority;
pub use plan::{Registry, Termination};

use super::inspect::Violation;
use super::log::ConnectionLog;
use super::proxy::Forwarding;
use super::relay::{Unflushed, tune};
use super::rules::Request;
use crate::contract::Destination;
use exchange::Exchange;
pub(super) use judge::Site;
use tls::{Failure, Tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// rustls reads 4 KiB at a time, which would be a system call each.
const SERVER_BUFFER_BYTES: usize = 64 << 10;
const TASK_BUFFER_BYTES: usize = 16 << 10;
const TLS_HANDSHAKE: u8 = 22;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub(super) struct Names {
    pub login_headers: Vec<&'static str>,
    pub login_parameters: Vec<&'static str>,
    overriding_headers: Vec<&'static str>,
    overriding_parameters: Vec<&'static str>,
}

pub(super) static NAMES: LazyLock<Names> = builtin!("requests");

/// The decoded parameters of a path and query, with their names in lower case.
pub(super) fn parameters(target: &str) -> impl Iterator<Item = (String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let query = target.split_once('?').map_or("", |(_, query)| query);
    let pairs = query.split(['&', ';']).filter_map(|pair| pair.split_once('='));
    pairs.map(move |(name, value)| (decode(name).to_lowercase(), decode(value)))
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
type Stream = Box<dyn Io>;

/// Both sides of a connection, ready for HTTP.
struct Ends {
    task: Stream,
    /// The error says why TLS failed. The task is then told so in HTTP.
    server: Result<Stream, String>,
    h2: bool,
    secure: bool,
}

pub(super) struct Terminator {
    plan: Arc<Termination>,
    log: Rc<RefCell<ConnectionLog>>,
    tls: Tls,
    sites: RefCell<HashMap<Destination, Rc<Site>>>,
}

impl Terminator {
    pub fn new(plan: Arc<Termination>, log: Rc<RefCell<ConnectionLog>>) -> Self {
        Self { plan, log, tls: Tls::default(), sites: RefCell::default() }
    }

    /// `None` for a connection that passes unread.
    pub fn site(&self, request: &Request) -> Option<Rc<Site>> {
        let mut sites = self.sites.borrow_mut();
        if let Some(site) = sites.get(&request.destination()) {
            return Some(Rc::clone(site));
        }
        let site = Rc::new(self.plan.site(request)?);
        sites.insert(request.destination(), Rc::clone(&site));
        Some(site)
    }

    /// Returns when the connection has ended.
    pub async fn serve(
        &self,
        site: Rc<Site>,
        task: TcpStream,
        server: TcpStream,
        forwarding: Option<Forwarding>,
        unflushed: Unflushed,
    ) {
        let to = site.request.destination();
        let failure = match self.open(&site, task, server, forwarding.is_some()).await {
            Ok(None) => return,
            Ok(Some(ends)) => {
                match Exchange::serve(site, ends, forwarding, Rc::clone(&self.log), unflushed).await
                {
                    Err(error) if error.is_parse() => Failure::Violation(Violation::NotRequests),
                    _ => return,
                }
            }
            Err(failure) => failure,
        };
        let mut log = self.log.borrow_mut();
        match failure {
            Failure::Violation(violation) => log.deny(to, Some(violation.to_string())),
            Failure::Untrusted => log.note(format!(
                "a client broke off TLS with {to}, whose requests Pinfold reads: a client with roots of its own must also trust the file in $SSL_CERT_FILE"
            )),
            Failure::Other(error) => log.note(format!("{to} is granted but was not reached: {error}")),
        }
    }

    /// `None` when the task sent nothing.
    async fn open(
        &self,
        site: &Site,
        task: TcpStream,
        server: TcpStream,
        proxied: bool,
    ) -> Result<Option<Ends>, Failure> {
        tune(&task, &server);
        let dialled = server.peer_addr()?.ip();
        let mut task = BufReader::with_capacity(TASK_BUFFER_BYTES, task);
        let Ok(start @ [first, ..]) = task.fill_buf().await else { return Ok(None) };
        if *first != TLS_HANDSHAKE {
            let h2 = start.starts_with(b"PRI ");
            if h2 && proxied {
                return Err(Failure::Violation(Violation::NotHttp));
            }
            return Ok(Some(Ends {
                task: Box::new(task),
                server: Ok(Box::new(server)),
                h2,
                secure: false,
            }));
        }
        if proxied {
            return Err(Failure::Violation(Violation::NotHttp));
        }
        let server = Box::new(BufReader::with_capacity(SERVER_BUFFER_BYTES, server));
        let handshakes = self.tls.terminate(&self.plan, site, Box::new(task), server, dialled);
        timeout(HANDSHAKE_TIMEOUT, handshakes).await.map_err(io::Error::from)?.map(Some)
    }
}
