//! Sees a task's attempts to connect, through a raw socket, and refuses them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use etherparse::{Ipv4HeaderSlice, PacketBuilder, TcpHeaderSlice};
use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::net::{RecvFlags, SendFlags};

use super::ports::loopbacks;
use crate::sys::net::{attach_filter, receive_ipv6, set_option};

/// The first packet of a connection to an outside address, which nothing has answered yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Syn {
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// Tells a repeated packet from a new connection between the same ports.
    sequence: u32,
}

pub enum Segment {
    Syn(Syn),
    /// The kernel refused a connection to this port of the task's own `localhost`.
    LocalReset(u16),
}

pub struct RawSocket {
    socket: OwnedFd,
    ipv6: bool,
    ignores_left: u8,
}

const fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Accepts a SYN, and the reset that refuses one, in a TCP header that starts at `tcp`.
const fn syn_filter(tcp: u32) -> [sock_filter; 8] {
    let (syn, reset, ack) = (0x02, 0x04, 0x10);
    [
        instruction(BPF_LD | BPF_B | BPF_ABS, tcp + 13, 0, 0),
        instruction(libc::BPF_ALU | libc::BPF_AND, syn | reset | ack, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, syn, 3, 0),
        instruction(BPF_JMP | BPF_JEQ, reset | ack, 0, 3),
        instruction(BPF_LD | BPF_W | BPF_ABS, tcp + 4, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, 0, 0, 1),
        instruction(BPF_RET, MAX_HEADER_BYTES as u32, 0, 0),
        instruction(BPF_RET, 0, 0, 0),
    ]
}

/// An IPv4 header and a TCP header, each with all the options that it can hold.
const MAX_HEADER_BYTES: usize = 120;

/// How many packets of no interest are read before a filter is worth its cost. The probes make a
/// few in every sandbox.
const MAX_IGNORED: u8 = 32;

impl RawSocket {
    pub fn new(socket: OwnedFd, ipv6: bool) -> io::Result<Self> {
        // A SYN that finds this buffer full waits a second to be repeated.
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
        if ipv6 {
            set_option(&socket, libc::SOL_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
        }
        Ok(Self { socket, ipv6, ignores_left: MAX_IGNORED })
    }

    /// Drops the packets of no interest that are next in line, while there have been few.
    pub fn drain_ignored(&mut self) {
        while self.ignores_left > 0 && matches!(self.receive(RecvFlags::PEEK), Ok(None)) {
            let _ = self.read();
            self.ignores_left -= 1;
        }
    }

    /// The part of the set-up that waits until there is traffic, since a filter is slow to load.
    pub fn prepare(&self) -> io::Result<()> {
        let (level, own_headers, tcp) = if self.ipv6 {
            (libc::SOL_IPV6, libc::IPV6_HDRINCL, 0)
        } else {
            (libc::SOL_IP, libc::IP_HDRINCL, 20)
        };
        attach_filter(&self.socket, &syn_filter(tcp))?;
        set_option(&self.socket, level, own_headers, 1)
    }

    /// Reads one packet, which may be of no interest.
    pub fn read(&self) -> io::Result<Option<Segment>> {
        self.receive(RecvFlags::empty())
    }

    fn receive(&self, flags: RecvFlags) -> io::Result<Option<Segment>> {
        let mut packet = [0; MAX_HEADER_BYTES];
        if self.ipv6 {
            let (length, from, to) = receive_ipv6(&self.socket, &mut packet, flags)?;
            return Ok(parse_segment(from.into(), to.into(), &packet[..length]));
        }
        let (length, _) = rustix::net::recv(&self.socket, &mut packet, flags)?;
        Ok(Ipv4HeaderSlice::from_slice(&packet[..length]).ok().and_then(|header| {
            let (from, to) = (header.source_addr(), header.destination_addr());
            parse_segment(from.into(), to.into(), &packet[header.slice().len()..length])
        }))
    }

    /// Makes the task's `connect` fail with ECONNREFUSED.
    pub fn refuse(&self, Syn { from, to, sequence }: Syn) {
        let ip = match (to.ip(), from.ip()) {
            (IpAddr::V4(to), IpAddr::V4(from)) => {
                PacketBuilder::ipv4(to.octets(), from.octets(), 64)
            }
            (IpAddr::V6(to), IpAddr::V6(from)) => {
                PacketBuilder::ipv6(to.octets(), from.octets(), 64)
            }
            _ => return,
        };
        let reset = ip.tcp(to.port(), from.port(), 0, 0).rst().ack(sequence.wrapping_add(1));
        let mut packet = [0; MAX_HEADER_BYTES];
        if let Ok(length) = reset.write_to_slice(&mut packet, &[]) {
            let task = SocketAddr::new(from.ip(), 0);
            // If this is lost the task sends its SYN again.
            let _ = rustix::net::sendto(&self.socket, &packet[..length], SendFlags::empty(), &task);
        }
    }
}

fn parse_segment(from: IpAddr, to: IpAddr, segment: &[u8]) -> Option<Segment> {
    if !from.is_loopback() {
        return None;
    }
    let tcp = TcpHeaderSlice::from_slice(segment).ok()?;
    let (from, to) =
        (SocketAddr::new(from, tcp.source_port()), SocketAddr::new(to, tcp.destination_port()));
    let sequence = tcp.sequence_number();
    match (tcp.syn(), tcp.rst(), tcp.ack(), to.ip().is_loopback()) {
        (true, false, false, false) => Some(Segment::Syn(Syn { from, to, sequence })),
        (false, true, true, true) if sequence == 0 && loopbacks(from.port()).contains(&from) => {
            Some(Segment::LocalReset(from.port()))
        }
        _ => None,
    }
}

impl AsFd for RawSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
