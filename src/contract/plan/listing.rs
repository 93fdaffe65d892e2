//! What `tasks` shows, for all tasks at once and in linear time.

use super::mode::TaskVariant;
use crate::contract::{Backend, Body, Contract, Input, Safety, Task};

/// One task as it runs on Linux by default.
#[derive(Clone, Debug)]
pub struct Listing<'a> {
    pub task: &'a Task,
    /// The key of its body, or `aggregate`.
    pub kind: &'static str,
    pub body: Option<&'a Body>,
    pub depends_on: Vec<&'a str>,
    pub inputs: Vec<&'a Input>,
    pub safe_for_agent: bool,
    pub effective_safe_for_agent: bool,
}

/// Every task, sorted by name.
pub fn listing(contract: &Contract) -> Vec<Listing<'_>> {
    let entry = |(id, effective_safe_for_agent)| {
        let chosen = TaskVariant::new(contract, id, None);
        let name = |to: &crate::contract::Ref| contract.tasks[to.value].name.as_str();
        let bodiless = if chosen.task.members.is_empty() { "run" } else { "aggregate" };
        Listing {
            task: chosen.task,
            kind: chosen.body().map_or(bodiless, |body| body.kind),
            body: chosen.body(),

            depends_on: chosen.depends_on().iter().map(name).collect(),
            inputs: chosen.inputs(),
            safe_for_agent: chosen.safety() == Safety::Declared,
            effective_safe_for_agent,
        }
    };
    effective_safety(contract).into_iter().enumerate().map(entry).collect()
}

/// For each task, whether every task of its closure is declared safe.
pub fn effective_safety(contract: &Contract) -> Vec<bool> {
    // A closure follows its root's backend, so there is one answer for each backend in use.
    let mut answers: [Option<Vec<bool>>; 3] = Default::default();
    let answer = |id| {
        let backend = TaskVariant::new(contract, id, None).backend;
        answers[backend as usize].get_or_insert_with(|| safety_under(contract, backend))[id]
    };
    (0..contract.tasks.len()).map(answer).collect()
}

fn safety_under(contract: &Contract, backend: Backend) -> Vec<bool> {
    let mut safe = vec![false; contract.tasks.len()];
    for &id in &contract.order {
        let chosen = TaskVariant::new(contract, id, Some(backend));
        safe[id] =
            chosen.safety() == Safety::Declared && chosen.task_edges().all(|(_, to)| safe[to]);
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract;
    use crate::contract::plan::{self, Lane, Request};

    const SAMPLE: &str = "\
agent: {safe_tasks: [a, b, c], refusal_canaries: [{task: d}, {effect: {env: X}}], default_task: a}
env: {vars: {X: {default: é}}, profiles: {p: {env: {Y: y}}}}
execution: {default_context: host, contexts: {host: {backend: native}, box: {backend: container}}}
checks: [{name: k, kind: precondition, run: x}, {name: l, probe: r}]
readiness: {probes: {r: {kind: http, target: {kind: task, name: c}}}}
services: {s: {start: x, endpoints: {host: {port: 1}}}, t: {start: x, depends_on: [s]}}
workflows: {default: w, w: {env: {profile: p}, run: {task: a}, readiness: {probes: [r]}}}
tasks:
  a: {run: x, depends_on: [b], after_failure: [c], when: {checks: [l]}, requires_services: [t]}
  b: {run: x, execution: {modes: {container: {context: box, depends_on: [d]}}}}
  c: {run: x, runtime: {kind: service, listeners: {m: {http: 1}}}}
  d: {run: x, targets: {n: {service: {task: c}, activation: {mode: ensure_ready}}}}
  e: {aggregate: {tasks: [a, d]}, sandbox: {network: [public], limits: {timeout: 1s}}}
";

    /// The sample with a few of its words or marks replaced by others of it.
    fn mutant(random: &mut fastrand::Rng) -> String {
        let mut parts: Vec<_> =
            SAMPLE.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').collect();
        for _ in 0..random.usize(1..3) {
            let (to, from) = (random.usize(..parts.len()), parts[random.usize(..parts.len())]);
            if random.u8(..8) == 0 || parts[to].chars().last() == from.chars().last() {
                parts[to] = from;
            }
        }
        parts.concat()
    }

    #[test]
    fn a_contract_with_damaged_words_is_faulted_or_has_plans_that_agree_with_the_listing() {
        let (mut random, mut outcomes) = (fastrand::Rng::with_seed(3), [0; 2]);
        for _ in 0..crate::fuzz::rounds(2000) {
            let text = mutant(&mut random);
            let read = contract::parse("/w".as_ref(), &text);
            outcomes[usize::from(read.is_ok())] += 1;
            let Ok(contract) =
                read.inspect_err(|faults| assert!(faults.to_string().contains("pinfold.yaml")))
            else {
                continue;
            };
            let request = Request::new(Lane::Agent);
            drop(plan::workflow(&contract, None, &request));
            for entry in listing(&contract) {
                let nodes = plan::task(&contract, &entry.task.name, &request).unwrap().nodes;
                let safe = nodes
                    .iter()
                    .all(|node| matches!(node.safety, Safety::Declared | Safety::NotATask));
                assert_eq!(entry.effective_safe_for_agent, safe, "{} in\n{text}", entry.task.name);
            }
        }
        assert!(outcomes.iter().all(|count| *count > 200), "{outcomes:?}");
    }

    #[test]
    fn a_contract_with_damaged_bytes_is_faulted_by_name_or_can_be_planned() {
        let forms = "metadata: &m {é: [1, 'a''b', \"\\u00e9\\n\"]}\ntasks:\n  a: &a\n    script: |+\n      \
            echo é\n\n    sandbox: {write: [out, ~/x], limits: {memory: 1.5GiB, timeout: 1h30m}}\n  \
            b:\n    <<: *a\n    description: !!str >-\n      two\n      lines # no\n";
        crate::fuzz::text(&[forms, forms, forms, SAMPLE], 2000, |text| {
            contract::parse("/w".as_ref(), text)
                .map(|contract| plan::every_task(&contract, Lane::Agent))
                .inspect_err(|faults| assert!(faults.to_string().contains("pinfold.yaml")))
                .is_ok()
        });
    }
}
