//! A process that an agent has started: the socket that is its stdin, and what it prints.
//! No call waits for it without limit, since a process that is stuck in a driver never dies.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde::Serialize;

use super::protocol::{Ending, Event};
use super::secrets::Secrets;
use crate::channel;

const TIME_TO_EXIT: Duration = Duration::from_secs(10);
/// The pipe may stay open for ever, in a process that the child has started.
const TIME_TO_READ: Duration = Duration::from_secs(1);
/// The bytes of output that are kept from its start, and as many from its end.
const KEPT: usize = 16 << 10;

pub struct Child {
    process: process::Child,
    socket: UnixStream,
    output: Arc<Mutex<Transcript>>,
    reader: JoinHandle<()>,
}

impl Child {
    /// `hear` gets each event, and then `None`.
    pub fn start(
        mut command: Command,
        hear: impl Fn(Option<Event>) + Send + 'static,
    ) -> Result<Self> {
        let (socket, stdin) = UnixStream::pair()?;
        let (printed, stdout) = io::pipe()?;
        let events = BufReader::new(socket.try_clone()?).lines();
        command.stdin(OwnedFd::from(stdin));
        command.stderr(stdout.try_clone()?).stdout(stdout);
        let program = command.get_program().display().to_string();
        let process = command
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        thread::spawn(move || {
            let secrets = Secrets::from_environment();
            for event in events.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                hear(Some(match event {
                    Event::Failed(why) => Event::Failed(secrets.hide(&why)),
                    event => event,
                }));
            }
            hear(None);
        });
        let output = Arc::<Mutex<Transcript>>::default();
        let transcript = output.clone();
        Ok(Self {
            process,
            socket,
            output,
            reader: thread::spawn(move || transcribe(printed, &transcript)),
        })
    }

    /// A child that cannot be written to is noticed by its end.
    pub fn tell(&self, message: &impl Serialize) {
        let _ = channel::write_line(&mut &self.socket, message);
    }

    pub fn kill(mut self) -> Ending {
        let _ = self.process.kill();
        self.reap()
    }

    pub fn reap(mut self) -> Ending {
        let status = wait_for(TIME_TO_EXIT, || self.process.try_wait().ok()?);
        wait_for(TIME_TO_READ, || self.reader.is_finished().then_some(()));
        Ending {
            mishap: status.map_or(Some("the process does not end".into()), mishap),
            output: self.output.lock().expect("no panic").text(),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}

fn wait_for<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let value = attempt();
        if value.is_some() || Instant::now() > deadline {
            return value;
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn mishap(status: ExitStatus) -> Option<String> {
    let Some(number) = status.signal() else {
        let code = status.code().filter(|&code| code != 0)?;
        return Some(format!("the process exited with status {code}"));
    };
    let name = Signal::try_from(number).map_or(format!("signal {number}"), |it| it.to_string());
    Some(format!("the process was killed by {name}"))
}

fn transcribe(printed: PipeReader, transcript: &Mutex<Transcript>) {
    let (mut printed, secrets) = (BufReader::new(printed), Secrets::from_environment());
    let mut line = Vec::new();
    while let Ok(1..) = (&mut printed)
        .take(KEPT as u64)
        .read_until(b'\n', &mut line)
    {
        let text = secrets.hide(String::from_utf8_lossy(&line).trim_end());
        // Escape sequences would act on the terminal of whoever reads the report.
        let text = text.replace(char::is_control, " ");
        transcript.lock().expect("no panic").push(text + "\n");
        line.clear();
    }
}

/// The first and the last lines of an output of any length.
#[derive(Default)]
struct Transcript {
    start: String,
    left_out: usize,
    end: VecDeque<String>,
    end_bytes: usize,
}

impl Transcript {
    fn push(&mut self, line: String) {
        if self.start.len() < KEPT {
            return self.start.push_str(&line);
        }
        while self.end_bytes + line.len() > KEPT
            && let Some(oldest) = self.end.pop_front()
        {
            self.end_bytes -= oldest.len();
            self.left_out += 1;
        }
        self.end_bytes += line.len();
        self.end.push_back(line);
    }

    fn text(&self) -> String {
        let mut text = self.start.clone();
        if self.left_out > 0 {
            text += &format!("[{} lines left out]\n", self.left_out);
        }
        text.extend(self.end.iter().map(String::as_str));
        text
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn ending_of(script: &str) -> Ending {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let (hang_up, hung_up) = mpsc::channel();
        let child = Child::start(command, move |_| hang_up.send(()).unwrap()).unwrap();
        hung_up.recv().unwrap();
        child.reap()
    }

    #[test]
    fn a_flood_of_output_keeps_its_first_and_last_words() {
        let Ending { mishap, output } = ending_of("seq 100000; printf 'last\\033' >&2; exit 3");
        assert_eq!(mishap.unwrap(), "the process exited with status 3");
        assert!(output.starts_with("1\n2\n") && output.ends_with("\n100000\nlast \n"));
        assert!(output.contains(" lines left out]\n") && output.len() < 3 * KEPT);
    }
}
