//! Decides what may run, and with which grants.

pub mod approval;
pub mod fingerprint;
pub mod gate;
pub mod policy;
