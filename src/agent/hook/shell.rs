//! What a hooked host's commands find in their sandbox, so that it behaves as the host's own shell.

use std::path::PathBuf;

use super::{AgentHost, cd};
use crate::admit::policy::{BuiltIn, Origin};
use crate::profiles::{Error, ProfileContext};

pub(super) const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::AgentShell);

#[derive(Clone, Debug)]
pub struct HookedShell {
    pub agent: AgentHost,
    /// The host's own program, which some of its commands are other names for.
    pub program: Option<PathBuf>,
    pub conversation: Option<String>,
}

impl HookedShell {
    pub fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        if let Some(program) = self.program.as_ref().and_then(|it| ctx.expose(it, ORIGIN)) {
            for name in &self.agent.config().aliases {
                ctx.out.link(&ctx.dirs.own("bin").join(name), &program, ORIGIN);
            }
        }
        self.conversation.iter().try_for_each(|key| cd::add_to(ctx, key))
    }
}
