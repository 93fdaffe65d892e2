//! Commands whose bytes or verdict the supervisor works out.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use base64::Engine;

use super::Scheduler;
use super::commands::NodeContext;
use super::env::settings;
use super::error::StartError;
use crate::contract::{Builtin, EnvAssertion, EnvFile, Fill, Format, Random, dotenv, yaml};
use crate::digest::hex;
use crate::profiles::environment::inherited;
use crate::receipt::Step;
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Input, Output};

impl Scheduler<'_> {
    pub(super) fn builtin(
        &self,
        context: &NodeContext,
        builtin: &Builtin,
        output: Output<'_>,
    ) -> Result<Step, StartError> {
        let write = |path: &Path, replaces: bool, text: &str| {
            let argv = self.writing(context.id, path, replaces);
            let exec = Exec::new(&argv, &self.plan.workspace, output);
            self.run_context
                .execute(&self.job(context, Exec { input: Input::Bytes(text.as_bytes()), ..exec }))
        };
        let verdict = |faults: Vec<String>| {
            let exit_code = Some(u8::from(!faults.is_empty()));
            Step { task: context.name.clone(), exit_code, notes: faults, ..Step::default() }
        };
        Ok(match builtin {
            Builtin::RandomFile(path, random) => write(path, false, &random_text(*random)),
            Builtin::EnvFile(file) => match self.env_file(context, file)? {
                Some(text) => write(&file.path, true, &text),
                None => verdict(Vec::new()),
            },
            Builtin::EnvCheck(path, assertions) => {
                verdict(self.env_faults(context, path, assertions)?)
            }
            Builtin::Probe(probe) => {
                verdict(Vec::from_iter(self.probe_once_ready(context, probe).err()))
            }
        })
    }

    /// What the file should hold, unless it does already.
    fn env_file(
        &self,
        context: &NodeContext,
        file: &EnvFile,
    ) -> Result<Option<String>, StartError> {
        let existing = self.read(context.id, &file.path)?;
        let (path, bytes) = match (&file.template, &existing) {
            (Some(template), _) if file.reseed || existing.is_none() => {
                (template, self.read_existing(context.id, template)?)
            }
            _ => (&file.path, existing.clone().unwrap_or_default()),
        };
        let malformed = |why| StartError::Malformed { path: path.clone(), why };
        let old = yaml::decode("", &bytes).map_err(|fault| malformed(fault.message))?;
        let assignments =
            dotenv::parse(&old).map_err(|line| malformed(format!("line {line} cannot be read")))?;
        let present: HashSet<_> = assignments.iter().map(|found| &found.name).collect();
        let end = if old.contains("\r\n") { "\r\n" } else { "\n" };
        let (mut lines, mut added) = (HashMap::new(), String::new());
        for edit in file.edits.iter().filter(|edit| edit.replaces || !present.contains(&edit.name))
        {
            let value = edit.fill.as_ref().map(|fill| self.fill(context, fill)).transpose()?;
            let line =
                value.map(|value| dotenv::line(&edit.name, &value) + end).unwrap_or_default();
            if present.contains(&edit.name) {
                drop(lines.insert(&edit.name, line))
            } else {
                added.push_str(&line)
            }
        }
        let (mut new, mut copied) = (String::new(), 0);
        for (found, line) in
            assignments.iter().filter_map(|found| Some((found, lines.get(&found.name)?)))
        {
            new.extend([&old[copied..found.span.start], line]);
            copied = found.span.end;
        }
        new.push_str(&old[copied..]);
        if !added.is_empty() && !new.is_empty() && !new.ends_with('\n') {
            new.push_str(end);
        }
        new.push_str(&added);
        Ok((new != old || existing.as_ref() != Some(&bytes)).then_some(new))
    }

    fn fill(&self, context: &NodeContext, fill: &Fill) -> Result<String, StartError> {
        match fill {
            Fill::Value(value) => Ok(value.clone()),
            Fill::Random(random) => Ok(random_text(*random)),
            Fill::Variable(name) => {
                let granted = inherited(self.host, &self.permits[context.id]);
                context.variables.get(name, &granted).ok_or_else(|| StartError::Unset(name.clone()))
            }
        }
    }

    fn env_faults(
        &self,
        context: &NodeContext,
        path: &Path,
        assertions: &[EnvAssertion],
    ) -> Result<Vec<String>, StartError> {
        let Some(bytes) = self.read(context.id, path)? else {
            return Ok(vec![format!("{} does not exist", path.display())]);
        };
        let values: HashMap<_, _> = settings(Format::Dotenv, path, &bytes)?.into_iter().collect();
        let broken =
            assertions.iter().filter(|one| !one.holds(values.get(&one.key).map(String::as_str)));
        Ok(broken
            .map(|one| format!("{} in {} is not as asserted", one.key, path.display()))
            .collect())
    }
}

fn random_text(random: Random) -> String {
    let mut bytes = vec![0; random.bytes.into()];
    crate::digest::fill_random(&mut bytes);
    if random.base64 {
        base64::engine::general_purpose::STANDARD.encode(bytes)
    } else {
        hex(&bytes)
    }
}
