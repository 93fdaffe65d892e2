//! The ways in which an agent reaches Pinfold. All of them are on the agent lane, in a project
//! that the operator chose.

pub mod channel;
pub mod hook;
pub mod mcp;
pub mod profile;
pub mod scenario;
pub mod session;
pub mod shell;
