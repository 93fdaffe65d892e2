//! Hashes and random names, as lower-case hex.

use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};

pub fn hex(bytes: &[u8]) -> String {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// `N` bytes from the kernel.
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    fill_random(&mut bytes);
    hex(&bytes)
}

pub fn fill_random(bytes: &mut [u8]) {
    // The kernel fills a request of up to this size whole.
    for chunk in bytes.chunks_mut(256) {
        getrandom(chunk, GetRandomFlags::empty()).expect("the kernel supplies random bytes");
    }
}
