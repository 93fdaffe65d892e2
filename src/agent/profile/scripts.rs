//! Which of the user's files their hooks and servers need in order to run. The agent can read them too.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::admit::policy::builtin_names;
use crate::disk;
use crate::profiles::{obeyed, settings};

const MAX_NEIGHBOURS: usize = 256;

/// A file outside the workspace that settings name in a command.
pub struct Script {
    pub path: PathBuf,
    /// The settings.
    pub named_in: PathBuf,
    /// Its neighbours that it needs.
    pub loads: Vec<PathBuf>,
    /// Otherwise it is some program's data, which may be a secret.
    pub is_program: bool,
}

/// `guards` are the settings whose commands can stop the agent. A host goes on when one of those fails,
/// so they get their data too.
pub fn find(
    tree: &Value,
    file: &Path,
    guards: &[String],
    workspace: &Path,
    home: &Path,
) -> Vec<Script> {
    let named = |tree| obeyed::scripts_of_settings(tree, workspace, home);
    let guards =
        Vec::from_iter(guards.iter().filter_map(|it| settings::get(tree, it)).flat_map(named));
    let script = |path: PathBuf| {
        let is_guard = guards.contains(&path);
        let is_program = is_guard || is_program(&path);
        // What a script loads from home itself is the user's variables.
        let loads = match is_program && path.parent() != Some(home) {
            true => loaded_by(&path, is_guard),
            false => Vec::new(),
        };
        Script { path, named_in: file.to_owned(), loads, is_program }
    };
    let is_outside = |path: &PathBuf| !path.starts_with(workspace) && path.is_file();
    named(tree).into_iter().filter(is_outside).map(script).collect()
}

fn is_program(path: &Path) -> bool {
    let mut start = [0; 2];
    let read = std::fs::File::open(path).and_then(|mut it| it.read_exact(&mut start));
    obeyed::is_script_name(&path.file_name().unwrap_or_default().to_string_lossy())
        || path.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0)
        || read.is_ok() && start == *b"#!"
}

/// The scripts in its language and directory that `script` names, at any remove. `with_data` adds the
/// other files that those name in full, unless they are named like secrets.
fn loaded_by(script: &Path, with_data: bool) -> Vec<PathBuf> {
    let dir = script.parent().unwrap_or(script);
    let entries = disk::list_dir_best_effort(dir, MAX_NEIGHBOURS).into_iter();
    let plain = entries.filter(|it| builtin_names::hiding(&[it.name.as_bytes()]).is_none());
    let mut others = Vec::from_iter(plain.map(|it| dir.join(it.name)));
    others.retain(|path| path != script && path.extension().is_some() && path.is_file());
    let (mut needed, mut next) = (vec![script.to_owned()], 0);
    while let Some(path) = needed.get(next) {
        let text = path.canonicalize().and_then(|real| disk::read_text(&real)).unwrap_or_default();
        let is_named = |other: &mut PathBuf| {
            let mut words = text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
            match other.extension() == script.extension() {
                true => words.any(|word| other.file_stem().is_some_and(|stem| stem == word)),
                false => {
                    with_data
                        && other.file_name().is_some_and(|it| text.contains(&*it.to_string_lossy()))
                }
            }
        };
        needed.extend(others.extract_if(.., is_named));
        next += 1;
    }
    needed.split_off(1)
}
