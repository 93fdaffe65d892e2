//! Decides whether one request may go to its server, and in what form. Nothing is sent from here.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{Authority, PathAndQuery};
use hyper::{HeaderMap, Method};

use super::plan::one_loopback;
use super::{NAMES, parameters};
use crate::contract::{Destination, RequestPath, RequestRule, Target};
use crate::digest::sha256;
use crate::egress::rules::Request;
use crate::egress::secrets::Secret;
use crate::egress::secrets::mask::Patterns;
use crate::egress::secrets::oauth::LiveLogin;
use crate::egress::secrets::swap::{ForeignLogin, Swap};
use crate::glob::matches_any;

const MAX_COOKIES: usize = 1024;

/// What holds for the requests to one host and port.
pub struct Site {
    pub request: Request,
    /// `None` lets every request pass.
    pub rules: Option<Vec<RequestRule>>,
    /// The tool that it is a registry of.
    pub registry: Option<String>,
    /// Whether the task was granted the login for that tool.
    pub has_login: bool,
    pub secrets: Vec<Arc<Secret>>,
    /// The logins whose newest access tokens are secrets here too.
    pub live: Vec<Arc<LiveLogin>>,
    /// The logins whose token service this is.
    pub refreshed: Vec<Arc<LiveLogin>>,
    pub stand_ins: Vec<String>,
    /// Each `NAME=VALUE` that the server has set, by how the task has it. Any other cookie could be
    /// another login.
    pub cookies: RefCell<HashMap<Vec<u8>, Vec<u8>>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("no entry of `network` grants this request")]
    Unlisted,
    #[error("`registry:{0}` only downloads")]
    Upload(String),
    #[error("it names another host than the one that it was sent to, or more than one")]
    OtherHost,
    #[error("servers could read its path in more than one way")]
    AmbiguousPath,
    #[error("its `{0}` could make it another request")]
    Override(String),
    #[error("a body on {0} could hold another request")]
    Body(Method),
    #[error("{0} is never relayed")]
    Method(Method),
    #[error("its `{0}` holds a login that is not the task's secret")]
    ForeignLogin(String),
    #[error("a secret travels in plain HTTP only to localhost")]
    Plain,
}

pub struct Passed {
    pub authority: Authority,
    pub target: PathAndQuery,
    /// What to take out of the reply, on a host that has a secret.
    pub patterns: Option<Patterns>,
}

impl Site {
    /// Changes the headers to what the server is to get. `secure` is whether TLS carries it.
    pub fn judge(&self, head: &mut Parts, secure: bool) -> Result<Passed, Refusal> {
        let authority = self.authority(head)?;
        if [Method::CONNECT, Method::TRACE]
            .iter()
            .any(|it| it.as_str().eq_ignore_ascii_case(head.method.as_str()))
        {
            return Err(Refusal::Method(head.method.clone()));
        }
        let mut target = head.uri.path_and_query().map_or("/", PathAndQuery::as_str).to_owned();
        if let Some(rules) = &self.rules {
            let path = check(rules, head).map_err(|refusal| match (refusal, &self.registry) {
                (Refusal::Unlisted, Some(tool)) => Refusal::Upload(tool.clone()),
                (refusal, _) => refusal,
            })?;
            // The server gets the path that was judged.
            target.replace_range(..target.find('?').unwrap_or(target.len()), path.as_str());
        }
        let (target, patterns) = if self.secrets.is_empty() {
            (target.into_bytes(), None)
        } else {
            self.swap(head, &target, secure).map(|(target, patterns)| (target, Some(patterns)))?
        };
        let target = PathAndQuery::try_from(target).or(Err(Refusal::AmbiguousPath))?;
        Ok(Passed { authority, target, patterns })
    }

    /// The login that this request asks to refresh. Its token travels as any secret does.
    pub fn refreshes(&self, head: &Parts, secure: bool) -> Option<Arc<LiveLogin>> {
        let path = head.uri.path_and_query().map(PathAndQuery::as_str);
        let login = self.refreshed.iter().find(|it| path == Some(&it.oauth.token_path))?;
        (head.method == Method::POST && self.may_carry(secure)).then(|| Arc::clone(login))
    }

    fn may_carry(&self, secure: bool) -> bool {
        secure || one_loopback(&self.request.destination()).target == Target::Localhost
    }

    /// The entry of `network` that would let a refused request pass.
    pub fn grant(&self, refusal: &Refusal, head: &Parts) -> Option<String> {
        match refusal {
            Refusal::Upload(tool) => Some(format!("publish:{tool}")),
            Refusal::Unlisted => {
                // The task chose the path, and must not get a wildcard suggested by asking for it.
                let path = RequestPath::normalise(head.uri.path())?.as_str().replace('*', "%2A");
                let entry =
                    format!("{} {}{path}", head.method, self.request.destination().shortest());
                (head.method != "*" && entry.parse::<Destination>().is_ok()).then_some(entry)
            }
            _ => None,
        }
    }

    /// Whether `host`, from a TLS hello or a request, is the one that was dialled.
    pub fn is_named(&self, host: &str) -> bool {
        let named = format!("{host}:{}", self.request.port).parse::<Destination>();
        named.is_ok_and(|named| {
            named == named.host()
                && one_loopback(&named) == one_loopback(&self.request.destination())
        })
    }

    fn authority(&self, head: &Parts) -> Result<Authority, Refusal> {
        let mut fields = head.headers.get_all(header::HOST).iter();
        let field = fields.next().map(|host| Authority::try_from(host.as_bytes()));
        let field = field.transpose().or(Err(Refusal::OtherHost))?;
        let is_ours = |named: &Authority| {
            let port = format!("{}:{}", named.host(), self.request.port);
            self.is_named(named.host()) && [named.host(), &port].contains(&named.as_str())
        };
        let named = || head.uri.authority().into_iter().chain(&field);
        if fields.next().is_some() || !named().all(is_ours) {
            return Err(Refusal::OtherHost);
        }
        let own = || self.request.destination().shortest().to_string().parse().ok();
        named().next().cloned().or_else(own).ok_or(Refusal::OtherHost)
    }

    fn swap(
        &self,
        head: &mut Parts,
        target: &str,
        secure: bool,
    ) -> Result<(Vec<u8>, Patterns), Refusal> {
        let foreign = |ForeignLogin(name)| Refusal::ForeignLogin(name);
        let may_carry = self.may_carry(secure);
        let admits = |secret: &Secret, head: &Parts| match (&secret.only, &secret.grant.to.target) {
            (Some(rules), Target::Registry(tool)) => {
                check(rules, head).map(drop).map_err(|refusal| match refusal {
                    Refusal::Unlisted => Refusal::Upload(tool.clone()),
                    other => other,
                })
            }
            _ => Ok(()),
        };
        self.keep_own_cookies(&mut head.headers);
        let live: Vec<_> = self.live.iter().flat_map(|login| login.secrets()).collect();
        let secrets = || self.secrets.iter().chain(&live).map(Arc::as_ref);
        let mut swap = Swap::new(secrets(), head.uri.path());
        let target = swap.target(target).map_err(foreign)?;
        swap.headers(&mut head.headers, &self.stand_ins).map_err(foreign)?;
        if may_carry
            && !head.headers.contains_key(header::AUTHORIZATION)
            && let Some(login) = swap.login().filter(|login| admits(login, head).is_ok())
        {
            head.headers.extend(swap.authorize(login).map(|value| (header::AUTHORIZATION, value)));
        }
        if !may_carry && !swap.used.is_empty() {
            return Err(Refusal::Plain);
        }
        swap.used.iter().try_for_each(|secret| admits(secret, head))?;
        let pairs = secrets().flat_map(Secret::in_replies);
        Ok((target, Patterns::new(pairs.chain(swap.sent).collect())))
    }

    fn keep_own_cookies(&self, headers: &mut HeaderMap) {
        let known = self.cookies.borrow();
        let own = |cookie: &[u8]| {
            let value = cookie.splitn(2, |byte| *byte == b'=').nth(1);
            let is_secret = self.secrets.iter().any(|it| value == Some(it.placeholder.as_bytes()));
            known.get(cookie).cloned().or_else(|| is_secret.then(|| cookie.to_vec()))
        };
        let cookies = headers
            .get_all(header::COOKIE)
            .iter()
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b';'));
        let kept = Vec::from_iter(cookies.map(<[u8]>::trim_ascii).filter_map(own)).join(&b"; "[..]);
        headers.remove(header::COOKIE);
        if let Ok(value) = HeaderValue::from_bytes(&kept)
            && !kept.is_empty()
        {
            headers.insert(header::COOKIE, value);
        }
    }

    /// Takes note of a reply's cookies. One that is `HttpOnly` is for no client to read, and may be a
    /// session that is as good as the secret, so the task gets a stand-in.
    pub fn remember_cookies(&self, headers: &mut HeaderMap) {
        let mut known = self.cookies.borrow_mut();
        for (_, field) in headers.iter_mut().filter(|(name, _)| *name == header::SET_COOKIE) {
            if known.len() == MAX_COOKIES {
                known.clear();
            }
            let mut parts = Vec::from_iter(field.as_bytes().split(|byte| *byte == b';'));
            let real = parts[0].trim_ascii().to_vec();
            let is_unread =
                parts.iter().any(|it| it.trim_ascii().eq_ignore_ascii_case(b"httponly"));
            let shown = match real.iter().position(|byte| *byte == b'=') {
                Some(end) if is_unread && end + 1 < real.len() => {
                    [&real[..=end], sha256(&real).as_bytes()].concat()
                }
                _ => real.clone(),
            };
            parts[0] = &shown;
            *field =
                HeaderValue::from_bytes(&parts.join(&b';')).unwrap_or(HeaderValue::from_static(""));
            known.insert(shown, real);
        }
    }
}

/// The normalised path, if a rule holds the request.
fn check(rules: &[RequestRule], head: &Parts) -> Result<RequestPath, Refusal> {
    let path = RequestPath::normalise(head.uri.path()).ok_or(Refusal::AmbiguousPath)?;
    if !rules.iter().any(|rule| rule.allows(head.method.as_str(), &path)) {
        return Err(Refusal::Unlisted);
    }
    // CGI and its heirs read `_` in a header's name as `-`.
    let headers = head.headers.keys().map(HeaderName::as_str).map(|name| name.replace('_', "-"));
    let headers = headers.filter(|name| matches_any(&NAMES.overriding_headers, name.as_bytes()));
    let names = parameters(head.uri.path_and_query().map_or("", PathAndQuery::as_str))
        .map(|(name, _)| name);
    let names = names.filter(|name| NAMES.overriding_parameters.contains(&name.as_str()));
    if let Some(name) = headers.chain(names).next() {
        return Err(Refusal::Override(name));
    }
    let has_body = head.headers.contains_key(header::TRANSFER_ENCODING)
        || head.headers.get_all(header::CONTENT_LENGTH).iter().any(|length| length != "0");
    if has_body && head.method.is_safe() {
        return Err(Refusal::Body(head.method.clone()));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::egress::rules::request;

    const VALUE: &str = "tok_Zq81mXw0Lp47Rt65";

    fn site() -> Site {
        Site {
            request: request("a.test:443"),
            rules: Some(vec![RequestRule::new("GET", "/open/**").unwrap()]),
            registry: None,
            has_login: false,
            secrets: vec![Secret::of("T@a.test", VALUE).into()],
            live: Vec::new(),
            refreshed: Vec::new(),
            stand_ins: Vec::new(),
            cookies: RefCell::default(),
        }
    }

    fn head(bytes: &[u8]) -> Option<Parts> {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(bytes).ok().filter(httparse::Status::is_complete)?;
        let start = hyper::Request::builder().method(parsed.method?).uri(parsed.path?);
        let built = parsed.headers.iter().fold(start, |built, it| built.header(it.name, it.value));
        Some(built.body(()).ok()?.into_parts().0)
    }

    #[test]
    fn a_damaged_request_passes_only_to_its_own_host_and_path() {
        let site = site();
        let shown = &site.secrets[0].placeholder;
        let samples = [
            format!(
                "GET /open/a/../b%2Fc?key={shown} HTTP/1.1\r\nHost: a.test\r\nAuthorization: Bearer {shown}\r\n\r\n"
            ),
            format!(
                "GET https://a.test:443/open/{shown} HTTP/1.1\r\nCookie: a=b; c={shown}\r\n\r\n"
            ),
            "GET /open/x HTTP/1.1\r\nHost: a.test\r\nAuthorization: Basic bWU6b3RoZXI=\r\n\r\n"
                .to_owned(),
        ];
        crate::fuzz::bytes(&samples, 10_000, |bytes| {
            let Some(mut head) = head(bytes) else { return false };
            let Ok(passed) = site.judge(&mut head, true) else { return false };
            let path = passed.target.path();
            assert!(head.method == "GET" && path.starts_with("/open") && !path.contains("/../"));
            assert!(passed.authority.host().trim_end_matches('.').eq_ignore_ascii_case("a.test"));
            let logins = head.headers.get_all(header::AUTHORIZATION);
            assert!(logins.iter().all(
                |it| it.is_empty() || it.as_bytes().escape_ascii().to_string().contains(VALUE)
            ));
            true
        });
    }
}
