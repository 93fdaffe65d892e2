//! Drafts a first contract from the files that a project already has. Nothing is run.

mod additions;
mod builds;
mod draft;
mod languages;
mod node;
mod ports;
mod python;
mod recipes;
mod scripts;
mod text;

use std::io::ErrorKind;
use std::path::Path;

use serde_json::Value;

use crate::contract::{
    self, Diagnostic, Diagnostics, Disk, FILE_NAMES, LoadError, Search, Source, yaml,
};
use crate::disk;
use draft::{Draft, Task};

/// A contract in which only the ports of development servers need consent.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub text: String,
    /// The files that it was drawn from.
    pub sources: Vec<&'static str>,
    /// The task to try first.
    pub first_task: Option<String>,
}

/// The `pinfold.yaml` for `dir`, which is absolute with its links resolved.
pub fn propose(dir: &Path) -> Result<Proposal, LoadError> {
    let project = Project(dir);
    let mut proposal = if project.has(FILE_NAMES[1]) {
        let search = Search { cwd: dir, file: Some(FILE_NAMES[1].as_ref()), member: None };
        additions::propose(&contract::load(&Disk, &search)?)
    } else {
        let proposal = draft(&project).map_err(Diagnostics::from)?.finish();
        contract::parse(dir, &proposal.text)?;
        proposal
    };
    if project.uses_prettier() {
        proposal.text = text::exempt_from_prettier(&proposal.text);
    }
    Ok(proposal)
}

/// The first to draft a task keeps its plain name. A Makefile or a justfile comes before the
/// generators, since it holds the options that the project is built with.
fn draft(project: &Project) -> Result<Draft, Diagnostic> {
    let readers = [
        scripts::composer,
        languages::ruby,
        node::read,
        scripts::deno,
        languages::rust,
        python::read,
        languages::go,
        languages::dotnet,
        languages::java,
        recipes::make,
        recipes::just,
        builds::cmake,
        builds::configure,
        builds::meson,
        builds::perl,
    ];
    let mut draft = Draft::default();
    readers.iter().try_for_each(|read| read(project, &mut draft))?;
    if draft.is_empty() {
        let hello = Task::new("hello", &["echo", "Replace this task with your own."]);
        draft.add("", vec![hello.safe()]);
    }
    Ok(draft)
}

struct Project<'a>(&'a Path);

impl Project<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn find(&self, names: &[&'static str]) -> Option<&'static str> {
        names.iter().copied().find(|name| self.has(name))
    }

    /// The names at the root that end with `ending`, in order.
    fn ending(&self, ending: &str) -> Vec<String> {
        let entries = disk::list_dir_best_effort(self.0, usize::MAX).into_iter();
        let names = entries.filter_map(|entry| entry.name.into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name.ends_with(ending)).collect();
        names.sort();
        names
    }

    /// For a file that only gives a hint, and need not be there or readable.
    fn mentions(&self, name: &str, word: &str) -> bool {
        self.text(name).is_ok_and(|text| text.is_some_and(|text| text.contains(word)))
    }

    fn uses_prettier(&self) -> bool {
        ["package.json", ".pre-commit-config.yaml"].iter().any(|it| self.mentions(it, "prettier"))
            || self.ending("").iter().any(|name| name.contains("prettier"))
    }

    /// The first of `names` that exists, read as JSON with comments.
    fn json(&self, names: &[&'static str]) -> Result<Option<(&'static str, Value)>, Diagnostic> {
        let Some((name, text)) = self.first(names)? else { return Ok(None) };
        let value = jsonc_parser::parse_to_serde_value(&text, &Default::default());
        Ok(Some((name, value.map_err(|why| malformed(name, why))?)))
    }

    /// `None` when the file is absent.
    fn text(&self, name: &str) -> Result<Option<String>, Diagnostic> {
        match Disk.read(self.0, name.as_ref()) {
            Ok(contents) => yaml::decode(name, &contents.bytes).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Diagnostic::of_file(name, &format!("cannot be read: {error}"), "")),
        }
    }

    /// The first of `names` that exists, with its text.
    fn first(&self, names: &[&'static str]) -> Result<Option<(&'static str, String)>, Diagnostic> {
        self.find(names).map_or(Ok(None), |name| Ok(self.text(name)?.map(|text| (name, text))))
    }
}

fn malformed(name: &str, why: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::of_file(name, &why.to_string(), "repair the file, then run `pinfold init` again")
}
