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
    whole_tools: List,
    pub token_prefixes: List,
    pub locks: BTreeMap<&'static str, &'static str>,
    pub material_names: List,
    pub checking_names: List,
    wrappers: List,
    valued_flags: BTreeMap<&'static str, List>,
    pub script_runners: List,
    pub settings: List,
    pub secret_urls: List,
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
        let is_local = |word: &&str| word.contains("localhost") || word.contains("127.0.0.1");
        let is_harmless = words.iter().any(|word| self.rehearsals.contains(word))
            || self.downloaders.contains(&words[0]) && words.iter().any(is_local);
        (!is_harmless).then_some(verb)
    }

    /// Whether further words would choose what the command does.
    pub fn is_whole_tool(&self, words: &[&str]) -> bool {
        let mut ends = self.whole_tools.iter().filter_map(|pattern| end_of(pattern, words));
        ends.any(|end| words[end..].iter().all(|word| word.starts_with('-')))
    }

    /// How many words belong to a wrapper around the real command.
    pub fn wrapper(&self, words: &[&str]) -> Option<usize> {
        self.wrappers.iter().find_map(|pattern| end_of(pattern, words))
    }

    /// Where the first of `words` is that is neither a flag of `program` nor a flag's value.
    pub fn first_operand(&self, program: &str, words: &[&str]) -> Option<usize> {
        let valued = chosen(&self.valued_flags, program).unwrap_or_default();
        let is_value = |at: usize| at > 0 && matches_any(valued, words[at - 1].as_bytes());
        (0..words.len()).find(|at| !words[*at].starts_with('-') && !is_value(*at))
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

/// Whether a task's name has one of `words`.
pub fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(|c: char| !c.is_alphanumeric()).any(|word| words.contains(&word))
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
        if choices.starts_with('-') {
            words.iter().find(|word| is_one_of(choices, word))?;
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
        assert_eq!(act("aws s3 sync site s3://b"), Some("deploys"));
        assert_eq!(act("git clean -xdf"), Some("discards work"));
    }

    #[test]
    fn the_same_word_elsewhere_and_a_rehearsal_are_no_act() {
        let harmless =
            ["git stash push", "git commit -m push", "npm run publish", "npm publish --dry-run"];
        assert_eq!(harmless.map(act), [None; 4]);
        assert_eq!(["aws s3 sync s3://b site", "git reset a", "scp a:b c"].map(act), [None; 3]);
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
