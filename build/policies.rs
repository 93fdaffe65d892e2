//! Rewrites each `policies/*.yaml` as compact JSON, which the binary reads many times faster.

use std::fs;
use std::path::Path;

use crate::Outcome;

pub fn compile(dir: &Path, out: &Path) -> Outcome {
    println!("cargo::rerun-if-changed={}", dir.display());
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let Some(name) = path.file_name().filter(|_| path.extension() == Some("yaml".as_ref()))
        else {
            continue;
        };
        let data: serde_json::Value = serde_saphyr::from_str(&fs::read_to_string(&path)?)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        fs::write(out.join(name).with_extension("json"), data.to_string())?;
    }
    Ok(())
}
