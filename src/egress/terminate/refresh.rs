//! Carries a client's request to refresh a brokered login.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use tokio::time::{sleep, timeout};

use super::exchange::{Download, Exchange};
use super::judge::Passed;
use crate::egress::secrets::oauth::LiveLogin;

const MAX_BYTES: usize = 256 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_RETRY: Duration = Duration::from_millis(20);

impl Exchange {
    /// It goes on when the client hangs up, since the old token may be spent by then.
    pub(super) async fn refresh(
        self: &Rc<Self>,
        login: Arc<LiveLogin>,
        head: Parts,
        body: Incoming,
        passed: Passed,
        asked: &str,
    ) -> io::Result<Response<Download>> {
        let body = whole(body).await?;
        let (this, asked) = (Rc::clone(self), asked.to_owned());
        let carry = async move {
            let _running = this.refreshing.lock().await;
            let carried = timeout(TIMEOUT, this.carry(&login, head, &body, passed, &asked)).await;
            carried?.or_else(|error| {
                let file = login.oauth.file.display();
                let why = format!("the login in {file} was not refreshed: {error}");
                Ok(this.refuse(StatusCode::BAD_GATEWAY, &asked, why, None))
            })
        };
        tokio::task::spawn_local(carry).await?
    }

    async fn carry(
        &self,
        login: &LiveLogin,
        mut head: Parts,
        body: &[u8],
        passed: Passed,
        asked: &str,
    ) -> io::Result<Response<Download>> {
        let refresh = loop {
            match login.begin()? {
                Some(refresh) => break refresh,
                None => sleep(LOCK_RETRY).await,
            }
        };
        let Some((kind, body)) = refresh.request(body) else {
            let why = "the agent has your login already; change it outside the sandbox";
            return Ok(self.refuse(StatusCode::FORBIDDEN, asked, why.to_owned(), None));
        };
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let passed = Passed { patterns: None, ..passed };
        let reply = self.forward(head, Either::Right(Full::from(body)), passed, asked).await?;
        // Only the status is passed on, as a header could hold a token too.
        let status = reply.status();
        let shown = refresh.finish(&whole(reply.into_body()).await?)?;
        let reply =
            Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
        reply.body(Either::Right(Full::from(shown))).map_err(io::Error::other)
    }
}

async fn whole(
    body: impl Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
) -> io::Result<Bytes> {
    Ok(Limited::new(body, MAX_BYTES).collect().await.map_err(io::Error::other)?.to_bytes())
}
