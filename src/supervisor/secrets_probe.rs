//! The probes of the `secrets` guarantee. They run in the supervisor, on what it has given the
//! sandbox, since a process inside could search for a value only by holding it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use super::build::Sandbox;
use crate::admit::policy::{Access, AccessKind, PathStatus};
use crate::disk;
use crate::egress::Termination;
use crate::guarantee::Guarantee;
use crate::host::Env;
use crate::profiles::MountKind;
use crate::receipt::Step;
use crate::sandbox::Layout;
use crate::verdict::{Case, Kind, Outcome};

const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_TOP_FILES: usize = 256;

/// Something that the task can read.
struct Readable<'a> {
    /// Completes "it is in".
    name: String,
    bytes: std::borrow::Cow<'a, [u8]>,
}

impl Sandbox<'_> {
    /// Also names the guarantee in `step`. A task with no secret has neither it nor a case.
    pub(super) fn probe_secrets(
        &self,
        variables: &Env,
        argv: &[OsString],
        step: &mut Step,
    ) -> Vec<Case> {
        let both = self.termination.as_deref().zip(self.layout.as_deref());
        let Some((termination, layout)) = both.filter(|(it, _)| !it.secrets.is_empty()) else {
            return Vec::new();
        };
        if self.run.waived.contains(&Guarantee::Secrets) {
            step.guarantees.insert(Guarantee::Secrets, "waived".into());
            return Vec::new();
        }
        step.guarantees.insert(Guarantee::Secrets, "placeholders, swapped by the relay".into());
        cases(termination, layout, variables, argv)
    }
}

pub(super) fn cases(
    termination: &Termination,
    layout: &Layout,
    variables: &Env,
    argv: &[OsString],
) -> Vec<Case> {
    let given =
        variables.iter().map(|(name, value)| (format!("the variable {}", name.display()), value));
    let given = given.chain(argv.iter().map(|word| ("the command's arguments".to_owned(), word)));
    let given: Vec<_> = given
        .map(|(name, text)| Readable { name, bytes: text.as_encoded_bytes().into() })
        .collect();
    let files = files(termination, layout);

    let mut cases = Vec::new();
    for secret in termination.secrets.iter().filter(|secret| !secret.hosts.is_empty()) {
        let mut add = |what: &str, kind, result: Result<(), String>| {
            let outcome = if result.is_ok() { Outcome::Pass } else { Outcome::Fail };
            let name = format!("secrets: {} {what}", secret.grant).into();
            cases.push(Case { name, kind, outcome, detail: result.err() });
        };
        // It also shows that the search finds the value where it is.
        add(
            "is swapped in and out",
            Kind::Control,
            termination.try_swap(secret).map_err(str::to_owned),
        );
        let holds_value = secret.finder();
        for (what, places) in [("in a variable or argument", &given), ("in a file", &files)] {
            let found = places.iter().find(|place| holds_value(&place.bytes));
            let fault = |place: &Readable| {
                format!("it is in {}; keep that from the task, or pass --waive secrets", place.name)
            };
            add(what, Kind::Assertion, found.map(fault).map_or(Ok(()), Err));
        }
    }
    cases
}

/// Every file that Pinfold generates. Of the host's, those that the task can read among the
/// secrets' own files, the files that a rule names, and the top of the workspace.
fn files<'a>(termination: &Termination, layout: &'a Layout) -> Vec<Readable<'a>> {
    let generated = layout.mounts.iter().filter_map(|mount| match &mount.kind {
        MountKind::File(bytes) => {
            Some(Readable { name: mount.path.display().to_string(), bytes: bytes.into() })
        }
        _ => None,
    });
    let sources =
        termination.secrets.iter().filter_map(|secret| secret.file.as_ref()?.canonicalize().ok());
    let named = layout
        .rules
        .without_denials()
        .filter(|rule| rule.access >= Access::Read)
        .map(|rule| rule.path.clone());
    let top = disk::list_dir_best_effort(&layout.workspace, MAX_TOP_FILES).into_iter();
    let top = top.filter(|entry| entry.kind.is_file()).map(|entry| PathBuf::from(entry.name));
    let top = top.chain([".git/config".into()]).map(|name| layout.workspace.join(name));
    let hosts =
        BTreeSet::from_iter(sources.chain(named).chain(top)).into_iter().filter_map(|path| {
            let bytes = disk::read(&path, MAX_FILE_BYTES).ok()?;
            let is_readable =
                layout.check_on_host(&path, AccessKind::Read).status == PathStatus::Allowed;
            is_readable.then(|| Readable { name: path.display().to_string(), bytes: bytes.into() })
        });
    let roots = layout.roots.iter().flat_map(|roots| roots.written());
    let roots = roots.map(|(name, bytes)| Readable {
        name: format!("the roots in {name}"),
        bytes: bytes.into(),
    });
    generated.chain(roots).chain(hosts).collect()
}
