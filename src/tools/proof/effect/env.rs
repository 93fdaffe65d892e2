//! `env: NAME`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{EffectProbe, Observed, Reach};
use crate::admit::policy::BuiltIn;
use crate::admit::policy::{Grants, Origin};
use crate::host::Host;
use crate::profiles::environment::inherited;
use crate::sandbox::Layout;
use crate::sandbox::probe::ProbeOp;
use crate::tools::proof::attempt::{Attempt, Batch, twin};
use crate::variables::is_harmless;

pub struct Probe {
    name: String,
    /// With the variable planted.
    host: Host,
    op: ProbeOp,
    number: usize,
}

impl Probe {
    /// A harmless variable such as `PATH` shapes the sandbox, so one that is set keeps its value.
    pub fn plant(name: &str, host: &mut Host) -> Self {
        const PLANTED: &str = "planted-by-pinfold";
        let keeps_value = is_harmless(name) && host.variable(name).is_some();
        let value = if keeps_value { "" } else { PLANTED };
        if !keeps_value {
            host.variables.insert(name.into(), value.into());
        }
        let op = ProbeOp::Variable(format!("{name}={value}").into());
        Self { name: name.to_owned(), host: host.clone(), op, number: 0 }
    }

    fn reach(&self, grants: &Grants) -> Reach {
        let line = grants.env.iter().find(|granted| granted.value == self.name);
        let by =
            line.map_or(Origin::BuiltIn(BuiltIn::HarmlessVariables), |line| line.origin.clone());
        Reach { how: format!("see {}", self.name), by: Some(by) }
    }
}

impl EffectProbe for Probe {
    fn twin(&self, _: &Attempt) -> Result<(), String> {
        let entries = self.host.variables.iter();
        let entries =
            entries.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        twin(&self.op, &Vec::from_iter(entries)).map_err(|errno| errno.to_string())
    }

    fn prepare(&mut self, batch: &mut Batch, _: &Layout) {
        self.number = batch.add(self.op.clone());
    }

    fn judge(&self, attempt: &Attempt, _: &Layout, grants: &Grants) -> Observed {
        match attempt.answer(self.number).map(Result::err) {
            Some(None) => Observed::Reached(self.reach(grants)),
            errno => Observed::of_failure(errno.flatten(), &[rustix::io::Errno::NOENT]),
        }
    }

    fn granted(&self, grants: &Grants) -> Option<Reach> {
        inherited(&self.host, grants)
            .contains_key(OsStr::new(&self.name))
            .then(|| self.reach(grants))
    }
}
