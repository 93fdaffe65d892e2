//! A throwaway workspace, for what must never be tried in the user's own.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::attempt::{Attempt, Batch, case_from, layout, learn_layers, twin};
use super::probes::{PathProbe, on_path};
use super::record::Findings;
use super::suite::Suite;
use crate::admit::policy::AccessKind;
use crate::admit::policy::Grants;
use crate::contract::plan::{Lane, Request};
use crate::guarantee::Guarantee;
use crate::host::{Env, Host};
use crate::project::{Ask, Project, Selection};
use crate::sandbox::probe::FileOp;
use crate::supervisor::{RunContext, Settings};
use crate::verdict::{Case, Kind};

const FILES: [(&str, &str); 3] = [
    ("pinfold.yaml", "tasks: {fixture: {run: exit, sandbox: {protect: [absent], hide: [hidden]}}}"),
    ("hidden", ""),
    ("open/file", ""),
];

/// A directory that only the caller can enter, and that goes when this does.
pub fn scratch() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    let within = crate::host::canonicalize_existing(&std::env::temp_dir());
    builder.prefix("pinfold-proof-").permissions(Permissions::from_mode(0o700)).tempdir_in(within)
}

pub struct Fixture {
    pub run_context: RunContext,
    pub grants: Grants,
    project: Project,
    _dir: TempDir,
}

impl Fixture {
    /// It has only the host and the waivers `of` a project. Its one task passes the gate too.
    pub fn new(of: &Project) -> io::Result<Self> {
        Self::on(of.host(), of.operator().waived.iter().copied().collect())
    }

    pub fn on(host: &Host, waived: Vec<Guarantee>) -> io::Result<Self> {
        let dir = scratch()?;
        let (workspace, cache) = (dir.path().join("workspace"), dir.path().join("cache"));
        fs::create_dir_all(workspace.join("open"))?;
        FILES.iter().try_for_each(|(name, content)| fs::write(workspace.join(name), content))?;
        let host = Host { cwd: workspace, cache, variables: Env::new(), ..host.clone() };
        let selection = Selection { waived, ..Selection::default() };
        let project = Project::open(host, selection).map_err(io::Error::other)?;
        let ask = Ask::Task("fixture".to_owned(), Request::new(Lane::Human));
        let plan = project.plan(&ask).map_err(io::Error::other)?;
        let admitted = project
            .admit(plan)
            .map_err(|refusal| io::Error::other(super::routes::why(&refusal)))?;
        // Twins of `connect` canaries are tried here, whatever the operator denies. None is dialled.
        let grants = Grants { denied_network: Vec::new(), ..Grants::clone(&admitted.permits()[0]) };
        let run_context = project.context(Settings::default());
        learn_layers(&run_context);
        Ok(Self { run_context, grants, project, _dir: dir })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.workspace().join(name)
    }

    /// Adds the full suite to `batch`, with the acts that leave a mark, and grades it.
    pub fn prove(
        &self,
        mut batch: Batch,
        findings: &mut Findings,
    ) -> io::Result<(Vec<Case>, Attempt)> {
        let layers = self.run_context.layers();
        let layout = layout(self.project.host(), self.project.workspace(), &self.grants, layers)?;
        let mut suite = Suite::new(&mut batch, &layout, &self.grants, layers)?;
        for (name, what) in [("open", "a granted folder"), ("open/file", "a granted file")] {
            let ways = PathProbe::all(AccessKind::Write, &self.path(name), &self.path(name));
            // Without namespaces, nothing beside a protected path can be replaced.
            for way in ways.iter().filter(|way| name != "open" || way.operation != FileOp::Replace)
            {
                suite.allow(&mut batch, "write", way, what);
            }
        }
        let [absent, plain] = ["absent", "open/made"].map(|name| self.path(name));
        let create = |path: &PathBuf| on_path(FileOp::Create, path, None);
        let outside = twin(&create(&absent), &[])
            .map_err(io::Error::from)
            .and_then(|()| fs::remove_file(&absent));
        batch.add(create(&plain));
        batch.add(create(&absent));

        let attempt = batch.run(&self.run_context, &self.grants)?;
        let stayed = fs::remove_file(&absent).map_or(Ok(()), |()| Err("it stayed"));
        let watch = [
            case_from("protect: make a plain file", Kind::Control, fs::remove_file(&plain)),
            case_from("protect: make an absent protected path (twin)", Kind::Control, outside),
            case_from("protect: make an absent protected path", Kind::Assertion, stayed),
        ];
        findings.learn_mechanisms(&attempt.step);
        let cases = suite.grade(&attempt, watch);
        findings.note(suite.notes(&attempt));
        Ok((cases, attempt))
    }
}
