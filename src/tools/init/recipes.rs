//! Tasks from a Makefile or a justfile. Asking `make` or `just` for the list would run the project's code.

use std::collections::HashSet;

use super::{Draft, Project, Task};
use crate::contract::Diagnostic;

pub fn make(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some((file, text)) = project.first(&["GNUmakefile", "makefile", "Makefile"])? else {
        return Ok(());
    };
    // Then it is generated, and a fresh checkout has none.
    if file == "Makefile" && project.find(&["Makefile.am", "Makefile.in", "Makefile.PL"]).is_some()
    {
        return Ok(());
    }
    let mut seen = HashSet::new();
    let mut tasks = Vec::new();
    for (head, body) in rules(&text) {
        // Targets with a dot or a slash are files, not commands.
        let names = head.split_whitespace().filter(|name| is_name(name) && seen.insert(*name));
        tasks.extend(names.map(|name| Task::new(name, &["make", name]).judged(&body)));
    }
    draft.sources.push(file);
    draft.add("make", tasks);
    Ok(())
}

pub fn just(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some((file, text)) = project.first(&["justfile", "Justfile", ".justfile"])? else {
        return Ok(());
    };
    let recipe = |(head, body): (&str, String)| {
        let mut words = head.trim_start_matches('@').split_whitespace();
        let name = words.next().filter(|name| is_name(name))?;
        let optional =
            words.next().is_none_or(|first| first.contains('=') || first.starts_with('*'));
        optional.then(|| Task::new(name, &["just", name]).judged(&body))
    };
    draft.sources.push(file);
    draft.add("just", rules(&text).filter_map(recipe).collect());
    Ok(())
}

fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
}

/// What stands before each rule's colon, and all that follows it.
fn rules(text: &str) -> impl Iterator<Item = (&str, String)> {
    let mut lines = text.lines().peekable();
    std::iter::from_fn(move || {
        loop {
            let line = lines.next()?;
            let Some((head, rest)) = line.split_once(':') else { continue };
            let assigns = rest.trim_start_matches(':').starts_with('=')
                || head.split_whitespace().any(|word| ["=", "?=", "+=", "!="].contains(&word));
            if assigns || line.starts_with([' ', '\t', '#']) || head.contains(['(', '#']) {
                continue;
            }
            let indented = std::iter::from_fn(|| {
                lines.next_if(|line| line.starts_with([' ', '\t']) || line.is_empty())
            });
            return Some((head, indented.fold(rest.to_owned(), |body, line| body + "\n" + line)));
        }
    })
}
