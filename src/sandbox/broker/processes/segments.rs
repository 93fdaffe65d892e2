//! System V shared memory that is only the task's own.
//!
//! On the host each segment has no key, is the user's alone, and is already marked for removal. It
//! lasts because the broker has it attached, and so goes with the supervisor however that ends.

use std::collections::HashMap;
use std::mem::offset_of;

use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, shmid_ds};
use rustix::io::{Errno, Result};

use crate::sandbox::broker::request::{Reply, Request};
use crate::sys::memory::{Segment, SegmentStatus};

/// A quarter of what a host usually has for all of its users.
const MAX_SEGMENTS: usize = 1024;
const PERMISSIONS: u16 = 0o777;
/// In a mode: marked for removal.
const SHM_DEST: u16 = 0o1000;
const MODE: usize = offset_of!(shmid_ds, shm_perm.mode);
const ATTACHED: usize = offset_of!(shmid_ds, shm_nattch);

#[derive(Default)]
pub struct Segments(HashMap<i32, Own>);

/// A segment, with the key and mode that the task takes it to have.
struct Own {
    segment: Segment,
    size: usize,
    key: i32,
    mode: u16,
}

impl Segments {
    pub fn serve(&mut self, request: &Request) -> Option<Result<Reply>> {
        let (call, [a, b, c, ..]) = (request.notification.call, request.notification.arguments);
        if ![libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl].contains(&call) {
            return None;
        }
        self.release_removed();
        Some(match call {
            libc::SYS_shmget => {
                self.get(a as i32, b as usize, c as i32).map(|id| Reply::Value(id.into()))
            }
            libc::SYS_shmat if self.0.contains_key(&(a as i32)) => Ok(Reply::Resume),
            libc::SYS_shmat => Err(Errno::INVAL),
            _ => self.control(request, a as i32, b as i32, c),
        })
    }

    fn get(&mut self, key: i32, size: usize, flags: i32) -> Result<i32> {
        if key != IPC_PRIVATE {
            match self.0.values().find(|own| own.key == key) {
                Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => {
                    return Err(Errno::EXIST);
                }
                Some(own) if size > own.size => return Err(Errno::INVAL),
                Some(own) => return Ok(own.segment.id),
                None if flags & IPC_CREAT == 0 => return Err(Errno::NOENT),
                None => {}
            }
        }
        if self.0.len() >= MAX_SEGMENTS {
            return Err(Errno::NOSPC);
        }
        let segment = Segment::private(size, flags)?;
        let id = segment.id;
        self.0.insert(id, Own { segment, size, key, mode: flags as u16 & PERMISSIONS });
        Ok(id)
    }

    fn control(&mut self, request: &Request, id: i32, command: i32, buffer: u64) -> Result<Reply> {
        let own = self.0.get_mut(&id).ok_or(Errno::INVAL)?;
        match command {
            libc::IPC_STAT => request.write(buffer, &own.status()?)?,
            libc::IPC_SET => {
                let mode = u16::from_ne_bytes(request.copy(buffer.wrapping_add(MODE as u64))?);
                own.mode = own.mode & SHM_DEST | mode & PERMISSIONS;
            }
            libc::IPC_RMID => {
                (own.key, own.mode) = (IPC_PRIVATE, own.mode | SHM_DEST);
                self.release_removed();
            }
            libc::SHM_LOCK | libc::SHM_UNLOCK => return Ok(Reply::Resume),
            // The rest take an index into the host's table, and no id.
            _ => return Err(Errno::INVAL),
        }
        Ok(Reply::Success)
    }

    /// One that the task still uses stays attached here, so that its id cannot become the host's.
    fn release_removed(&mut self) {
        self.0.retain(|_, own| {
            own.mode & SHM_DEST == 0 || own.status().is_ok_and(|status| attached(&status) > 0)
        });
    }
}

impl Own {
    /// Without the broker's own attachment, which PostgreSQL would take for a running server.
    fn status(&self) -> Result<SegmentStatus> {
        let mut status = Segment::inspect(self.segment.id)?;
        let others = attached(&status).saturating_sub(1);
        let mut put = |at: usize, bytes: &[u8]| status[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, &self.key.to_ne_bytes());
        put(MODE, &self.mode.to_ne_bytes());
        put(ATTACHED, &others.to_ne_bytes());
        Ok(status)
    }
}

fn attached(status: &SegmentStatus) -> u64 {
    status[ATTACHED..].first_chunk().map_or(0, |count| u64::from_ne_bytes(*count))
}
