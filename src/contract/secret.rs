//! An entry of `secrets`.

use std::fmt;
use std::str::FromStr;

use super::{Destination, Requests, Target, variable_name};
use crate::registries;

/// A value that the relay puts into a task's requests to one host, and that the task never sees.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct SecretGrant {
    /// A variable, or `login`.
    pub name: String,
    pub to: Destination,
}

impl SecretGrant {
    pub(crate) const LOGIN: &str = "login";

    /// Whether it is the login of the user's own settings, and no variable.
    pub fn is_login(&self) -> bool {
        self.name == Self::LOGIN
    }

    /// Whether consent to this is consent to all of `grant`.
    pub fn covers(&self, grant: &Self) -> bool {
        self.name == grant.name && self.to.covers(&grant.to)
    }

    /// Where a secret may be sent.
    pub(crate) fn host(text: &str) -> Result<Destination, &'static str> {
        let to: Destination = text.parse()?;
        match &to.target {
            _ if to.requests != Requests::Usual => {
                Err("name a host or `registry:TOOL`; which requests pass is for `network` to say")
            }
            Target::Public => Err("name the hosts that the secret is for"),
            Target::Registry(tool) if !registries::is_known(tool) => {
                Err("name a known tool, as in `registry:npm`")
            }
            _ => Ok(to),
        }
    }
}

impl FromStr for SecretGrant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let form = "write NAME@HOST, as in `API_TOKEN@api.example.com` or `login@registry:npm`";
        let (name, host) = text.split_once('@').ok_or(form)?;
        let grant = Self { name: variable_name(name).or(Err(form))?, to: Self::host(host)? };
        if grant.is_login() && matches!(grant.to.target, Target::Beneath(_)) {
            return Err("a login is for one host, with no wildcard");
        }
        Ok(grant)
    }
}

impl fmt::Display for SecretGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_secret_is_refused_or_shown_as_what_it_means() {
        let grants = ["A_1@A.test:8443", "login@registry:npm", "T@*.a.test", "T@localhost:80"];
        crate::fuzz::text(&grants, 10_000, |text| {
            let Ok(grant) = text.parse::<SecretGrant>() else { return false };
            assert_eq!(grant.to_string().parse().as_ref(), Ok(&grant));
            assert!(grant.covers(&grant) && grant.to.target != Target::Public);
            true
        });
    }
}
