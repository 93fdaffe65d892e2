//! What each node of a plan may do, and what the operator consents to.

pub(crate) mod builtin_names;
mod capability;
mod derive;
mod grants;
mod names;
mod operator;
mod operator_file;
mod org;
mod origin;
mod paths;
mod protected;
mod secret_source;
mod tree;
mod trust;

pub use builtin_names::{is_in_output, output_dirs};
pub use capability::Capability;
pub use derive::{Denied, Derived, derive, objections, paths_of};
pub use grants::{Granted, Grants};
pub use names::{NameRules, PatternRule};
pub use operator::Operator;
pub use operator_file::Sources;
pub use origin::{BuiltIn, Origin};
pub use paths::absolute;
pub use protected::{Protection, Protections, is_secret};
pub use secret_source::SecretSource;
pub use tree::{Access, AccessKind, PathRule, PathRules, PathStatus, Priority};
pub use trust::{Trust, TrustError, Trusted};
