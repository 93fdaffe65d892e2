//! Moves bytes from one socket to another, holding none for a slow reader.
//!
//! Small amounts are peeked at, sent, and only then consumed. A stream in full flow borrows a large
//! pipe and is spliced. When slow readers have all the pipes, the others go on peeking.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::sys::net::set_option;

const BUFFER_BYTES: usize = 64 << 10;
const PIPE_BYTES: usize = 1 << 20;
/// Together they stay well below the kernel's allowance of pipe memory for one user.
const MAX_PIPES: usize = 4;

pub struct Pump {
    buffer: RefCell<Vec<u8>>,
    idle: RefCell<Vec<(OwnedFd, OwnedFd)>>,
    in_use: Cell<usize>,
    /// Goes up whenever bytes have moved.
    pub progress: Cell<u64>,
}

/// A pipe from the pool. One that still holds bytes is closed, never reused.
struct PooledPipe<'a> {
    pump: &'a Pump,
    ends: Option<(OwnedFd, OwnedFd)>,
    holds: usize,
}

impl Drop for PooledPipe<'_> {
    fn drop(&mut self) {
        self.pump.in_use.set(self.pump.in_use.get() - 1);
        if self.holds == 0 {
            self.pump.idle.borrow_mut().extend(self.ends.take());
        }
    }
}

/// A long stream wakes the relay once for each batch, where it would for each packet. When it
/// pauses, what is waiting goes on and the count starts again.
struct Batches<'a> {
    from: &'a TcpStream,
    unbroken: usize,
}

impl Batches<'_> {
    const LONG: usize = 32 << 20;
    const SIZE: i32 = 512 << 10;
    const PAUSE: Duration = Duration::from_millis(2);

    async fn ready(&mut self) -> io::Result<()> {
        if self.unbroken >= Self::LONG && timeout(Self::PAUSE, self.from.readable()).await.is_err()
        {
            self.end()?;
        }
        self.from.readable().await
    }

    fn count(&mut self, moved: usize) -> io::Result<()> {
        let was_short = self.unbroken < Self::LONG;
        self.unbroken = Self::LONG.min(self.unbroken + moved);
        if was_short && self.unbroken == Self::LONG { self.wake_at(Self::SIZE) } else { Ok(()) }
    }

    fn end(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.unbroken) == Self::LONG { self.wake_at(1) } else { Ok(()) }
    }

    fn wake_at(&self, bytes: i32) -> io::Result<()> {
        set_option(self.from, libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes)
    }
}

impl Drop for Batches<'_> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl Pump {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES].into(),
            idle: RefCell::default(),
            in_use: Cell::new(0),
            progress: Cell::new(0),
        }
    }

    /// Moves `length` bytes. False when the stream ended first.
    pub async fn copy(
        &self,
        from: &TcpStream,
        to: &TcpStream,
        mut length: u64,
    ) -> io::Result<bool> {
        let (mut flowing, mut batches) = (false, Batches { from, unbroken: 0 });
        while length > 0 {
            let max = length.min(PIPE_BYTES as u64) as usize;
            batches.ready().await?;
            to.writable().await?;
            let spliced = if flowing { self.splice(from, to, max).await? } else { 0 };
            // Splice also stops at urgent data, so only a copy can tell that there is no more.
            let moved =
                match if spliced > 0 { Ok(spliced) } else { self.peek_and_send(from, to, max) } {
                    Ok(0) => return Ok(false),
                    Ok(moved) => moved,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                    Err(error) => return Err(error),
                };
            (flowing, length) = (moved >= BUFFER_BYTES / 4, length - moved as u64);
            batches.count(moved)?;
            self.progress.update(|count| count + 1);
            tokio::task::consume_budget().await;
        }
        Ok(true)
    }

    /// Hands the next bytes, at most `most` and none at the end of the stream, to `reader`.
    pub async fn read<T>(
        &self,
        from: &TcpStream,
        max: usize,
        reader: impl FnOnce(&[u8]) -> T,
    ) -> io::Result<T> {
        let receive = || {
            Ok(rustix::net::recv(from, &mut self.buffer.borrow_mut()[..max], RecvFlags::empty())?)
        };
        let (length, _) = from.async_io(Interest::READABLE, receive).await?;
        Ok(reader(&self.buffer.borrow()[..length]))
    }

    fn peek_and_send(&self, from: &TcpStream, to: &TcpStream, max: usize) -> io::Result<usize> {
        let buffer = &mut self.buffer.borrow_mut()[..max.min(BUFFER_BYTES)];
        let peek = || Ok(rustix::net::recv(from, &mut *buffer, RecvFlags::PEEK)?.0);
        let length = from.try_io(Interest::READABLE, peek)?;
        if length == 0 {
            return Ok(0);
        }
        let send = || Ok(rustix::net::send(to, &buffer[..length], SendFlags::NOSIGNAL)?);
        let sent = to.try_io(Interest::WRITABLE, send)?;
        // On TCP, MSG_TRUNC consumes without copying.
        rustix::net::recv(from, &mut buffer[..sent], RecvFlags::TRUNC)?;
        Ok(sent)
    }

    /// Moves nothing when no pipe is free or no bytes are ready.
    async fn splice(&self, from: &TcpStream, to: &TcpStream, max: usize) -> io::Result<usize> {
        let mut pooled = self.take_pipe();
        let Some((outlet, inlet)) = &pooled.ends else { return Ok(0) };
        let splice = |from: &dyn AsFd, to: &dyn AsFd, max| {
            rustix::pipe::splice(from, None, to, None, max, SpliceFlags::NONBLOCK)
        };
        let moved = match splice(from, inlet, max) {
            Err(Errno::AGAIN) => 0,
            moved => moved?,
        };
        pooled.holds = moved;
        while pooled.holds > 0 {
            let holds = pooled.holds;
            pooled.holds -=
                to.async_io(Interest::WRITABLE, || Ok(splice(outlet, to, holds)?)).await?;
        }
        Ok(moved)
    }

    fn take_pipe(&self) -> PooledPipe<'_> {
        let make = || {
            let ends = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A user past that allowance keeps a pipe of the usual size.
            let _ = rustix::pipe::fcntl_setpipe_size(&ends.1, PIPE_BYTES);
            Some(ends)
        };
        let in_use = self.in_use.replace(self.in_use.get() + 1);
        let idle = self.idle.borrow_mut().pop();
        let ends = if idle.is_none() && in_use < MAX_PIPES { make() } else { idle };
        PooledPipe { pump: self, ends, holds: 0 }
    }
}
