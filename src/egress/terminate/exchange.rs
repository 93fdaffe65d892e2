//! Carries the requests of one connection to the server, and the replies back.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::client::conn as client;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::body::{self, Masked, Reading};
use super::judge::{Passed, Site};
use super::{Ends, Stream, websocket};
use crate::contract::Destination;
use crate::egress::log::ConnectionLog;
use crate::egress::proxy::Forwarding;
use crate::egress::relay::Unflushed;
use crate::egress::secrets::mask::Patterns;

/// Many clients read no answer until they have sent the whole request.
const MAX_DISCARDED_BYTES: usize = 256 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
/// What a slow reader can make the relay hold, for a stream and for a connection of HTTP/2.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 32 << 20;
const MAX_HEAD_BYTES: u32 = 64 << 10;
const MAX_HEADERS: usize = 256;
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
    "expect",
];

type Upload = Either<Incoming, Full<Bytes>>;
pub(super) type Download = Either<Either<Incoming, Masked>, Full<Bytes>>;
type Tunnel = (OnUpgrade, OnUpgrade, Option<Rc<Patterns>>);

enum Sender {
    Http1(Mutex<client::http1::SendRequest<Upload>>),
    Http2(client::http2::SendRequest<Upload>),
    /// TLS with the server failed, for this reason.
    None(String),
}

#[derive(Clone, Copy)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}

/// Logs a request when it is dropped, so also one whose task hangs up or ends before the reply.
struct Sent<'a> {
    log: &'a RefCell<ConnectionLog>,
    to: &'a Destination,
    method: &'a str,
    path: &'a str,
    status: Option<u16>,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        self.log.borrow_mut().request(self.to, self.method, self.path, self.status);
    }
}

pub struct Exchange {
    site: Rc<Site>,
    sender: Sender,
    secure: bool,
    forwarding: Option<Forwarding>,
    log: Rc<RefCell<ConnectionLog>>,
    unflushed: Cell<Option<Unflushed>>,
    upgrading: Cell<bool>,
    tunnel: Cell<Option<Tunnel>>,
    /// Held while a login is being refreshed.
    pub(super) refreshing: Mutex<()>,
}

impl Exchange {
    pub(super) async fn serve(
        site: Rc<Site>,
        ends: Ends,
        forwarding: Option<Forwarding>,
        log: Rc<RefCell<ConnectionLog>>,
        unflushed: Unflushed,
    ) -> hyper::Result<()> {
        let Ends { task, server, h2, secure } = ends;
        let (sender, mut upstream) = match server {
            Ok(server) => connect(server, h2).await?,
            Err(why) => (Sender::None(why), spawn_local(std::future::pending())),
        };
        let (unflushed, upgrading, tunnel) =
            (Some(unflushed).into(), Cell::new(false), Cell::new(None));
        let this = Rc::new(Self {
            site,
            sender,
            secure,
            forwarding,
            log,
            unflushed,
            upgrading,
            tunnel,
            refreshing: Mutex::new(()),
        });
        let (task, service) =
            (TokioIo::new(task), service_fn(|request| Rc::clone(&this).answer(request)));
        let served = if h2 {
            let mut builder = server::http2::Builder::new(OnThisThread);
            builder.auto_date_header(false).max_header_list_size(MAX_HEAD_BYTES);
            let connection = pin!(builder.serve_connection(task, service));
            this.drive(connection, &mut upstream, |it| it.graceful_shutdown()).await
        } else {
            let mut builder = server::http1::Builder::new();
            builder
                .half_close(true)
                .auto_date_header(false)
                .title_case_headers(true)
                .max_headers(MAX_HEADERS);
            let connection = pin!(builder.serve_connection(task, service).with_upgrades());
            this.drive(connection, &mut upstream, |it| it.graceful_shutdown()).await
        };
        if let Some((task, server, patterns)) = this.tunnel.take() {
            let (task, server) = tokio::try_join!(task, server)?;
            let _ = websocket::join(
                TokioIo::new(task),
                TokioIo::new(server),
                patterns,
                this.unflushed.take(),
            )
            .await;
        }
        drop(this.refreshing.lock().await);
        upstream.abort();
        served
    }

    /// When the server closes its connection, the task's is closed after the replies under way.
    async fn drive<C: Future>(
        &self,
        mut connection: Pin<&mut C>,
        upstream: &mut JoinHandle<()>,
        close: impl FnOnce(Pin<&mut C>),
    ) -> C::Output {
        tokio::select! {
            served = connection.as_mut() => return served,
            _ = upstream => {}
        }
        if !self.upgrading.get() {
            close(connection.as_mut());
        }
        connection.await
    }

    /// An error closes the connection or stream, as the server closed its own, so that the client
    /// decides whether to try again.
    async fn answer(
        self: Rc<Self>,
        request: hyper::Request<Incoming>,
    ) -> io::Result<Response<Download>> {
        let (mut head, body) = request.into_parts();
        let (method, path, to) =
            (head.method.to_string(), head.uri.path().to_owned(), self.site.request.destination());
        let asked = format!("{method} {}{path}", to.clone().shortest());
        let had_login = head.headers.contains_key(header::AUTHORIZATION);
        let (status, why, grant) = match (self.site.judge(&mut head, self.secure), &self.sender) {
            (Err(refusal), _) => {
                (StatusCode::FORBIDDEN, refusal.to_string(), self.site.grant(&refusal, &head))
            }
            (Ok(_), Sender::None(why)) => {
                (StatusCode::BAD_GATEWAY, format!("TLS with the server failed: {why}"), None)
            }
            (Ok(passed), _) => {
                let mut sent =
                    Sent { log: &self.log, to: &to, method: &method, path: &path, status: None };
                let reply = match self.site.refreshes(&head, self.secure) {
                    Some(login) => self.refresh(login, head, body, passed, &asked).await,
                    None => self.forward(head, Either::Left(body), passed, &asked).await,
                };
                let status = reply.as_ref().ok().map(|reply| reply.status().as_u16());
                sent.status = status;
                drop(sent);
                if let Some(tool) = &self.site.registry {
                    self.log.borrow_mut().registry_answered(&to, status, had_login, || {
                        self.login_hint(tool, &path, status)
                    });
                }
                return reply;
            }
        };
        self.log.borrow_mut().request(&to, &method, &path, Some(status.as_u16()));
        let reply = self.refuse(status, &asked, why, grant);
        if !head.headers.contains_key(header::EXPECT) {
            let mut body = Limited::new(body, MAX_DISCARDED_BYTES);
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(DISCARD_TIMEOUT, discard).await;
        }
        Ok(reply)
    }

    /// The body is JSON, whose `error` and `errors` are what npm and Cargo show to their users.
    pub(super) fn refuse(
        &self,
        status: StatusCode,
        asked: &str,
        why: String,
        grant: Option<String>,
    ) -> Response<Download> {
        let fix = grant
            .as_ref()
            .map(|entry| format!(" To grant it, add \"{entry}\" to the task's `network`."));
        let text = format!("Pinfold refused {asked}: {why}.{}", fix.unwrap_or_default());
        self.log.borrow_mut().deny_request(asked, why, grant);
        let json = serde_json::json!({"error": text, "errors": [{"detail": text}]});
        let mut reply = Response::new(Either::Right(Full::from(format!("{json}\n"))));
        *reply.status_mut() = status;
        reply
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        reply
    }

    /// What to tell the user of an answer that a login could have changed.
    fn login_hint(&self, tool: &str, path: &str, status: Option<u16>) -> Option<String> {
        let lacks_token =
            self.site.secrets.is_empty() && crate::profiles::redact::has_path_placeholder(path);
        let status =
            status.filter(|status| *status == 401 || lacks_token && matches!(status, 403 | 404))?;
        let advice = match (self.site.secrets.is_empty(), self.site.has_login) {
            (true, false) => format!(
                "To use your own login there, put this in the task's `sandbox`, or pass it to --secret: secrets: [\"login@registry:{tool}\"]"
            ),
            (true, true) => {
                format!("`login@registry:{tool}` found no login for it in your own settings")
            }
            (false, _) if !self.secure && !self.site.is_named("localhost") => {
                "Its secret was not sent, since a secret travels in plain HTTP only to localhost"
                    .to_owned()
            }
            (false, _) => return None,
        };
        Some(format!("{} answered {status}. {advice}", self.site.request.destination().shortest()))
    }

    pub(super) async fn forward(
        &self,
        mut head: Parts,
        body: Upload,
        passed: Passed,
        asked: &str,
    ) -> io::Result<Response<Download>> {
        let is_http1 = head.version != Version::HTTP_2;
        let is_websocket = head
            .headers
            .get(header::UPGRADE)
            .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket);
        // HTTP/2 can send a body without announcing it, and the rules saw none.
        let is_empty = body.is_end_stream() || self.site.rules.is_some() && head.method.is_safe();
        strip_hop_by_hop(&mut head.headers);
        let reading = (passed.patterns)
            .map(|it| body::ask_for_readable(&mut head.headers, passed.target.path(), it));
        head.headers.remove(header::TRAILER);
        head.headers.remove(header::HOST);

        let mut uri = Uri::builder().path_and_query(passed.target);
        if !is_http1 || self.forwarding.is_some() {
            uri = uri
                .scheme(if self.secure { "https" } else { "http" })
                .authority(passed.authority.clone());
        }
        let mut request = hyper::Request::builder()
            .method(head.method)
            .uri(uri.build().map_err(io::Error::other)?);
        if is_http1 {
            request = request.header(header::HOST, passed.authority.as_str());
            if !is_empty && body.size_hint().exact().is_none() {
                head.headers.remove(header::CONTENT_LENGTH);
                request = request.header(header::TRANSFER_ENCODING, "chunked");
            }
        }
        if let Some(authorization) = self.forwarding.as_ref().and_then(Forwarding::credentials) {
            request = request.header(header::PROXY_AUTHORIZATION, authorization);
        }
        if upgrade.is_some() {
            request =
                request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "websocket");
        }
        let body = if is_empty { Either::Right(Full::default()) } else { body };
        let mut request = request.body(body).map_err(io::Error::other)?;
        request.headers_mut().extend(head.headers);

        self.upgrading.set(upgrade.is_some());
        let reply = self.send(request).await.map_err(io::Error::other)?;
        self.relay_reply(reply, upgrade, reading)
            .or_else(|why| Ok(self.refuse(StatusCode::BAD_GATEWAY, asked, why.to_owned(), None)))
    }

    async fn send(
        &self,
        request: hyper::Request<Upload>,
    ) -> Result<Response<Incoming>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(match &self.sender {
            Sender::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Sender::Http2(sender) => sender.clone().send_request(request).await?,
            Sender::None(why) => return Err(why.as_str().into()),
        })
    }

    /// The reply is made anew, which leaves the server's reason phrase behind.
    fn relay_reply(
        &self,
        reply: Response<Incoming>,
        upgrade: Option<OnUpgrade>,
        reading: Option<Reading>,
    ) -> Result<Response<Download>, &'static str> {
        let (mut head, body) = reply.into_parts();
        let switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let closes = head.version == Version::HTTP_10
            || lists(&head.headers, header::CONNECTION).any(|it| it == "close");
        self.upgrading.set(switches);
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        if !switches && body.size_hint().exact().is_none() {
            // A stream may never end, and the server has had the request.
            self.unflushed.take();
        }
        let body = match &reading {
            Some(reading) => Either::Right(Masked::new(&mut head, body, reading)?),
            None => Either::Left(body),
        };
        if switches {
            let both = upgrade.zip(head.extensions.remove::<OnUpgrade>());
            let (task, server) = both.ok_or("the server switched to another protocol unasked")?;
            self.tunnel.set(Some((task, server, reading.map(|it| it.patterns))));
        } else {
            strip_hop_by_hop(&mut head.headers);
            if closes {
                head.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
        }
        if !self.site.secrets.is_empty() {
            self.site.remember_cookies(&mut head.headers);
        }
        // The task must not be led to QUIC, which the relay cannot read.
        head.headers.remove(header::ALT_SVC);
        let mut reply = Response::new(Either::Left(body));
        (*reply.status_mut(), *reply.headers_mut()) = (head.status, head.headers);
        Ok(reply)
    }
}

/// Also returns the task that drives the connection, which ends when the server closes it.
async fn connect(server: Stream, h2: bool) -> hyper::Result<(Sender, JoinHandle<()>)> {
    let server = TokioIo::new(server);
    if h2 {
        let mut builder = client::http2::Builder::new(OnThisThread);
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, connection) =
            builder.max_header_list_size(MAX_HEAD_BYTES).handshake(server).await?;
        return Ok((Sender::Http2(sender), spawn_local(async { drop(connection.await) })));
    }
    let mut builder = client::http1::Builder::new();
    let (sender, connection) =
        builder.title_case_headers(true).max_headers(MAX_HEADERS).handshake(server).await?;
    Ok((
        Sender::Http1(sender.into()),
        spawn_local(async { drop(connection.with_upgrades().await) }),
    ))
}

/// The items of a header that is a list, in lower case.
pub(super) fn lists(
    headers: &HeaderMap,
    name: impl header::AsHeaderName,
) -> impl Iterator<Item = String> {
    let items = headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    items
        .map(|item| String::from_utf8_lossy(item).trim().to_ascii_lowercase())
        .filter(|item| !item.is_empty())
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = lists(headers, header::CONNECTION).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
