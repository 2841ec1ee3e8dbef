//! The Python child and the socket to it. `python/cil_rl/host/channel.py` is the other end.
//!
//! The child sends a byte when it has done what was asked, another while it is making progress, and JSON lines. Any
//! other text is the stack that Python writes as it dies.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, IoSlice, PipeWriter, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{self, ExitStatus},
    time::Duration,
};

use cil_core::{ActionSpace, FrameShape, config::EnvConfig};
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{Pid, Signal, kill_process, kill_process_group},
};
use serde::Deserialize;

use super::request;
use crate::{EnvError, python};

const DONE: u8 = b'.';
const BEAT: u8 = b'+';
/// A busy child reports progress after this share of the timeout, so a call that keeps the limit is never cut short.
pub const BEAT_SHARE: f64 = 0.1;
/// Imports and the first reset get this much more time than a step.
const STARTUP_ALLOWANCE: Duration = Duration::from_secs(90);
/// Longer than the time that the guardian gives the environments to close.
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const THREAD_COUNTS: [&str; 6] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
];

#[derive(Deserialize)]
#[serde(remote = "ActionSpace", rename_all = "lowercase")]
enum SentActions {
    Discrete(usize),
    Box(Vec<[f64; 2]>),
}

#[derive(Deserialize)]
pub struct Description {
    /// The size of the environment's own image.
    pub image: FrameShape,
    /// Where the image comes from and how it is read, in words.
    pub source: String,
    #[serde(with = "SentActions")]
    pub actions: ActionSpace,
    pub first_action: i64,
    pub integer_actions: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Done,
    Ready(Description),
    Failed { message: String, mistake: bool },
}

/// The byte that tells the child what to do with the shared memory.
#[repr(u8)]
pub enum Request {
    Step = b's',
    Reseed = b'r',
}

/// Dropping it ends the child and all that the child has started.
pub struct Child {
    /// The guardian, which leads the process group. `None` once it has been reaped.
    process: Option<process::Child>,
    socket: BufReader<UnixStream>,
    /// A byte asks for a step. On the socket, each side would also be woken whenever the other reads.
    requests: Option<PipeWriter>,
    env: String,
    timeout: Duration,
}

impl Child {
    /// Has the child find the environment without making one.
    pub fn check(config: &EnvConfig) -> Result<(), EnvError> {
        Self::spawn(config, 0, &[])?.await_startup().map(drop)
    }

    /// Makes one environment for each seed.
    pub fn start(config: &EnvConfig, first_index: usize, seeds: &[u32]) -> Result<(Self, Description), EnvError> {
        let mut child = Self::spawn(config, first_index, seeds)?;
        match child.await_startup()? {
            Reply::Ready(description) => Ok((child, description)),
            _ => Err(child.failure("it was not asked for any environment".into())),
        }
    }

    fn spawn(config: &EnvConfig, first_index: usize, seeds: &[u32]) -> Result<Self, EnvError> {
        let request = request::line(config, first_index, seeds)?;
        let python = python::interpreter();
        let (ours, theirs) = UnixStream::pair().map_err(python::cannot_run(&python))?;
        ours.set_write_timeout(Some(STARTUP_ALLOWANCE)).map_err(python::cannot_run(&python))?;
        let process = python::command(&python)
            .args(["-u", "-c", request::BOOTSTRAP])
            .envs(THREAD_COUNTS.map(|name| (name, "1")))
            // The order of a set of strings would differ from run to run.
            .env("PYTHONHASHSEED", "0")
            // pygame would look for a display and a sound card, and complain.
            .envs([("SDL_VIDEODRIVER", "dummy"), ("SDL_AUDIODRIVER", "dummy"), ("PYGAME_HIDE_SUPPORT_PROMPT", "1")])
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            // Out of the reach of a terminal's Ctrl-C.
            .process_group(0)
            .spawn()
            .map_err(python::cannot_run(&python))?;
        let (env, timeout) = (config.name.to_string(), Duration::from_secs_f64(config.timeout_seconds));
        let mut child = Self { process: Some(process), socket: BufReader::new(ours), requests: None, env, timeout };
        child.socket.get_mut().write_all(request.as_bytes()).map_err(|_| child.death())?;
        Ok(child)
    }

    fn await_startup(&mut self) -> Result<Reply, EnvError> {
        self.allow(self.timeout + STARTUP_ALLOWANCE)?;
        self.receive(self.timeout + STARTUP_ALLOWANCE)
    }

    fn allow(&mut self, limit: Duration) -> Result<(), EnvError> {
        let set = self.socket.get_ref().set_read_timeout(Some(limit.mul_f64(1.0 + BEAT_SHARE)));
        set.map_err(|error| self.failure(format!("cannot set its timeout: {error}")))
    }

    /// Hands over the shared memory and the frame library, and waits for the first frames.
    pub fn share(&mut self, memory: BorrowedFd<'_>, library: BorrowedFd<'_>) -> Result<(), EnvError> {
        let (reader, writer) = io::pipe().map_err(|error| self.failure(format!("cannot make a pipe: {error}")))?;
        self.requests = Some(writer);
        let descriptors = [memory, library, reader.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let sent = sendmsg(self.socket.get_ref(), &[IoSlice::new(b"m")], &mut control, SendFlags::NOSIGNAL);
        sent.map_err(|_| self.death())?;
        self.await_startup()?;
        self.allow(self.timeout)
    }

    /// Sends `request`, and waits until the child has written its results to the shared memory.
    pub fn request(&mut self, request: Request) -> Result<(), EnvError> {
        let Some(requests) = &mut self.requests else { return Err(self.failure("it has failed before".into())) };
        requests.write_all(&[request as u8]).map_err(|_| self.death())?;
        self.receive(self.timeout).map(drop)
    }

    /// `limit` is what has been allowed.
    fn receive(&mut self, limit: Duration) -> Result<Reply, EnvError> {
        loop {
            match self.socket.fill_buf().map(|bytes| bytes.first().copied()) {
                Ok(Some(BEAT)) => self.socket.consume(1),
                Ok(Some(DONE)) => {
                    self.socket.consume(1);
                    return Ok(Reply::Done);
                }
                Ok(Some(b'{')) => return self.read_message(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(self.hang(limit)),
                _ => return Err(self.death()),
            }
        }
    }

    fn read_message(&mut self) -> Result<Reply, EnvError> {
        let mut line = String::new();
        self.socket.read_line(&mut line).map_err(|_| self.death())?;
        let error = match serde_json::from_str(&line) {
            Ok(Reply::Failed { message, mistake: true }) => self.mistake(message),
            Ok(Reply::Failed { message, .. }) => self.failure(message),
            Ok(reply) => return Ok(reply),
            Err(error) => self.failure(format!("cannot understand its answer: {error}")),
        };
        self.stop();
        Err(error)
    }

    pub fn failure(&self, cause: String) -> EnvError {
        EnvError::Failed { env: self.env.clone(), cause }
    }

    pub fn mistake(&self, cause: String) -> EnvError {
        EnvError::Unsuitable { env: self.env.clone(), cause }
    }

    fn hang(&mut self, limit: Duration) -> EnvError {
        if let Some(process) = &self.process {
            // The guardian passes this on, and Python answers with its stack.
            let _ = kill_process(Pid::from_child(process), Signal::USR2);
        }
        let (_, stack) = self.stop();
        let seconds = limit.as_secs_f64();
        let cause =
            format!("it hangs: no answer for {seconds} s (if it is only slow, raise env.timeout_seconds){stack}");
        EnvError::TimedOut { env: self.env.clone(), cause }
    }

    fn death(&mut self) -> EnvError {
        let (status, stack) = self.stop();
        let status = status.map_or("status unknown".into(), |status| match status.code() {
            // The guardian reports the worker's signal as a shell would.
            Some(code @ 129..=192) => ExitStatus::from_raw(code - 128).to_string(),
            _ => status.to_string(),
        });
        self.failure(format!("its Python, {}, has died ({status}){stack}", python::interpreter().display()))
    }

    /// Hangs up, which the guardian takes as the order to end everything. Returns how it ended and its last words.
    fn stop(&mut self) -> (Option<ExitStatus>, String) {
        let Some(mut process) = self.process.take() else { return Default::default() };
        self.requests = None;
        let mut last_words = Vec::new();
        // These fail when the child has gone or is stuck, and the kill covers both.
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        let _ = self.socket.get_ref().set_read_timeout(Some(EXIT_LIMIT));
        let _ = self.socket.read_to_end(&mut last_words);
        let _ = kill_process_group(Pid::from_child(&process), Signal::KILL);
        (process.wait().ok(), readable_stack(&String::from_utf8_lossy(&last_words)))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Python's dump without the host's own frames and the list of loaded modules. Each line follows a line break.
fn readable_stack(dump: &str) -> String {
    let is_noise = |line: &str| {
        line.is_empty() || ["\"cil_host/", "\"<string>\"", "Extension modules:"].iter().any(|mark| line.contains(mark))
    };
    let lines = dump.trim_start_matches([char::from(BEAT), char::from(DONE)]).lines();
    lines.filter(|line| !is_noise(line)).flat_map(|line| ["\n", line]).collect()
}
