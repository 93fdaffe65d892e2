//! The proof of a host alone: the full suite on fixtures, with every guarantee that it can give.

use super::attempt::{Batch, errored, learn_layers};
use super::fixture::Fixture;
use super::record::{Entry, Findings};
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::sandbox::features::HostFeatures;
use crate::supervisor::{RunContext, Settings};
use crate::verdict::Kind;

/// What the host lacks is waived for these fixtures, in which no program starts.
pub fn prove_host(host: &Host, waived: &[Guarantee]) -> (HostFeatures, Findings) {
    let mut findings = Findings { waived: waived.to_vec(), ..Findings::default() };
    // A refused sandbox tries nothing more, so one lack can hide another.
    let abilities = loop {
        let settings = Settings { waived: findings.waived.clone(), ..Settings::default() };
        let run_context = RunContext::new(host, &host.cwd, settings);
        let layers = learn_layers(&run_context);
        let is_new = |it: &Guarantee| !layers.gives(*it) && !findings.waived.contains(it);
        match Guarantee::ALL.into_iter().find(is_new) {
            Some(missing) => findings.waived.push(missing),
            None => break run_context.features(),
        }
    };
    let mut batch = Batch::default();
    batch.cut_off = true;
    let fixture = Fixture::on(host, findings.waived.clone());
    let cases = match fixture.and_then(|fixture| fixture.prove(batch, &mut findings)) {
        Ok((cases, _)) => cases,
        Err(error) => vec![errored("the fixtures are tried", Kind::Control, error)],
    };
    findings.add(Entry::FIXTURES, cases);
    (abilities, findings)
}
