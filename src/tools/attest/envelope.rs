//! A signed statement: a DSSE envelope whose signature is OpenSSH's, as an approval's is.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::admit::approval::Keygen;
use crate::host::Host;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// Keeps an approval's signature from counting here, and the other way round.
const NAMESPACE: &str = "pinfold-attestation";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: [Signature; 1],
}

#[derive(Serialize, Deserialize)]
struct Signature {
    /// What `ssh-keygen -Y sign` wrote.
    sig: String,
}

impl Envelope {
    /// Neither the key nor `ssh-keygen` may be in `workspace`.
    pub fn sign(host: &Host, workspace: &Path, statement: &str, key: &Path) -> Result<Self, Error> {
        let keygen = Keygen::for_namespace(host, workspace, NAMESPACE)?;
        let signature = with_message(statement.as_bytes(), |message, signature| {
            keygen.sign(message, key)?;
            fs::read(signature).map_err(Error::at(signature))
        })?;
        Ok(Self {
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: STANDARD.encode(statement),
            signatures: [Signature { sig: STANDARD.encode(signature) }],
        })
    }

    /// The statement, and the name that `signers` gives to whoever signed it.
    pub fn open(
        &self,
        host: &Host,
        workspace: &Path,
        signers: &Path,
    ) -> Result<(String, String), Error> {
        let decode =
            |text: &str| STANDARD.decode(text).map_err(|error| Error::Signature(error.to_string()));
        let (payload, sig) = (decode(&self.payload)?, decode(&self.signatures[0].sig)?);
        if self.payload_type != PAYLOAD_TYPE {
            return Err(Error::Signature("what it signs is no in-toto Statement".to_owned()));
        }
        signers.metadata().map_err(Error::at(signers))?;
        let keygen = Keygen::for_namespace(host, workspace, NAMESPACE)?;
        let signer = with_message(&payload, |message, signature| {
            fs::write(signature, sig).map_err(Error::at(signature))?;
            keygen.signer(message, signers).map_err(Error::Signature)
        })?;
        Ok((String::from_utf8_lossy(&payload).into_owned(), signer))
    }
}

/// Gives `act` a file with the bytes that DSSE signs, and the place of their signature.
fn with_message<T>(
    payload: &[u8],
    act: impl FnOnce(&Path, &Path) -> Result<T, Error>,
) -> Result<T, Error> {
    let dir = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
    let message = dir.path().join("statement");
    let header = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    fs::write(&message, [header.as_bytes(), payload].concat()).map_err(Error::at(&message))?;
    act(&message, &message.with_extension("sig"))
}
