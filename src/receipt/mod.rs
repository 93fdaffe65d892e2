//! What happened, as the supervisor saw it.

mod decision;
mod filter;
mod journal;
mod ledger;
mod remedy;
mod run;
mod step;

pub use decision::Decision;
pub(crate) use filter::Filter;
pub use journal::{Changed, Changes, How};
pub(crate) use journal::{Journal, JournalError, Left, Saved, Store, Why};
pub(crate) use ledger::{Bundle, BundleError, Damage, Ledger, LedgerError, Verified};
pub(crate) use remedy::NEEDS_COMMIT;
pub use remedy::Remedy;
pub use run::{Receipt, Status};
pub use step::{
    Connection, Denial, DenialKind, HttpRequest, Limit, Operation, Reverted, Step, Trace,
};
