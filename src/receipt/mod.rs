//! What happened, as the supervisor saw it.

mod ledger;
mod remedy;
mod run;
mod step;

pub(crate) use ledger::{Bundle, BundleError, Damage, Ledger, LedgerError, Verified};
pub use remedy::Remedy;
pub use run::{Receipt, Status};
pub use step::{Denial, DenialKind, Limit, Operation, Reverted, Step, Trace};
