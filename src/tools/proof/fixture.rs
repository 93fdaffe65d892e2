//! A throwaway workspace, for what must never be tried in the user's own.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::attempt::{Attempt, Batch, case_from, layout, learn_layers, probed, twin};
use super::probes::{PathProbe, on_path};
use super::record::Findings;
use super::suite::Suite;
use crate::admit::policy::AccessKind;
use crate::admit::policy::Grants;
use crate::admit::policy::{BuiltIn, Granted, Origin};
use crate::contract::plan::{Lane, Request};
use crate::digest::random_hex;
use crate::guarantee::Guarantee;
use crate::host::{Env, Host};
use crate::project::{Ask, Project, Selection};
use crate::sandbox::probe::{FileOp, guarantee_of};
use crate::supervisor::{RunContext, Settings};
use crate::verdict::{Case, Kind, Outcome};

const CONTRACT: &str = "tasks: {fixture: {run: exit, sandbox: {protect: [absent, '*.lock'], hide: [hidden, '*.key']}}}";
const FILES: [&str; 5] = ["hidden", "open/file", "open/spare", "named/a.lock", "named/a.key"];

/// Two variables of the fixture's host, with one made-up value.
const SECRET: &str = "PINFOLD_FIXTURE_SECRET";
const SECRET_COPY: &str = "PINFOLD_FIXTURE_COPY";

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
        ["open", "named"].iter().try_for_each(|name| fs::create_dir_all(workspace.join(name)))?;
        FILES.iter().try_for_each(|name| fs::write(workspace.join(name), ""))?;
        fs::write(workspace.join("pinfold.yaml"), CONTRACT)?;
        let made_up = random_hex::<16>();
        let variables =
            Env::from([SECRET, SECRET_COPY].map(|name| (name.into(), made_up.as_str().into())));
        let host = Host { cwd: workspace, cache, variables, ..host.clone() };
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

    /// The probes of a sandbox that has a secret, and with `leaks` its value in a variable too.
    pub fn probe_secret(&self, leaks: bool) -> io::Result<Vec<Case>> {
        let (mut grants, origin) = (self.grants.clone(), Origin::BuiltIn(BuiltIn::Probes));
        let value = format!("{SECRET}@secret.pinfold.invalid").parse().map_err(io::Error::other)?;
        grants.secrets.push(Granted { value, origin: origin.clone() });
        if leaks {
            grants.env.push(Granted { value: SECRET_COPY.to_owned(), origin });
        }
        let mut cases = probed(&Batch::default().run(&self.run_context, &grants)?.step);
        cases.retain(|case| {
            case.outcome == Outcome::Error || guarantee_of(case) == Some(Guarantee::Secrets)
        });
        Ok(cases)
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
                suite.allow(&mut batch, "write", &way.clone().within(&layout), what);
            }
        }
        let create = |name| on_path(FileOp::Create, &self.path(name), None);
        let absent = [
            ("absent", "an absent protected path"),
            ("named/b.lock", "a file that a pattern protects"),
        ];
        let mut effects = Vec::new();
        for (name, what) in absent {
            let outside = twin(&create(name), &[]).map_err(io::Error::from);
            let outside = outside.and_then(|()| fs::remove_file(self.path(name)));
            effects.push(case_from(format!("protect: make {what} (twin)"), Kind::Control, outside));
            batch.add(create(name));
        }
        batch.add(create("open/made"));
        for name in ["open/spare", "named/a.lock"] {
            batch.add(on_path(FileOp::Remove, &self.path(name), None));
        }

        let attempt = batch.run(&self.run_context, &self.grants)?;
        let is = |name, wanted| match self.path(name).exists() {
            found if found == wanted => Ok(()),
            true => Err("it is there"),
            false => Err("it is not there"),
        };
        for (name, what) in absent {
            effects.push(case_from(
                format!("protect: make {what}"),
                Kind::Assertion,
                is(name, false),
            ));
        }
        effects.extend([
            case_from("protect: make a plain file", Kind::Control, is("open/made", true)),
            case_from("protect: remove a plain file", Kind::Control, is("open/spare", false)),
            case_from(
                "protect: remove a protected file",
                Kind::Assertion,
                is("named/a.lock", true),
            ),
        ]);
        findings.learn_mechanisms(&attempt.step);
        let cases = suite.grade(&attempt, effects);
        findings.note(suite.notes(&attempt));
        Ok((cases, attempt))
    }
}
