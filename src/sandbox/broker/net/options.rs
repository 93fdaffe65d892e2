//! The options and questions that a stand-in for a datagram socket would answer wrongly.

use rustix::io::Errno;
use rustix::net::AddressFamily;

use super::{HARMLESS, Memory, Net, inode};
use crate::sandbox::broker::request::{Reply, Request, Served, Stop};
use crate::sandbox::loopback;
use crate::sys::net::{INTERFACE_QUESTIONS, ask_interface};

pub fn asks_for_interface(command: u64) -> bool {
    INTERFACE_QUESTIONS.contains(&(command as u32))
}

/// Only an internet socket can tell an interface's address, and programs ask a UDP one.
pub fn interface(request: &Request, command: u64, at: u64) -> Served<Reply> {
    let mut question = [0; size_of::<libc::ifreq>()];
    request.notification.read(at, &mut question)?;
    ask_interface(loopback::socket(false)?, command as u32, &mut question)?;
    Memory::of(request)?.write(at, &question)?;
    Ok(Reply::Success)
}

impl Net {
    pub fn get_option(&mut self, request: &Request) -> Served<Reply> {
        let [_, level, name, at, length, _] = request.notification.arguments;
        let inode = inode(request).map_err(Stop::Pass)?;
        let value = match (self.table.datagram(inode), level as i32, name as i32) {
            (None, libc::SOL_SOCKET, libc::SO_ERROR) => {
                self.take_refusal(inode).ok_or(HARMLESS)?.raw_os_error()
            }
            (None, ..) => return Err(HARMLESS),
            (Some(_), libc::SOL_SOCKET, libc::SO_TYPE) => libc::SOCK_DGRAM,
            (Some(it), ..) if it.family == AddressFamily::UNIX => return Err(HARMLESS),
            (Some(it), libc::SOL_SOCKET, libc::SO_DOMAIN) => it.family.as_raw().into(),
            (Some(_), libc::SOL_SOCKET, libc::SO_PROTOCOL) => libc::IPPROTO_UDP,
            (Some(it), libc::SOL_SOCKET, libc::SO_REUSEADDR | libc::SO_REUSEPORT) => {
                it.shares_port.into()
            }
            (Some(_), libc::SOL_SOCKET, _) => return Err(HARMLESS),
            (Some(it), libc::SOL_IPV6, libc::IPV6_V6ONLY) => it.v6_only.into(),
            (Some(_), libc::SOL_IP | libc::SOL_IPV6, _) => 0,
            (Some(_), ..) => return Err(Errno::NOPROTOOPT.into()),
        };
        Memory::of(request)?.write_sized(at, length, &value.to_ne_bytes())?;
        Ok(Reply::Success)
    }

    pub fn set_option(&mut self, request: &Request) -> Served<Reply> {
        let [_, level, name, at, ..] = request.notification.arguments;
        let this = self.table.datagram(inode(request).map_err(Stop::Pass)?).ok_or(HARMLESS)?;
        let is_set = || {
            let mut value = [0; 4];
            request.notification.read(at, &mut value).map(|()| value != [0; 4])
        };
        match (level as i32, name as i32) {
            (libc::SOL_SOCKET, libc::SO_REUSEADDR | libc::SO_REUSEPORT) => {
                this.shares_port = is_set()?;
            }
            (libc::SOL_SOCKET, _) => return Err(HARMLESS),
            (libc::SOL_IPV6, libc::IPV6_V6ONLY) => this.v6_only = is_set()?,
            // They shape packets, and there are none.
            (libc::SOL_IP | libc::SOL_IPV6, _) => {}
            _ => return Err(Errno::NOPROTOOPT.into()),
        }
        Ok(Reply::Success)
    }
}
