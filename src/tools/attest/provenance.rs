//! A receipt as SLSA provenance, version 1.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::Error;
use super::statement::{Statement, Subject};
use crate::receipt::{Connection, Receipt, Step};
use crate::report::word;
use crate::verdict::Verdict;

const BUILD_TYPE: &str = "urn:pinfold:build:v1";
const BUILDER: &str = "urn:pinfold:builder";

/// A way in which a run was less than wholly confined.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Weakness {
    /// A guarantee was waived, or a task ran with no sandbox
    Waived,
    /// It ran under --observe
    Observed,
}

impl Weakness {
    /// The guarantees that `predicate` lists under it.
    fn listed(self, predicate: &Value) -> Vec<&str> {
        let list = predicate["buildDefinition"]["internalParameters"][word(self)].as_array();
        list.into_iter().flatten().filter_map(Value::as_str).collect()
    }

    /// Refuses the first that `statement` owns up to, and that is not `allowed`.
    pub fn check(statement: &Statement, allowed: &[Self]) -> Result<(), Error> {
        for weakness in [Self::Waived, Self::Observed] {
            let (listed, flag) = (weakness.listed(&statement.predicate), word(weakness));
            if !listed.is_empty() && !allowed.contains(&weakness) {
                let id = statement.predicate["runDetails"]["metadata"]["invocationId"].as_str();
                let how = format!("had {} {flag}", listed.join(", "));
                return Err(Error::Weak { id: id.unwrap_or_default().to_owned(), how, flag });
            }
        }
        Ok(())
    }
}

/// Whether anything can be said for the run at all.
pub fn check_run(receipt: &Receipt) -> Result<(), Error> {
    let verdicts =
        Vec::from_iter(receipt.steps.iter().flat_map(|step| &step.probes).map(|it| it.verdict));
    let why = if !receipt.ok {
        format!("has the status `{}`", word(receipt.status))
    } else if verdicts.is_empty() || verdicts.iter().any(|verdict| *verdict != Verdict::Pass) {
        "had no sandbox whose probes passed".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::Unfit { id: receipt.id.clone(), why })
}

pub(super) fn is_ours(predicate: &Value) -> bool {
    let build = &predicate["buildDefinition"];
    build["buildType"] == BUILD_TYPE
        && build["internalParameters"]["probes"] == json!(Verdict::Pass)
}

/// For a receipt that [`check_run`] has passed.
pub fn provenance(receipt: &Receipt, subjects: Vec<Subject>) -> Statement {
    let guarantees = |how: &str| {
        let all = receipt.steps.iter().flat_map(|step| &step.guarantees);
        BTreeSet::from_iter(all.filter(|(_, mechanism)| *mechanism == how).map(|(name, _)| name))
    };
    let finished = humantime::parse_rfc3339(&receipt.started_at).ok().and_then(|began| {
        let took = Duration::try_from_secs_f64(receipt.duration_ms / 1000.0).ok()?;
        Some(humantime::format_rfc3339_millis(began + took).to_string())
    });
    let predicate = json!({
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {"subject": receipt.subject, "lane": receipt.lane},
            "internalParameters": {
                "probes": Verdict::Pass,
                "waived": guarantees("waived"),
                "observed": guarantees("observed"),
                "actor": receipt.actor,
                "approval": receipt.approval,
                "steps": Vec::from_iter(receipt.steps.iter().map(step)),
            },
            "resolvedDependencies": dependencies(receipt),
        },
        "runDetails": {
            "builder": {"id": BUILDER, "version": {"pinfold": receipt.pinfold_version}},
            "metadata": {"invocationId": receipt.id, "startedOn": receipt.started_at, "finishedOn": finished},
        },
    });
    Statement::new(subjects, predicate)
}

fn step(step: &Step) -> Value {
    let probes =
        step.probes.as_ref().map(|it| json!({"verdict": it.verdict, "cases": it.cases.len()}));
    json!({
        "task": step.task,
        "probes": probes,
        "guarantees": step.guarantees,
        "grants": step.grants,
        "notes": step.notes,
    })
}

fn dependencies(receipt: &Receipt) -> Vec<Value> {
    let caveat = json!({"workingTreeCompared": false});
    let source = (receipt.source_commit.iter()).map(
        |commit| json!({"name": "source", "digest": {"gitCommit": commit}, "annotations": caveat}),
    );
    let hashed = [("contract", &receipt.contract_snapshot_hash), ("policy", &receipt.policy_hash)];
    let hashed = hashed.into_iter().filter_map(|(name, hash)| {
        Some(json!({"name": name, "digest": {"sha256": hash.as_ref()?.strip_prefix("sha256:")?}}))
    });
    let connections = receipt.steps.iter().flat_map(|step| &step.connections);
    let fetched = BTreeSet::from_iter(connections.flat_map(uris));
    source.chain(hashed).chain(fetched.into_iter().map(|uri| json!({"uri": uri}))).collect()
}

/// What was downloaded. The host alone stands for whatever else came from it, and for all where the
/// relay reads no requests. A receipt has no scheme, so only the usual ports give one.
fn uris(Connection { to, requests, .. }: &Connection) -> Vec<String> {
    let origin = match to.rsplit_once(':') {
        Some((host, "443")) => format!("https://{host}"),
        Some((host, "80")) => format!("http://{host}"),
        _ => format!("tcp://{to}"),
    };
    let host = format!("tcp://{to}");
    let served = requests.iter().filter(|asked| asked.status.is_some_and(|status| status < 400));
    let served = served.map(|asked| match asked.method.as_str() {
        "GET" => format!("{origin}{}", asked.path),
        _ => host.clone(),
    });
    served.chain(requests.is_empty().then(|| host.clone())).collect()
}
