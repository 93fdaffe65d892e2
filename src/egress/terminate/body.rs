//! A reply from a host that has a secret, with the placeholder wherever the server echoed it.

use std::io::{self, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::response::Parts;
use hyper::{HeaderMap, StatusCode};
use tokio::time::{Sleep, sleep};

use super::exchange::lists;
use super::range::{Asked, Window, is_in_bytes};
use crate::egress::secrets::mask::{Mask, More, Patterns};

/// Deflate expands about a thousand times at most, so this bounds what is held.
const COMPRESSED_STEP_BYTES: usize = 8 << 10;
const MAX_WITHHELD_BYTES: usize = 16 << 20;
const GRPC_PREFIX_BYTES: usize = 5;
/// After this much silence in a stream, its last line is taken to be whole.
const PAUSE: Duration = Duration::from_millis(50);
const OTHER_PART: &str = "the server's reply is a part that cannot be searched for the secret";
const UNREADABLE: &str =
    "the server's reply is compressed in a way that cannot be searched for the secret";

/// How to read the reply to one request.
pub struct Reading {
    pub patterns: Rc<Patterns>,
    /// The client wants a gzip file as it is: some servers label those as compressed replies.
    keeps_gzip: bool,
    range: Option<Asked>,
}

/// Leaves the server only replies that can be searched.
pub fn ask_for_readable(headers: &mut HeaderMap, path: &str, patterns: Patterns) -> Reading {
    let range = Asked::widen(headers, patterns.reach() as u64);
    let takes_gzip =
        range.is_none() && lists(headers, header::ACCEPT_ENCODING).any(|it| it.starts_with("gzip"));
    headers.insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }),
    );
    headers.remove("grpc-accept-encoding");
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    let keeps_gzip = !takes_gzip && (path.ends_with(".gz") || path.ends_with(".tgz"));
    Reading { patterns: Rc::new(patterns), keeps_gzip, range }
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    /// No input is the end, at which the checksum must be right.
    fn decode(&mut self, input: &[u8]) -> io::Result<Bytes> {
        let output = match self {
            Self::Gzip(it) if input.is_empty() => it.try_finish().map(|()| it.get_mut()),
            Self::Zlib(it) if input.is_empty() => it.try_finish().map(|()| it.get_mut()),
            Self::Gzip(it) => it.write_all(input).and_then(|()| it.flush()).map(|()| it.get_mut()),
            Self::Zlib(it) => it.write_all(input).and_then(|()| it.flush()).map(|()| it.get_mut()),
        };
        Ok(std::mem::take(output?).into())
    }
}

/// Follows gRPC's framing, so that the end of a message never waits for the next one.
#[derive(Default)]
struct Messages {
    prefix: Vec<u8>,
    left: usize,
}

impl Messages {
    /// Whether `bytes` ends where a message does.
    fn end_with(&mut self, mut bytes: &[u8]) -> bool {
        while let [first, rest @ ..] = bytes {
            if self.left > 0 {
                let skipped = self.left.min(bytes.len());
                (self.left, bytes) = (self.left - skipped, &bytes[skipped..]);
                continue;
            }
            self.prefix.push(*first);
            bytes = rest;
            if let Ok([_, length @ ..]) = <[u8; GRPC_PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                (self.left, self.prefix) = (u32::from_be_bytes(length) as usize, Vec::new());
            }
        }
        self.left == 0 && self.prefix.is_empty()
    }
}

/// From the server's bytes to the task's.
struct Filter {
    mask: Mask,
    decoder: Option<Decoder>,
    messages: Option<Messages>,
    /// For a gzip file that must arrive unchanged: its bytes that have not been found clean yet.
    withheld: Option<Vec<u8>>,
    has_input: bool,
}

impl Filter {
    /// No input is the end.
    fn feed(&mut self, input: Bytes) -> io::Result<Bytes> {
        self.has_input |= !input.is_empty();
        let plain = match &mut self.decoder {
            Some(decoder) if self.has_input => decoder.decode(&input)?,
            _ => input.clone(),
        };
        let ends = input.is_empty() || self.messages.as_mut().is_some_and(|it| it.end_with(&plain));
        let more = match &self.withheld {
            _ if ends => More::Never,
            Some(_) => More::Later,
            None => More::Soon,
        };
        let masked = self.mask.feed(plain, more);
        let Some(withheld) = &mut self.withheld else { return Ok(masked) };
        withheld.extend(input);
        if self.mask.has_matched || withheld.len() > MAX_WITHHELD_BYTES {
            return Err(io::Error::other("a gzip file holds the secret"));
        }
        Ok(if self.mask.is_holding() { Bytes::new() } else { std::mem::take(withheld).into() })
    }
}

pub struct Masked {
    inner: Incoming,
    filter: Filter,
    window: Window,
    /// Whether the reply may go on for ever, and has sent bytes since it last paused.
    may_pause: bool,
    pause: Option<Pin<Box<Sleep>>>,
    unread: Bytes,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl Masked {
    /// Masks `head` too, and makes it describe the new body.
    pub fn new(head: &mut Parts, inner: Incoming, reading: &Reading) -> Result<Self, &'static str> {
        let (headers, patterns) = (&mut head.headers, Rc::clone(&reading.patterns));
        let window = match reading.range {
            _ if head.status != StatusCode::PARTIAL_CONTENT => Window::ALL,
            Some(range) => range.narrow(&mut head.status, headers).ok_or(OTHER_PART)?,
            // Some other header asked for it, so it has no margins.
            None if is_in_bytes(headers) => return Err(OTHER_PART),
            None => Window::ALL,
        };
        let codings = |name| {
            Vec::from_iter(lists(headers, name).filter(|it| it != "identity" && it != "chunked"))
        };
        if ["transfer-encoding", "grpc-encoding", "sec-websocket-extensions"]
            .iter()
            .any(|name| !codings(*name).is_empty())
        {
            return Err(UNREADABLE);
        }
        let decoder = match Vec::from_iter(codings("content-encoding").iter().map(String::as_str))[..]
        {
            [] => None,
            ["gzip" | "x-gzip"] => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))),
            ["deflate"] => Some(Decoder::Zlib(ZlibDecoder::new(Vec::new()))),
            _ => return Err(UNREADABLE),
        };
        let withheld = (reading.keeps_gzip && decoder.is_some()).then(Vec::new);
        if decoder.is_some() && withheld.is_none() {
            headers.remove(header::CONTENT_ENCODING);
            headers.remove(header::CONTENT_LENGTH);
        }
        let messages = lists(headers, header::CONTENT_TYPE)
            .any(|it| it.starts_with("application/grpc"))
            .then(Messages::default);
        mask_headers(headers, &patterns);
        let filter =
            Filter { mask: Mask::new(patterns), decoder, messages, withheld, has_input: false };
        Ok(Self {
            has_ended: inner.is_end_stream(),
            inner,
            filter,
            window,
            may_pause: false,
            pause: None,
            unread: Bytes::new(),
            trailers: None,
        })
    }

    /// What no longer waits, once a stream has been silent for a while.
    fn poll_pause(&mut self, context: &mut Context<'_>) -> Poll<Bytes> {
        if !self.may_pause || !self.filter.mask.is_holding() {
            return Poll::Pending;
        }
        ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(context));
        self.may_pause = false;
        Poll::Ready(self.filter.mask.feed(Bytes::new(), More::Later))
    }
}

fn mask_headers(headers: &mut HeaderMap, patterns: &Patterns) {
    for value in headers.values_mut().filter(|value| patterns.is_in(value.as_bytes())) {
        *value = HeaderValue::from_bytes(&patterns.hide(value.as_bytes()))
            .unwrap_or(HeaderValue::from_static(""));
    }
}

impl Body for Masked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = &mut *self;
        while !this.has_ended {
            if this.unread.is_empty() {
                let Poll::Ready(frame) = Pin::new(&mut this.inner).poll_frame(context) else {
                    let output = ready!(this.poll_pause(context));
                    match this.window.cut(output) {
                        output if output.is_empty() => continue,
                        output => return Poll::Ready(Some(Ok(Frame::data(output)))),
                    }
                };
                this.pause = None;
                this.may_pause =
                    this.inner.size_hint().exact().is_none() && this.filter.withheld.is_none();
                match frame.transpose().map_err(io::Error::other)?.map(Frame::into_data) {
                    Some(Ok(data)) if data.is_empty() => continue,
                    Some(Ok(data)) => this.unread = data,
                    Some(Err(other)) => {
                        (this.trailers, this.has_ended) = (other.into_trailers().ok(), true)
                    }
                    None => this.has_ended = true,
                }
            }
            let step =
                if this.filter.decoder.is_some() { COMPRESSED_STEP_BYTES } else { usize::MAX };
            let output = this.filter.feed(this.unread.split_to(step.min(this.unread.len())))?;
            let output = this.window.cut(output);
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(this.trailers.take().map(|mut trailers| {
            mask_headers(&mut trailers, &this.filter.mask.patterns);
            Ok(Frame::trailers(trailers))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::egress::secrets::Secret;

    const VALUE: &str = "Zq81mXw0Lp47";

    fn filter(decoder: Option<Decoder>, messages: Option<Messages>) -> Filter {
        let mask = Mask::new(Rc::new(Patterns::new(Secret::of("T@a.test", VALUE).pairs())));
        Filter { mask, decoder, messages, withheld: None, has_input: false }
    }

    #[test]
    fn damaged_gzip_fails_or_shows_no_secret() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(format!("a {VALUE} b {VALUE}").as_bytes()).unwrap();
        crate::fuzz::bytes(&[encoder.finish().unwrap()], 3000, |bytes| {
            let mut filter = filter(Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))), None);
            let (mut shown, pieces) = (Vec::new(), bytes.chunks(7).chain([&[][..]]));
            let fed = pieces
                .map(Bytes::copy_from_slice)
                .try_for_each(|piece| filter.feed(piece).map(|out| shown.extend(out)));
            assert!(!filter.mask.patterns.is_in(&shown));
            fed.is_ok()
        });
    }

    #[test]
    fn the_end_of_a_grpc_message_is_not_held() {
        let mut filter = filter(None, Some(Messages::default()));
        assert_eq!(filter.feed(Bytes::from("\0\0\0\0\x03aZ")).unwrap(), "\0\0\0\0\x03");
        assert_eq!(filter.feed(Bytes::from("q")).unwrap(), "aZq");
    }
}
