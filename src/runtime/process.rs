//! Settings of gatelab's own process, made once as it starts.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The highest soft limit on open files that macOS accepts.
const OPEN_FILES: u64 = 10240;

pub fn prepare() {
    raise_open_file_limit();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_services();
}

/// Raises the soft limit. A shell on macOS allows 256 open files, and every probe in flight holds a socket.
fn raise_open_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // Most runs fit within the lower limit too.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(OPEN_FILES)), hard);
    }
}

/// Keeps a static glibc from loading the modules that the machine's nsswitch.conf names, such as mdns or systemd. They
/// are built for the machine's own glibc, and can crash another.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both arguments are static C strings, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
