//! What each node of a plan may do, and what the operator consents to.

mod capability;
mod derive;
mod grants;
mod operator;
mod operator_file;
mod org;
mod paths;
mod protected;
mod trust;

pub use capability::Capability;
pub use derive::{Denied, Derived, Violations, derive, objections};
use grants::origin;
pub use grants::{Access, Granted, Grants, Origin, PathRule};
pub use operator::Operator;
pub use operator_file::Sources;
pub use paths::absolute;
pub use protected::{Protection, Protections, is_env_secret, output_dirs};
pub use trust::{Trust, TrustError, Trusted};
