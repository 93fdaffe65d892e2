//! Joins the two ends of a WebSocket (RFC 6455), with secrets taken out of the server's messages.

use std::io;
use std::rc::Rc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::egress::relay::Unflushed;
use crate::egress::secrets::mask::Patterns;

const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const FINAL: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
const CONTROL: u8 = 0x08;

pub async fn join(
    task: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    patterns: Option<Rc<Patterns>>,
    unflushed: Option<Unflushed>,
) -> io::Result<()> {
    let ((mut from_task, mut to_task), (mut from_server, mut to_server)) =
        (tokio::io::split(task), tokio::io::split(server));
    let outward = async {
        let copied = tokio::io::copy(&mut from_task, &mut to_server).await;
        let _ = to_server.shutdown().await;
        drop(unflushed);
        copied
    };
    let inward = async {
        let copied = match &patterns {
            Some(patterns) => {
                copy_messages(BufReader::new(from_server), &mut to_task, patterns).await
            }
            None => tokio::io::copy(&mut from_server, &mut to_task).await.map(drop),
        };
        to_task.shutdown().await.and(copied)
    };
    tokio::try_join!(outward, inward).map(drop)
}

/// A secret may lie across fragments, so each message is passed on whole.
async fn copy_messages(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    patterns: &Patterns,
) -> io::Result<()> {
    let (mut message, mut opcode) = (Vec::new(), 0);
    while let Ok(first) = from.read_u8().await {
        let length = match from.read_u8().await? {
            short @ ..126 => u64::from(short),
            126 => u64::from(from.read_u16().await?),
            127 => from.read_u64().await?,
            // A server may not mask its frames.
            _ => u64::MAX,
        };
        if first & EXTENSIONS != 0 || length > MAX_MESSAGE_BYTES - message.len() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut control = Vec::new();
        let payload = if first & CONTROL != 0 { &mut control } else { &mut message };
        if (&mut from).take(length).read_to_end(payload).await? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let kind = if first & !FINAL == 0 { opcode } else { first & !FINAL };
        if first & CONTROL == 0 {
            opcode = kind;
        }
        if first & FINAL != 0 {
            to.write_all(&frame(kind, &patterns.hide(&std::mem::take(payload)))).await?;
            to.flush().await?;
        }
    }
    Ok(())
}

fn frame(opcode: u8, payload: &[u8]) -> Vec<u8> {
    let length = match payload.len() {
        short @ ..126 => vec![short as u8],
        medium @ ..0x10000 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
        long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
    };
    [&[FINAL | opcode][..], &length, payload].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::egress::secrets::Secret;

    #[test]
    fn fragments_are_joined_and_damaged_frames_show_no_secret() {
        let secret = Secret::of("T@a.test", "Zq81mXw0Lp47");
        let patterns = Patterns::new(secret.pairs());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let copy = |bytes: &[u8]| {
            let mut shown = Vec::new();
            (runtime.block_on(copy_messages(bytes, &mut shown, &patterns)).is_ok(), shown)
        };
        let sample = b"\x01\x05Zq81m\x89\x01p\x80\x07Xw0Lp47";
        assert_eq!(
            copy(sample),
            (true, [b"\x89\x01p\x81\x0c", secret.placeholder.as_bytes()].concat())
        );
        crate::fuzz::bytes(&[sample], 5000, |bytes| {
            let (whole, shown) = copy(bytes);
            assert!(!patterns.is_in(&shown));
            whole
        });
    }
}
