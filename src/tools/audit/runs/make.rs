//! Follows `make` and `just` into their recipes.

use std::path::Path;

use super::{MAX_FOLLOWED, Reader, code, inside, plain, shell};

const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const JUSTFILES: [&str; 2] = ["justfile", "Justfile"];

impl Reader<'_, '_> {
    pub(super) fn make(&mut self, words: &[&str], dir: &Path) {
        let (mut dir, mut named, mut goals) = (dir.to_owned(), None, Vec::new());
        let mut rest = words[1..].iter().copied();
        while let Some(word) = rest.next() {
            let (flag, value) = match word.split_once('=') {
                _ if word.starts_with("-C") || word.starts_with("-f") => word.split_at(2),
                parts => parts.unwrap_or((word, "")),
            };
            let mut value = || if value.is_empty() { rest.next() } else { Some(value) };
            match flag {
                "-C" | "--directory" => match value().and_then(|to| plain(&dir, to)) {
                    Some(to) => dir = to,
                    None => return self.pass_over(words.join(" ")),
                },
                "-f" | "--file" | "--makefile" => named = value(),
                "-n" | "--dry-run" | "--just-print" => return,
                _ if word.starts_with(['-', '$'])
                    || word.contains('=')
                    || word.parse::<u32>().is_ok() => {}
                _ => goals.push(word),
            }
        }
        // Whoever can make a file with an earlier name chooses the makefile.
        let usual = if words[0] == "just" { &JUSTFILES[..] } else { &MAKEFILES };
        let names = named.as_ref().map_or(usual, std::slice::from_ref);
        let paths: Vec<_> = names.iter().filter_map(|name| plain(&dir, name)).collect();
        self.runs.files.extend(paths.iter().cloned());
        let found = paths.iter().find_map(|path| Some((path, self.texts.makefile(path, &dir)?)));
        let Some((path, makefile)) = found else { return };
        let includes: Vec<_> = makefile
            .includes
            .iter()
            .filter(|name| !name.contains('$'))
            .filter_map(|name| inside(&dir.join(name)))
            .flat_map(|path| self.texts.matching(&path))
            .collect();
        let is_hidden =
            |this: &mut Self, path| this.texts.get(path).is_some() && this.file(path).is_none();
        if includes.iter().chain([path]).any(|path| is_hidden(self, path)) {
            return self.pass_over(path.display());
        }
        self.runs.files.extend(includes);
        let recipes = makefile.recipes(&goals, MAX_FOLLOWED).into_iter();
        let recipes = recipes.map(|(target, text)| (format!("recipe {}", code(target)), text));
        let settings =
            Some(("preamble".to_owned(), makefile.settings())).filter(|it| !it.1.is_empty());
        for (part, text) in settings.into_iter().chain(recipes) {
            let name = format!("{part} of {}", code(path.display()));
            if self.runs.scripts.insert(format!("The {name}"), text.clone()).is_none() {
                // Each line has a shell of its own.
                let within = format!(" in the {name}");
                text.lines().for_each(|line| self.all(&shell::commands(line), &dir, &within));
            }
        }
    }
}
