//! The application's memory, as handles. The engine cuts them up; only its I/O follows them.

pub const MAX_EXTENTS: usize = 4;
/// Marks an address as one in device memory. No address of a process has this bit.
pub const ON_DEVICE: u64 = 1 << 63;

/// Contiguous bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub address: u64,
    pub len: usize,
}

impl Extent {
    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        self.address & ON_DEVICE != 0
    }

    /// Takes up to `len` bytes off the front.
    pub fn take(&mut self, len: usize) -> Self {
        let front = Self {
            address: self.address,
            len: len.min(self.len),
        };
        self.address = self.address.wrapping_add(front.len as u64);
        self.len -= front.len;
        front
    }
}

/// A few extents that count as one run of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    extents: [Extent; MAX_EXTENTS],
    len: usize,
    count: usize,
}

impl Buffer {
    pub const EMPTY: Self = Self {
        extents: [Extent { address: 0, len: 0 }; MAX_EXTENTS],
        len: 0,
        count: 0,
    };

    #[inline]
    pub fn single(address: u64, len: usize) -> Self {
        let mut buffer = Self {
            len,
            count: 1,
            ..Self::default()
        };
        buffer.extents[0] = Extent { address, len };
        buffer
    }

    /// `None` when there are too many extents, or their lengths overflow.
    pub fn gather(extents: impl IntoIterator<Item = Extent>) -> Option<Self> {
        let mut buffer = Self::default();
        for extent in extents {
            *buffer.extents.get_mut(buffer.count)? = extent;
            buffer.len = buffer.len.checked_add(extent.len)?;
            buffer.count += 1;
        }
        Some(buffer)
    }

    #[inline]
    pub fn extents(&self) -> &[Extent] {
        &self.extents[..self.count]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether any of its extents is.
    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        let any = self.extents.iter().fold(0, |any, it| any | it.address);
        any & ON_DEVICE != 0
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.extents[0].address
    }

    /// `None` when the range reaches outside the buffer.
    pub fn slice(&self, mut offset: usize, mut len: usize) -> Option<Self> {
        if offset.checked_add(len)? > self.len {
            return None;
        }
        if self.count == 1 {
            return Some(Self::single(
                self.address().wrapping_add(offset as u64),
                len,
            ));
        }
        let parts = self.extents().iter().copied().map(|mut extent| {
            offset -= extent.take(offset).len;
            let part = extent.take(len);
            len -= part.len;
            part
        });
        Self::gather(parts.filter(|part| part.len > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_follows_the_extents_and_stays_inside() {
        let extent = |address, len| Extent { address, len };
        let buffer = Buffer::gather([extent(100, 10), extent(0, 0), extent(200, 10)]).unwrap();
        assert_eq!(
            buffer.slice(8, 5).unwrap().extents(),
            [extent(108, 2), extent(200, 3)]
        );
        assert_eq!(buffer.slice(12, 8).unwrap().extents(), [extent(202, 8)]);
        assert_eq!(buffer.slice(12, 9), None);
        assert_eq!(buffer.slice(usize::MAX, 2), None);
    }
}
