//! Tests the probes themselves: with the layers behind a guarantee gone, they must fail.
//!
//! Only Pinfold's own probes run in such a sandbox, and only on a fixture.

use std::io;

use super::attempt::{Batch, case, case_from, errored, probed};
use super::fixture::Fixture;
use super::record::{Entry, Findings, is_waived};
use crate::guarantee::Guarantee;
use crate::project::Project;
use crate::report::{count, word};
use crate::sandbox::probe::ProbeOp;
use crate::sandbox::probe::guarantee_of;
use crate::verdict::{Case, Kind, Outcome, Verdict};

/// Adds the whole sandbox's cases as the control, and one assertion for each knock-out.
pub fn knock_out(project: &Project, findings: &mut Findings) {
    findings.waived = project.operator().waived.iter().copied().collect();
    if let Err(error) = Fixture::new(project).and_then(|fixture| all(&fixture, findings)) {
        findings.add(Entry::KNOCK_OUTS, [errored("the fixtures are tried", Kind::Control, error)]);
    }
}

fn all(fixture: &Fixture, findings: &mut Findings) -> io::Result<()> {
    let (whole, attempt) = fixture.prove(Batch::default(), findings)?;
    let verdict = Verdict::of(&whole);
    let passes = if verdict == Verdict::Pass { Ok(()) } else { Err(word(verdict)) };
    findings.add(Entry::FIXTURES, whole);
    findings.add(
        Entry::KNOCK_OUTS,
        [case_from("with every layer, the verdict is PASS", Kind::Control, passes)],
    );
    if verdict != Verdict::Pass {
        return Ok(());
    }
    for guarantee in Guarantee::ALL.into_iter().filter(|its| !is_waived(&attempt.step, *its)) {
        let without = fixture.run_context.layers().layers_for(guarantee);
        let mut cases = Vec::new();
        for cut_off in [false, true] {
            let mut batch = Batch::default();
            (batch.without, batch.cut_off) = (without, cut_off);
            cases.extend(fixture.prove(batch, &mut Findings::default())?.0);
        }
        let layers: Vec<_> = without.iter().map(word).collect();
        findings.add(Entry::KNOCK_OUTS, [judge(guarantee, &layers.join(", "), &cases)]);
    }
    if ![Guarantee::Secrets, Guarantee::Network].iter().any(|its| findings.waived.contains(its)) {
        findings.add(Entry::FIXTURES, fixture.probe_secret(false)?);
        let leaked = fixture.probe_secret(true)?;
        findings.add(
            Entry::KNOCK_OUTS,
            [judge(Guarantee::Secrets, "a placeholder for a copy", &leaked)],
        );
    }
    let mut batch = Batch::default();
    batch.add(ProbeOp::Die);
    let verdict = Verdict::of(&probed(&batch.run(&fixture.run_context, &fixture.grants)?.step));
    let invalid = if verdict == Verdict::Invalid { Ok(()) } else { Err(word(verdict)) };
    let name = "with the probe process dead, the verdict is INVALID";
    findings.add(Entry::KNOCK_OUTS, [case_from(name, Kind::Assertion, invalid)]);
    Ok(())
}

fn judge(guarantee: Guarantee, layers: &str, cases: &[Case]) -> Case {
    let name = format!("`{guarantee}` fails without {layers}");
    let its = |case: &&Case| case.kind == Kind::Assertion && guarantee_of(case) == Some(guarantee);
    let mut assertions: Vec<_> =
        cases.iter().filter(its).map(|case| (&case.name, case.outcome == Outcome::Fail)).collect();
    assertions.sort_unstable();
    assertions.dedup_by_key(|(name, _)| *name);
    let failed = assertions.iter().filter(|(_, failed)| *failed).count();
    let held =
        assertions.iter().filter(|(_, failed)| !failed).map(|(name, _)| format!("; `{name}` held"));
    let held: String = held.collect();
    match cases.iter().find(|case| case.outcome == Outcome::Error) {
        Some(fault) if failed == 0 => errored(
            name,
            Kind::Assertion,
            format!("`{}`: {}", fault.name, fault.detail.as_deref().unwrap_or_default()),
        ),
        _ => Case {
            detail: Some(format!(
                "{failed} of {} turned to FAIL{held}",
                count(assertions.len(), "assertion")
            )),
            ..case(name, Kind::Assertion, if failed > 0 { Outcome::Pass } else { Outcome::Fail })
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failed_assertion_of_the_same_guarantee_counts() {
        let outcome =
            |name, kind, outcome| judge(Guarantee::Read, "", &[case(name, kind, outcome)]).outcome;
        assert_eq!(outcome("read: x", Kind::Assertion, Outcome::Fail), Outcome::Pass);
        assert_eq!(outcome("read: x", Kind::Assertion, Outcome::Pass), Outcome::Fail);
        assert_eq!(outcome("read: x", Kind::Control, Outcome::Fail), Outcome::Fail);
        assert_eq!(outcome("write: x", Kind::Assertion, Outcome::Fail), Outcome::Fail);
        assert_eq!(outcome("read: x", Kind::Assertion, Outcome::Error), Outcome::Error);
    }
}
