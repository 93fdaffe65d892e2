//! The secrets that the relay puts into a task's requests, and takes out of the replies.

pub(super) mod mask;
pub mod oauth;
pub mod placeholder;
mod source;
pub(super) mod swap;

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

pub use source::{Vault, printed_by};

use crate::contract::{Destination, RequestRule, SecretGrant};
use crate::profiles::redact::is_plain;
use crate::profiles::toolchain::logins::{Form, Login};
use mask::Pair;

/// A shorter value would be found by chance in downloads, which would then be changed.
pub const MIN_BYTES: usize = 8;
const MIN_CORE_BYTES: usize = 12;
const MAX_BYTES: usize = 16 << 10;

/// No variant holds a value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the secret {0} has no value: set that variable, or name a `file` or `command` under a policy's `secrets`"
    )]
    Unset(String),
    #[error("cannot read the secret {name} from {from}: {why}")]
    Source { name: String, from: String, why: String },
    #[error(
        "`{0}` must be one line of 8 to 16,384 bytes: a shorter value cannot be told from other text in a reply"
    )]
    Unusable(SecretGrant),
    #[error("cannot keep the key for placeholders in {}: {cause}", path.display())]
    Salt { path: PathBuf, cause: std::io::Error },
}

/// It has no `Debug`, so that no log can show it.
pub struct Secret {
    pub grant: SecretGrant,
    pub placeholder: String,
    pub hosts: Vec<Destination>,
    /// The only requests that may carry it, whatever else the task may send to its hosts.
    pub only: Option<Vec<RequestRule>>,
    /// The file that it was read from.
    pub file: Option<PathBuf>,
    value: String,
    /// How a login is sent, and the path that it is for. The task need not send one itself.
    login: Option<(Form, String)>,
}

impl Secret {
    fn new(
        grant: &SecretGrant,
        value: String,
        salt: &[u8],
        hosts: Vec<Destination>,
    ) -> Result<Self, Error> {
        if !(MIN_BYTES..=MAX_BYTES).contains(&value.len()) || value.contains(char::is_control) {
            return Err(Error::Unusable(grant.clone()));
        }
        let placeholder = placeholder::of(&value, salt);
        Ok(Self {
            grant: grant.clone(),
            placeholder,
            hosts,
            only: None,
            file: None,
            value,
            login: None,
        })
    }

    fn of_login(grant: &SecretGrant, login: &Login, salt: &[u8]) -> Result<Self, Error> {
        let mut secret = Self::new(grant, login.value.clone(), salt, vec![login.host.clone()])?;
        if login.form == Form::Path {
            secret.placeholder = crate::profiles::redact::path_placeholder(secret.value.len());
        }
        Ok(Self {
            login: Some((login.form.clone(), login.path.clone())),
            file: login.file.clone(),
            ..secret
        })
    }

    /// The value and its placeholder, in each spelling that a server is likely to echo.
    pub(super) fn pairs(&self) -> Vec<Pair> {
        let (value, placeholder) = (self.value.as_bytes(), self.placeholder.as_bytes());
        let mut pairs = vec![
            Pair::new(value, placeholder),
            self.percent_encoded(b":"),
            self.percent_encoded(b""),
        ];
        let json = serde_json::Value::from(self.value.as_str()).to_string();
        for escaped in [json.replace('/', "\\/"), json] {
            let escaped = &escaped.as_bytes()[1..escaped.len() - 1];
            let padded: Vec<_> = placeholder.iter().cycle().take(escaped.len()).copied().collect();
            pairs.push(Pair::new(escaped, &padded));
        }
        if let Some(core) = self.core() {
            let (real, shown) = (&value[core.clone()], &placeholder[core]);
            pairs.push(Pair::new(real, shown));
            pairs.push(Pair::new(&real.to_ascii_lowercase(), &shown.to_ascii_lowercase()));
        }
        // Inside longer base64, the characters that depend on the value alone.
        for offset in 0..3 {
            let inner = |text: &[u8]| {
                let encoded = STANDARD_NO_PAD.encode([&[0, 0][..offset], text].concat());
                encoded.as_bytes()[(offset * 4).div_ceil(3)..(offset + text.len()) * 4 / 3].to_vec()
            };
            pairs.push(Pair::new(&inner(value), &inner(placeholder)));
        }
        pairs
    }

    /// What to replace in a reply. A login that is a word would be found in downloads, which would
    /// be damaged and would give it away. It is sent only in `Basic`, so it is looked for only as that.
    pub(super) fn in_replies(&self) -> Vec<Pair> {
        let is_word = self.value.chars().all(char::is_alphanumeric) && is_plain(&self.value);
        match &self.login {
            Some((Form::Password { user }, _)) if is_word => {
                let [real, shown] =
                    [&self.value, &self.placeholder].map(|it| format!("{user}:{it}"));
                let encoded = [&real, &shown].map(|it| STANDARD_NO_PAD.encode(it));
                vec![
                    Pair::new(real.as_bytes(), shown.as_bytes()),
                    Pair::new(encoded[0].as_bytes(), encoded[1].as_bytes()),
                ]
            }
            _ => self.pairs(),
        }
    }

    /// The longest run of letters and digits that is secret and no word. No escaping changes it.
    fn core(&self) -> Option<std::ops::Range<usize>> {
        let runs = self.value.split(|c: char| !c.is_ascii_alphanumeric());
        let secret = runs.filter(|run| !self.placeholder.contains(run) && !is_plain(run));
        let run = secret.max_by_key(|run| run.len()).filter(|run| run.len() >= MIN_CORE_BYTES)?;
        self.value.find(run).map(|start| start..start + run.len())
    }

    /// For a login that goes in the path: the start of that path, up to its placeholder.
    pub(super) fn place_in_path(&self) -> Option<&str> {
        let (Form::Path, path) = self.login.as_ref()? else { return None };
        let slash = format!("{path}/").find(&format!("/{}/", self.placeholder))?;
        Some(&path[..=slash + self.placeholder.len()])
    }

    /// The placeholder is encoded wherever the value is, so that both have one length.
    fn percent_encoded(&self, kept: &[u8]) -> Pair {
        let encode = |text: &str| {
            let mut encoded = Vec::new();
            for (byte, real) in text.bytes().zip(self.value.bytes()) {
                if real.is_ascii_alphanumeric() || b"-._~".contains(&real) || kept.contains(&real) {
                    encoded.push(byte);
                } else {
                    encoded.extend(percent_encoding::percent_encode_byte(byte).bytes());
                }
            }
            encoded
        };
        Pair::new(&encode(&self.value), &encode(&self.placeholder))
    }

    /// A login's `Authorization`, with `text` for its value.
    fn authorization(&self, text: &str) -> Option<String> {
        let basic = |pair: String| format!("Basic {}", STANDARD.encode(pair));
        match &self.login.as_ref()?.0 {
            Form::Token { scheme } => Some(format!("{scheme} {text}").trim_start().to_owned()),
            Form::Password { user } => Some(basic(format!("{user}:{text}"))),
            Form::User { password } => Some(basic(format!("{text}:{password}"))),
            Form::Path => None,
        }
    }

    /// A search for the value, in any of its spellings.
    pub fn finder(&self) -> impl Fn(&[u8]) -> bool + use<> {
        let patterns = mask::Patterns::new(self.pairs());
        move |bytes| patterns.is_in(bytes)
    }

    #[cfg(test)]
    pub(super) fn of(grant: &str, value: &str) -> Self {
        let grant: SecretGrant = grant.parse().unwrap();
        Self::new(&grant, value.to_owned(), b"salt", vec![grant.to.clone()]).unwrap()
    }
}
