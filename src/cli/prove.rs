//! `pinfold prove`.

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::project::Project;
use crate::report::Text;
use crate::tools::proof::{Findings, Proof, junit, knock_out, matrix, prove, prove_canary};

#[derive(Args)]
pub struct Prove {
    /// Prove only this task and what it depends on
    task: Option<String>,
    /// Test the probes themselves, by removing layers from a throwaway sandbox
    #[arg(long)]
    knock_out: bool,
    /// Try only this effect canary, such as "read ~/.ssh"
    #[arg(long, value_name = "EFFECT", conflicts_with_all = ["task", "knock_out"])]
    canary: Option<String>,
    /// Print JUnit XML, and the matrix on standard error
    #[arg(long, conflicts_with = "json")]
    junit: bool,
    /// Prove this member of the monorepo
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
}

impl Prove {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let mut stderr = Text::default();
        let proof = self.proof(context, &mut stderr).map_err(Failure::learned_nothing)?;
        let code = proof.verdict.exit_code();
        if !self.junit {
            return Ok(CommandOutput {
                stderr,
                ..CommandOutput::either(context.json, code, &proof, || matrix(&proof))
            });
        }
        let mut stdout = Text::default();
        stdout.lines("", junit(&proof).map_err(Failure::usage)?);
        stderr.append(&matrix(&proof));
        Ok(CommandOutput { code, stdout, stderr })
    }

    fn proof(&self, context: &Context, stderr: &mut Text) -> Result<Proof, Failure> {
        let is_whole = self.task.is_none() && self.member.is_none();
        if self.knock_out && is_whole {
            let mut findings = Findings::default();
            let project = Project::open_anywhere(context.host.clone(), context.selection.clone())?;
            knock_out(&project, &mut findings);
            return Ok(findings.into());
        }
        let project = context.project(Vec::from_iter(self.member.clone()))?;
        if let Some(effect) = &self.canary {
            let fix =
                "name an `effect` of `agent.refusal_canaries`, as in --canary \"env NPM_TOKEN\"";
            let unknown = || Failure::usage(format_args!("`{effect}` is not a canary: {fix}"));
            return Ok(prove_canary(&project, effect)?.ok_or_else(unknown)?.into());
        }
        let mut findings = prove(&project, self.task.as_deref())?;
        if self.knock_out {
            knock_out(&project, &mut findings);
        }
        let proof = Proof::from(findings);
        if is_whole && let Err(error) = proof.store(project.host(), project.workspace()) {
            stderr.line(format_args!(
                "pinfold: the proof was not stored for `pinfold report`: {error}"
            ));
        }
        Ok(proof)
    }
}
