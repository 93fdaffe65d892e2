//! An OAuth login in a file of the user's, which a client in the sandbox refreshes without holding it.
//!
//! The client asks its token service as usual. The relay sends the file's refresh token in that one
//! request, writes the new tokens to the file, and answers with placeholders.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use super::{Secret, placeholder};
use crate::contract::{Destination, SecretGrant};
use crate::disk;

/// All that a refresh may say beside the token.
const PARAMETERS: [&str; 4] = ["grant_type", "client_id", "client_secret", "scope"];
/// A client may still send the token before the newest, and another process may refresh too.
const MAX_TOKENS: usize = 4;

/// Where the file has each part of a login, as JSON pointers.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    pub access_token: String,
    pub refresh_token: String,
    pub id_token: Option<String>,
    /// Milliseconds since 1970.
    expires_ms: Option<String>,
    /// A time as in RFC 3339.
    refreshed_at: Option<String>,
}

#[derive(Clone)]
pub struct Oauth {
    pub file: PathBuf,
    pub fields: Fields,
    /// Where the access token may go.
    pub hosts: Vec<Destination>,
    pub token_host: Destination,
    pub token_path: String,
}

pub struct LiveLogin {
    pub oauth: Oauth,
    salt: Vec<u8>,
    tokens: Mutex<VecDeque<Arc<Secret>>>,
}

/// One refresh under way. No other process of Pinfold's starts one for this file meanwhile.
pub struct Refresh<'a> {
    login: &'a LiveLogin,
    path: PathBuf,
    /// Made first, since a refresh token that works once must not be spent if the next cannot be kept.
    draft: NamedTempFile,
    token: String,
    _lock: File,
}

impl LiveLogin {
    pub(super) fn new(oauth: Oauth, salt: &[u8]) -> Self {
        Self { oauth, salt: salt.to_vec(), tokens: Mutex::default() }
    }

    fn read(&self) -> io::Result<Value> {
        let text = disk::read_text(&self.oauth.file.canonicalize()?)?;
        serde_json::from_str(&text).map_err(|_| io::Error::other("it is not valid JSON"))
    }

    /// The latest access tokens, with the one that the file has now.
    pub fn secrets(&self) -> Vec<Arc<Secret>> {
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(file) = self.read()
            && let Some(Value::String(value)) = file.pointer(&self.oauth.fields.access_token)
            && tokens.iter().all(|known| known.value != *value)
        {
            let grant = SecretGrant { name: "OAUTH".into(), to: self.oauth.token_host.clone() };
            let secret = Secret::new(&grant, value.clone(), &self.salt, self.oauth.hosts.clone());
            tokens.extend(secret.map(Arc::new));
            if tokens.len() > MAX_TOKENS {
                tokens.pop_front();
            }
        }
        tokens.iter().cloned().collect()
    }

    /// `None` while another refresh is under way.
    pub fn begin(&self) -> io::Result<Option<Refresh<'_>>> {
        let path = self.oauth.file.canonicalize()?;
        let dir = path.parent().unwrap_or(&path);
        let lock = File::open(dir)?;
        match lock.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let Some(Value::String(token)) =
            self.read()?.pointer(&self.oauth.fields.refresh_token).cloned()
        else {
            return Err(io::Error::other("it has no refresh token"));
        };
        Ok(Some(Refresh {
            login: self,
            draft: NamedTempFile::new_in(dir)?,
            path,
            token,
            _lock: lock,
        }))
    }
}

impl Refresh<'_> {
    /// The type and body to send in place of the client's. `None` unless that asks for a refresh.
    pub fn request(&self, body: &[u8]) -> Option<(&'static str, String)> {
        let json = serde_json::from_slice::<Map<String, Value>>(body).ok();
        let is_json = json.is_some();
        let decode = |text: &str| {
            percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
        };
        let mut fields = json.or_else(|| {
            let pairs = str::from_utf8(body).ok()?.split('&').filter_map(|it| it.split_once('='));
            Some(pairs.map(|(name, value)| (decode(name), decode(value).into())).collect())
        })?;
        if fields.get("grant_type")? != "refresh_token" {
            return None;
        }
        fields.retain(|name, value| PARAMETERS.contains(&name.as_str()) && value.is_string());
        fields.insert("refresh_token".into(), self.token.as_str().into());
        if is_json {
            return Some(("application/json", Value::Object(fields).to_string()));
        }
        let pair = |(name, value): (&String, &Value)| {
            format!(
                "{name}={}",
                utf8_percent_encode(value.as_str().unwrap_or(""), NON_ALPHANUMERIC)
            )
        };
        let form = Vec::from_iter(fields.iter().map(pair)).join("&");
        Some(("application/x-www-form-urlencoded", form))
    }

    /// Keeps the tokens of the service's `reply`, and returns what the client may see of it.
    pub fn finish(mut self, reply: &[u8]) -> io::Result<String> {
        let LiveLogin { oauth: Oauth { fields, .. }, salt, .. } = self.login;
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        let mut shown = reply.to_string().replace(&self.token, &placeholder::useless(&self.token));
        let mut file = self.login.read()?;
        let mut set = |pointer: Option<&String>, value: Value| {
            if let Some((parent, key)) = pointer.and_then(|it| it.rsplit_once('/'))
                && let Some(Value::Object(parent)) = file.pointer_mut(parent)
            {
                parent.insert(key.to_owned(), value);
            }
        };
        let tokens = [
            ("access_token", Some(&fields.access_token)),
            ("refresh_token", Some(&fields.refresh_token)),
            ("id_token", fields.id_token.as_ref()),
        ];
        let mut is_new = false;
        for (name, pointer) in tokens {
            if let Some(token) = reply[name].as_str().filter(|token| !token.is_empty()) {
                let escaped = reply[name].to_string();
                shown = shown.replace(escaped.trim_matches('"'), &placeholder::of(token, salt));
                set(pointer, token.into());
                is_new = true;
            }
        }
        if !is_new {
            return Ok(shown);
        }
        let now = SystemTime::now();
        set(fields.refreshed_at.as_ref(), humantime::format_rfc3339(now).to_string().into());
        if let Some(seconds) = reply["expires_in"].as_u64() {
            let since = now.duration_since(UNIX_EPOCH).unwrap_or_default();
            let end = since.saturating_add(Duration::from_secs(seconds)).as_millis();
            set(fields.expires_ms.as_ref(), u64::try_from(end).unwrap_or(u64::MAX).into());
        }
        self.draft.write_all(format!("{file:#}\n").as_bytes())?;
        self.draft.as_file().sync_all()?;
        self.draft.persist(&self.path)?;
        self.login.secrets();
        Ok(shown)
    }
}
