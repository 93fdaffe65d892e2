//! Empties the memory that a forked process has from its parent, or that an idle one has no use for.
//! [`all_but`] does not allocate.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::checked;

/// The C library finds `errno` and the stack's canary through the start of a thread's control block.
const THREAD_BLOCK_BYTES: usize = 256;

/// The writable data of the program and its libraries, which holds no text that was read at run time.
pub fn statics() -> Vec<Range<usize>> {
    segments().into_iter().filter_map(|(range, is_writable)| is_writable.then_some(range)).collect()
}

/// Gives back the free heap, and unmaps the pages of code and constants until they are next used.
pub fn shed() {
    let page = rustix::param::page_size();
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and frees nothing that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
    for (Range { start, end }, _) in segments().into_iter().filter(|(_, is_writable)| !is_writable)
    {
        let first = start.next_multiple_of(page);
        let length = (end - end % page).saturating_sub(first);
        // SAFETY: these whole pages were never writable, so their file has the same bytes.
        unsafe { libc::madvise(first as *mut c_void, length, libc::MADV_DONTNEED) };
    }
}

/// Each loaded segment, and whether it is writable.
fn segments() -> Vec<(Range<usize>, bool)> {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live record with that many headers, and `all` as it was given.
        let (base, headers, all) = unsafe {
            let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
            (
                dlpi_addr,
                std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()),
                &mut *all.cast::<Vec<(Range<usize>, bool)>>(),
            )
        };
        for header in headers.iter().filter(|it| it.p_type == libc::PT_LOAD) {
            let start = (base + header.p_vaddr) as usize;
            all.push((start..start + header.p_memsz as usize, header.p_flags & libc::PF_W != 0));
        }
        0
    }
    let mut all = Vec::new();
    // SAFETY: `add` takes its last argument for this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

/// Zeroes all other private writable memory: the heap, the first stack with the environment on it,
/// and the stacks of the parent's other threads.
///
/// # Safety
///
/// The caller runs on `stack`, and will read nothing else that is writable but the [`statics`].
pub unsafe fn all_but(
    statics: impl Iterator<Item = Range<usize>> + Clone,
    stack: Range<usize>,
) -> Result<()> {
    // SAFETY: it only reads the thread's own register.
    let thread = unsafe { libc::pthread_self() } as usize;
    let kept = statics.chain([stack, thread..thread + THREAD_BLOCK_BYTES]);
    let page = rustix::param::page_size();
    for_each_writable(|Range { mut start, end }| {
        while start < end {
            let next = kept
                .clone()
                .filter(|it| it.end > start && it.start < end)
                .min_by_key(|it| it.start);
            let next = next.unwrap_or(end..end);
            if start < next.start {
                // SAFETY: the range is mapped and writable, and the caller has no use for it.
                unsafe { zero(start..next.start, page) }?;
            }
            start = next.end;
        }
        Ok(())
    })
}

/// Whole pages are given back, which costs nothing for those that were never touched.
unsafe fn zero(Range { start, end }: Range<usize>, page: usize) -> Result<()> {
    let first = start.next_multiple_of(page).min(end);
    let last = (end - end % page).max(first);
    // SAFETY: the caller answers for the range.
    unsafe {
        (start as *mut u8).write_bytes(0, first - start);
        (last as *mut u8).write_bytes(0, end - last);
        if first < last {
            checked(libc::madvise(first as *mut c_void, last - first, libc::MADV_DONTNEED).into())?;
        }
    }
    Ok(())
}

fn for_each_writable(mut act: impl FnMut(Range<usize>) -> Result<()>) -> Result<()> {
    let maps =
        rustix::fs::open(c"/proc/self/maps", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    // Each line begins `START-END rw-p`, and the rest of it is not needed.
    let (mut buffer, mut line, mut length) = ([0; 4096], [0; 40], 0);
    loop {
        let read = rustix::io::read(&maps, &mut buffer)?;
        if read == 0 {
            return Ok(());
        }
        for &byte in &buffer[..read] {
            if byte == b'\n' {
                let (range, rights) =
                    parse(&line[..std::mem::take(&mut length)]).ok_or(Errno::BADMSG)?;
                if let [b'r', b'w', _, b'p'] = rights {
                    act(range)?;
                }
            } else if length < line.len() {
                (line[length], length) = (byte, length + 1);
            }
        }
    }
}

fn parse(line: &[u8]) -> Option<(Range<usize>, &[u8])> {
    let mut fields = line.splitn(3, |byte| matches!(byte, b'-' | b' '));
    let mut address = || usize::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
    Some((address()?..address()?, fields.next()?.get(..4)?))
}
