//! Whether a task can fetch from one of the repository's remotes, which only the user can name.

use std::path::Path;

use crate::admit::policy::{AccessKind, Grants};
use crate::contract::Destination;
use crate::host::canonicalize_existing;
use crate::paths::Within;
use crate::profiles::git::Repository;
use crate::sandbox::Layout;

#[derive(Debug, PartialEq, Eq)]
enum Address<'a> {
    /// With any user and port.
    Host(&'a str),
    Path(&'a str),
}

pub fn are_in_reach(repository: &Repository, layout: &Layout, grants: &Grants) -> bool {
    repository.remotes.iter().any(|url| match address(url) {
        Address::Host(authority) => host(authority).is_some_and(|host| {
            let on_any_port = |to: &Destination| Destination::new(to.target.clone(), None);
            let mut granted = grants.network.iter().map(|to| to.value.host().shortest());
            grants.observes_network || granted.any(|to| on_any_port(&to).rules_out(&host))
        }),
        Address::Path(path) => {
            let path = canonicalize_existing(&repository.top.join(Path::new(path)));
            !path.is_within(&layout.workspace) && layout.rules.allows(&path, AccessKind::Read)
        }
    })
}

fn address(url: &str) -> Address<'_> {
    let before_slash = |text| str::split(text, '/').next().unwrap_or(text);
    match (url.split_once("://"), before_slash(url).rsplit_once(':')) {
        (Some(("file", path)), _) => Address::Path(path),
        (Some((_, rest)), _) => Address::Host(before_slash(rest)),
        (None, Some((authority, _))) => Address::Host(authority),
        (None, None) => Address::Path(url),
    }
}

fn host(authority: &str) -> Option<Destination> {
    let host = authority.rsplit('@').next()?;
    let parsed = host.parse::<Destination>().or_else(|_| format!("{host}:22").parse());
    parsed.ok().map(Destination::shortest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_gits_spellings_has_its_host_or_path() {
        for url in ["https://u:p@a.test/r", "ssh://git@a.test:2222/r", "git@a.test:o/r", "a.test:r"]
        {
            let Address::Host(authority) = address(url) else { panic!("{url}") };
            assert_eq!(
                host(authority).map(|it| it.target),
                Some("a.test".parse::<Destination>().unwrap().target)
            );
        }
        assert_eq!(address("file:///srv/r"), Address::Path("/srv/r"));
        assert_eq!(address("../a:b"), Address::Path("../a:b"));
    }
}
