//! Runs one node's own commands.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Instant;

use super::obstacle::Obstacle;
use super::output::{Held, Named};
use super::variables::Variables;
use super::{Outcome, Progress, Walker};
use crate::contract::plan::NodeId;
use crate::contract::{Command, Interaction};
use crate::egress::Bridge;
use crate::receipt::Step;
use crate::supervisor::job::{Input, Job, Output};

/// What all the commands of one node share.
pub(super) struct Setting {
    pub id: NodeId,
    pub name: String,
    pub variables: Variables,
    pub bridges: Vec<Bridge>,
}

impl Walker<'_> {
    /// `user` is the node whose servers it may reach.
    pub(super) fn setting(&self, id: NodeId, user: NodeId) -> Result<Setting, Obstacle> {
        self.check_artifacts(id)?;
        let (name, bridges) = (self.plan.nodes[id].label(), self.bridges(user));
        Ok(Setting { id, name, variables: self.variables(id)?, bridges })
    }

    /// A task's commands, until one fails.
    pub(super) fn commands(&self, id: NodeId) -> Outcome {
        let node = &self.plan.nodes[id];
        let alone = self.how.jobs == 1;
        // Whoever captures the output has its own use for standard input.
        let has_input = alone && !matches!(self.how.output, Output::Capture(_));
        let input = match node.interaction {
            Interaction::Required if !has_input || !std::io::stdin().is_terminal() => {
                return self.blocked(id, &Obstacle::NoTerminal);
            }
            Interaction::Forbidden => Input::Bytes(b""),
            _ if has_input => Input::Inherit,
            _ => Input::Bytes(b""),
        };
        let setting = match self.setting(id, id) {
            Ok(setting) => setting,
            Err(obstacle) => return self.blocked(id, &obstacle),
        };
        self.announce(&setting.name);
        let began = Instant::now();
        let outcome = self.in_turn(&node.commands, &setting, |command| {
            let named = (!alone).then(|| Named::new(&setting.name, self, false));
            let take =
                |stream, bytes: &[u8]| named.iter().for_each(|named| named.take(stream, bytes));
            let output = if alone { self.how.output } else { Output::Capture(&take) };
            let mut step = self.command(&setting, command, input, output)?;
            named.iter().for_each(|named| named.finish(&mut step));
            Ok(step)
        });
        self.tell(Progress::Finished {
            task: &setting.name,
            exit_code: outcome.code(),
            took: began.elapsed(),
        });
        outcome
    }

    /// A check, whose output is kept back unless it fails and that `matters`.
    pub(super) fn check(&self, id: NodeId, of: Option<NodeId>, matters: bool) -> Outcome {
        let setting = match self.setting(id, of.unwrap_or(id)) {
            Ok(setting) => setting,
            Err(obstacle) => return self.blocked(id, &obstacle),
        };
        self.in_turn(&self.plan.nodes[id].commands, &setting, |command| {
            let held = Held::default();
            let output = Output::Capture(&|_, bytes| held.take(bytes));
            let step = self.command(&setting, command, Input::Bytes(b""), output)?;
            if matters && step.exit_code != Some(0) {
                held.show(&setting.name, self);
            }
            Ok(step)
        })
    }

    /// Runs and records `commands` until one fails.
    pub(super) fn in_turn(
        &self,
        commands: &[Command],
        setting: &Setting,
        run: impl Fn(&Command) -> Result<Step, Obstacle>,
    ) -> Outcome {
        let mut outcomes = commands.iter().map(|command| match run(command) {
            Ok(step) => self.conclude(step),
            Err(obstacle) => self.blocked(setting.id, &obstacle),
        });
        outcomes.find(|outcome| outcome.failed()).unwrap_or(Outcome::SUCCESS)
    }

    pub(super) fn conclude(&self, step: Step) -> Outcome {
        let outcome = match step.exit_code {
            Some(code) if step.error.is_none() && self.session.interrupted().is_none() => {
                Outcome::Exited(code)
            }
            Some(0) if step.error.is_none() => Outcome::SUCCESS,
            Some(code @ 1..) => Outcome::Blocked(code),
            _ => Outcome::Blocked(self.unstarted()),
        };
        self.record(step);
        outcome
    }

    pub(super) fn command(
        &self,
        setting: &Setting,
        command: &Command,
        input: Input<'_>,
        output: Output<'_>,
    ) -> Result<Step, Obstacle> {
        if let Some(builtin) = &command.builtin {
            return self.builtin(setting, builtin, output);
        }
        let (argv, cwd) = (self.argv(setting.id, command), self.plan.workspace.join(&command.cwd));
        Ok(self.session.execute(&Job { input, output, ..self.job(setting, &argv, &cwd) }))
    }

    pub(super) fn argv<'c>(&self, id: NodeId, command: &'c Command) -> Cow<'c, [OsString]> {
        let arguments = &self.plan.arguments;
        let changed = match !arguments.is_empty() && self.plan.is_requested(id) {
            true => command.with_arguments(arguments),
            false if self.plan.nodes[id].kind == crate::contract::plan::NodeKind::Command => None,
            false => command.without_shell(),
        };
        changed.map_or(Cow::Borrowed(&command.argv), Cow::Owned)
    }

    pub(super) fn job<'j>(
        &'j self,
        setting: &'j Setting,
        argv: &'j [OsString],
        cwd: &'j std::path::Path,
    ) -> Job<'j> {
        let job = Job::new(&setting.name, &self.grants[setting.id], argv, cwd);
        Job {
            variables: &setting.variables.list,
            bridges: &setting.bridges,
            input: Input::Bytes(b""),
            ..job
        }
    }
}
