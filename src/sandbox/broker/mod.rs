//! Makes each change to the workspace on the task's behalf.

pub mod guard;
