//! `pinfold attest`.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;

use super::changes::{self, NO_RUN, Run};
use super::{CommandOutput, Context, Failure, receipts};
use crate::exit;
use crate::file_id::FileId;
use crate::host::canonicalize_existing;
use crate::receipt::Ledger;
use crate::report::{Text, count};
use crate::tools::attest::{self, Envelope, Error, Statement, Weakness};

const MAX_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Attest {
    #[command(subcommand)]
    command: Option<Command>,
    /// A receipt's id, or its start [default: the workspace's last run that changed something]
    id: Option<String>,
    /// Only this file, or the run's files in this folder [default: all that it left]
    #[arg(long, value_name = "PATH")]
    subject: Vec<PathBuf>,
    /// Sign with this SSH private key, or the public half of one that ssh-agent holds
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Attest even such a run. The statement says so
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    allow: Vec<Weakness>,
    /// Write it here, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Check an attestation's signer, and the files against it
    Verify(Verify),
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("trust").args(["signers", "unsigned"]).required(true))]
struct Verify {
    attestation: PathBuf,
    /// OpenSSH's allowed-signers file, with those whom you accept
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// It is a bare statement, whose origin you have checked in another way
    #[arg(long)]
    unsigned: bool,
    /// Only this file, under any name [default: every subject, from the current folder]
    #[arg(long, value_name = "PATH")]
    subject: Vec<PathBuf>,
    /// Accept even such a run
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    allow: Vec<Weakness>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.exit_code(), error)
    }
}

impl Attest {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        if let Some(Command::Verify(verify)) = self.command {
            return verify.execute(context);
        }
        let host = &context.host;
        let saved = match changes::find(context, self.id.as_deref())? {
            None => return Err(Failure::new(exit::FINDING, NO_RUN)),
            Some(Run::Journaled(saved)) => saved,
            Some(Run::Recorded(receipt)) => {
                attest::check_run(&receipt)?;
                let why = if receipt.changes.is_some() {
                    "has no journal any more"
                } else {
                    "changed no file"
                };
                return Err(Error::Unfit { id: receipt.id, why: why.to_owned() }.into());
            }
        };
        let receipt = receipts::find(&Ledger::under(&host.state), &saved.id)?;
        attest::check_run(&receipt)?;
        if !saved.has_ended() {
            return Err(Error::Unfit {
                id: receipt.id,
                why: "could not record all that it did".into(),
            }
            .into());
        }
        let inside = |path: &PathBuf| {
            // A link does not stand for the file that it leads to.
            let whole = host.cwd.join(path);
            let whole = match (whole.parent(), whole.file_name()) {
                (Some(dir), Some(name)) => canonicalize_existing(dir).join(name),
                _ => canonicalize_existing(&whole),
            };
            let inside = whole.strip_prefix(&saved.workspace).map(Path::to_owned);
            inside.map_err(|_| Error::NotMade(path.clone()))
        };
        let named: Vec<_> = self.subject.iter().map(inside).collect::<Result<_, _>>()?;
        let own = self.output.as_deref().map_or(FileId::of_open(std::io::stdout()), FileId::of);
        let statement = attest::provenance(&receipt, attest::subjects(&saved, &named, own)?);
        Weakness::check(&statement, &self.allow)?;

        let mut whole = CommandOutput::json(0, &statement);
        if let Some(key) = &self.key {
            whole = CommandOutput::json(
                0,
                &Envelope::sign(host, &saved.workspace, whole.stdout.as_str(), key)?,
            );
        }
        let Some(file) = self.output else { return Ok(whole) };
        super::output::write(&file, whole.stdout.as_str())?;
        let document = json!({"ok": true, "path": file.to_string_lossy(), "id": receipt.id, "subjects": statement.subject});
        Ok(CommandOutput::either(context.json, 0, &document, || {
            Text::of(format_args!(
                "Attested {} of run {}.",
                count(statement.subject.len(), "file"),
                receipt.id
            ))
        }))
    }
}

impl Verify {
    fn execute(self, Context { host, json, .. }: &Context) -> Result<CommandOutput, Failure> {
        let unreadable = |why: String| Error::Unreadable { file: self.attestation.clone(), why };
        let mut bytes = Vec::new();
        std::fs::File::open(&self.attestation)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(error.to_string()))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(unreadable("it is larger than 64 MiB".to_owned()).into());
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let (text, signer) = match (&self.signers, serde_json::from_str::<Envelope>(&text)) {
            (None, Ok(_)) => {
                return Err(Failure::usage("it is signed: check it with --signers FILE"));
            }
            (None, Err(_)) => (text.into_owned(), None),
            (Some(_), Err(_)) if Statement::parse(&text).is_ok() => {
                return Err(Error::Signature("it has none".to_owned()).into());
            }
            (Some(signers), envelope) => {
                let envelope = envelope.map_err(|error| unreadable(error.to_string()))?;
                // The files at hand are what is in doubt, so no program among them is asked.
                let doubted = if host.cwd.parent().is_some() { &host.cwd } else { &host.cache };
                let (text, signer) = envelope.open(host, doubted, &host.cwd.join(signers))?;
                (text, Some(signer))
            }
        };
        let statement = Statement::parse(&text).map_err(unreadable)?;
        Weakness::check(&statement, &self.allow)?;
        let subjects = statement.check(&host.cwd, &self.subject)?;
        let document =
            json!({"ok": true, "signer": signer, "subjects": subjects, "statement": statement});
        Ok(CommandOutput::either(*json, 0, &document, || {
            let by = signer
                .as_ref()
                .map_or("It is not signed.".to_owned(), |name| format!("Signed by {name}."));
            let mut text =
                Text::of(format_args!("Verified {}. {by}", count(subjects.len(), "file")));
            text.each("  ", subjects.iter().map(|subject| &subject.name));
            text
        }))
    }
}
