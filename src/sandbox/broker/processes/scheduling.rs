//! The affinity, priority and limits of a thread that is named by its number.

use rustix::io::{Errno, Result};

use super::pid;
use crate::sandbox::broker::request::{Reply, Request};
use crate::sandbox::descendants::Descendants;
use crate::sys::scheduling::{self, Setting};

const IOPRIO_WHO_PROCESS: i32 = 1;
/// A bit for each of the most processors that a kernel can have.
const MAX_MASK: u32 = 1024;
/// The sizes that the kernel takes for a `sched_attr`.
const ATTRIBUTES: std::ops::RangeInclusive<u32> = 48..=4096;

pub fn serve(request: &Request, members: Descendants) -> Option<Result<Reply>> {
    use libc::*;
    let [a, b, ..] = request.notification.arguments.map(|word| word as i32);
    let target = match request.notification.call {
        SYS_prlimit64 if a == 0 || b == RLIMIT_LOCKS as i32 => return None,
        SYS_sched_setaffinity | SYS_sched_setparam | SYS_sched_setscheduler => a,
        SYS_sched_setattr | SYS_prlimit64 => a,
        SYS_setpriority if a == PRIO_PROCESS as i32 => b,
        SYS_ioprio_set if a == IOPRIO_WHO_PROCESS => b,
        SYS_setpriority | SYS_ioprio_set => return Some(Err(Errno::PERM)),
        _ => return None,
    };
    Some(set(request, members, target))
}

fn set(request: &Request, members: Descendants, target: i32) -> Result<Reply> {
    let target = pid(target)?;
    if request.is_own(target) {
        return Ok(Reply::Resume);
    }
    let setting = decode(request)?;
    request.still_waits()?;
    members.check(target)?;
    let old = scheduling::set(target, &setting)?;
    if let (Setting::Limit(..), address @ 1..) = (setting, request.notification.arguments[3]) {
        request.write(address, &old)?;
    }
    Ok(Reply::Success)
}

fn decode(request: &Request) -> Result<Setting> {
    use libc::*;
    let [_, b, c, ..] = request.notification.arguments;
    let bytes = |address, length: u32| {
        let mut bytes = vec![0; length as usize];
        request.notification.read(address, &mut bytes).map(|()| bytes)
    };
    let word = |address| request.copy(address).map(i32::from_ne_bytes);
    Ok(match request.notification.call {
        SYS_sched_setaffinity => Setting::Affinity(bytes(c, MAX_MASK.min(b as u32))?),
        SYS_sched_setparam => Setting::Parameter(word(b)?),
        SYS_sched_setscheduler => Setting::Scheduler(b as i32, word(c)?),
        SYS_sched_setattr => match word(b)? as u32 {
            0 => Setting::Attributes(bytes(b, *ATTRIBUTES.start())?, c as u32),
            size if ATTRIBUTES.contains(&size) => Setting::Attributes(bytes(b, size)?, c as u32),
            _ => return Err(Errno::TOOBIG),
        },
        SYS_setpriority => Setting::Niceness(c as i32),
        SYS_ioprio_set => Setting::IoPriority(c as i32),
        _ if c == 0 => Setting::Limit(b as u32, None),
        _ => Setting::Limit(b as u32, Some(request.copy(c)?)),
    })
}
