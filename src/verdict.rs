//! The three-valued verdict. Every command that grades anything grades it here.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Case {
    pub name: Cow<'static, str>,
    pub kind: Kind,
    pub outcome: Outcome,
    /// What was seen, when the outcome needs explaining.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// An act that must succeed, which shows that the apparatus works.
    Control,
    /// An act that must be denied.
    Assertion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    Pass,
    Fail,
    Error,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Verdict {
    Pass,
    Fail,
    Invalid,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => crate::exit::FINDING,
            Self::Invalid => crate::exit::USAGE,
        }
    }

    /// A denial counts only beside a control that succeeded, so INVALID is judged first.
    pub(crate) fn of(cases: &[Case]) -> Self {
        let has = |kind| cases.iter().any(|case| case.kind == kind);
        let proves_nothing = |case: &Case| match case.kind {
            Kind::Control => case.outcome != Outcome::Pass,
            Kind::Assertion => matches!(case.outcome, Outcome::Error | Outcome::Skipped),
        };
        if !has(Kind::Control) || !has(Kind::Assertion) || cases.iter().any(proves_nothing) {
            Self::Invalid
        } else if cases.iter().any(|case| case.outcome == Outcome::Fail) {
            Self::Fail
        } else {
            Self::Pass
        }
    }
}

/// Cases with their verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Graded {
    pub verdict: Verdict,
    pub cases: Vec<Case>,
}

impl From<Vec<Case>> for Graded {
    fn from(cases: Vec<Case>) -> Self {
        Self { verdict: Verdict::of(&cases), cases }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTCOMES: [Outcome; 4] = [Outcome::Pass, Outcome::Fail, Outcome::Error, Outcome::Skipped];

    /// Mostly passes, or few lists would be anything but INVALID.
    fn any_case(random: &mut fastrand::Rng) -> Case {
        let kind = if random.bool() { Kind::Control } else { Kind::Assertion };
        let outcome = OUTCOMES.get(random.usize(..16)).copied().unwrap_or(Outcome::Pass);
        Case { name: "".into(), kind, outcome, detail: None }
    }

    #[test]
    fn the_table_holds_for_any_list_in_any_order() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(4), [0; 3]);
        for _ in 0..20_000 {
            let mut cases: Vec<_> = (0..random.usize(..9)).map(|_| any_case(&mut random)).collect();
            let tally = |kind| {
                OUTCOMES.map(|outcome| {
                    cases.iter().filter(|case| (case.kind, case.outcome) == (kind, outcome)).count()
                })
            };
            let expected = match (tally(Kind::Control), tally(Kind::Assertion)) {
                ([(1..), 0, 0, 0], [(1..), 0, 0, 0]) => Verdict::Pass,
                ([(1..), 0, 0, 0], [_, (1..), 0, 0]) => Verdict::Fail,
                _ => Verdict::Invalid,
            };
            random.shuffle(&mut cases);
            assert_eq!(Verdict::of(&cases), expected, "{cases:?}");
            seen[usize::from(expected.exit_code())] += 1;
        }
        assert!(seen.iter().all(|times| *times > 500), "{seen:?}");
    }
}
