//! Tries the swap on a made-up request, which goes nowhere.

use std::rc::Rc;

use bytes::Bytes;
use hyper::header::AUTHORIZATION;

use super::Termination;
use crate::contract::Target;
use crate::egress::rules::Request;
use crate::egress::secrets::Secret;
use crate::egress::secrets::mask::{Mask, More};

impl Termination {
    /// Whether a request with the placeholder would reach the secret's host with the value, and
    /// the server's echo of it would reach the task without.
    pub fn try_swap(&self, secret: &Secret) -> Result<(), &'static str> {
        let host = secret.hosts.first().ok_or("it has no host")?;
        let target = match &host.target {
            Target::Beneath(parent) => Target::Name(format!("probe.{parent}").parse()?),
            other => other.clone(),
        };
        let request = Request { target, port: host.port.unwrap_or(443) };
        let mut site = self.site(&request).ok_or("its host's requests are not read")?;
        site.rules = None;
        site.secrets.retain(|it| std::ptr::eq(&**it, secret));
        let shown = &secret.placeholder;
        let made = hyper::Request::get(
            secret.place_in_path().map_or_else(|| format!("/{shown}"), str::to_owned),
        )
        .header(AUTHORIZATION, shown)
        .body(());
        let (mut head, ()) = made.or(Err("no request can hold its placeholder"))?.into_parts();
        let passed = site.judge(&mut head, true).or(Err("the request was refused"))?;

        let sent =
            [passed.target.as_str().as_bytes(), b" ", head.headers[AUTHORIZATION].as_bytes()]
                .concat();
        let holds_value = secret.finder();
        if !holds_value(&sent) {
            return Err("the request left without the value");
        }
        let mut mask = Mask::new(Rc::new(passed.patterns.ok_or("the reply is not read")?));
        let (first, second) = sent.split_at(shown.len() / 2);
        let echo = [(first, More::Soon), (second, More::Never)]
            .map(|(piece, more)| mask.feed(Bytes::copy_from_slice(piece), more));
        if holds_value(&echo.concat()) { Err("the reply kept the value") } else { Ok(()) }
    }
}
