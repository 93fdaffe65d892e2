//! What a task is given in place of its secrets.

use super::toolchain::logins::Login;
use crate::host::Env;

#[derive(Default)]
pub struct Placeholders {
    pub variables: Env,
    /// Lines for the end of `~/.npmrc`.
    pub(super) npmrc: Vec<String>,
    /// The task's requests are read, so it must trust the run's authority.
    pub has_authority: bool,
    pub notes: Vec<String>,
}

impl Placeholders {
    pub fn add_login(&mut self, login: &Login, placeholder: &str) {
        for (name, template) in &login.variables {
            self.variables
                .entry(name.into())
                .or_insert_with(|| template.replace("{}", placeholder).into());
        }
        self.npmrc
            .extend(login.npm_setting.iter().map(|setting| format!("{setting}{placeholder}")));
    }
}
