//! Prepares at build time what would otherwise cost every start.

use std::error::Error;
use std::path::{Path, PathBuf};

mod link;
mod order;
mod policies;
mod seccomp;

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    link::statically(&out)?;
    order::gather(&out)?;
    seccomp::compile(Path::new("bpf"), &out)?;
    policies::compile(Path::new("policies"), &out)
}
