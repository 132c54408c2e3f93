//! Stands in for the `protobuf-src` crate, which compiles protobuf from C++ with CMake.

use std::path::PathBuf;

/// The `protoc` that Lance's build scripts run: `PROTOC` if it is set, else a prebuilt one.
pub fn protoc() -> PathBuf {
    match std::env::var_os("PROTOC") {
        Some(path) => path.into(),
        None => protoc_bin_vendored::protoc_bin_path()
            .expect("no prebuilt protoc for this platform: install protoc and set PROTOC to its path"),
    }
}
