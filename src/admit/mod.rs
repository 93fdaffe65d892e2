//! Decides what may run, and with which grants.

pub mod approval;
pub mod fingerprint;
pub mod gate;
mod permit;
pub mod policy;

pub use permit::{Permit, ProofPermit};
