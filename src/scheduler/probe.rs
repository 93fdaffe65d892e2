//! Asks a server whether it is ready, inside its own network namespace.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::commands::NodeContext;
use crate::contract::{Http, Probe};
use crate::egress::{self, Namespace};

const MAX_REPLY: usize = 4 << 20;

/// The error says what was wrong with the answer.
pub fn ask(network: &dyn Namespace, probe: &Probe) -> Result<(), String> {
    let port = probe.port;
    let stream = egress::dial(network, port).map_err(|error| format!("port {port}: {error}"))?;
    let Some(http) = &probe.question.http else { return Ok(()) };
    let reply = exchange(stream, http, probe).map_err(|error| format!("port {port}: {error}"))?;
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut head = httparse::Response::new(&mut headers);
    let (Ok(httparse::Status::Complete(length)), Some(status)) = (head.parse(&reply), head.code)
    else {
        return Err(format!("port {port} gave no HTTP reply"));
    };
    let body = String::from_utf8_lossy(&reply[length..]);
    let wanted = if http.statuses.is_empty() {
        (200..400).contains(&status)
    } else {
        http.statuses.contains(&status)
    };
    if !wanted {
        Err(format!("{} on port {port} gave status {status}", http.path))
    } else if http.contains.as_ref().is_some_and(|wanted| !body.contains(wanted)) {
        Err(format!("{} on port {port} lacks the text of `body.contains`", http.path))
    } else {
        Ok(())
    }
}

/// HTTP/1.0, so that the reply is never chunked and ends with the connection.
fn exchange(mut stream: TcpStream, http: &Http, probe: &Probe) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + probe.question.timeout;
    let mut request = format!("{} {} HTTP/1.0\r\n", http.method, http.path);
    if !http.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
        request += &format!("Host: 127.0.0.1:{}\r\n", probe.port);
    }
    request.extend(http.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let left =
        || Some(deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1)));
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(left())?;
    stream.write_all((request + "\r\n").as_bytes())?;
    let (mut reply, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    while reply.len() < MAX_REPLY && Instant::now() < deadline {
        stream.set_read_timeout(left())?;
        match stream.read(&mut chunk) {
            Ok(count @ 1..) => reply.extend_from_slice(&chunk[..count]),
            Err(error) if reply.is_empty() => return Err(error),
            _ => break,
        }
    }
    Ok(reply)
}

impl Scheduler<'_> {
    /// A probe that is a check of its own, asked of a server that is ready by its own measure.
    pub(super) fn probe_once_ready(
        &self,
        context: &NodeContext,
        probe: &Probe,
    ) -> Result<(), String> {
        match context.bridges.iter().find(|bridge| bridge.port == probe.port) {
            Some(bridge) => ask(&*bridge.to, probe),
            None => Err(format!("no server of this run has port {}", probe.port)),
        }
    }
}
