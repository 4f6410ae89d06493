//! Puts an eager message together from its segments: in the buffer of its receive as soon as one
//! fits, and until then in a copy. The message becomes unexpected only when it is whole.

use super::Engine;
use crate::completion::Violation;
use crate::connection::{Assembly, Room};
use crate::device::store;
use crate::ids::PeerId;
use crate::io::Io;
use crate::limits::{HEADER_COST, MAX_SEGMENTED};
use crate::matching::Message;
use crate::wire::frame::Frame;

impl Engine {
    pub(super) fn on_segment(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        frame: Frame,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let Some(slot) = self.connections[peer].assembly() else {
            return Ok(());
        };
        if let Frame::FirstSegment { envelope, len } = frame {
            if slot.is_some() || len > MAX_SEGMENTED as u64 {
                return Err("a segment that begins no message");
            }
            let message = Message {
                peer,
                envelope,
                len: len as usize,
                rts: None,
            };
            *slot = Some(Assembly {
                message,
                arrived: 0,
                room: Room::Kept(Vec::new()),
            });
        }
        let open = slot.as_mut();
        let open = open.filter(|open| bytes.len() <= open.message.len - open.arrived);
        let open = open.ok_or("a segment of no message")?;
        if let Room::Kept(kept) = &mut open.room
            && let Some(to) =
                (self.matcher).take_posted(&open.message, &mut self.shared.completions)
        {
            let mut completion = to.completion(&open.message);
            completion.note_store(store(io, &to.buffer, kept));
            self.shared.pool.give(std::mem::take(kept));
            open.room = Room::Posted(to.buffer, completion);
        }
        match &mut open.room {
            Room::Posted(buffer, completion) => {
                let left = buffer.len().saturating_sub(open.arrived);
                let rest = buffer.slice(open.arrived, left).unwrap_or_default();
                completion.note_store(store(io, &rest, bytes));
            }
            Room::Kept(kept) => {
                if kept.capacity() == 0 {
                    *kept = self.shared.pool.take(open.message.len);
                }
                kept.extend_from_slice(bytes);
            }
        }
        open.arrived += bytes.len();
        match slot.take_if(|open| open.arrived == open.message.len) {
            Some(whole) => self.deliver_assembled(io, whole),
            None => self.connections[peer].await_segments(&mut self.shared),
        }
        Ok(())
    }

    fn deliver_assembled(&mut self, io: &mut impl Io, Assembly { message, room, .. }: Assembly) {
        match room {
            Room::Posted(_, completion) => {
                let (connection, mut env) = self.enter(io, message.peer);
                connection.consume(HEADER_COST + message.len as u64, env.shared);
                env.shared.stats.receives += 1;
                env.complete(completion);
            }
            Room::Kept(bytes) => self.matcher.hold_copy(&message, bytes),
        }
    }
}
