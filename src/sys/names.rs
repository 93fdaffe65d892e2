//! Look-ups that go through the C library's name service switch.

use std::ffi::CStr;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Once;

/// Asks the host's resolver, and blocks until it answers.
pub fn look_up(name: &str) -> io::Result<impl Iterator<Item = SocketAddr>> {
    keep_to_built_in_sources();
    (name, 0).to_socket_addrs()
}

/// `HOME`, or else what the user database has for the caller.
pub fn home() -> Option<PathBuf> {
    if std::env::var_os("HOME").is_none_or(|home| home.is_empty()) {
        keep_to_built_in_sources();
    }
    std::env::home_dir()
}

/// A static glibc has only these sources built in. It would load any other from the host, and crash.
fn keep_to_built_in_sources() {
    static CONFIGURE: Once = Once::new();
    CONFIGURE.call_once(|| {
        configure(c"hosts", c"files dns");
        configure(c"passwd", c"files");
    });
}

#[cfg(target_env = "gnu")]
fn configure(database: &CStr, sources: &CStr) {
    use libc::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both arguments are C strings. Only a program with no dynamic loader is configured,
    // and there every look-up is behind the caller's `Once`.
    unsafe {
        if libc::getauxval(libc::AT_BASE) == 0 {
            __nss_configure_lookup(database.as_ptr(), sources.as_ptr());
        }
    }
}

#[cfg(not(target_env = "gnu"))]
fn configure(_database: &CStr, _sources: &CStr) {}
