//! What passes between `pinfold` inside the agent's shell and the supervisor outside it.
//!
//! A connection carries one [`Message`] in, then [`Reply`] frames out. The supervisor trusts nothing
//! that it reads, and reads with plain `read`, so the kernel discards any descriptor that was sent.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::contract::plan::{Lane, Request};
use crate::project::Ask;

const VERSION: u8 = 2;
/// The largest frame, in either direction.
const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub call: Call,
    /// Word the answer as JSON.
    pub json: bool,
}

/// All that can be asked. Nothing in it can name a lane, a contract, a policy or a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Run(Task),
    /// `run --dry-run`.
    Preview(Task),
    Tasks(Filter),
    Request {
        task: Task,
        reason: String,
        duration: Duration,
        /// How long to wait for the decision.
        wait: Option<Duration>,
    },
    /// `session list`, which shows only the caller's own.
    Session,
}

/// A task, and what the agent may give it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    pub inputs: Vec<(String, String)>,
    /// What follows `--`. The plan takes it only for a task with `pass_args`.
    pub arguments: Vec<Vec<u8>>,
}

impl Task {
    pub fn ask(self) -> Ask {
        let arguments = self.arguments.into_iter().map(OsString::from_vec).collect();
        let request = Request { inputs: self.inputs, arguments, ..Request::new(Lane::Agent) };
        Ask::Task(self.name, request)
    }
}

/// Which tasks to list, and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub safe: bool,
    pub not_safe: bool,
    pub usage: bool,
    pub all: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(u8),
}

impl Reply {
    /// The most output that one reply is given.
    pub const CHUNK: usize = MAX_BYTES / 4;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the message is larger than {} KiB; pass long values in a file", .0 >> 10)]
    TooLarge(usize),
    #[error("the message is from another version of Pinfold; use the `pinfold` first on PATH")]
    Version,
    #[error("the message is malformed")]
    Malformed,
    #[error("the channel broke: {0}")]
    Io(#[from] io::Error),
}

/// Writes one frame: the version, the length in four bytes, and the value.
pub fn send(to: impl Write, value: &impl Serialize) -> Result<(), Error> {
    send_within(MAX_BYTES, to, value)
}

pub fn receive<T: DeserializeOwned>(from: impl Read) -> Result<T, Error> {
    receive_within(MAX_BYTES, from)
}

pub fn send_within(max: usize, mut to: impl Write, value: &impl Serialize) -> Result<(), Error> {
    let mut frame =
        postcard::to_extend(value, vec![VERSION, 0, 0, 0, 0]).map_err(|_| Error::Malformed)?;
    let length = frame.len() - 5;
    if length > max {
        return Err(Error::TooLarge(max));
    }
    frame[1..5].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(to.write_all(&frame)?)
}

pub fn receive_within<T: DeserializeOwned>(max: usize, mut from: impl Read) -> Result<T, Error> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [VERSION, length @ ..] = header else { return Err(Error::Version) };
    let length = u32::from_le_bytes(length) as usize;
    if length > max {
        return Err(Error::TooLarge(max));
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    match postcard::take_from_bytes(&body) {
        Ok((value, [])) => Ok(value),
        _ => Err(Error::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(random: &mut fastrand::Rng) -> (Message, Vec<u8>) {
        let mut word = || (0..random.usize(..12)).map(|_| random.char(..)).collect::<String>();
        let task = Task {
            name: word(),
            inputs: vec![(word(), word())],
            arguments: vec![word().into(), vec![0xff, 0]],
        };
        let message = Message { call: Call::Run(task), json: random.bool() };
        let mut frame = Vec::new();
        send(&mut frame, &message).unwrap();
        (message, frame)
    }

    #[test]
    fn a_message_arrives_as_it_was_sent() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (message, frame) = framed(&mut random);
            assert_eq!(receive::<Message>(&frame[..]).unwrap(), message);
        }
    }

    #[test]
    fn a_damaged_message_is_refused_or_stays_on_the_agent_lane() {
        let mut random = fastrand::Rng::with_seed(2);
        let frames: Vec<_> = (0..100).map(|_| framed(&mut random).1).collect();
        crate::fuzz::bytes(&frames, 20_000, |frame| {
            let received = receive::<Message>(frame);
            if let Ok(Message { call: Call::Run(task), .. }) = received {
                assert!(matches!(task.ask(), Ask::Task(_, Request { lane: Lane::Agent, .. })));
                return true;
            }
            received.is_ok()
        });
    }

    #[test]
    fn a_large_message_is_refused_before_it_is_read() {
        let header = [VERSION, 0xff, 0xff, 0xff, 0xff];
        assert!(matches!(receive::<Message>(&header[..]), Err(Error::TooLarge(_))));
        assert!(matches!(send(Vec::new(), &vec![0u8; MAX_BYTES]), Err(Error::TooLarge(_))));
    }
}
