//! Finds a contract, and merges the files that it is made of.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::source::covers;
use super::source::{Contents, identity, inside};
use super::yaml::{Node, Reader};
use super::{Contract, Diagnostic, Diagnostics, Located, Source, printable, schema, suggestion};
use crate::digest::hex;
use crate::host::canonicalize_existing;

/// A contract's file names. The first that a directory holds is its contract.
pub const FILE_NAMES: [&str; 2] = ["pinfold.yaml", "ota.yaml"];

/// How many files may extend one another.
const MAX_CHAIN: usize = 16;

/// Which contract is meant.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    /// Absolute, with links resolved.
    pub cwd: &'a Path,
    /// `--file`: a contract, or a directory that holds one.
    pub file: Option<&'a Path>,
    /// `--member`. Without it, the member is the one whose directory holds `cwd`.
    pub member: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    #[error("no pinfold.yaml or ota.yaml in {} or above it: `pinfold init` writes one", printable(&.0.to_string_lossy()))]
    NotFound(PathBuf),
    /// A usage error.
    #[error("unknown member `{}`: {}", printable(.name), printable(.fix))]
    UnknownMember { name: String, fix: String },
    #[error("{0}")]
    Invalid(#[from] Diagnostics),
}

pub fn load(source: &dyn Source, search: &Search) -> Result<Contract, LoadError> {
    let (root, around) = match search.file {
        Some(file) => (Files::named(source, &search.cwd.join(file)), None),
        None => discover(source, search.cwd)?,
    };
    let Some(name) = search.member else { return Ok(root.into_contract(around)?) };
    let members = root.members();
    let wanted = inside(name.as_ref());
    match members.iter().find(|member| Some(&member.value) == wanted.as_ref()) {
        Some(member) => Ok(root.into_contract(Some(member.clone()))?),
        None => {
            root.into_contract(None)?;
            let fix = suggestion(name, members.iter().filter_map(|member| member.value.to_str()));
            Err(LoadError::UnknownMember { name: name.to_owned(), fix })
        }
    }
}

/// Every member of the monorepo that `root` belongs to, or the faults of all of them.
pub fn load_members(source: &dyn Source, root: &Contract) -> Result<Vec<Contract>, Diagnostics> {
    let (mut contracts, mut faults) = (Vec::new(), Diagnostics::default());
    for member in &root.members {
        let files = Files::named(source, &root.workspace.join(&root.files[0]));
        match files.into_contract(Some(member.clone())) {
            Ok(contract) => contracts.push(contract),
            Err(found) => faults.merge(found),
        }
    }
    if faults.errors.is_empty() { Ok(contracts) } else { Err(faults) }
}

/// The nearest contract, or the monorepo's when that lists the nearest one's directory as a member.
fn discover<'s>(
    source: &'s dyn Source,
    cwd: &Path,
) -> Result<(Files<'s>, Option<Located<PathBuf>>), LoadError> {
    const STICKY: u32 = 0o1000;
    let mut nearest: Option<Files> = None;
    for dir in cwd.ancestors() {
        // Anyone can leave a file in a directory like /tmp.
        if dir != cwd && dir.metadata().is_ok_and(|metadata| metadata.mode() & STICKY != 0) {
            break;
        }
        match (Files::in_dir(source, dir), &nearest) {
            (None, _) => {}
            (Some(files), None) => nearest = Some(files),
            (Some(files), Some(inner)) => {
                let is_inner =
                    |member: &Located<PathBuf>| dir.join(&member.value) == inner.workspace;
                let member = files.members().into_iter().find(is_inner);
                // One that cannot be read may list the member, and bind it.
                if member.is_some() || files.tree.is_none() {
                    return Ok((files, member));
                }
            }
        }
        if dir.join(".git").symlink_metadata().is_ok() {
            break;
        }
    }
    nearest.map(|files| (files, None)).ok_or_else(|| LoadError::NotFound(cwd.to_owned()))
}

/// The files read so far, and their merged tree.
struct Files<'s> {
    source: &'s dyn Source,
    workspace: PathBuf,
    reader: Reader,
    paths: Vec<PathBuf>,
    /// Over one line for each file, as `sha256sum` prints it.
    digest: Sha256,
    /// `None` after a fault that leaves nothing to read.
    tree: Option<Node>,
}

impl<'s> Files<'s> {
    fn new(source: &'s dyn Source, workspace: &Path) -> Self {
        let (workspace, reader) = (workspace.to_owned(), Reader::default());
        Self { source, workspace, reader, paths: Vec::new(), digest: Sha256::new(), tree: None }
    }

    fn in_dir(source: &'s dyn Source, dir: &Path) -> Option<Self> {
        let mut files = Self::new(source, dir);
        files.tree = files.read_dir(Path::new(""))?;
        Some(files)
    }

    fn named(source: &'s dyn Source, path: &Path) -> Self {
        if path.is_dir()
            && let Some(files) = Self::in_dir(source, &canonicalize_existing(path))
        {
            return files;
        }
        let mut files = Self::new(source, &canonicalize_existing(path.parent().unwrap_or(path)));
        let name = Path::new(path.file_name().unwrap_or_default());
        files.tree = files.chain(name, source.read(&files.workspace, name), 1);
        files
    }

    /// The tree of the contract in `dir`, or `None` when the directory has none.
    fn read_dir(&mut self, dir: &Path) -> Option<Option<Node>> {
        FILE_NAMES.iter().find_map(|name| {
            let path = dir.join(name);
            match self.source.read(&self.workspace, &path) {
                Err(error) if error.kind() == ErrorKind::NotFound => self.misspelt(&path),
                read => Some(self.chain(&path, read, 1)),
            }
        })
    }

    /// Passing over `pinfold.yml` would drop all that it hides and protects.
    fn misspelt(&self, absent: &Path) -> Option<Option<Node>> {
        let other = absent.with_extension("yml");
        self.source.read(&self.workspace, &other).ok()?;
        let path = self.workspace.join(other);
        let fix = format!("rename it to {}", absent.file_name()?.display());
        let fault = "a contract's name ends in .yaml";
        self.reader.report(|| Diagnostic::of_file(&path.to_string_lossy(), fault, &fix));
        Some(None)
    }

    /// A file's tree, laid over those that it extends.
    fn chain(
        &mut self,
        path: &Path,
        read: std::io::Result<Contents>,
        length: usize,
    ) -> Option<Node> {
        let name = path.to_string_lossy();
        let fault = |message: &str, fix: &str| {
            self.reader.report(|| Diagnostic::of_file(&name, message, fix))
        };
        let fix = "a contract is a regular file in its workspace";
        let contents =
            read.map_err(|error| fault(&format!("cannot be read: {error}"), fix)).ok()?;
        if contents.path != path && !is_yaml(&contents.path) {
            fault("is a link to a file that is not YAML", fix);
            return None;
        }
        let tree = self.reader.parse(&name, &contents.bytes)?;
        if !schema::is_contract(self.reader.item(&tree)) {
            fault("this is not a contract: it has no `tasks`", "`pinfold init` writes one");
            return None;
        }
        self.digest.update(format!("{}  {name}\n", hex(&Sha256::digest(&contents.bytes))));
        self.paths.push(path.to_owned());
        self.paths.extend(Some(contents.path).filter(|real| real != path));
        if self.reader.item(&tree).peek("extends").given().is_none() {
            return Some(tree);
        }
        let (base, contents) = self.base(path, &tree, length)?;
        let mut merged = self.chain(&base, Ok(contents), length + 1)?;
        merged.merge(tree);
        Some(merged)
    }

    /// Reads the file that `tree` extends.
    fn base(&self, path: &Path, tree: &Node, length: usize) -> Option<(PathBuf, Contents)> {
        let top = self.reader.item(tree);
        let item = top.peek("extends");
        let written = item.path()?.value;
        let refuse = |why: &str, fix: &str| {
            item.error(&format!("cannot extend `{}`: {why}", written.display()), fix);
            None
        };
        let fix = "name a .yaml file in the workspace";
        let Some(base) = inside(&path.parent()?.join(&written)) else {
            return refuse("it is outside the workspace", fix);
        };
        if self.paths.iter().rev().take(length).any(|earlier| *earlier == base) {
            return refuse("the files extend one another in a cycle", "remove this `extends`");
        }
        if length >= MAX_CHAIN {
            return refuse(
                &format!("more than {MAX_CHAIN} files extend one another"),
                "merge some",
            );
        }
        let contents = match self.source.read(&self.workspace, &base) {
            Ok(contents) => contents,
            Err(error) => return refuse(&error.to_string(), fix),
        };
        // A message quotes the line at fault, so a file of secrets must never be parsed.
        let hidden = top.peek("sandbox").peek("hide").list(|item| item.path());
        if !is_yaml(&contents.path) || hidden.iter().any(|it| covers(&it.value, &contents.path)) {
            return refuse("it is hidden, or not YAML", fix);
        }
        Some((base, contents))
    }

    fn members(&self) -> Vec<Located<PathBuf>> {
        let workspace = self.tree.as_ref().map(|tree| self.reader.item(tree).peek("workspace"));
        workspace.map(schema::members).unwrap_or_default()
    }

    fn add_member(&mut self, member: &Located<PathBuf>) -> Option<()> {
        let Some(tree) = self.read_dir(&member.value) else {
            let message = format!("the member `{}` has no contract", member.value.display());
            self.reader.error(member.at.as_ref()?, &message, "add its pinfold.yaml or ota.yaml");
            return None;
        };
        let mut tree = tree?;
        // One that it got by extending the root is no fault.
        let own = |node: &Node| Path::new(&*node.at.file).starts_with(&member.value);
        if let Some(workspace) = tree.remove("workspace").filter(own) {
            self.reader.error(&workspace.at, "a member cannot have members", "remove `workspace`");
        }
        self.tree.as_mut()?.merge(tree);
        Some(())
    }

    fn into_contract(mut self, member: Option<Located<PathBuf>>) -> Result<Contract, Diagnostics> {
        if member.as_ref().is_some_and(|member| self.add_member(member).is_none()) {
            self.tree = None;
        }
        let member = member.map(|member| member.value).unwrap_or_default();
        let Self { reader, tree, workspace, paths, digest, .. } = self;
        let contract = tree.and_then(|tree| {
            reader.item(&tree).fields(|top| {
                let contract = Contract::read(top, &member, &reader);
                if contract.is_none() {
                    top.accept_all();
                }
                contract
            })
        });
        let hash = identity(&digest.finalize());
        reader.finish(contract.map(|contract| Contract {
            workspace,
            files: paths,
            hash,
            ..contract
        }))
    }
}

fn is_yaml(path: &Path) -> bool {
    let secret = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
    !secret && path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}

/// A contract from text alone, as if it were the only file of `workspace`.
pub fn parse(workspace: &Path, text: &str) -> Result<Contract, Diagnostics> {
    struct Only<'a>(&'a str);
    impl Source for Only<'_> {
        fn read(&self, _: &Path, path: &Path) -> std::io::Result<Contents> {
            let contents = Contents { bytes: self.0.into(), path: path.to_owned() };
            (path == Path::new(FILE_NAMES[0])).then_some(contents).ok_or(ErrorKind::NotFound.into())
        }
    }
    let source = Only(text);
    let mut files = Files::new(&source, workspace);
    files.tree = files.read_dir(Path::new("")).flatten();
    files.into_contract(None)
}
