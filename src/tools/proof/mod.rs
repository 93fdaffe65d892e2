//! Shows that what must be refused is refused, beside controls that succeed.

mod attempt;
pub mod cases;
mod effect;
mod fixture;
mod host;
mod junit;
mod knock_out;
mod matrix;
mod own;
mod probes;
mod prove;
mod record;
pub mod refusal;
mod routes;
mod stand_ins;
mod suite;

pub use host::prove_host;
pub use junit::junit;
pub use knock_out::knock_out;
pub use matrix::matrix;
pub use prove::{prove, prove_canary};
pub use record::{Entry, Findings, Proof};
