//! One workflow's checks, for any CI provider.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Error;
use crate::admit::gate::Reason;
use crate::contract::plan::{Lane, Request};
use crate::contract::{Backend, Canary, Contract};
use crate::digest::sha256;
use crate::host::repository_root;
use crate::project::{Ask, Project};

pub struct Options {
    /// `None` is the default workflow.
    pub workflow: Option<String>,
    pub mode: Backend,
    /// What every check's id begins with.
    pub prefix: String,
}

#[derive(Debug, Serialize)]
pub struct Projection {
    pub schema_version: u32,
    pub semantic_contract_identity: String,
    pub workflow: String,
    pub task: String,
    /// `finite_task` or `service_runtime`.
    pub run_execution: &'static str,
    pub mode: &'static str,
    pub target_os: &'static str,
    pub merge_check_ids: Vec<String>,
    /// On a pull request, add `--contract-from BASE` to its command.
    pub lane: Check,
    pub proof_required: bool,
    pub proof: Check,
    pub review: Review,
    pub refusal_canaries: Vec<CanaryCheck>,
    pub governance: serde_json::Value,
    /// A hash of the checks and their commands. Other edits to the contract leave it as it is.
    pub identity: String,
    /// Exits 0 while the contract still gives this identity.
    pub freshness_command: Vec<String>,
    /// The top of the repository, where the commands run.
    #[serde(skip)]
    pub root: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub merge_check_id: String,
    /// The check passes when this exits 0.
    pub command: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Review {
    /// The audit.
    #[serde(flatten)]
    pub check: Check,
    /// On a pull request it must exit 0 too, with the base and `HEAD` added.
    pub diff_command: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct CanaryCheck {
    pub kind: &'static str,
    pub target: String,
    #[serde(flatten)]
    pub check: Check,
}

impl Projection {
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        [&self.lane, &self.proof, &self.review.check]
            .into_iter()
            .chain(self.refusal_canaries.iter().map(|canary| &canary.check))
    }

    pub fn of(project: &Project, options: &Options) -> Result<Self, Error> {
        let contract = project.contract()?;
        let request = Request { mode: Some(options.mode), ..Request::new(Lane::Agent) };
        let name = project
            .plan(&Ask::Workflow(options.workflow.clone(), request.clone()))?
            .subject
            .name()
            .to_owned();
        let run = contract.workflow(&name).and_then(|id| contract.workflows[id].run.as_ref());
        let task = &contract.tasks[run.ok_or_else(|| Error::NoRunTask(name.clone()))?.value].name;

        let plan = project.plan(&Ask::Workflow(Some(name.clone()), request))?;
        let serves = plan
            .roots
            .iter()
            .any(|root| plan.nodes[*root].server.is_some() && plan.nodes[*root].name == *task);
        let unusable = plan.usage_error.clone();
        let basis = match project.admit(plan) {
            Ok(admitted) if !admitted.by_trust() => vec!["declared_safe_closure"],
            // Consent belongs to the runner, and this machine's says nothing about that.
            Err(refusal) if refusal.reason_family != Reason::AboveCeiling => {
                return Err(Error::Refused(refusal));
            }
            _ => vec!["declared_safe_closure", "needs_operator_consent"],
        };
        unusable.map_or(Ok(()), |error| Err(Error::Project(error.into())))?;

        let root = repository_root(&contract.workspace);
        let root = root.unwrap_or(&contract.workspace).to_owned();
        let commands = Commands { options, selecting: selecting(contract, &root) };
        let workflow = format!("--workflow={name}");
        let until_ready = serves.then_some("--until-ready");
        let lane = commands.asking(
            &format!("verify.{}", slug(task)),
            ["up", &workflow].into_iter().chain(until_ready),
        );
        let proof = commands.check("sandbox-proof", ["prove"]);
        // `diff` compares every member.
        let mut diff_command = commands.command(["diff"]);
        diff_command.retain(|word| !word.starts_with("--member="));
        let review =
            Review { check: commands.check("review", ["audit", "--fail-on=medium"]), diff_command };
        let refusal_canaries = commands.canaries(contract)?;

        let mut this = Self {
            schema_version: 1,
            semantic_contract_identity: contract.hash.clone(),
            workflow: name,
            task: task.clone(),
            run_execution: if serves { "service_runtime" } else { "finite_task" },
            mode: options.mode.name(),
            target_os: "linux",
            merge_check_ids: Vec::new(),
            lane,
            proof_required: true,
            proof,
            review,
            refusal_canaries,
            governance: serde_json::json!({"agent_admission": {"decision": "allow", "basis": basis}}),
            identity: String::new(),
            freshness_command: Vec::new(),
            root,
        };
        this.merge_check_ids = this.checks().map(|check| check.merge_check_id.clone()).collect();
        let checks = serde_json::json!(this.checks().collect::<Vec<_>>()).to_string();
        this.identity = format!("sha256:{}", sha256(checks.as_bytes()));
        let flags = [
            "--mode",
            this.mode,
            "--id-prefix",
            &options.prefix,
            "--expect-identity",
            &this.identity,
        ];
        this.freshness_command =
            commands.command(["ci", "projection", &workflow].into_iter().chain(flags));
        Ok(this)
    }
}

/// The flags that find `contract` from the top of the repository.
fn selecting(contract: &Contract, root: &Path) -> Vec<String> {
    let file = contract.workspace.join(&contract.files[0]);
    let found =
        crate::contract::FILE_NAMES.iter().map(|name| root.join(name)).find(|file| file.exists());
    let file = (found.as_ref() != Some(&file))
        .then(|| format!("--file={}", file.strip_prefix(root).unwrap_or(&file).display()));
    let member = (!contract.member.as_os_str().is_empty())
        .then(|| format!("--member={}", contract.member.display()));
    file.into_iter().chain(member).collect()
}

struct Commands<'a> {
    options: &'a Options,
    selecting: Vec<String>,
}

impl Commands<'_> {
    fn command<'w>(&self, words: impl IntoIterator<Item = &'w str>) -> Vec<String> {
        let words = ["pinfold"].into_iter().chain(words).map(str::to_owned);
        words.chain(self.selecting.iter().cloned()).collect()
    }

    fn check<'w>(&self, id: &str, words: impl IntoIterator<Item = &'w str>) -> Check {
        Check {
            merge_check_id: format!("{}.{id}", self.options.prefix),
            command: self.command(words),
        }
    }

    /// A check that makes a request on the agent lane.
    fn asking<'w>(&self, id: &str, words: impl IntoIterator<Item = &'w str>) -> Check {
        self.check(id, words.into_iter().chain(["--agent", "--mode", self.options.mode.name()]))
    }

    fn canary(&self, canary: &Canary) -> CanaryCheck {
        let (kind, target) = match canary {
            Canary::Task(name) => ("task", name.clone()),
            Canary::Workflow(name) => ("workflow", name.clone()),
            Canary::Effect(effect) => ("effect", effect.to_string()),
        };
        let id = format!("refusal-canary.{kind}.{}", slug(&target));
        let check = match canary {
            Canary::Task(_) => self.asking(&id, ["run", &target, "--expect-refusal"]),
            Canary::Workflow(_) => {
                self.asking(&id, ["up", &format!("--workflow={target}"), "--expect-refusal"])
            }
            Canary::Effect(_) => self.check(&id, ["prove", &format!("--canary={target}")]),
        };
        CanaryCheck { kind, target, check }
    }

    /// Sorted by kind and target, each once.
    fn canaries(&self, contract: &Contract) -> Result<Vec<CanaryCheck>, Error> {
        let mut checks: Vec<_> = contract
            .agent
            .refusal_canaries
            .iter()
            .map(|canary| self.canary(&canary.value))
            .collect();
        checks.sort_by(|a, b| (a.kind, &a.target).cmp(&(b.kind, &b.target)));
        checks.dedup_by(|a, b| (a.kind, &a.target) == (b.kind, &b.target));
        let mut targets = BTreeMap::new();
        for CanaryCheck { target, check, .. } in &checks {
            if let Some(other) = targets.insert(&check.merge_check_id, target) {
                return Err(Error::SameId(
                    other.clone(),
                    target.clone(),
                    check.merge_check_id.clone(),
                ));
            }
        }
        Ok(checks)
    }
}

/// Lower-case ASCII letters and digits, with one `-` for each run of anything else. A name that has
/// none of them goes by its hash.
pub(super) fn slug(name: &str) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() {
        sha256(name.as_bytes())[..12].to_owned()
    } else {
        words.join("-").to_ascii_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slug_is_plain_and_never_empty() {
        assert_eq!(slug("selfhost:up"), "selfhost-up");
        assert_eq!(slug("${{ A }}\n'b'"), "a-b");
        assert_ne!(slug("部署"), slug("发布"));
    }
}
