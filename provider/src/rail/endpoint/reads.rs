//! Reads by the NIC: those that this end makes, and the memory that it exposes to its peers'.

use std::rc::Rc;

use plait_engine::{ChunkMemory, Extent, PathToken, Target};
use plait_ffi::{Error, Local, Mr, sys};

use super::{Purpose, RailEndpoint};

/// Each pins its memory.
const MOST_EXPOSED: usize = 256;

/// A span of the application's region of that key.
pub(super) struct Exposed {
    key: u64,
    span: Extent,
    region: Rc<Mr>,
}

impl RailEndpoint {
    /// # Safety
    /// The span stays mapped until [`Self::conceal`] of its key, or until the endpoint has dropped.
    pub unsafe fn expose(&mut self, key: u64, span: Extent) -> Option<Target> {
        let known = (self.exposed.iter()).position(|it| (it.key, it.span) == (key, span));
        if known.is_none() {
            (self.exposed.len() < MOST_EXPOSED).then_some(())?;
            // SAFETY: the caller's promise.
            let region = unsafe {
                (self.registry).acquire(
                    &self.endpoint,
                    ChunkMemory {
                        extent: span,
                        whole: span,
                    },
                    None,
                    sys::FI_REMOTE_READ,
                )
            };
            let region = region.ok()?;
            self.exposed.push(Exposed { key, span, region });
        }
        let exposed = &self.exposed[known.unwrap_or(self.exposed.len() - 1)];
        Some(self.registry.place(&exposed.region, span, span.address))
    }

    pub fn conceal(&mut self, key: u64) {
        for exposed in self.exposed.extract_if(.., |exposed| exposed.key == key) {
            self.registry.revoke(&exposed.region);
        }
    }

    /// Reads into a send buffer, so that the application's is never lent.
    pub fn post_read(
        &mut self,
        route: usize,
        token: PathToken,
        from: Target,
        len: usize,
        op: u64,
    ) -> Result<(), Error> {
        assert!(len <= self.buffer_size, "the engine keeps reads short");
        let (buffer, peer) = (self.spare_buffer(route)?, self.routes.get(route).address);
        let (buf, desc) = self.buffer(buffer);
        let purpose = Purpose::Read {
            buffer,
            route,
            token,
            op,
            len,
        };
        // SAFETY: the buffer and the context are kept until the read completes or the endpoint drops.
        self.post(purpose, None, |endpoint, context| unsafe {
            let local = Local {
                buf,
                len,
                desc,
                context,
            };
            endpoint.read(local, peer, from.address, from.key)
        })?;
        self.lend_spare_buffer(route);
        Ok(())
    }

    /// Follows a read that was settled, once its bytes have been handed in.
    pub fn free_buffer(&mut self, buffer: usize) {
        self.free_buffers.push(buffer);
    }
}
