//! Signs and verifies with the operator's own `ssh-keygen`, so that every kind of key, agent and
//! allowed-signers option means what OpenSSH says. It is given no file of the workspace.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Error, at};
use crate::admit::policy::Operator;
use crate::host::{Host, canonicalize_existing};

/// Keeps a signature made for anything else from counting as an approval.
const NAMESPACE: &str = "pinfold-approval";

pub struct Keygen<'a> {
    program: PathBuf,
    host: &'a Host,
    workspace: &'a Path,
    namespace: &'static str,
    /// Each group that must accept the signer, with its allowed-signers files.
    groups: Vec<(&'a String, &'a Vec<PathBuf>)>,
}

impl<'a> Keygen<'a> {
    pub fn new(
        host: &'a Host,
        workspace: &'a Path,
        operator: &'a Operator,
        approvers: &[String],
    ) -> Result<Self, Error> {
        let group = |name: &String| {
            operator.approvers.get_key_value(name).ok_or_else(|| Error::NoGroup(name.clone()))
        };
        let groups = approvers.iter().map(group).collect::<Result<_, _>>()?;
        Ok(Self { groups, ..Self::for_namespace(host, workspace, NAMESPACE)? })
    }

    /// For another kind of statement, whose signatures count only under the same `namespace`.
    pub fn for_namespace(
        host: &'a Host,
        workspace: &'a Path,
        namespace: &'static str,
    ) -> Result<Self, Error> {
        let program = host.program_outside(workspace, "ssh-keygen").ok_or(Error::NoKeygen)?;
        Ok(Self { program, host, workspace, namespace, groups: Vec::new() })
    }

    fn command(&self, operation: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir("/").env_clear().envs(&self.host.variables).args(["-Y", operation]);
        command
    }

    /// Writes the signature beside `statement`. The terminal is ssh-keygen's, for a passphrase.
    pub fn sign(&self, statement: &Path, key: &Path) -> Result<(), Error> {
        let key = self.host.cwd.join(key);
        if canonicalize_existing(&key).starts_with(self.workspace) {
            return Err(Error::ExposedKey(key));
        }
        let mut sign = self.command("sign");
        sign.args(["-q", "-n", self.namespace, "-f"]).args([&key, statement]).stdout(Stdio::null());
        let status = sign.status().map_err(at(&self.program))?;
        if status.success() { Ok(()) } else { Err(Error::Unsigned(key)) }
    }

    /// The signer's name in each group.
    pub fn verify(&self, statement: &Path) -> Result<Vec<String>, Error> {
        let member = |(group, files): &(&String, &Vec<PathBuf>)| {
            let mut complaints = Vec::new();
            for signers in *files {
                match self.signer(statement, signers) {
                    Ok(name) => return Ok(name),
                    Err(why) => complaints.push(format!("{}: {why}", signers.display())),
                }
            }
            Err(Error::Signature { group: (*group).clone(), why: complaints.join("; ") })
        };
        self.groups.iter().map(member).collect()
    }

    /// The name that the allowed-signers file gives to whoever signed `statement`.
    pub fn signer(&self, statement: &Path, signers: &Path) -> Result<String, String> {
        let mut signature = statement.as_os_str().to_owned();
        signature.push(".sig");
        let ask = |operation, more: &[&str]| {
            let input = File::open(statement).map_err(|error| error.to_string())?;
            let mut command = self.command(operation);
            command.arg("-f").arg(signers).arg("-s").arg(&signature).args(more).stdin(input);
            let output = command.output().map_err(|error| error.to_string())?;
            if output.status.success() {
                Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            } else {
                Err(String::from_utf8_lossy(&output.stderr).trim().replace('\n', " "))
            }
        };
        let mut verified = Err("it names no signer".to_owned());
        for name in ask("find-principals", &[])?.lines() {
            verified = verified.or_else(|_| {
                ask("verify", &["-n", self.namespace, "-I", name]).map(|_| name.into())
            });
        }
        verified
    }
}
