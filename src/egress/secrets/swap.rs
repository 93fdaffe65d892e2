//! Puts the real values into the head of one request. A body is never changed: a server stores
//! those, and may publish them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use memchr::memmem;

use super::mask::Pair;
use super::{Secret, placeholder};
use crate::egress::terminate::NAMES;
use crate::glob::matches_any;
use crate::profiles::redact::is_plain;

/// Beside a token that stands as the user, a longer password would be a login of its own.
const MAX_DUMMY_PASSWORD: usize = 15;

/// The header or parameter that holds a login which is not the task's secret.
pub struct ForeignLogin(pub String);

pub struct Swap<'a> {
    /// Of the logins, that with the longest path above the request's comes first.
    secrets: Vec<&'a Secret>,
    /// Those whose placeholder the request held.
    pub used: Vec<&'a Secret>,
    /// Spellings of a value that were made for this request.
    pub sent: Vec<Pair>,
}

impl<'a> Swap<'a> {
    pub fn new(secrets: impl Iterator<Item = &'a Secret>, path: &str) -> Self {
        let mut secrets: Vec<_> = secrets.collect();
        let nearness = |secret: &&Secret| {
            let above = secret.login.as_ref().map(|(_, above)| above.trim_end_matches('/'));
            above
                .filter(|above| {
                    path.strip_prefix(above)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                })
                .map(str::len)
        };
        secrets.sort_by_key(|secret| std::cmp::Reverse(nearness(secret)));
        Self { secrets, used: Vec::new(), sent: Vec::new() }
    }

    /// The path and query, with the values in them. A login goes only where the user's own URL has
    /// it: a registry passes any other part on to its upstream, or asks the host that it names.
    pub fn target(&mut self, target: &str) -> Result<Vec<u8>, ForeignLogin> {
        for (name, value) in crate::egress::terminate::parameters(target) {
            if matches_any(&NAMES.login_parameters, name.as_bytes()) && !self.is_ours(&value) {
                return Err(ForeignLogin(name));
            }
        }
        let mut swapped = target.as_bytes().to_vec();
        for secret in self.secrets.clone() {
            if secret.login.is_some() {
                self.put_in_place(&mut swapped, target, secret);
                continue;
            }
            let encoded = secret.percent_encoded(b":");
            for shown in
                [secret.placeholder.as_bytes(), &encoded.shown, &secret.percent_encoded(b"").shown]
            {
                self.replace(&mut swapped, secret, shown, &encoded.real);
            }
        }
        Ok(swapped)
    }

    /// Two logins of one length have one placeholder, and the nearer has been put in first.
    fn put_in_place(&mut self, swapped: &mut [u8], target: &str, login: &'a Secret) {
        let Some(place) = login.place_in_path() else { return };
        let ends = |rest: &str| rest.is_empty() || rest.starts_with(['/', '?']);
        if target.strip_prefix(place).is_some_and(ends)
            && let Some(token) = swapped.get_mut(place.len() - login.value.len()..place.len())
            && token == login.placeholder.as_bytes()
        {
            token.copy_from_slice(login.value.as_bytes());
            self.used.push(login);
        }
    }

    /// `stand_ins` are the placeholders of all the task's logins: a client may know only one.
    pub fn headers(
        &mut self,
        headers: &mut HeaderMap,
        stand_ins: &[String],
    ) -> Result<(), ForeignLogin> {
        for (name, value) in headers.iter_mut() {
            let text = String::from_utf8_lossy(value.as_bytes()).into_owned();
            let basic = decode_basic(&text);
            let words = basic.as_ref().map_or(&text, |pair| pair);
            if name == AUTHORIZATION
                && stand_ins.iter().any(|it| words.contains(it))
                && let Some(login) = self.login()
            {
                *value = self.authorize(login).ok_or_else(|| ForeignLogin(name.to_string()))?;
                continue;
            }
            let is_ours = || {
                basic.as_ref().map_or_else(|| self.is_ours(&text), |pair| self.is_our_pair(pair))
            };
            if matches_any(&NAMES.login_headers, name.as_str().as_bytes()) && !is_ours() {
                return Err(ForeignLogin(name.to_string()));
            }
            let (mut swapped, before) = (words.as_bytes().to_vec(), self.used.len());
            for secret in self.secrets.clone().into_iter().filter(|it| it.login.is_none()) {
                self.replace(
                    &mut swapped,
                    secret,
                    secret.placeholder.as_bytes(),
                    secret.value.as_bytes(),
                );
            }
            if self.used.len() == before {
                continue;
            }
            if basic.is_some() {
                let encoded = STANDARD.encode(swapped);
                self.sent.push(Pair::new(encoded.as_bytes(), STANDARD.encode(words).as_bytes()));
                swapped = format!("Basic {encoded}").into();
            }
            *value = sensitive(&swapped).ok_or_else(|| ForeignLogin(name.to_string()))?;
        }
        Ok(())
    }

    /// The login to send on a request that has none.
    pub fn login(&self) -> Option<&'a Secret> {
        self.secrets.iter().copied().find(|secret| secret.authorization("").is_some())
    }

    pub fn authorize(&mut self, login: &'a Secret) -> Option<HeaderValue> {
        let [real, shown] =
            [&login.value, &login.placeholder].map(|text| login.authorization(text));
        let (real, shown) = real.zip(shown)?;
        let credentials =
            real.rfind(' ').filter(|_| real.starts_with("Basic ")).map_or(0, |space| space + 1);
        if credentials > 0 {
            self.sent
                .push(Pair::new(&real.as_bytes()[credentials..], &shown.as_bytes()[credentials..]));
        }
        self.used.push(login);
        sensitive(real.as_bytes())
    }

    fn replace(&mut self, bytes: &mut Vec<u8>, secret: &'a Secret, shown: &[u8], real: &[u8]) {
        let starts: Vec<_> = memmem::find_iter(bytes, shown).collect();
        for start in starts.into_iter().rev() {
            bytes.splice(start..start + shown.len(), real.iter().copied());
            self.used.push(secret);
        }
    }

    /// Whether `text` is nothing, or a placeholder among words such as `Bearer`.
    fn is_ours(&self, text: &str) -> bool {
        let holds = |secret: &&Secret| {
            text.contains(&secret.placeholder) && is_plain(&text.replace(&secret.placeholder, " "))
        };
        text.trim().is_empty() || self.secrets.iter().any(holds)
    }

    /// Some servers take a token in either half of `USER:PASSWORD`.
    fn is_our_pair(&self, pair: &str) -> bool {
        let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
        let is_placeholder = |text| self.secrets.iter().any(|secret| secret.placeholder == text);
        is_placeholder(pair)
            || is_placeholder(password) && (is_placeholder(user) || placeholder::prefix(user) == 0)
            || is_placeholder(user) && password.len() <= MAX_DUMMY_PASSWORD
    }
}

fn decode_basic(value: &str) -> Option<String> {
    let (scheme, encoded) = value.trim().split_once(' ')?;
    let decoded =
        STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(decoded).ok()
}

/// HTTP/2 then keeps it out of its compression table, whose sizes would let a task test guesses.
fn sensitive(bytes: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(bytes).ok()?;
    value.set_sensitive(true);
    Some(value)
}
