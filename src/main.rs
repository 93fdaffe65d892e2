//! The standard library's own entry reads `/proc/self/maps` on every start, so this is C's.

#![no_main]

use std::ffi::{c_char, c_int};

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the C library calls this once, with the process's own arguments.
    let words = unsafe { pinfold::begin(count, words) };
    std::process::exit(pinfold::cli::main(words).into())
}
