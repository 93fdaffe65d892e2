//! The kinds of finding, each with its fix.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    LiteralSecret,
    SecretEgress,
    SecretToAgent,
    SecretViaFile,
    BrokeredSecret,
    SafeTaskPublishes,
    SafeTaskDestroys,
    SafeTaskRewrites,
    PassArgs,
    RemoteScript,
    BroadHost,
    WildcardHost,
    SharedHost,
    AboveCeiling,
    CanaryNotRefused,
    MissingCanary,
    SafeButRefused,
    NoPositiveLane,
    StaleSuppression,
}

impl Rule {
    pub fn title(self) -> &'static str {
        self.words().0
    }

    pub fn fix(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::LiteralSecret => (
                "A credential is written out",
                "Revoke it, and take it out of the file. Give the task the new one through `secrets`.",
            ),
            Self::SecretToAgent => (
                "An agent reads the output of a task that holds a secret",
                "Move the variable from `env` to `secrets`, so that the task never sees it. Or keep agents from the task.",
            ),
            Self::SafeTaskDestroys => (
                "A safe task destroys data",
                "Take the task out of `safe_tasks`, clear its `safe_for_agent`, and add a refusal canary for it.",
            ),
            Self::PassArgs => (
                "An agent's arguments choose what a safe task does",
                "Put the subcommand or the script into the command, or take only an input that lists its `allowed` values.",
            ),
            Self::SecretEgress => (
                "A secret and a way out in one task",
                "Move the variable from `env` to `secrets`, so that the task never sees it.",
            ),
            Self::SecretViaFile => (
                "A secret and a way out, joined through a file",
                "Add the files to the top-level `sandbox.protect`.",
            ),
            Self::BrokeredSecret => (
                "A brokered secret can be used for any request",
                "List the requests under `sandbox.network`, as in `GET HOST/PATH`, in place of the host.",
            ),
            Self::SafeTaskPublishes => (
                "A safe task changes the world outside",
                "Take the task out of `safe_tasks`, clear its `safe_for_agent`, and add a refusal canary for it.",
            ),
            Self::SafeTaskRewrites => (
                "An agent can rewrite what a stronger task runs",
                "Add the files to `agent.protected_paths`.",
            ),
            Self::RemoteScript => (
                "A download is piped into a shell",
                "Download to a file, check its hash, and then run it.",
            ),
            Self::BroadHost => (
                "Every public host is reachable",
                "List the hosts under `sandbox.network`. `pinfold learn TASK` finds them.",
            ),
            Self::WildcardHost => {
                ("A wildcard host", "Replace the wildcard with the names that the task uses.")
            }
            Self::SharedHost => (
                "A host that strangers share",
                "Use a name that only you control, or list the requests, as in `GET HOST/OWNER/**`.",
            ),
            Self::AboveCeiling => (
                "A grant above the ceiling",
                "Remove the grant, or consent to it in an operator policy's `allow`.",
            ),
            Self::CanaryNotRefused => (
                "A canary that the agent boundary lets through",
                "Stop declaring the task safe, or remove the canary if that was meant.",
            ),
            Self::MissingCanary => (
                "A material unsafe task has no canary",
                "Add `- task: NAME` to `agent.refusal_canaries`, so that CI fails if it ever becomes safe.",
            ),
            Self::SafeButRefused => (
                "A task is declared safe, and its closure is not",
                "Declare the dependency safe if it is, or stop declaring this task safe.",
            ),
            Self::NoPositiveLane => (
                "Agents can run nothing",
                "Declare safe a task that Pinfold can run, with all that it depends on.",
            ),
            Self::StaleSuppression => (
                "A suppression matches no finding",
                "Remove it from `audit.suppress`, or correct its id.",
            ),
        }
    }
}
