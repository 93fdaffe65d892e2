//! Outside `admit`, code that makes or widens a `Permit` does not compile. From outside the crate
//! the type cannot even be named, so each attempt is planted in a copy of the crate.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const PRELUDE: &str = "#![allow(unused)] use crate::admit::{Permit, policy::Grants};";

/// Each is the body of a function that has a `permit` and some `grants`, and returns a permit.
const CONTROLS: [&str; 2] =
    ["permit.files_only()", "grants.network = permit.network.clone(); permit"];

/// With the compiler's error for each. It stops after the first pass that finds one, so the
/// attempts come in a group for each pass.
const ATTEMPTS: [&[(&str, &str)]; 2] = [
    &[
        ("Permit(grants)", "E0423"),
        ("Permit::admitted(grants)", "E0624"),
        ("Permit::default()", "E0599"),
        ("grants.into()", "E0277"),
        ("serde_json::from_str(\"\").unwrap()", "E0277"),
        ("permit.0 = grants; permit", "E0616"),
        ("*permit = grants; permit", "E0594"),
        ("permit.unconfined = true; permit", "E0594"),
        ("permit.network.extend(grants.network); permit", "E0596"),
    ],
    &[("Permit { 0: grants }", "E0451")],
];

/// The line in `planted.rs` and the code of each error.
fn errors<'a>(copy: &Path, bodies: impl IntoIterator<Item = &'a str>) -> Vec<(u64, String)> {
    let function = |(index, body)| {
        format!("\nfn f{index}(mut permit: Permit, mut grants: Grants) -> Permit {{ {body} }}")
    };
    let functions: String = bodies.into_iter().enumerate().map(function).collect();
    fs::write(copy.join("src/planted.rs"), format!("{PRELUDE}{functions}")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    // The build script of `ring` watches these, so the next `cargo test` would build much again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| text.starts_with(it)) {
            cargo.env_remove(&name);
        }
    }
    // As a test, it shares its checked dependencies with `cargo clippy --all-targets`.
    cargo.args(["check", "--lib", "--profile=test", "--offline", "--message-format=json"]);
    let output = cargo.arg("--target-dir=../..").current_dir(copy).output().unwrap();
    let mut errors = Vec::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        let message = &serde_json::from_str::<Value>(line).unwrap()["message"];
        if message["level"] == "error" {
            let mut spans = message["spans"].as_array().unwrap().iter();
            let span = spans.find(|span| span["is_primary"] == true).expect(line);
            assert_eq!(span["file_name"], "src/planted.rs", "{}", message["rendered"]);
            let code = message["code"]["code"].as_str().expect(line);
            errors.push((span["line_start"].as_u64().unwrap(), code.to_owned()));
        }
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.success(), errors.is_empty(), "{stderr}");
    errors.sort();
    errors
}

#[test]
fn a_permit_cannot_be_made_or_widened_outside_admit() {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("permit");
    let _ = fs::remove_dir_all(&copy);
    fs::create_dir_all(&copy).unwrap();
    let mut cp = Command::new("cp");
    cp.args(["-r", "Cargo.toml", "Cargo.lock", "askama.toml"]);
    cp.args(["bpf", "build", "examples", "integration", "policies", "src"]).arg(&copy);
    assert!(cp.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
    // With the same version, cargo would take the copy's output for the checkout's.
    let manifest = fs::read_to_string(copy.join("Cargo.toml")).unwrap();
    let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
    assert!(manifest.contains(version));
    fs::write(copy.join("Cargo.toml"), manifest.replacen(version, &format!("{version}-copy"), 1))
        .unwrap();
    let root = fs::read_to_string(copy.join("src/lib.rs")).unwrap();
    fs::write(copy.join("src/lib.rs"), root + "mod planted;\n").unwrap();

    assert_eq!(errors(&copy, CONTROLS), []);
    for attempts in ATTEMPTS {
        let wanted = (2..).zip(attempts.iter().map(|(_, code)| code.to_string()));
        assert_eq!(errors(&copy, attempts.iter().map(|(body, _)| *body)), Vec::from_iter(wanted));
    }
}
