//! Compiles the filters of `bpf/` for the target, and lists its calls for explanations.

use std::fs;
use std::path::Path;

use crate::Outcome;
use policy::{Action, Architecture, Policy};

mod policy;
mod tree;

pub fn compile(dir: &Path, out: &Path) -> Outcome {
    println!("cargo::rerun-if-changed={}", dir.display());
    let target = std::env::var("CARGO_CFG_TARGET_ARCH")?;
    let architecture = policy::architectures().into_iter().find(|each| each.name == target);
    let architecture = architecture.ok_or("Pinfold runs on x86_64 and aarch64")?;
    for name in policy::FILTERS {
        let policy = Policy::read(dir, name)?;
        let program = tree::compile(&policy, &architecture).into_iter().map(|(code, jt, jf, k)| {
            format!("libc::sock_filter {{ code: {code}, jt: {jt}, jf: {jf}, k: {k} }},\n")
        });
        fs::write(out.join(format!("{name}.bpf.rs")), format!("[{}]", String::from_iter(program)))?;
        fs::write(out.join(format!("{name}.calls")), calls(&policy, &architecture))?;
    }
    Ok(())
}

/// A line for each call: number, name and, if some use of it is refused, why.
fn calls(policy: &Policy, architecture: &Architecture) -> String {
    let line = |(number, name): (&u32, &&str)| {
        let refusal = policy.rules_for(name).rfind(|rule| rule.then != Action::Allow);
        let reason = match (refusal, policy.rules_for(name).next()) {
            (Some(rule), _) => &rule.reason,
            (None, Some(_)) => "",
            (None, None) => "it is not on the list of allowed calls",
        };
        format!("{number}\t{name}\t{reason}\n")
    };
    architecture.calls.iter().map(line).collect()
}
