//! Keeps signals inside, where Landlock cannot.

use std::os::fd::AsFd;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::pid;
use crate::sandbox::broker::request::{Reply, Request};
use crate::sandbox::descendants::Descendants;
use crate::sys::signal;

pub fn serve(request: &Request, members: Descendants) -> Option<Result<Reply>> {
    use libc::*;
    let arguments = request.notification.arguments;
    let ([a, b, c, ..], sender) = (arguments.map(|word| word as i32), Sender { request, members });
    Some(match request.notification.call {
        SYS_kill => sender.kill(a, b),
        SYS_rt_sigqueueinfo => sender.to_process(a, b, Some(arguments[2])),
        SYS_tkill => sender.to_thread(None, a, b, None),
        SYS_tgkill => sender.to_thread(Some(a), b, c, None),
        SYS_rt_tgsigqueueinfo => sender.to_thread(Some(a), b, c, Some(arguments[3])),
        // The task can only wait on the descriptor, so a race here gains it nothing.
        SYS_pidfd_open => pid(a).and_then(|target| members.check(target)).map(|()| Reply::Resume),
        SYS_setpgid if b == members.0.as_raw_pid() => Err(Errno::PERM),
        SYS_setpgid => Ok(Reply::Resume),
        SYS_fcntl if b == F_SETOWN => sender.set_owner(c),
        _ => return None,
    })
}

struct Sender<'a, 'b> {
    request: &'a Request<'b>,
    members: Descendants,
}

impl Sender<'_, '_> {
    fn kill(&self, target: i32, number: i32) -> Result<Reply> {
        match target {
            // No process of the task is ever in init's group, or in one of the host's.
            0 => Ok(Reply::Resume),
            1.. => self.to_process(target, number, None),
            -1 => {
                let own = self.request.own_process()?;
                self.request.still_waits()?;
                self.members.signal_all(number, Some(own)).map(|()| Reply::Success)
            }
            _ => {
                let group = pid(target.checked_neg().ok_or(Errno::SRCH)?)?;
                if self.request.is_own(group) {
                    return Ok(Reply::Resume);
                }
                self.members.check_group(group)?;
                signal::send(target, number).map(|()| Reply::Success)
            }
        }
    }

    fn to_process(&self, target: i32, number: i32, info: Option<u64>) -> Result<Reply> {
        let target = pid(target).map_err(|_| Errno::SRCH)?;
        if self.request.is_own(target) {
            return Ok(Reply::Resume);
        }
        let info = self.info(info, number)?;
        let pidfd = self.members.open(self.process_of(target)?)?;
        signal::send_to(pidfd.as_fd(), number, info.as_ref()).map(|()| Reply::Success)
    }

    fn to_thread(
        &self,
        process: Option<i32>,
        thread: i32,
        number: i32,
        info: Option<u64>,
    ) -> Result<Reply> {
        let (process, thread) = (process.map(pid).transpose()?, pid(thread)?);
        // The kernel checks that the thread is one of that process.
        if self.request.is_own(process.unwrap_or(thread)) {
            return Ok(Reply::Resume);
        }
        let process = process.map_or_else(|| self.process_of(thread), Ok)?;
        let info = self.info(info, number)?;
        self.members.check(process)?;
        signal::send_to_thread(process, thread, number, info.as_ref()).map(|()| Reply::Success)
    }

    /// The broker does not have the descriptor, so it cannot make this call for another owner.
    fn set_owner(&self, owner: i32) -> Result<Reply> {
        if owner == 0 || self.request.is_own(pid(owner.wrapping_abs())?) {
            Ok(Reply::Resume)
        } else {
            Err(Errno::PERM)
        }
    }

    fn process_of(&self, thread: Pid) -> Result<Pid> {
        let process = self.request.state.proc.process(thread.as_raw_pid() as u32);
        pid(process.map_err(|_| Errno::SRCH)? as i32)
    }

    fn info(&self, address: Option<u64>, number: i32) -> Result<Option<signal::Info>> {
        let Some(address) = address else { return Ok(None) };
        let mut info: signal::Info = self.request.copy(address)?;
        // As the kernel would. With a pidfd it requires the two to agree.
        info[..4].copy_from_slice(&number.to_ne_bytes());
        self.request.still_waits().map(|()| Some(info))
    }
}
