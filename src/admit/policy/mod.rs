//! What each node of a plan may do, and what the operator consents to.

mod capability;
mod derive;
mod grants;
mod operator;
mod operator_file;
mod org;
mod origin;
mod paths;
mod protected;
mod tree;
mod trust;

pub use capability::Capability;
pub use derive::{Denied, Derived, derive, objections};
pub use grants::{Granted, Grants};
pub use operator::Operator;
pub use operator_file::Sources;
pub use origin::{BuiltIn, Origin};
pub use paths::absolute;
pub use protected::{Protection, Protections, is_env_secret, output_dirs};
pub use tree::{Access, AccessKind, PathRule, PathRules, PathStatus, Priority};
pub use trust::{Trust, TrustError, Trusted};
