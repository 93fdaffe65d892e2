//! Links the binary statically where the C library allows it, which saves the dynamic
//! loader's time at every start.
//!
//! `crt-static` would do the same, but only a `.cargo/config.toml` can ask for it, and
//! `cargo install` reads none. So the linker is given a directory in which the shared libraries that
//! the standard library asks for are scripts that name the static ones.

use std::env::var;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Outcome;

const STATIC_LIBRARIES: &str = "GROUP(libc.a libgcc_eh.a libgcc.a)";

pub fn statically(out: &Path) -> Outcome {
    println!("cargo::rerun-if-env-changed=PINFOLD_LINK_DYNAMIC");
    let wanted = var("PINFOLD_LINK_DYNAMIC").is_err()
        && var("CARGO_CFG_TARGET_ENV")? == "gnu"
        && !var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default().contains("crt-static");
    if !wanted || !["libc.a", "libm.a", "libgcc_eh.a", "rcrt1.o"].into_iter().all(is_installed) {
        return Ok(());
    }
    let dir = out.join("static");
    fs::create_dir_all(&dir)?;
    fs::write(dir.join("libc.so"), STATIC_LIBRARIES)?;
    fs::write(dir.join("libgcc_s.so"), STATIC_LIBRARIES)?;
    fs::write(dir.join("libm.so"), "INPUT(libm.a)")?;
    println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    if has_packed_relocations() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

fn compiler() -> Command {
    Command::new(var("RUSTC_LINKER").unwrap_or_else(|_| "cc".to_owned()))
}

/// The C library learnt to apply them in the release that named them. An older linker only warns.
fn has_packed_relocations() -> bool {
    let macros = compiler().args(["-dM", "-E", "-include", "elf.h", "-xc", "/dev/null"]).output();
    macros.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("#define DT_RELR "))
}

/// The compiler prints a bare name for a file that it cannot find.
fn is_installed(file: &str) -> bool {
    let found = compiler().arg(format!("-print-file-name={file}")).output();
    found.is_ok_and(|found| found.stdout.starts_with(b"/"))
}
