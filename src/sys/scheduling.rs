//! Sets how another thread is scheduled and limited, from copies of a call's arguments.

use rustix::io::Result;
use rustix::process::Pid;

use super::checked;

/// The bytes of an `rlimit64`.
pub type Limit = [u8; 16];

pub enum Setting {
    Affinity(Vec<u8>),
    Parameter(i32),
    /// A policy and its priority.
    Scheduler(i32, i32),
    /// A `sched_attr` and the call's flags.
    Attributes(Vec<u8>, u32),
    Niceness(i32),
    IoPriority(i32),
    /// A resource, and its new limit unless it is only read.
    Limit(u32, Option<Limit>),
}

/// Returns the old limit, for [`Setting::Limit`].
pub fn set(thread: Pid, setting: &Setting) -> Result<Limit> {
    use libc::syscall;
    const IOPRIO_WHO_PROCESS: i32 = 1;
    let (thread, mut old) = (thread.as_raw_pid(), Limit::default());
    // SAFETY: each pointer is to a value as long as the kernel takes it to be. It reads and writes
    // at most a page of attributes, whatever size they claim.
    checked(unsafe {
        match setting {
            Setting::Affinity(mask) => {
                syscall(libc::SYS_sched_setaffinity, thread, mask.len(), mask.as_ptr())
            }
            Setting::Parameter(priority) => {
                syscall(libc::SYS_sched_setparam, thread, std::ptr::from_ref(priority))
            }
            Setting::Scheduler(policy, priority) => {
                syscall(libc::SYS_sched_setscheduler, thread, *policy, std::ptr::from_ref(priority))
            }
            Setting::Attributes(attributes, flags) => {
                let mut page = attributes.clone();
                page.resize(rustix::param::page_size(), 0);
                syscall(libc::SYS_sched_setattr, thread, page.as_mut_ptr(), *flags)
            }
            Setting::Niceness(value) => {
                syscall(libc::SYS_setpriority, libc::PRIO_PROCESS, thread, *value)
            }
            Setting::IoPriority(value) => {
                syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, thread, *value)
            }
            Setting::Limit(resource, new) => {
                let new = new.as_ref().map_or(std::ptr::null(), |new| new.as_ptr());
                syscall(libc::SYS_prlimit64, thread, *resource, new, old.as_mut_ptr())
            }
        }
    })?;
    Ok(old)
}
