//! Gathers the code that a start runs in one section. Scattered through the binary, it costs a page
//! fault for every few functions. `build/record-order` writes the list.

use std::env::var;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Outcome;

pub fn gather(out: &Path) -> Outcome {
    if var("PROFILE")? != "release" {
        return Ok(());
    }
    let input = |line: &str| match line.ends_with(".o") {
        true => format!("*libc.a:{line}(.text .text.*)\n"),
        false => format!("*(.text.{line} .text.unlikely.{line})\n"),
    };
    let inputs: String = include_str!("order.txt").lines().map(input).collect();
    let script = out.join("order.ld");
    let section = format!(".text.start : {{\n{inputs}}}");
    fs::write(&script, format!("SECTIONS {{ {section} }} INSERT BEFORE .text;\n"))?;
    let argument = format!("-T{}", script.display());
    if links_with(&argument, out)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

/// Some linkers, such as mold, take no such script.
fn links_with(argument: &str, out: &Path) -> Result<bool, Box<dyn std::error::Error>> {
    fs::write(out.join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.current_dir(out).args(["empty.rs", "--target", &var("TARGET")?]);
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.arg(format!("-Clink-arg={argument}")).output()?.status.success())
}
