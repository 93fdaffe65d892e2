//! The commands, names and hosts that the audit recognises, from `policies/audit.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::glob::matches_any;

type List = Vec<&'static str>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Patterns {
    acts: BTreeMap<&'static str, List>,
    rehearsals: List,
    pub material_names: List,
    wrappers: List,
    pub shells: List,
    pub interpreters: List,
    pub downloaders: List,
    obeyed: BTreeMap<&'static str, List>,
    lifecycle: BTreeMap<&'static str, List>,
    secret_variables: List,
    pub secret_files: List,
    pub shared_hosts: BTreeMap<&'static str, List>,
    pub shared_parents: List,
}

pub static PATTERNS: LazyLock<Patterns> = builtin!("audit");

impl Patterns {
    /// What a command does to the world outside, as a verb. Its first word is a bare name.
    pub fn act(&self, words: &[&str]) -> Option<&'static str> {
        let fits = |pattern: &&str| end_of(pattern, words).is_some();
        let (verb, _) = self.acts.iter().find(|(_, patterns)| patterns.iter().any(fits))?;
        (!words.iter().any(|word| self.rehearsals.contains(word))).then_some(verb)
    }

    /// How many words belong to a wrapper around the real command.
    pub fn wrapper(&self, words: &[&str]) -> Option<usize> {
        self.wrappers.iter().find_map(|pattern| end_of(pattern, words))
    }

    pub fn obeyed_by(&self, program: &str) -> &[&'static str] {
        chosen(&self.obeyed, program).unwrap_or_default()
    }

    pub fn scripts_of(&self, subcommand: &str) -> Option<&[&'static str]> {
        chosen(&self.lifecycle, subcommand)
    }

    pub fn is_secret_variable(&self, name: &str) -> bool {
        let name = name.to_ascii_uppercase();
        self.secret_variables.iter().any(|pattern| is_one_of(pattern, &name))
    }
}

fn chosen<'a>(table: &'a BTreeMap<&str, List>, word: &str) -> Option<&'a [&'static str]> {
    table.iter().find(|(choices, _)| is_one_of(choices, word)).map(|(_, list)| &list[..])
}

fn is_one_of(choices: &str, word: &str) -> bool {
    choices.split('|').any(|choice| matches_any(&[choice], word.as_bytes()))
}

/// How many of `words` it takes to match the whole of `pattern`.
fn end_of(pattern: &str, words: &[&str]) -> Option<usize> {
    let mut wanted = pattern.split(' ');
    if !is_one_of(wanted.next()?, words.first()?) {
        return None;
    }
    let (mut next, mut any_distance) = (1, false);
    for choices in wanted {
        if choices == "..." {
            any_distance = true;
            continue;
        }
        loop {
            let (before, word) = (words[next - 1], *words.get(next)?);
            next += 1;
            let may_be_a_flags_value = before.starts_with('-') && !before.contains('=');
            match word.starts_with('-') {
                false if is_one_of(choices, word) => break,
                false if !any_distance && !may_be_a_flags_value => return None,
                _ => {}
            }
        }
    }
    Some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn act(line: &str) -> Option<&'static str> {
        PATTERNS.act(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn flags_and_their_values_do_not_hide_an_act() {
        for line in ["git -C app push", "pnpm -r publish", "mvn -q clean deploy", "release-it"] {
            assert_eq!(act(line), Some("publishes"), "{line}");
        }
        assert_eq!(act("kubectl -n prod apply -f x"), Some("deploys"));
    }

    #[test]
    fn the_same_word_elsewhere_and_a_rehearsal_are_no_act() {
        let harmless =
            ["git stash push", "git commit -m push", "npm run publish", "npm publish --dry-run"];
        assert_eq!(harmless.map(act), [None; 4]);
    }

    #[test]
    fn secrets_are_told_by_name() {
        assert!(
            ["NPM_TOKEN", "db_password", "API_KEY"].map(|n| PATTERNS.is_secret_variable(n))
                == [true; 3]
        );
        assert!(!PATTERNS.is_secret_variable("KEYBOARD"));
    }
}
