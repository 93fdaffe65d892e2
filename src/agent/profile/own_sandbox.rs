//! An agent's own sandbox cannot be built inside Pinfold's, so it is switched off. This one takes over
//! what it denied.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::data::{Listed, OwnSandbox};
use super::{Error, extend};
use crate::contract::SandboxKeys;
use crate::profiles::settings;

/// A file of the workspace's that switches the sandbox on again, and the flags that outrank it.
pub struct Overruled {
    pub file: PathBuf,
    pub flags: Vec<String>,
}

impl OwnSandbox {
    /// `users` is the user's own file. Nothing is carried over from a sandbox that was off.
    pub fn carry_over(
        &self,
        users: &Value,
        workspace: &Path,
        keys: &mut SandboxKeys,
    ) -> Result<Option<Overruled>, Error> {
        let (mut layers, mut overruled) = (vec![users.clone()], None);
        for file in self.in_workspace.iter().map(|name| workspace.join(name)) {
            let Some(tree) = settings::read(&file).map_err(Error::at(&file))? else { continue };
            if differs(&tree, &self.off) {
                overruled = Some(Overruled { file, flags: self.flags.clone() });
            }
            layers.push(tree);
        }
        if overruled.is_none() && !differs(users, &self.off) {
            return Ok(None);
        }
        for (key, value) in &self.read_only_if {
            if layers.iter().rev().find_map(|it| settings::get(it, key)) == Some(value) {
                extend(&mut keys.protect, [workspace.to_owned()]);
            }
        }
        for tree in &mut layers {
            extend(&mut keys.hide, self.hide.iter().flat_map(|it| it.paths(tree)));
            extend(&mut keys.protect, self.protect.iter().flat_map(|it| it.paths(tree)));
        }
        Ok(overruled)
    }
}

/// Whether `tree` has another value for one of the settings in `wanted`.
fn differs(tree: &Value, wanted: &Map<String, Value>) -> bool {
    wanted.iter().any(|(key, wanted)| match (tree.get(key), wanted) {
        (Some(inner), Value::Object(wanted)) => differs(inner, wanted),
        (set, _) => set.is_some_and(|set| set != wanted),
    })
}

impl Listed {
    fn paths(&self, tree: &mut Value) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        settings::walk(tree, &mut |keys, value| {
            let written = value.as_str().filter(|_| keys.contains(&self.under));
            let path = written.and_then(|text| self.path(text, keys.last()?));
            paths.extend(path.map(|it| Path::new(it).components().collect::<PathBuf>()));
        });
        paths
    }

    fn path<'a>(&self, text: &'a str, key: &'a str) -> Option<&'a str> {
        let path = if let Some(tool) = &self.rule {
            // In a rule, one slash is the project's top and two are the root.
            let inner = text.strip_prefix(tool)?.strip_prefix('(')?.strip_suffix(')')?;
            inner.strip_prefix('/').unwrap_or(inner)
        } else if self.marked.is_empty() {
            text
        } else if self.marked.iter().any(|mark| mark == text) && !key.starts_with(':') {
            key
        } else {
            return None;
        };
        let path = path.strip_prefix("./").unwrap_or(path);
        // To name all that is beneath a folder is to name the folder.
        let path = path.strip_suffix("/**").unwrap_or(path);
        (!["", "/"].contains(&path)).then_some(path)
    }
}
