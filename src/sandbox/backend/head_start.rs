//! What a sandbox without namespaces needs whatever its contract says. It is begun on another core.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::split_dirs::{Pool, pool_outside};
use crate::disk::DirEntry;
use crate::host::Host;
use crate::sandbox::Init;
use crate::sandbox::helper::{Helper, Pending};
use crate::sandbox::layers::Layer;
use crate::sandbox::layout::etc;

/// It must outlive the task of the init that it was made for, which has rules on its spares.
#[derive(Debug)]
pub struct HeadStart {
    /// Empty unless root is the caller.
    pub(super) etc: Pending<Vec<DirEntry>>,
    /// For the workspace.
    pub(super) spares: Pending<io::Result<Option<Pool>>>,
}

impl HeadStart {
    /// `written` gives the workspace, unless the task is known not to write there.
    pub fn begin(
        helper: &Helper,
        init: &Init,
        written: impl FnOnce() -> Option<(Host, PathBuf)> + Send + 'static,
    ) -> Self {
        let (rules, owner) = (Arc::clone(&init.rules), init.identity);
        let has_spares = init.layers.has(Layer::Broker) && init.layers.has(Layer::Landlock);
        let spares = move || match has_spares.then(written).flatten() {
            Some((host, dir)) => pool_outside(&host, owner, &dir, &rules),
            None => Ok(None),
        };
        let etc = || if crate::host::caller().0 == 0 { etc::entries() } else { Vec::new() };
        Self { etc: helper.run(etc), spares: helper.run(spares) }
    }
}
