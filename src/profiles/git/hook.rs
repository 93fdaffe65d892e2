//! Keeps a task from committing over what was done outside while it ran.

use std::io;
use std::path::Path;

use super::config::{Config, Setting};
use super::{Mirror, RULES};
use crate::disk;

const DIR: &str = "pinfold-hooks";
const SCRIPT: &str = "reference-transaction";
const MAX_REFS: u64 = 1 << 30;

impl Mirror {
    /// `shown` is where the task sees the mirror.
    pub(super) fn install_hooks(&self, shown: &Path, config: &mut Config) -> io::Result<()> {
        let dir = self.store.data()?.make(DIR)?;
        dir.script(SCRIPT, include_str!("hook.sh"))?;
        RULES.hooks.iter().try_for_each(|name| dir.link(name.as_ref(), SCRIPT.as_ref()))?;
        dir.put("tips", self.tip().unwrap_or_default().as_bytes(), None)?;
        let value = Some(shown.join(DIR).to_string_lossy().into_owned());
        config.settings.push(Setting {
            section: "core".into(),
            subsection: None,
            key: "hookspath".into(),
            value,
        });
        Ok(())
    }

    /// The line `BRANCH ID` for the branch that is checked out.
    fn tip(&self) -> Option<String> {
        let branch = str::from_utf8(&self.head).ok()?.strip_prefix("ref: ")?.trim();
        let id = disk::read_text(&self.common.join(branch)).ok().or_else(|| {
            let packed = disk::read(&self.common.join("packed-refs"), MAX_REFS).ok()?;
            let packed = String::from_utf8_lossy(&packed);
            packed
                .lines()
                .find_map(|line| Some(line.strip_suffix(branch)?.strip_suffix(' ')?.into()))
        })?;
        let is_id = |id: &&str| id.len() == 2 * self.hash.length();
        Some(id.trim()).filter(is_id).map(|id| format!("{branch} {id}\n"))
    }
}
