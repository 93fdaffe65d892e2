//! The binary's entry, which is no part of the library. It readies the process as Rust's own would,
//! without reading `/proc/self/maps` on every start.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;

use rustix::fs::{Mode, OFlags};

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    for stream in 0..3 {
        // SAFETY: the call takes no pointer.
        let is_closed = unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1;
        // Its number would go to the next file that is opened, and the output with it.
        let fill = || rustix::fs::open(c"/dev/null", OFlags::RDWR, Mode::empty());
        if is_closed && fill().map(std::mem::forget).is_err() {
            return pinfold::exit::USAGE.into();
        }
    }
    // A write then fails with an error that can be reported.
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    // SAFETY: the C library passes `count` C strings.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) }.to_bytes().to_vec();
    let words = (0..count as usize).map(word).map(OsString::from_vec).collect();
    pinfold::cli::run_and_exit(words)
}
