//! The commands that read, test or write a contract, and run none of its tasks for their own sake.

pub mod attest;
pub mod audit;
pub mod ci;
pub mod doctor;
pub mod init;
pub mod learn;
pub mod proof;
pub(crate) mod slips;
pub mod step;
