//! One message on each line. Unlike the library's own transport, it answers every line that is none.

use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::ErrorCode;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;

const MAX_BYTES: usize = 16 << 20;

pub struct Lines<R, W> {
    reader: BufReader<R>,
    /// What has been read of the next line. A wait for the rest may be cancelled at any time.
    line: Vec<u8>,
    is_too_long: bool,
    writer: Arc<Mutex<W>>,
}

impl<R: AsyncRead, W: AsyncWrite + Unpin + Send + 'static> Lines<R, W> {
    pub fn new((reader, writer): (R, W)) -> Self {
        let (reader, writer) = (BufReader::new(reader), Arc::new(Mutex::new(writer)));
        Self { reader, line: Vec::new(), is_too_long: false, writer }
    }

    fn write(
        &self,
        json: serde_json::Result<Vec<u8>>,
    ) -> impl Future<Output = io::Result<()>> + use<R, W> {
        let writer = Arc::clone(&self.writer);
        async move {
            let (mut line, mut writer) = (json?, writer.lock().await);
            line.push(b'\n');
            writer.write_all(&line).await?;
            writer.flush().await
        }
    }
}

impl<R, W> Transport<RoleServer> for Lines<R, W>
where
    R: AsyncRead + Unpin + Send + 'static,
    W: AsyncWrite + Unpin + Send + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.write(serde_json::to_vec(&message))
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            let mut reader = (&mut self.reader).take((MAX_BYTES + 1 - self.line.len()) as u64);
            reader.read_until(b'\n', &mut self.line).await.ok()?;
            let line = Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty())?;
            if line.len() > MAX_BYTES && !line.ends_with(b"\n") {
                self.is_too_long = true;
                continue;
            }
            let parsed = match std::mem::take(&mut self.is_too_long) {
                true => Err(Some(error(
                    Value::Null,
                    ErrorCode::INVALID_REQUEST,
                    "the line is over 16 MiB",
                ))),
                false => parse(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)),
            };
            match parsed {
                Ok(message) => return Some(message),
                Err(Some(answer)) => drop(tokio::spawn(self.write(serde_json::to_vec(&answer)))),
                Err(None) => {}
            }
            // The answer goes out ahead of those to later lines.
            tokio::task::yield_now().await;
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.lock().await.flush().await
    }
}

/// The error is the answer, if one is due: a blank line, a notification and a response get none.
fn parse(line: &[u8]) -> Result<RxJsonRpcMessage<RoleServer>, Option<Value>> {
    let value: Value = serde_json::from_slice(line).map_err(|why| {
        (!line.trim_ascii().is_empty()).then(|| error(Value::Null, ErrorCode::PARSE_ERROR, why))
    })?;
    let (id, is_named) = (value.get("id").cloned(), value["method"].is_string());
    let is_response = !is_named && value.get("result").or(value.get("error")).is_some();
    match (serde_json::from_value(value), id) {
        // With an id that is not valid, a request would pass for a notification.
        (Ok(RxJsonRpcMessage::<RoleServer>::Notification(_)), Some(_)) => Err(Some(error(
            Value::Null,
            ErrorCode::INVALID_REQUEST,
            "an id is a string or an integer",
        ))),
        (Ok(message), _) => Ok(message),
        (Err(_), id) if is_response || is_named && id.is_none() => Err(None),
        (Err(_), id) => {
            let id = id.filter(|id| id.is_string() || id.is_i64()).unwrap_or_default();
            let why = "this is no JSON-RPC 2.0 request; send one object on each line";
            Err(Some(error(id, ErrorCode::INVALID_REQUEST, why)))
        }
    }
}

fn error(id: Value, code: ErrorCode, why: impl ToString) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code.0, "message": why.to_string()}})
}
