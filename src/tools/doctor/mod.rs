//! Whether this host can confine, and whether the contract is ready to run on it.

mod confined;
mod contract;
mod host;
mod tasks;
mod text;
mod tools;
mod version;

use std::fmt::Display;

use serde::Serialize;

pub use host::{Given, HostReport};
pub use tasks::obstructed;

use crate::contract::LoadError;
use crate::exit;
use crate::host::Host;
use crate::project::{Error, Project, Selection};
use crate::verdict::Verdict;

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub ok: bool,
    pub host: HostReport,
    /// The path of the contract, if one was found and could be read.
    pub contract: Option<String>,
    /// What was looked at and is in order.
    pub ready: Vec<Ready>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Host,
    Contract,
    Tool,
    Variable,
    Check,
    Trust,
    Canary,
    Hook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Serialize)]
pub struct Ready {
    pub category: Category,
    pub summary: String,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub category: Category,
    pub severity: Severity,
    pub summary: String,
    pub fix: String,
}

impl Severity {
    pub fn of_required(is_required: bool) -> Self {
        if is_required { Self::Error } else { Self::Warning }
    }
}

impl Category {
    pub fn finding(self, severity: Severity, summary: impl Display, fix: impl Display) -> Finding {
        Finding { category: self, severity, summary: summary.to_string(), fix: fix.to_string() }
    }

    pub fn ready(self, summary: impl Display) -> Ready {
        Ready { category: self, summary: summary.to_string() }
    }
}

/// The result of looking at one thing.
pub type Look = Result<Ready, Finding>;

/// A faulty contract is a finding, and the host is examined all the same.
pub fn diagnose(
    host: &Host,
    selection: &Selection,
    hooks: impl Fn(&Project) -> Vec<Look>,
) -> Result<Diagnosis, Error> {
    let is_chosen = selection.file.is_some() || !selection.members.is_empty();
    let open = if is_chosen { Project::open } else { Project::open_anywhere };
    let is_absent = |file: &std::path::PathBuf| selection.revision.is_none() && !file.exists();
    let project = match open(host.clone(), selection.clone()) {
        Err(Error::Invalid(faults)) if !selection.file.as_ref().is_some_and(is_absent) => {
            Err(faults)
        }
        opened => Ok(opened?),
    };
    let waived = project.as_ref().map_or_else(
        |_| selection.waived.clone(),
        |project| project.operator().waived.iter().copied().collect(),
    );
    let examined = HostReport::of(host, &waived);
    let mut looks: Vec<Look> = examined.findings().into_iter().map(Err).collect();
    let mut path = None;
    match &project {
        Err(faults) => looks.extend(faults.errors.iter().map(contract::fault).map(Err)),
        Ok(project) => match project.contract() {
            Err(Error::Contract(LoadError::NotFound(_))) => {}
            found => {
                let found = found?;
                path = Some(found.workspace.join(&found.files[0]).display().to_string());
                looks.extend(contract::readiness(project, found, &examined)?);
                looks.extend(hooks(project));
            }
        },
    }

    let (mut ready, mut findings) = (Vec::new(), Vec::new());
    for look in looks {
        look.map_or_else(|finding| findings.push(finding), |one| ready.push(one));
    }
    findings.sort_by_key(|finding| finding.severity);
    let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
    Ok(Diagnosis { ok, host: examined, contract: path, ready, findings })
}

impl Diagnosis {
    pub fn exit_code(&self) -> u8 {
        match self.host.verdict {
            Verdict::Pass if !self.ok => exit::FINDING,
            verdict => verdict.exit_code(),
        }
    }
}
