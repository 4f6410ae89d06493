//! Carries out the frames that are no messages: those of transfers, and those of the link itself.

use super::fetch;
use super::lane::Lane;
use super::link::Link;
use super::one_sided::Request;
use crate::completion::{Fault, Violation};
use crate::device::store;
use crate::ids::RailId;
use crate::io::Io;
use crate::limits::MAX_CONTROL_BACKLOG;
use crate::matching::Message;
use crate::shared::Env;
use crate::timer::EndpointTimer;
use crate::tuning::SEND_COMPLETION_GRACE;
use crate::wire::frame::{Frame, decode_extents, decode_grant};
use crate::wire::hello::RailEntry;

/// An RTS is handed up, as the message that it announces.
pub fn carry_out(
    link: &mut Link,
    frame: Frame,
    payload: &[u8],
    env: &mut Env<impl Io>,
) -> Result<Option<Message>, Violation> {
    if link.session().outbox(Lane::Control).unacked() > MAX_CONTROL_BACKLOG {
        return Err("requests whose replies it does not take");
    }
    let extents = || decode_extents(payload).map_err(|_| "a bad list of extents");
    match (frame, link) {
        (Frame::Rts { envelope, op }, link) => {
            return Ok(Some(Message {
                peer: link.session().id.peer,
                envelope,
                len: extents()?.len(),
                rts: Some(op),
            }));
        }
        (Frame::Write { op, target, data }, link) => {
            Request { op, target, data }.write(link, payload, env)
        }
        (Frame::WriteRts { op, target, data }, link) => {
            Request { op, target, data }.pull_write(link, payload, extents()?.len(), env)?
        }
        (Frame::Read { op, target, len }, link) => Request {
            op,
            target,
            data: None,
        }
        .read(link, len as usize, env)?,
        (
            Frame::Atomic {
                op,
                target,
                data,
                atomic,
            },
            link,
        ) => Request { op, target, data }.apply(link, atomic, payload, env)?,
        (Frame::Fin { op, denied }, link) => {
            on_fin(link, op, denied.then_some(Fault::Denied), payload, env)?
        }
        (Frame::Spoiled { op }, link) => on_fin(link, op, Some(Fault::CopyFailed), &[], env)?,
        (Frame::ReadRts { op, source }, link) => {
            let op = env.transfers.find_tx(link.session().id.peer, op)?;
            let read = env.transfers.take_read(op, extents()?.len());
            let (into, completion) = read.ok_or("an answer that fits no read")?;
            link.begin_rx(source, payload, &into, completion, env);
        }
        (Frame::Fetch { op, offset, len }, link) => {
            fetch::on_fetch(link, op, offset as usize, len as usize, env)?
        }
        (Frame::Piece, link) => fetch::on_piece(link, payload, env)?,
        (Frame::Unreadable, link) => fetch::on_unreadable(link, env)?,
        // Were it to count as traffic, the two ends would ask and decline without ever slowing down.
        (Frame::Stay, link) => link
            .session_mut()
            .idleness
            .disregard(Frame::Stay.encode(0).len()),
        (Frame::Unregistered { tag }, Link::Net(link)) => link.on_unregistered(tag, env),
        (Frame::Cts(cts), Link::Net(link)) => {
            link.on_cts(cts, decode_grant(payload).map_err(|_| "a bad grant")?, env)?
        }
        (Frame::GrantDeclined { tag }, Link::Net(link)) => link.on_grant_declined(tag, env),
        (Frame::Expose { target, rail }, Link::Net(link)) => {
            link.on_expose(target, RailId(rail), env)
        }
        (Frame::Exposed(exposure), Link::Net(link)) => link.on_exposed(exposure, env.shared),
        (Frame::Conceal { key }, Link::Net(link)) => link.on_conceal(key, env),
        // The engine puts these together, since the first must be matched.
        (Frame::FirstSegment { .. } | Frame::Segment { .. }, _) => {}
        (Frame::HeldUp, Link::Net(link)) => link.on_held_up(),
        (Frame::Lost { tag }, Link::Net(link)) => link.on_lost(tag, env),
        (Frame::Moved { rail }, Link::Net(link)) => link.learn_rail(
            RailId(rail),
            RailEntry::decode(payload).map_err(|_| "a bad rail")?,
            env,
        ),
        _ => return Err("a frame that its link does not carry"),
    }
    Ok(None)
}

fn on_fin(
    link: &Link,
    name: u64,
    mut fault: Option<Fault>,
    result: &[u8],
    env: &mut Env<impl Io>,
) -> Result<(), Violation> {
    let op = env.transfers.find_tx(link.session().id.peer, name)?;
    if let Some(buffer) = env.transfers.result_buffer(op).filter(|_| fault.is_none()) {
        if result.len() != buffer.len() {
            return Err("a result of the wrong length");
        }
        fault = store(env.io, buffer, result)
            .err()
            .map(|_| Fault::CopyFailed);
    }
    let due = env.shared.now + SEND_COMPLETION_GRACE;
    if !env
        .transfers
        .end_tx(op, fault, due, &mut env.shared.completions)
    {
        env.shared.timers.set_endpoint(EndpointTimer::Recall, due);
    }
    Ok(())
}
