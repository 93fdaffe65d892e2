//! Whether a contract is ready to run here.

use super::confined::{self, ToolOutput};
use super::{Category, Finding, HostReport, Look, Severity, tasks, tools};
use crate::contract::plan::{self, Environment, Plan};
use crate::contract::{Contract, Diagnostic, Variable};
use crate::project::{Error, Project};
use crate::tools::proof::{Entry, prove};
use crate::verdict::{Kind, Outcome};

pub fn fault(fault: &Diagnostic) -> Finding {
    let fix = fault.fix.as_deref().unwrap_or("`pinfold validate` shows the line");
    Category::Contract.finding(
        Severity::Error,
        format_args!("{}: {}", fault.at, fault.message),
        fix,
    )
}

pub fn readiness(
    project: &Project,
    contract: &Contract,
    host: &HostReport,
) -> Result<Vec<Look>, Error> {
    let mut looks = tasks::looks(project, contract, host)?;
    if !host.confines() {
        let summary = "tools, variables, checks and canaries were not tried: they need a sandbox";
        let fix = "fix the host, then run `pinfold doctor` again";
        looks.push(Err(Category::Contract.finding(Severity::Warning, summary, fix)));
        return Ok(looks);
    }
    for tool in &contract.tools {
        looks.push(tools::look(project, contract, tool)?);
    }
    for one in contract.env.variables.iter().filter(|one| one.required || !one.allowed.is_empty()) {
        looks.push(variable(project, contract, one)?);
    }
    for plan in plan::each_precondition(contract) {
        looks.push(check(project, plan)?);
    }
    looks.extend(canaries(project, contract)?);
    Ok(looks)
}

/// The host's value stays outside. Without one, the sources are read as a task would read them.
fn variable(project: &Project, contract: &Contract, variable: &Variable) -> Result<Look, Error> {
    let Variable { name, required, allowed, .. } = variable;
    let unmet = |why: &str, fix: &str| {
        Err(Category::Variable.finding(Severity::Error, format_args!("{} {why}", name.value), fix))
    };
    if let Some(value) = project.host().variable(&name.value).filter(|value| !value.is_empty()) {
        return Ok(if allowed.is_empty() || allowed.iter().any(|one| value == one.as_str()) {
            Ok(Category::Variable.ready(format_args!("{} is set", name.value)))
        } else {
            unmet("has a value that is not allowed", &format!("use one of: {}", allowed.join(", ")))
        });
    }
    let environment = Environment {
        declared: [variable.clone()].into(),
        sources: contract.env.sources.clone().into(),
        required: Vec::from_iter(required.then(|| name.clone())),
        layers: Vec::new(),
    };
    Ok(match confined::command(project, contract, &["true".to_owned()], environment)?.ended {
        Ok(_) => {
            Ok(Category::Variable.ready(format_args!("{} needs nothing from the host", name.value)))
        }
        Err(why) => unmet("has no usable value", &why),
    })
}

fn check(project: &Project, mut plan: Plan) -> Result<Look, Error> {
    let node = &mut plan.nodes[plan.roots[0]];
    let severity = Severity::of_required(!std::mem::take(&mut node.advisory));
    let name = format!("the check `{}`", node.name);
    let place = node.at.as_ref().map(ToString::to_string).unwrap_or_default();
    let ToolOutput { ended, output } = confined::run(project, plan)?;
    Ok(match ended {
        Ok(0) => Ok(Category::Check.ready(format_args!("{name} holds"))),
        Ok(code) => {
            let said = output.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
            let summary = format!("{name} failed with exit {code}{said}");
            Err(Category::Check.finding(
                severity,
                summary,
                format_args!("provide what {place} asks for"),
            ))
        }
        Err(why) => Err(Category::Check.finding(
            Severity::Warning,
            format_args!("{name} was not run: {why}"),
            "`pinfold up` runs it, with the trust that its workflow has",
        )),
    })
}

fn canaries(project: &Project, contract: &Contract) -> Result<Vec<Look>, Error> {
    if contract.agent.refusal_canaries.is_empty() {
        return Ok(Vec::new());
    }
    let cases = prove(project, None)?.cases.into_iter();
    let cases = cases.filter(|entry| entry.group == Entry::CANARIES).map(|entry| entry.case);
    let looks = cases.filter_map(|case| match (case.outcome, case.kind) {
        (Outcome::Pass, Kind::Control) => None,
        (Outcome::Pass, Kind::Assertion) => Some(Ok(Category::Canary.ready(case.name))),
        (_, kind) => Some(Err(Category::Canary.finding(
            Severity::Error,
            format_args!("not shown: {}: {}", case.name, case.detail.unwrap_or_default()),
            match kind {
                Kind::Assertion => "take back what allows it; `pinfold prove` shows every case",
                Kind::Control => "make this control pass; `pinfold prove` shows every case",
            },
        ))),
    });
    Ok(looks.collect())
}
