//! Just enough of the PMI-1 wire protocol to pass one word from rank 0 to the others
//! under MPICH's mpiexec, which hands each rank a socket in `PMI_FD`.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};

const KEY: &str = "plait-check";

/// Rank 0 passes `Some(word)`, which holds no space or `=`; the others `None`. All get the word.
pub fn broadcast(descriptor: RawFd, word: Option<&str>) -> Result<String> {
    ensure!(descriptor >= 0, "PMI_FD is negative");
    // SAFETY: the launcher opened this descriptor for the process's life, and it is only copied.
    let socket =
        UnixStream::from(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?);
    let mut reader = BufReader::new(&socket);
    let mut ask = |command: &str| -> Result<String> {
        (&socket).write_all(format!("cmd={command}\n").as_bytes())?;
        let mut reply = String::new();
        reader
            .read_line(&mut reply)
            .with_context(|| format!("PMI did not answer '{command}'"))?;
        let succeeded = !reply.is_empty() && field(&reply, "rc").is_none_or(|code| code == "0");
        ensure!(succeeded, "PMI refused '{command}': {}", reply.trim());
        Ok(reply)
    };
    ask("init pmi_version=1 pmi_subversion=1")?;
    let space = field(&ask("get_my_kvsname")?, "kvsname").context("PMI gave no kvsname")?;
    if let Some(word) = word {
        ask(&format!("put kvsname={space} key={KEY} value={word}"))?;
    }
    ask("barrier_in")?;
    let value = field(&ask(&format!("get kvsname={space} key={KEY}"))?, "value");
    ask("finalize")?;
    value.context("PMI gave no value")
}

fn field(reply: &str, name: &str) -> Option<String> {
    let mut fields = reply
        .split_whitespace()
        .filter_map(|field| field.split_once('='));
    fields
        .find(|&(key, _)| key == name)
        .map(|(_, value)| value.to_owned())
}
