//! Drafts a first contract from the files that a project already has. Nothing is run.

mod additions;
mod draft;
mod node;
mod python;
mod recipes;

use std::io::ErrorKind;
use std::path::Path;

use crate::contract::{
    self, Diagnostic, Diagnostics, Disk, FILE_NAMES, LoadError, Search, Source, yaml,
};
use draft::{Draft, Task};

/// A contract that needs no consent of its own.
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
    if project.has(FILE_NAMES[1]) {
        let search = Search { cwd: dir, file: Some(FILE_NAMES[1].as_ref()), member: None };
        return Ok(additions::propose(&contract::load(&Disk, &search)?));
    }
    let mut draft = Draft::default();
    let readers = [node::read, rust, python::read, go, recipes::make, recipes::just, cmake];
    readers.iter().try_for_each(|read| read(&project, &mut draft)).map_err(Diagnostics::from)?;
    if draft.is_empty() {
        draft.add(
            "",
            vec![Task::new("hello", &["echo", "Replace this task with your own."]).safe()],
        );
    }
    let proposal = draft.finish();
    contract::parse(dir, &proposal.text)?;
    Ok(proposal)
}

struct Project<'a>(&'a Path);

impl Project<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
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
        let name = names.iter().find(|name| self.has(name));
        name.map_or(Ok(None), |name| Ok(self.text(name)?.map(|text| (*name, text))))
    }
}

fn malformed(name: &str, why: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::of_file(name, &why.to_string(), "repair the file, then run `pinfold init` again")
}

fn rust(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("Cargo.toml") {
        draft.sources.push("Cargo.toml");
        let cargo =
            |name, verb| Task::new(name, &["cargo", verb, "--offline", "--workspace"]).safe();
        let setup = Task::new("setup", &["cargo", "fetch"]).installs_from("cargo");
        draft.add(
            "rust",
            vec![setup, cargo("build", "build"), cargo("lint", "clippy"), cargo("test", "test")],
        );
    }
    Ok(())
}

fn go(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("go.mod") {
        draft.sources.push("go.mod");
        let go = |name, verb| Task::new(name, &["go", verb, "./..."]).safe();
        let setup = Task::new("setup", &["go", "mod", "download"]).installs_from("go");
        draft.add("go", vec![setup, go("build", "build"), go("lint", "vet"), go("test", "test")]);
    }
    Ok(())
}

/// Read last: a Makefile or a justfile beside it holds the options that the project is built with.
fn cmake(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("CMakeLists.txt") {
        draft.sources.push("CMakeLists.txt");
        let setup = Task::new("setup", &["cmake", "-S", ".", "-B", "build"]).prepares();
        let build = Task::new("build", &["cmake", "--build", "build"]).prepares();
        // By default, ctest succeeds when it finds no test.
        let ctest = ["ctest", "--test-dir", "build", "--output-on-failure", "--no-tests=error"];
        draft.add("cmake", vec![setup, build, Task::new("test", &ctest).safe()]);
    }
    Ok(())
}
