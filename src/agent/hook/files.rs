//! Judges a host's file tools by the view that the agent's shell would have.

use std::path::{Path, PathBuf};

use super::normalize::candidates;
use super::tools::Kind;
use super::{AgentHost, Blocked, Event};
use crate::admit::policy::AccessKind;
use crate::admit::policy::PathStatus;
use crate::admit::policy::{Access, Grants, Origin, absolute};
use crate::admit::policy::{PathRule, Priority};
use crate::contract::Git;
use crate::host::{Host, canonicalize_existing};
use crate::project::Project;
use crate::resolve::{Route, on_host};
use crate::sandbox::Layout;
use crate::sandbox::backend::may_be_a_tasks_own;
use crate::sandbox::broker::{Reservation, Reservations};
use crate::sandbox::layout::PathCheck;

/// Resolves each path, and keeps it leading there for as long as `reservation` stands.
pub(super) fn reserve(
    host: &Host,
    event: &Event,
    cwd: &Path,
    files: &[(Kind, String)],
    mut reservation: Reservation,
) -> Result<Vec<Vec<Route>>, Blocked> {
    let reservations = Reservations::open(&host.state).map_err(Blocked::Reserve)?;
    let mut routes = Vec::new();
    for (kind, written) in files {
        let ambiguous = || Blocked::Ambiguous(written.clone());
        let mut paths = candidates(written, cwd, &host.home).ok_or_else(ambiguous)?;
        // The host's own name for its directory may hold links.
        paths.extend(event.cwd.iter().map(|dir| dir.join(written)));
        paths.dedup();
        let mut ways = Vec::new();
        for path in paths {
            let route =
                on_host(&path).map_err(|source| crate::profiles::Error::Io { path, source })?;
            let route = route.ok_or_else(ambiguous)?;
            route.names.iter().for_each(|name| reservation.add_name(name));
            if matches!(kind, Kind::Search | Kind::List) {
                reservation.add_tree(&route.target);
            }
            ways.push(route);
        }
        routes.push(ways);
    }
    reservations.add(reservation).map_err(Blocked::Reserve)?;
    Ok(routes)
}

/// `routes` are those of each of `files`.
pub(super) fn check(
    project: &Project,
    grants: &Grants,
    agent: AgentHost,
    event: &Event,
    cwd: &Path,
    files: &[(Kind, String)],
    routes: &[Vec<Route>],
) -> Result<(), Blocked> {
    // `git: commit` is for git itself, which works in a throwaway directory.
    let grants = Grants { git: Git::Read, ..grants.clone() };
    let layout = Layout::explain(project.host(), project.workspace(), &grants)?;
    let checker = Checker { project, grants: &grants, layout: &layout, agent, event };
    for ((kind, written), routes) in files.iter().zip(routes) {
        let ambiguous = || Blocked::Ambiguous(written.clone());
        if *kind == Kind::Edit && Path::new(written).is_relative() && !cwd.join(written).exists() {
            return Err(ambiguous());
        }
        for Route { names, target } in routes {
            checker.check(*kind, target)?;
            // No reservation holds there.
            let mut detours = names.iter().filter(|name| !target.starts_with(name));
            if detours.any(|name| may_be_a_tasks_own(name, project.host())) {
                return Err(ambiguous());
            }
        }
        // A patch deletes or moves a link itself.
        if let (Kind::Patch, Some(name)) = (kind, Path::new(written).file_name()) {
            let dir = canonicalize_existing(cwd.join(written).parent().unwrap_or(cwd));
            checker.check_name(&dir.join(name))?;
        }
    }
    Ok(())
}

struct Checker<'a> {
    project: &'a Project,
    grants: &'a Grants,
    layout: &'a Layout,
    agent: AgentHost,
    event: &'a Event,
}

impl Checker<'_> {
    /// `path` holds no links.
    fn check(&self, kind: Kind, path: &Path) -> Result<(), Blocked> {
        let writes = matches!(kind, Kind::Write | Kind::Edit | Kind::Patch);
        let operation = if writes { AccessKind::Write } else { AccessKind::Read };
        if self.is_the_hosts_own(path, operation) {
            return Ok(());
        }
        require(self.layout.check_on_host(path, operation), operation)?;
        self.check_loads(path)?;
        let withheld = if kind == Kind::Search { self.layout.withheld_beneath(path) } else { None };
        match withheld {
            Some(withheld) => {
                Err(Blocked::Search { dir: path.to_owned(), withheld: withheld.path.clone() })
            }
            None => Ok(()),
        }
    }

    /// A host loads skills from each directory above a file that it opens. Their names are protected,
    /// except in output directories.
    fn check_loads(&self, path: &Path) -> Result<(), Blocked> {
        let above = path.ancestors().take_while(|dir| dir.starts_with(self.project.workspace()));
        let loaded = above.flat_map(|dir| self.agent.config().loads.iter().map(|it| dir.join(it)));
        let is_writable = |dir: &PathBuf| {
            self.layout.check_name(dir, AccessKind::Write).status == PathStatus::Allowed
        };
        loaded.filter(|dir| dir.exists()).find(is_writable).map(Blocked::Loads).map_or(Ok(()), Err)
    }

    fn check_name(&self, path: &Path) -> Result<(), Blocked> {
        let is_pinned = self.layout.rules.leads_to_restricted(path);
        let mut judged = self.layout.check_name(path, AccessKind::Write);
        if is_pinned {
            judged.status = PathStatus::Protected;
        }
        require(judged, AccessKind::Write)
    }

    /// Plans and notes that the host keeps for itself, unless a rule speaks of them.
    fn is_the_hosts_own(&self, path: &Path, operation: AccessKind) -> bool {
        let config = self.agent.config();
        let readable = if operation == AccessKind::Read { &config.readable[..] } else { &[] };
        let is_denied = |rule: &PathRule| {
            rule.priority == Priority::Operator
                && (rule.access == Access::Hide || operation == AccessKind::Write)
                && (path.starts_with(&rule.path) || rule.path.starts_with(path))
        };
        self.grants.paths.nearest(path).is_none()
            && self.grants.paths.names().covering(path).is_empty()
            && !self.grants.paths.all().iter().any(is_denied)
            && (config.writable.iter().chain(readable))
                .filter_map(|place| self.place(place))
                .any(|place| path.starts_with(place))
    }

    fn place(&self, written: &str) -> Option<PathBuf> {
        let (host, config) = (self.project.host(), self.agent.config());
        if written.starts_with('~') {
            return Some(canonicalize_existing(&absolute(
                written.as_ref(),
                &host.home,
                &host.home,
            )));
        }
        // Only a directory that is laid out as the host's own counts.
        let transcript = self.event.transcript_path.as_deref().filter(|it| it.is_absolute())?;
        let is_project = |dir: &&Path| {
            config.transcripts.zip(dir.parent()).is_some_and(|(name, top)| top.ends_with(name))
        };
        let project = transcript.ancestors().skip(1).take(3).find(is_project)?;
        let mut place = PathBuf::new();
        for part in written.split('/') {
            match part {
                "PROJECT" => place = canonicalize_existing(project),
                "TMP" => {
                    let chosen =
                        ["CLAUDE_CODE_TMPDIR", "TMPDIR"].iter().find_map(|it| host.variable(it));
                    let tmp = canonicalize_existing(chosen.map_or(Path::new("/tmp"), Path::new));
                    place = tmp.join(format!("claude-{}", host.uid)).join(project.file_name()?);
                }
                "SESSION" => place.push(Path::new(self.event.session_id.as_ref()?).file_name()?),
                name => place.push(name),
            }
        }
        Some(place)
    }
}

fn require(
    PathCheck { path, status, by }: PathCheck<'_>,
    operation: AccessKind,
) -> Result<(), Blocked> {
    let why = match status {
        PathStatus::Allowed => return Ok(()),
        PathStatus::Hidden => "it is hidden from the agent",
        PathStatus::Protected => "it is protected",
        PathStatus::ReadOnly => "it is not among the paths that the agent may write",
        PathStatus::Outside => "it is outside the agent's sandbox",
        PathStatus::Private => "the agent's sandbox does not have the host's file there",
    };
    let why = match by.map(|(_, origin)| origin) {
        Some(Origin::Line(at)) => format!("{why} ({at})"),
        _ => why.to_owned(),
    };
    Err(Blocked::Denied {
        operation: if operation == AccessKind::Read { "read" } else { "write" },
        path,
        why,
    })
}
