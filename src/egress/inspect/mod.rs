//! Reads what a task sends, so that it cannot ask a granted server for another site.
//!
//! The first bytes tell TLS and HTTP from all other protocols, which pass unread. Nothing here does
//! I/O, and what passes does not depend on how the stream was cut into reads.

mod http;
#[cfg(test)]
mod tests;
mod tls;

use super::proxy::Forwarding;
use super::rules::{Request, Rules};
use http::{Body, Head};

/// The longest TLS hello or HTTP head.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A first word this long is taken for a method, whatever follows it.
const MAX_METHOD_BYTES: usize = 32;
/// What some web server takes for a space in a request line.
const SPACES: [u8; 11] = *b" \t\x0b\x0c\r\x1c\x1d\x1e\x1f\x85\xa0";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("its TLS server name was {0}")]
    ServerName(String),
    #[error("its TLS hello named no server")]
    NoServerName,
    #[error("its HTTP request was for {0}")]
    Host(String),
    #[error("its TLS hello or HTTP request was malformed, ambiguous or over 64 KiB")]
    Unreadable,
    #[error("it spoke HTTP/2 without TLS, which hides the host that it asks for")]
    BareHttp2,
    #[error("port 80 goes through the operator's proxy, which takes only plain HTTP requests")]
    NotHttp,
    #[error("its requests must be read, and it sent something that is not well-formed HTTP")]
    NotRequests,
}

enum State {
    /// The protocol is not known yet.
    Start,
    Tls(tls::Hello),
    Head,
    ChunkSize,
    ChunkEnd,
    Trailers,
    /// Nothing more needs reading.
    Open,
}

pub struct Inspector<'a> {
    rules: &'a Rules,
    request: &'a Request,
    /// Set when the other end is the operator's proxy, not the server.
    forwarding: Option<&'a Forwarding>,
    state: State,
    /// Bytes that have not been judged.
    held: Vec<u8>,
    /// How many of them were passed on early.
    sent: usize,
    /// How many of them were searched in vain.
    searched: usize,
    /// How many bytes, from the first held one on, are a body.
    body: u64,
    /// Whether the last request asked for another protocol.
    upgrading: bool,
}

impl<'a> Inspector<'a> {
    pub fn new(rules: &'a Rules, request: &'a Request, forwarding: Option<&'a Forwarding>) -> Self {
        let open = forwarding.is_none() && rules.is_open(request);
        let state = if open { State::Open } else { State::Start };
        let (held, upgrading) = (Vec::new(), false);
        Self { rules, request, forwarding, state, held, sent: 0, searched: 0, body: 0, upgrading }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// How many of the next bytes need no reading. The caller must pass on just that many.
    pub fn skip(&mut self) -> u64 {
        if matches!(self.state, State::Open) { u64::MAX } else { std::mem::take(&mut self.body) }
    }

    /// Takes the next bytes of the stream, and gives those that may now go to the server.
    pub fn feed(&mut self, input: &[u8]) -> Result<Vec<u8>, Violation> {
        let mut out = Vec::new();
        self.held.extend(input);
        while !self.held.is_empty() {
            let Some(length) = self.judge(&mut out)? else { break };
            out.extend(self.held.drain(..length).skip(self.sent));
            (self.sent, self.searched) = (self.sent.saturating_sub(length), 0);
        }
        match self.held.len() {
            0 => self.held = Vec::new(),
            MAX_HEAD_BYTES.. => return Err(Violation::Unreadable),
            // An unknown protocol may now be waiting for an answer. No web server acts on so little.
            _ if matches!(self.state, State::Start) && self.forwarding.is_none() => {
                out.extend(&self.held[self.sent..]);
                self.sent = self.held.len();
            }
            _ => {}
        }
        Ok(out)
    }

    /// How many held bytes may pass, or `None` when more are needed.
    fn judge(&mut self, out: &mut Vec<u8>) -> Result<Option<usize>, Violation> {
        if self.body > 0 {
            let length = self.body.min(self.held.len() as u64);
            self.body -= length;
            return Ok(Some(length as usize));
        }
        let blank = self.held.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        match &mut self.state {
            State::Open => Ok(Some(self.held.len())),
            State::Start | State::Head if blank > 0 => Ok(Some(blank)),
            State::Start => self.recognise(),
            State::Tls(hello) => match hello.read(&self.held) {
                Ok(true) => {
                    check_hello(hello, self.rules, self.request)?;
                    Ok(self.enter(State::Open))
                }
                Ok(false) => Ok(None),
                Err(tls::Malformed) => Err(Violation::Unreadable),
            },
            State::Head => match self.find(&[b"\n\n", b"\n\r\n"]) {
                Some(end) => self.head(end, out).map(Some),
                None => Ok(None),
            },
            _ => self.find(&[b"\n"]).map(|end| self.chunk_line(end)).transpose(),
        }
    }

    fn enter(&mut self, state: State) -> Option<usize> {
        self.state = state;
        Some(0)
    }

    /// Where the first of `marks` ends in the held bytes, whatever its case.
    fn find(&mut self, marks: &[&[u8]]) -> Option<usize> {
        let ends_at = |end: usize, mark: &[u8]| {
            end >= mark.len() && self.held[end - mark.len()..end].eq_ignore_ascii_case(mark)
        };
        let mut ends = self.searched + 1..=self.held.len();
        let found = ends.find(|end| marks.iter().any(|mark| ends_at(*end, mark)));
        self.searched = self.held.len();
        found
    }

    fn find_version_or_line_end(&mut self) -> Option<usize> {
        let versions = SPACES.map(|space| [space, b'h', b't', b't', b'p', b'/']);
        self.find(&Vec::from_iter(versions.iter().map(|mark| &mark[..]).chain([&b"\n"[..]])))
    }

    fn recognise(&mut self) -> Result<Option<usize>, Violation> {
        let is_token =
            |byte: &&u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        let method = self.held.iter().take(MAX_METHOD_BYTES).take_while(is_token).count();
        let state = match (self.held[0], self.held.get(method)) {
            (20..=23, _) => match self.held.first_chunk().map(tls::is_tls) {
                Some(true) => State::Tls(tls::Hello::default()),
                Some(false) => State::Open,
                None => return Ok(None),
            },
            (_, None) => return Ok(None),
            (_, Some(next)) if method < MAX_METHOD_BYTES && !SPACES.contains(next) => State::Open,
            _ => match self.find_version_or_line_end() {
                Some(end) if self.held[end - 1] == b'/' => State::Head,
                Some(end) if self.forwarding.is_none() && asks_for_a_site(&self.held[..end]) => {
                    return Err(Violation::Unreadable);
                }
                Some(_) => State::Open,
                None if self.held.len() < MAX_HEAD_BYTES || self.has_long_target(method) => {
                    return Ok(None);
                }
                None => State::Open,
            },
        };
        // A proxy takes orders. All that it may be sent unread is WebSocket frames, after an upgrade.
        let is_frame = self.upgrading
            && matches!(self.held[..], [1 | 2 | 0x80..=0xff, ..] | [_, 0x80..=0xff, ..]);
        if self.forwarding.is_some() && !matches!(state, State::Head) && !is_frame {
            return Err(Violation::NotHttp);
        }
        Ok(self.enter(state))
    }

    /// Whether an endless first line could still be a request.
    fn has_long_target(&self, method: usize) -> bool {
        let target = self.held[method..].trim_ascii_start();
        target.len() < 8 || target[0] == b'/' || target[..8].windows(3).any(|part| part == b"://")
    }

    fn head(&mut self, end: usize, out: &mut Vec<u8>) -> Result<usize, Violation> {
        let bytes = &self.held[..end];
        if bytes == b"PRI * HTTP/2.0\r\n\r\n" {
            // Front ends that serve many sites do so on port 80. Elsewhere this is gRPC.
            if self.forwarding.is_some() || self.request.port == 80 && !self.upgrading {
                return Err(Violation::BareHttp2);
            }
            self.state = State::Open;
            return Ok(end);
        }
        let head = Head::parse(bytes).ok_or(Violation::Unreadable)?;
        let is_wrong = |host: &&&str| !self.rules.accepts_claim(self.request, Some(host));
        if let Some(host) = head.hosts.iter().find(is_wrong) {
            return Err(Violation::Host(shown(host.as_bytes())));
        }
        if let Some(forwarding) = self.forwarding {
            // TRACE would echo the proxy's credentials back to the task.
            if ["CONNECT", "TRACE"].iter().any(|method| head.method.eq_ignore_ascii_case(method)) {
                return Err(Violation::NotHttp);
            }
            out.extend(forwarding.rewrite(head.method, head.path, bytes));
            self.sent = end;
        }
        self.upgrading = head.upgrades;
        (self.body, self.state) = match head.body {
            Body::Length(length) => (length, self.between_requests()),
            Body::Chunked => (0, State::ChunkSize),
        };
        Ok(end)
    }

    /// Whether the server took up an upgrade shows in what the client sends next.
    fn between_requests(&self) -> State {
        if self.upgrading { State::Start } else { State::Head }
    }

    fn chunk_line(&mut self, end: usize) -> Result<usize, Violation> {
        let line = &self.held[..end];
        let text = line.strip_suffix(b"\r\n").filter(|text| !text.contains(&b'\r'));
        self.state = match (&self.state, text.ok_or(Violation::Unreadable)?) {
            (State::ChunkSize, _) => {
                self.body = http::chunk_size(line).ok_or(Violation::Unreadable)?;
                if self.body == 0 { State::Trailers } else { State::ChunkEnd }
            }
            (State::ChunkEnd, []) => State::ChunkSize,
            (State::Trailers, []) => self.between_requests(),
            (State::Trailers, field) if is_trailer(field) => State::Trailers,
            _ => return Err(Violation::Unreadable),
        };
        Ok(end)
    }
}

/// HTTP/0.9 has no version and no `Host`, but servers still choose a site by an absolute URL.
fn asks_for_a_site(line: &[u8]) -> bool {
    let target = line.strip_prefix(b"GET").unwrap_or_default().trim_ascii_start();
    let scheme = target.iter().take_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it));
    target[scheme.count()..].starts_with(b"://")
}

/// A field whose name has no space, so that no server can take it for a request line.
fn is_trailer(line: &[u8]) -> bool {
    line.iter().find(|byte| **byte == b':' || !byte.is_ascii_graphic()) == Some(&b':')
}

fn check_hello(hello: &tls::Hello, rules: &Rules, request: &Request) -> Result<(), Violation> {
    let names = hello.names().ok_or(Violation::Unreadable)?;
    if names.is_empty() && !rules.accepts_claim(request, None) {
        return Err(Violation::NoServerName);
    }
    let is_wrong =
        |name: &&[u8]| !rules.accepts_claim(request, Some(&String::from_utf8_lossy(name)));
    names.into_iter().find(is_wrong).map_or(Ok(()), |name| Err(Violation::ServerName(shown(name))))
}

fn shown(name: &[u8]) -> String {
    name.escape_ascii().take(255).map(char::from).collect()
}
