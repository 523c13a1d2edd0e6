// SPDX-License-Identifier: GPL-2.0

//! The adapter's access to host memory.
//!
//! This is DMA: it trusts the verbs contract that a posted buffer belongs to the adapter. Accesses
//! are volatile and no reference is ever formed, since a faulty client may use the memory too.

use super::bindings as c;
use core::ptr;
use kernel::page::PAGE_SIZE;

/// Longer than any buffer that IPoIB can use.
const MAX_BUFFER: usize = 1 << 20;
const WORD: usize = size_of::<u64>();
const FINGERPRINT_BYTES: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned(u64);

/// Copies by words, so that the cost in instructions does not depend on the CPU's features.
///
/// # Safety
///
/// `from` must be readable and `to` writable, for `len` bytes.
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let words = if cfg!(target_arch = "x86_64") {
        len / WORD
    } else {
        0
    };
    // SAFETY: The words are within `len`, and the kernel keeps the direction flag clear.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::asm!(
            "rep movsq",
            inout("rcx") words => _,
            inout("rsi") from => _,
            inout("rdi") to => _,
            options(nostack, preserves_flags),
        );
    }
    for i in words * WORD..len {
        // SAFETY: The byte is within `len`.
        unsafe { to.add(i).write_volatile(from.add(i).read_volatile()) };
    }
}

/// The memory that one scatter/gather entry names.
///
/// # Invariants
///
/// `len` is zero, or the range is in the kernel's linear map and a client has posted it, or it
/// is part of a packet that the adapter holds.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    start: *mut u8,
    len: usize,
}

// SAFETY: The linear map is the same for every thread.
unsafe impl Send for Buffer {}

impl Default for Buffer {
    fn default() -> Self {
        Self {
            start: ptr::null_mut(),
            len: 0,
        }
    }
}

impl Buffer {
    /// Follows a DMA address to memory, if there is any.
    ///
    /// # Safety
    ///
    /// `dma_device` must be null, for virtual DMA, or valid. `sge` must have been posted.
    pub(super) unsafe fn resolve(dma_device: *mut c::device, sge: &c::ib_sge) -> Option<Self> {
        let len = sge.length as usize;
        // mlx4 takes a length of zero for 2 GiB.
        if len == 0 {
            return None;
        }
        let locate = |address: u64| {
            if dma_device.is_null() {
                let pointer = ptr::with_exposed_provenance_mut::<u8>(address as usize);
                // SAFETY: `virt_addr_valid` accepts any value, and does not dereference it.
                unsafe { c::virt_addr_valid(pointer.cast()) }.then_some(pointer)
            } else {
                // SAFETY: The device is valid, and any address may be asked about.
                let pointer = unsafe { c::dma_to_virt(dma_device, address) };
                (!pointer.is_null()).then_some(pointer.cast())
            }
        };
        let last = sge.addr.checked_add(len as u64 - 1)?;
        if len > MAX_BUFFER {
            return None;
        }
        if last / PAGE_SIZE as u64 != sge.addr / PAGE_SIZE as u64 {
            locate(last)?;
        }
        // INVARIANT: Both ends are in the linear map, whose holes are larger than `MAX_BUFFER`.
        locate(sge.addr).map(|start| Self { start, len })
    }

    /// # Safety
    ///
    /// `start` must be null, or begin `len` bytes of a packet that the adapter holds.
    pub(super) unsafe fn of_packet(start: *mut u8, len: usize) -> Option<Self> {
        // INVARIANT: A packet's memory is in the linear map.
        (!start.is_null() && len <= MAX_BUFFER).then_some(Self { start, len })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// False if the first page has no reference, as when it is back in the page allocator.
    pub(crate) fn is_allocated(&self) -> bool {
        // SAFETY: A buffer that is not empty starts in the linear map.
        self.len == 0 || unsafe { c::page_in_use(self.start.cast()) }
    }

    /// A hash of the buffer's whole words, up to `FINGERPRINT_BYTES`, to detect a change.
    pub(crate) fn fingerprint(&self) -> u64 {
        let hash = |words: usize| {
            (0..words).fold(0u64, |hash, i| {
                // SAFETY: The word is within the buffer.
                let word = unsafe { self.start.cast::<Unaligned>().add(i).read_volatile() };
                hash.rotate_left(7).wrapping_add(word.0)
            })
        };
        // The usual case has a constant count, and so is unrolled.
        if self.len >= FINGERPRINT_BYTES {
            hash(FINGERPRINT_BYTES / WORD)
        } else {
            hash(self.len / WORD)
        }
    }

    /// Overwrites the first word, if there is one.
    pub(crate) fn stamp(&self, word: u64) {
        if self.len >= WORD {
            // SAFETY: The word is within the buffer.
            unsafe {
                self.start
                    .cast::<Unaligned>()
                    .write_volatile(Unaligned(word))
            };
        }
    }

    /// Copies as much as fits into `out`, and returns how much that was.
    pub(crate) fn read(&self, out: &mut [u8]) -> usize {
        let len = self.len.min(out.len());
        // SAFETY: Both hold at least `len` bytes.
        unsafe { copy(self.start, out.as_mut_ptr(), len) };
        len
    }
}

/// Fills a list of buffers in order. What does not fit is discarded.
#[derive(Clone)]
pub(crate) struct Scatter<'a> {
    current: Buffer,
    rest: core::slice::Iter<'a, Buffer>,
}

impl<'a> Scatter<'a> {
    pub(crate) fn new(buffers: &'a [Buffer]) -> Self {
        Self {
            current: Buffer::default(),
            rest: buffers.iter(),
        }
    }

    /// Passes the next `len` bytes to `fill`, as pieces with their offsets in those `len`.
    fn advance(&mut self, len: usize, mut fill: impl FnMut(usize, Buffer)) {
        let mut done = 0;
        while done < len {
            if self.current.len == 0 {
                let Some(next) = self.rest.next() else {
                    return;
                };
                self.current = *next;
            }
            let Buffer { start, len: room } = self.current;
            let step = room.min(len - done);
            // INVARIANT: The two parts divide a buffer.
            fill(done, Buffer { start, len: step });
            self.current = Buffer {
                start: start.wrapping_add(step),
                len: room - step,
            };
            done += step;
        }
    }

    pub(crate) fn skip(&mut self, len: usize) {
        self.advance(len, |_, _| ());
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        // SAFETY: `offset + to.len` is within `bytes`, and `to` is a buffer.
        self.advance(bytes.len(), |offset, to| unsafe {
            copy(bytes.as_ptr().add(offset), to.start, to.len)
        });
    }

    pub(crate) fn copy_from(&mut self, from: &Buffer) {
        // SAFETY: `offset + to.len` is within `from`, and both are buffers.
        self.advance(from.len, |offset, to| unsafe {
            copy(from.start.add(offset), to.start, to.len)
        });
    }
}

/// The ones' complement sum of the 16-bit words, in memory order and not yet folded.
pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    // SAFETY: No more than the slice is read.
    unsafe { c::csum_partial(bytes.as_ptr().cast(), bytes.len().min(MAX_BUFFER) as i32) }
}

/// A run of bytes within a list of buffers.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    position: Scatter<'a>,
    len: usize,
}

impl<'a> Reader<'a> {
    /// The first `len` bytes of the buffers.
    pub(crate) fn new(buffers: &'a [Buffer], len: usize) -> Self {
        Self {
            position: Scatter::new(buffers),
            len,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Passes over the first `len` bytes, or all if there are fewer.
    pub(crate) fn skip(&mut self, len: usize) {
        let len = len.min(self.len);
        self.position.skip(len);
        self.len -= len;
    }

    /// Moves as many bytes as fit into `out`, and returns them.
    pub(crate) fn read<'b>(&mut self, out: &'b mut [u8]) -> &'b mut [u8] {
        let out = out.split_at_mut(self.len.min(out.len())).0;
        self.len -= out.len();
        self.position.advance(out.len(), |offset, from| {
            from.read(out.get_mut(offset..).unwrap_or_default());
        });
        out
    }

    /// The ones' complement sum of the remaining bytes, in memory order and not yet folded.
    pub(crate) fn checksum(&self) -> u64 {
        let mut total = 0;
        self.position.clone().advance(self.len, |offset, piece| {
            // SAFETY: The piece is part of a buffer, and so no longer than `MAX_BUFFER`.
            let sum = unsafe { c::csum_partial(piece.start.cast(), piece.len as i32) };
            // At an odd offset, the bytes of each word have changed places.
            total += u64::from(sum.rotate_right(offset as u32 % 2 * 8));
        });
        total
    }
}
