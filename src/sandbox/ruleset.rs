//! A Landlock ruleset. Every right of the ABI is handled, unless seccomp stands in for it.
//!
//! The supervisor and init both add to a task's ruleset, so it is held as a bare descriptor.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetError, Scope, make_bitflags,
};
use rustix::fs::{CWD, OFlags};
use rustix::io::{Errno, Result};

use super::layers::{Layer, Layers};
use crate::profiles::Right;
use crate::sys::calls::{landlock_allow, landlock_enforce};

/// With no Landlock it is empty, and every method does nothing. None of them allocates.
#[derive(Debug)]
pub struct LandlockRuleset {
    abi: ABI,
    handled: BitFlags<AccessFs>,
    ruleset: Option<OwnedFd>,
}

impl LandlockRuleset {
    pub fn new(layers: Layers) -> Result<Self> {
        let mut rules = Self::adopt(layers, None);
        if layers.abi() > 0 {
            let mut ports = BitFlags::EMPTY;
            if layers.has(Layer::Sockets) && layers.abi() >= Layers::PORTS {
                ports = AccessNet::BindTcp | AccessNet::ConnectTcp;
            }
            rules.ruleset = Some(create(rules.handled, ports, Scope::from_all(rules.abi))?);
        }
        Ok(rules)
    }

    pub fn adopt(layers: Layers, ruleset: Option<OwnedFd>) -> Self {
        let abi = ABI::from(i32::from(layers.abi()));
        let mut handled = AccessFs::from_all(abi);
        // Landlock looks for this right at every open, up to the root when no rule has it. The
        // broker answers each call that could empty a file which is not open for writing.
        if layers.has(Layer::Broker) {
            handled.remove(AccessFs::Truncate);
        }
        Self { abi, handled, ruleset }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.ruleset.as_ref().map(OwnedFd::as_fd)
    }

    /// Grants `right` on what `fd` refers to, and beneath it.
    pub fn allow(&self, fd: BorrowedFd<'_>, right: Right) -> Result<()> {
        // The kernel rejects a directory's rights on a file.
        match self.allow_known(fd, right, true) {
            Err(Errno::INVAL) => self.allow_known(fd, right, false),
            added => added,
        }
    }

    /// As [`Self::allow`], for a caller that knows what `fd` is.
    pub fn allow_known(&self, fd: BorrowedFd<'_>, right: Right, is_dir: bool) -> Result<()> {
        let possible =
            if is_dir { self.handled } else { self.handled & AccessFs::from_file(self.abi) };
        match (self.descriptor(), (access(right) & possible).bits()) {
            (None, _) | (_, 0) => Ok(()),
            (Some(ruleset), bits) => landlock_allow(ruleset, fd, bits),
        }
    }

    /// Lets a file, or the files beneath a directory, be read and run. The listing is left to a rule above.
    pub fn allow_reading(&self, fd: BorrowedFd<'_>) -> Result<()> {
        let bits = (access(Right::Read) & AccessFs::from_file(self.abi)).bits();
        self.descriptor().map_or(Ok(()), |ruleset| landlock_allow(ruleset, fd, bits))
    }

    /// Confines the calling process, which must have set no_new_privs.
    pub fn enforce(&self) -> Result<()> {
        self.descriptor().map_or(Ok(()), landlock_enforce)
    }
}

/// Lets the calling process signal its own descendants and nothing else.
pub fn scope_signals() -> Result<()> {
    // Any layer that does not grant it forbids renaming between directories.
    let refer = BitFlags::from(AccessFs::Refer);
    let ruleset = create(refer, BitFlags::EMPTY, Scope::Signal.into())?;
    let everywhere = crate::sys::open::without_links(CWD, c"/", OFlags::PATH)?;
    landlock_allow(ruleset.as_fd(), everywhere.as_fd(), refer.bits())?;
    landlock_enforce(ruleset.as_fd())
}

fn create(
    handled: BitFlags<AccessFs>,
    ports: BitFlags<AccessNet>,
    scopes: BitFlags<Scope>,
) -> Result<OwnedFd> {
    let errno = |error: RulesetError| Errno::from_raw_os_error(*landlock::Errno::from(error));
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = strict.handle_access(handled).map_err(errno)?;
    if !ports.is_empty() {
        ruleset = ruleset.handle_access(ports).map_err(errno)?;
    }
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes).map_err(errno)?;
    }
    Option::from(ruleset.create().map_err(errno)?).ok_or(Errno::OPNOTSUPP)
}

fn access(right: Right) -> BitFlags<AccessFs> {
    match right {
        Right::List => AccessFs::ReadDir.into(),
        Right::Read => make_bitflags!(AccessFs::{ReadDir | ReadFile | Execute}),
        Right::Write => make_bitflags!(AccessFs::{
            ReadDir | ReadFile | Execute | WriteFile | Truncate | Refer | RemoveDir | RemoveFile
                | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym
        }),
        Right::Device => make_bitflags!(AccessFs::{ReadDir | ReadFile | WriteFile | IoctlDev}),
        Right::Socket => AccessFs::ResolveUnix.into(),
    }
}
