//! The control connection between `plait` processes: one JSON value a line, over TCP.
//! Every read and write has a time limit, and a line has a length limit.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::libc::{MSG_DONTWAIT, MSG_PEEK, SOMAXCONN};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

const LONGEST_LINE: u64 = 1 << 20;
const ONE_ATTEMPT: Duration = Duration::from_secs(2);
const WRITE_LIMIT: Duration = Duration::from_secs(10);
const ACCEPT_POLL: Duration = Duration::from_millis(10);
/// The quiet before the kernel asks whether the other host is still there.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);

pub struct Channel {
    reader: BufReader<TcpStream>,
}

impl Channel {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(WRITE_LIMIT))?;
        let keepalive = TcpKeepalive::new()
            .with_time(KEEPALIVE_IDLE)
            .with_interval(KEEPALIVE_IDLE);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        Ok(Self {
            reader: BufReader::new(stream),
        })
    }

    /// Tries each address of each host in turn, again and again, until `greet` accepts one
    /// or `patience` runs out. The listener may start later than its caller.
    pub fn dial(
        hosts: &[String],
        port: u16,
        patience: Duration,
        mut greet: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let deadline = Instant::now() + patience;
        // Short attempts at first, so that a dead address leaves time for the next.
        let attempt = ONE_ATTEMPT.min(patience / hosts.len().max(1) as u32);
        loop {
            let mut failures = Vec::new();
            for host in hosts {
                match Self::dial_once(host, port, attempt, &mut greet) {
                    Ok(channel) => return Ok(channel),
                    Err(error) => failures.push(format!("{host} port {port}: {error:#}")),
                }
            }
            if Instant::now() >= deadline {
                bail!("cannot connect to {}", failures.join("; "));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn dial_once(
        host: &str,
        port: u16,
        limit: Duration,
        greet: &mut impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut outcome = Err(anyhow!("the name has no address"));
        for address in (host, port).to_socket_addrs()? {
            outcome = TcpStream::connect_timeout(&address, limit)
                .map_err(Into::into)
                .and_then(Self::new)
                .and_then(|mut channel| greet(&mut channel).map(|()| channel));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        write_line(self.reader.get_mut(), message).context("the connection was lost")
    }

    /// The next message; without a limit, waits for as long as the other host is up.
    pub fn receive<T: DeserializeOwned>(&mut self, limit: Option<Duration>) -> Result<T> {
        self.reader.get_ref().set_read_timeout(limit)?;
        let mut line = Vec::new();
        match (&mut self.reader)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)
        {
            Ok(0) => bail!("the connection was closed"),
            Ok(_) => serde_json::from_slice(&line)
                .map_err(|_| anyhow!("the other side is not this version of plait")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!(
                    "no answer in {:.1} s",
                    limit.unwrap_or_default().as_secs_f64()
                )
            }
            Err(error) => Err(error).context("the connection was lost"),
        }
    }

    /// Hands each message to `take`, until that returns false or has been given an error.
    pub fn forward<T: DeserializeOwned>(&mut self, take: impl Fn(Result<T>) -> bool) {
        loop {
            let message = self.receive(None);
            let is_last = message.is_err();
            if !take(message) || is_last {
                return;
            }
        }
    }

    /// A second handle, for a thread that only sends while another receives.
    pub fn try_clone(&self) -> Result<Self> {
        Self::new(self.reader.get_ref().try_clone()?)
    }

    /// The address of this end.
    pub fn local_address(&self) -> Result<IpAddr> {
        Ok(self.reader.get_ref().local_addr()?.ip().to_canonical())
    }

    /// A test that never blocks, of whether the other side has spoken or hung up.
    pub fn news_detector(&self) -> Result<impl Fn() -> bool + use<>> {
        let stream = self.reader.get_ref().try_clone()?;
        let is_quiet = move || {
            let (room, flags) = (&mut [MaybeUninit::uninit()], MSG_PEEK | MSG_DONTWAIT);
            let peeked = SockRef::from(&stream).recv_with_flags(room, flags);
            peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        Ok(move || !is_quiet())
    }
}

pub fn write_line(writer: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    writer.write_all(&line)?;
    writer.flush()
}

/// Listens on every address of this host: the one that others dial may not be its own (NAT).
pub fn listen(port: u16) -> Result<TcpListener> {
    listen_on_both_families(port)
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
        .with_context(|| format!("cannot listen on port {port}"))
}

fn listen_on_both_families(port: u16) -> io::Result<TcpListener> {
    let listener = Socket::new(Domain::IPV6, Type::STREAM, None)?;
    listener.set_only_v6(false)?;
    listener.set_reuse_address(true)?;
    listener.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    listener.listen(SOMAXCONN)?;
    Ok(listener.into())
}

/// The next caller, or `None` once the deadline has passed.
pub fn accept(listener: &TcpListener, deadline: Option<Instant>) -> Result<Option<Channel>> {
    listener.set_nonblocking(deadline.is_some())?;
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        match listener.accept() {
            Ok((stream, _)) => return Channel::new(stream).map(Some),
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(ACCEPT_POLL),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error).context("cannot accept a connection"),
        }
    }
    Ok(None)
}
