//! Seeded edits to random contracts, judged by an oracle. `PINFOLD_FUZZ=N` makes N times as many.

mod model;
mod oracle;

use std::collections::BTreeMap;

use fastrand::Rng;
use model::{Model, Wording};

use super::Difference;
use crate::contract::{self, Contract};
use crate::fuzz::rounds;
use crate::host::Host;
use crate::project::Selection;

struct Site {
    host: Host,
    _dir: tempfile::TempDir,
}

impl Site {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let [cwd, home] =
            ["work", "home"].map(|name| dir.path().canonicalize().unwrap().join(name));
        std::fs::create_dir(&cwd).unwrap();
        let [state, cache, config] = ["state", "cache", "config"].map(|name| home.join(name));
        Self {
            host: Host { cwd, home, state, cache, config, ..Host::current().unwrap() },
            _dir: dir,
        }
    }

    fn parse(&self, text: &str) -> Contract {
        contract::parse(&self.host.cwd, text).unwrap_or_else(|faults| panic!("{faults}\n{text}"))
    }

    fn diff(&self, old: &str, new: &str) -> Difference {
        std::fs::write(self.host.cwd.join("old.yaml"), old).unwrap();
        std::fs::write(self.host.cwd.join("pinfold.yaml"), new).unwrap();
        super::diff(&self.host, &Selection::default(), ["old.yaml", "pinfold.yaml"], &[], None)
            .unwrap()
    }
}

#[test]
fn whatever_allows_more_or_checks_less_is_a_widening() {
    let (site, mut kinds) = (Site::new(), BTreeMap::<_, usize>::new());
    let mut missed = Vec::new();
    for seed in 0..rounds(60) as u64 {
        let random = &mut Rng::with_seed(seed);
        let (model, plain) = (Model::random(random), Wording::plain());
        let old = model.text(&plain);
        let before = oracle::observe(&site.parse(&old), &site.host, &plain);
        for _ in 0..12 {
            let mut model = model.clone();
            let edits = Vec::from_iter((0..1 + random.usize(..5) / 3).map(|_| model.edit(random)));
            let wording = if random.bool() { Wording::random(random) } else { Wording::plain() };
            let new = model.text(&wording);
            let wider =
                oracle::wider(&before, &oracle::observe(&site.parse(&new), &site.host, &wording));
            let passes = site.diff(&old, &new).ok;
            if passes && wider.is_some() {
                missed.push(format!(
                    "seed {seed}, {edits:?}: {wider:?}\n{old}\n{}",
                    model.text(&plain)
                ));
            }
            *kinds
                .entry(wider.map_or(if passes { "passed" } else { "other" }, |it| it.0))
                .or_default() += 1;
        }
    }
    eprintln!("{kinds:?}");
    assert!(missed.is_empty(), "{}", missed.join("\n\n"));
    for kind in ["gate", "grants", "closure", "guards", "secret", "passed"] {
        assert!(kinds.get(kind) >= Some(&3), "too few edits of the kind {kind}: {kinds:?}");
    }
}

#[test]
fn renames_and_rewordings_are_none() {
    let site = Site::new();
    let mut alarms = Vec::new();
    for seed in 0..rounds(300) as u64 {
        let random = &mut Rng::with_seed(seed);
        let mut model = Model::random(random);
        if random.bool() {
            model.make_alike();
        }
        let [old, new] = [(); 2].map(|()| model.text(&Wording::random(random)));
        let found = site.diff(&old, &new);
        alarms.extend((!found.ok).then(|| format!("seed {seed}: {}\n{old}\n{new}", found.text())));
    }
    assert!(alarms.is_empty(), "{}", alarms.join("\n\n"));
}
