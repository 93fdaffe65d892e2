//! What the binary does before anything else.

use std::ffi::{CStr, OsString, c_char, c_int};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStringExt;

use rustix::fs::{Mode, OFlags};

/// Readies the process as Rust's own entry would, and returns its arguments.
///
/// # Safety
///
/// `words` must point to `count` C strings.
pub unsafe fn begin(count: c_int, words: *const *const c_char) -> Vec<OsString> {
    // A closed standard stream's number would go to the next file, and the output with it.
    while let Ok(null) = rustix::fs::open(c"/dev/null", OFlags::RDWR, Mode::empty())
        && null.as_raw_fd() <= 2
    {
        let _ = null.into_raw_fd();
    }
    // SAFETY: ignoring a signal runs no code, and the caller vouches for the words.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        // Under `ulimit -f`, a write then fails with an error that can be reported.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let word = |index| CStr::from_ptr(*words.add(index)).to_bytes().to_vec();
        (0..count as usize).map(|index| OsString::from_vec(word(index))).collect()
    }
}
