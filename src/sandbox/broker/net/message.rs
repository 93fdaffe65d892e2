//! The calls that send a datagram to an address, or ask where one came from.

use std::time::Instant;

use rustix::io::{Errno, Result};
use rustix::net::RecvFlags;
use rustix::net::sockopt::{Timeout, socket_timeout};

use super::address::Address;
use super::datagram::MAX_BYTES;
use super::{HARMLESS, Memory, Net, blocks, inode, wait};
use crate::sandbox::broker::call::words;
use crate::sandbox::broker::request::{Reply, Request, Served, Stop};

/// The kernel's limit on parts, and on messages in one call.
const MAX_PARTS: u64 = 1024;
/// Offsets in `struct mmsghdr`, which begins with a `struct msghdr`.
const NAME_LENGTH: u64 = 8;
const CONTROL_LENGTH: u64 = 40;
const FLAGS: u64 = 48;
const LENGTH: u64 = 56;
const SIZE: u64 = 64;

/// Where in the task's memory one datagram is.
struct Message {
    header: Option<u64>,
    /// The address, and its length or, for `recvfrom`, where that is.
    name: (u64, u64),
    parts: Vec<(u64, u64)>,
}

/// How a call lays out its messages.
struct Batch {
    count: u64,
    flags: i32,
    is_many: bool,
}

impl Batch {
    fn of(request: &Request) -> Self {
        let [_, _, c, d, ..] = request.notification.arguments;
        let (count, flags, is_many) = match request.notification.call {
            libc::SYS_sendmsg | libc::SYS_recvmsg => (1, c, false),
            libc::SYS_sendmmsg | libc::SYS_recvmmsg => (MAX_PARTS.min(c as u32 as u64), d, true),
            _ => (1, d, false),
        };
        Self { count, flags: flags as i32, is_many }
    }

    fn message(request: &Request, index: u64) -> Result<Message> {
        let call = request.notification;
        let [_, at, length, _, name, name_length] = call.arguments;
        if matches!(call.call, libc::SYS_sendto | libc::SYS_recvfrom) {
            return Ok(Message {
                header: None,
                name: (name, name_length),
                parts: vec![(at, length)],
            });
        }
        let header = at.wrapping_add(index * SIZE);
        let [name, name_length, vector, count] = words(call, header, 32)?;
        if count > MAX_PARTS {
            return Err(Errno::MSGSIZE);
        }
        let part =
            |index: u64| words::<2>(call, vector.wrapping_add(16 * index), 16).map(Into::into);
        let parts = (0..count).map(part).collect::<Result<_>>()?;
        Ok(Message { header: Some(header), name: (name, name_length), parts })
    }

    /// Does `each`, which gives a length, until one fails. Only the first one's failure is told.
    fn run(
        &self,
        request: &Request,
        mut each: impl FnMut(&Message) -> Served<usize>,
    ) -> Served<Reply> {
        for index in 0..self.count {
            let message = Self::message(request, index).map_err(Stop::Fail);
            match message.and_then(|message| Ok((each(&message)?, message.header))) {
                Ok((length, Some(header))) if self.is_many => {
                    let length = (length as u32).to_ne_bytes();
                    Memory::of(request)?.write(header.wrapping_add(LENGTH), &length)?;
                }
                Ok((length, _)) => return Ok(Reply::Value(length as i64)),
                Err(_) if index > 0 => return Ok(Reply::Value(index as i64)),
                Err(stop) => return Err(Stop::Fail(stop.errno())),
            }
        }
        Ok(Reply::Value(self.count as i64))
    }
}

impl Message {
    fn gather(&self, request: &Request) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for &(at, length) in &self.parts {
            let start = bytes.len();
            if length > (MAX_BYTES - start) as u64 {
                return Err(Errno::MSGSIZE);
            }
            bytes.resize(start + length as usize, 0);
            request.notification.read(at, &mut bytes[start..])?;
        }
        request.still_waits().map(|()| bytes)
    }

    fn scatter(&self, memory: &Memory, mut bytes: &[u8], from: &Address, cut: bool) -> Result<()> {
        for &(at, length) in &self.parts {
            let (part, rest) = bytes.split_at(bytes.len().min(length as usize));
            memory.write(at, part)?;
            bytes = rest;
        }
        let name = if *from == Address::Unnamed { Vec::new() } else { from.to_bytes() };
        if self.name.0 != 0 {
            let length = self.header.map_or(self.name.1, |at| at.wrapping_add(NAME_LENGTH));
            memory.write_sized(self.name.0, length, &name)?;
        }
        let Some(header) = self.header else { return Ok(()) };
        memory.write(header.wrapping_add(CONTROL_LENGTH), &[0; 8])?;
        memory
            .write(header.wrapping_add(FLAGS), &if cut { libc::MSG_TRUNC } else { 0 }.to_ne_bytes())
    }
}

impl Net {
    pub fn send(&mut self, request: &Request) -> Served<Reply> {
        let (inode, batch) = (self.datagram_of(request)?, Batch::of(request));
        self.forward(inode);
        let sent = batch.run(request, |message| {
            let route = match message.name {
                (at, length) if at != 0 && length as u32 != 0 => {
                    self.route(request, inode, &Address::read(request, at, length)?)?
                }
                _ => self
                    .table
                    .datagram(inode)
                    .and_then(|it| it.route())
                    .ok_or(Errno::DESTADDRREQ)?,
            };
            let bytes = message.gather(request)?;
            Ok(self.pass_on(inode, &route, &bytes).map(|()| bytes.len())?)
        });
        self.wait_if_blocking(request, inode, &batch, sent, Timeout::Send)
    }

    pub fn receive(&mut self, request: &Request) -> Served<Reply> {
        let (inode, batch) = (self.datagram_of(request)?, Batch::of(request));
        let (_, socket) = self.table.get(inode).map_err(|_| HARMLESS)?;
        let inbox = self.table.datagram(inode).ok_or(HARMLESS)?.inbox.clone();
        let peek = RecvFlags::from_bits_retain((batch.flags & libc::MSG_PEEK) as u32);
        if batch.flags & libc::MSG_ERRQUEUE != 0 {
            return Err(Errno::AGAIN.into());
        }
        let received = batch.run(request, |message| {
            let mut sources = inbox.sources();
            // The task has taken the rest with calls that want no address.
            let queued = rustix::io::ioctl_fionread(&socket)? as usize;
            let mut listed: usize = sources.iter().map(|(_, length)| length).sum();
            while listed > queued
                && let Some((_, length)) = sources.pop_front()
            {
                listed -= length;
            }
            let room = message.parts.iter().fold(0u64, |sum, part| sum.saturating_add(part.1));
            let mut bytes = vec![0; queued.min(room as usize)];
            let flags = peek | RecvFlags::DONTWAIT | RecvFlags::TRUNC;
            let (taken, length) = rustix::net::recv(&socket, &mut bytes[..], flags)?;
            let source =
                if peek.is_empty() { sources.pop_front() } else { sources.front().cloned() };
            let from = source.map_or(Address::Unnamed, |(from, _)| from);
            message.scatter(&Memory::of(request)?, &bytes[..taken], &from, length > taken)?;
            Ok(if batch.flags & libc::MSG_TRUNC == 0 { taken } else { length })
        });
        self.wait_if_blocking(request, inode, &batch, received, Timeout::Recv)
    }

    /// Any other socket is a stream or netlink, and the kernel can have the call.
    pub fn datagram_of(&mut self, request: &Request) -> Served<u64> {
        if self.table.datagrams().next().is_none() {
            return Err(HARMLESS);
        }
        let inode = inode(request).map_err(Stop::Pass)?;
        self.table.datagram(inode).ok_or(HARMLESS)?;
        let (thread, fd) = (request.thread(), request.notification.arguments[0] as i32);
        if let Some(kept) = self.table.kept.get_mut(&inode).filter(|it| it.holder != (thread, fd)) {
            kept.holder = (request.state.proc.process(thread)?, fd);
        }
        Ok(inode)
    }

    fn wait_if_blocking(
        &mut self,
        request: &Request,
        inode: u64,
        batch: &Batch,
        result: Served<Reply>,
        direction: Timeout,
    ) -> Served<Reply> {
        let (Err(Stop::Fail(Errno::AGAIN)), Ok((_, socket))) = (&result, self.table.get(inode))
        else {
            return result;
        };
        if batch.flags & libc::MSG_DONTWAIT != 0 || !blocks(&socket)? {
            return result;
        }
        let waiting = &mut self.table.datagram(inode).ok_or(Errno::BADF)?.waiting;
        let id = request.notification.id();
        let (_, since) =
            *waiting.insert(waiting.filter(|it| it.0 == id).unwrap_or((id, Instant::now())));
        match socket_timeout(&socket, direction)? {
            Some(limit) if since.elapsed() >= limit => result,
            _ => Ok(wait(request)?),
        }
    }
}
