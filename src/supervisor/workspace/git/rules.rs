//! The lists under `guard` in `policies/git.yaml`, and what they say of a name. All of it is pure.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::glob::matches_any;

type List = Vec<&'static str>;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
struct File {
    guard: Rules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Rules {
    files: Vec<FileRule>,
    pub dirs: List,
    pub kept_dirs: List,
    pub shared: List,
    own_files: List,
    pub own_dirs: List,
    pub own_links: List,
    pub bare_names: List,
    pub settings: List,
    pub own_settings: List,
    pub dropped_settings: List,
    pub installers: List,
    pub hook_paths: List,
    pub writing_commands: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct FileRule {
    kind: Kind,
    names: List,
    #[serde(default)]
    lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Never,
    Free,
    Temp,
    Log,
    Config,
    Index,
    Ref,
    PackedRefs,
    TableList,
    Shallow,
    Lines,
    Object,
    LfsObject,
    Pack,
    PackIndex,
    Table,
    Gitdir,
    Commondir,
}

pub fn rules() -> &'static Rules {
    static FILE: LazyLock<File> = builtin!("git");
    &FILE.guard
}

/// Case is ignored, since the file system may ignore it.
pub fn is_listed(patterns: &[&str], name: impl AsRef<Path>) -> bool {
    let name = name.as_ref().as_os_str().as_bytes();
    patterns.iter().any(|it| crate::glob::matches_path_any_case(it.as_bytes(), name))
}

impl Rules {
    /// What the file `name` of a git directory is. The repository is the task's if `own`.
    pub fn kind(&self, name: &Path, own: bool) -> Kind {
        if name.extension().is_some_and(|it| it.eq_ignore_ascii_case("lock")) {
            let is_listed = self.kind(&name.with_extension(""), own) != Kind::Never;
            return if is_listed { Kind::Temp } else { Kind::Never };
        }
        match self.rule(name).map(|rule| rule.kind) {
            Some(Kind::Never) => Kind::Never,
            _ if own && is_listed(&self.own_files, name) => Kind::Free,
            kind => kind.unwrap_or(Kind::Never),
        }
    }

    /// The first line of `content` that the file `name` may not hold.
    pub fn bad_line<'a>(&self, name: &Path, content: &'a [u8]) -> Option<&'a [u8]> {
        let allowed = self.rule(name).map_or(&[][..], |rule| &rule.lines);
        let mut lines = content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        lines.find(|line| !line.is_empty() && !matches_any(allowed, line))
    }

    fn rule(&self, name: &Path) -> Option<&FileRule> {
        self.files.iter().find(|rule| is_listed(&rule.names, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_runs_a_program_or_leads_elsewhere_is_listed_for_nobody() {
        let names = "hooks/pre-commit hooks/pre-commit.lock objects/info/alternates info/grafts \
            Objects/Info/Alternates refs/replace/a info/attributes config.worktree modules/a/config";
        for name in names.split(' ') {
            for own in [false, true] {
                assert_eq!(rules().kind(name.as_ref(), own), Kind::Never, "{name}");
            }
        }
        assert_eq!(rules().kind("CONFIG".as_ref(), true), Kind::Config);
        assert_eq!(rules().kind("index.lock.lock".as_ref(), false), Kind::Temp);
    }

    #[test]
    fn a_list_of_steps_holds_no_command() {
        let bad = |name: &str, text: &'static str| rules().bad_line(name.as_ref(), text.as_bytes());
        let todo = "rebase-merge/git-rebase-todo";
        assert_eq!(bad(todo, "pick 12 a/b\r\n\n# exec x\nbreak\n"), None);
        for text in ["pick 1\nexec x", " x y", "exec\tx"] {
            assert!(bad(todo, text).is_some(), "{text}");
        }
        assert_eq!(bad("sequencer/opts", "[options]\n\tsignoff = true\n"), None);
        assert!(bad("sequencer/opts", "[options]\n\tstrategy = a/b # = true\n").is_some());
    }
}
