//! One ssh process of the launcher: its cues, its events and its last words.
//! Dropping it ends the process on both sides.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::remote::{Cue, Event};
use crate::channel;

/// Room for the longest cue, so that writing to a stuck ssh never has to wait.
const PIPE_SIZE: i32 = 1 << 20;

/// What the launcher waits for, with the seat of the host that it is about.
pub enum News {
    Event(usize, Event),
    Stderr(usize, String),
    /// One of its two output streams has ended.
    Closed(usize),
    Interrupted,
}

pub struct Session {
    child: Child,
    stdin: Option<ChildStdin>,
    /// What the host calls itself, once plait has started there.
    pub host_name: Option<String>,
    pub stderr: Vec<String>,
    pub failure: Option<String>,
    pub open_streams: u8,
    pub last_heard: Instant,
}

impl Session {
    pub fn start(mut command: Command, seat: usize, news: &Sender<News>) -> Result<Self> {
        // In a group of its own, so that Ctrl-C reaches only the launcher, which ends all in order.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let program = command.get_program().display().to_string();
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        forward(child.stdout.take(), seat, news.clone(), move |line| {
            // Whatever else the shell's start-up files print is passed over.
            serde_json::from_str(&line)
                .ok()
                .map(|event| News::Event(seat, event))
        });
        forward(child.stderr.take(), seat, news.clone(), move |line| {
            (!line.is_empty()).then_some(News::Stderr(seat, line))
        });
        let stdin = child.stdin.take();
        if let Some(stdin) = &stdin {
            let _ = fcntl(stdin, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE));
            fcntl(stdin, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self {
            child,
            stdin,
            host_name: None,
            stderr: Vec::new(),
            failure: None,
            open_streams: 2,
            last_heard: Instant::now(),
        })
    }

    /// A host that cannot be written to is noticed by its silence.
    pub fn cue(&mut self, cue: &Cue) {
        if let Some(stdin) = &mut self.stdin {
            let _ = channel::write_line(stdin, cue);
        }
    }

    /// Tells the remote process to exit.
    pub fn hang_up(&mut self) {
        self.stdin = None;
    }

    pub fn has_ended(&self) -> bool {
        self.open_streams == 0
    }

    /// Its own account of a failure, or else what ssh said.
    pub fn last_words(&self) -> Option<String> {
        let recent = &self.stderr[self.stderr.len().saturating_sub(5)..];
        self.failure
            .clone()
            .or((!recent.is_empty()).then(|| recent.join("; ")))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The group includes a ProxyCommand. The child is not yet reaped, so its id is still its own.
        let _ = killpg(
            Pid::from_raw(self.child.id().cast_signed()),
            Signal::SIGKILL,
        );
        let _ = self.child.wait();
    }
}

fn forward(
    stream: Option<impl Read + Send + 'static>,
    seat: usize,
    news: Sender<News>,
    convert: impl Fn(String) -> Option<News> + Send + 'static,
) {
    thread::spawn(move || {
        let lines = stream
            .into_iter()
            .flat_map(|stream| BufReader::new(stream).split(b'\n'));
        let lines = lines.map_while(Result::ok);
        for line in lines.map(|line| String::from_utf8_lossy(&line).trim().to_owned()) {
            let _ = convert(line).map(|item| news.send(item));
        }
        let _ = news.send(News::Closed(seat));
    });
}
