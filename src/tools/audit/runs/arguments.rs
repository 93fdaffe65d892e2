//! Finds a command whose caller, by an argument or a free input, chooses what it does.

use std::path::Path;

use super::{PATTERNS, Reader, SimpleCommand, plain, shell, simple, unwrapped};
use crate::contract::plan::Node;

/// How many scripts deep the arguments are followed.
const MAX_DEPTH: usize = 3;

fn is_argument(word: &str) -> bool {
    ["$@", "${@", "$*", "${*", "$1", "${1"].iter().any(|it| word.starts_with(it))
}

impl Reader<'_, '_> {
    pub(super) fn whole_tool(&mut self, node: &Node) -> Option<String> {
        let last = node.commands.last().filter(|_| node.pass_args || !node.inputs.is_empty())?;
        let commands = last.shell_text().map_or_else(|| vec![simple(last)], shell::commands);
        let passed = node.pass_args.then(|| self.takes_arguments(&commands, &last.cwd, 0));
        passed.flatten().or_else(|| takes_an_input(node, &commands))
    }

    /// Arguments go where the text names them, or else after its last command.
    fn takes_arguments(
        &mut self,
        commands: &[SimpleCommand],
        dir: &Path,
        depth: usize,
    ) -> Option<String> {
        let names_them = |it: &&SimpleCommand| it.words.iter().any(|word| is_argument(word));
        let mut takers = Vec::from_iter(commands.iter().filter(names_them));
        if takers.is_empty() {
            takers.extend(commands.last());
        }
        takers.into_iter().take(16).find_map(|it| self.is_open(&it.words, dir, depth))
    }

    fn is_open(&mut self, words: &[String], dir: &Path, depth: usize) -> Option<String> {
        let fixed = &words[..words.iter().position(|it| is_argument(it)).unwrap_or(words.len())];
        let Some((path, fixed)) = unwrapped(fixed).filter(|(_, it)| !PATTERNS.is_whole_tool(it))
        else {
            return Some(words.join(" "));
        };
        if depth == MAX_DEPTH {
            return None;
        } else if PATTERNS.locks.contains_key(fixed[0]) {
            let text = self.named_script(&fixed, dir)?;
            return self.is_open(&shell::commands(&text).last()?.words, dir, depth + 1);
        }
        let script = match fixed[..] {
            [shell, script] if PATTERNS.shells.contains(&shell) => script,
            [_] if path.contains('/') => &path,
            _ => return None,
        };
        // A function has a `$1` and a `"$@"` of its own, so only `exec` and `eval` tell.
        let file = self.file(&plain(dir, script)?)?;
        let hands_over = |it: &&SimpleCommand| {
            matches!(&*it.words[0], "exec" | "eval")
                && it.words.iter().any(|word| is_argument(word))
        };
        file.commands()
            .iter()
            .filter(hands_over)
            .take(16)
            .find_map(|it| self.is_open(&it.words, dir, depth + 1))
    }
}

fn takes_an_input(node: &Node, commands: &[SimpleCommand]) -> Option<String> {
    let is_free = |word: &String| {
        let name =
            word.trim_matches(['{', '}']).trim_start_matches(['$', '{']).strip_prefix("OTA_INPUT_");
        let mut inputs = node.inputs.iter().filter(|input| input.allowed.is_empty());
        name.is_some_and(|name| inputs.any(|input| input.name.eq_ignore_ascii_case(name)))
    };
    let is_open = |SimpleCommand { words, .. }: &&SimpleCommand| {
        words.iter().position(is_free).is_some_and(|at| {
            unwrapped(&words[..at]).is_none_or(|(_, it)| {
                PATTERNS.is_whole_tool(&it) && !PATTERNS.downloaders.contains(&it[0])
            })
        })
    };
    commands.iter().find(is_open).map(|it| it.words.join(" "))
}
