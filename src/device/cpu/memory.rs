//! Host memory: the blocks behind matrices, and each thread's scratch space.

use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::device::{Allocation, OutOfMemory};
use crate::memory::{LARGE, Shortage, fallibly, give_up};

const CACHE_LINE: usize = 64;
/// The f32 elements in a cache line.
pub const LINE: usize = CACHE_LINE / size_of::<f32>();
const PAGE: usize = 4096;

pub struct Block {
    base: *mut u8,
    /// Of the allocation, which has room to align `address`.
    layout: Layout,
    address: usize,
}

impl Block {
    /// Large blocks come from the kernel already zeroed, so they cost nothing until they are written.
    pub fn zeroed(bytes: usize) -> Result<Self, OutOfMemory> {
        Self::from(alloc_zeroed, bytes)
    }

    pub fn unset(bytes: usize) -> Result<Self, OutOfMemory> {
        Self::from(alloc, bytes)
    }

    fn from(allocate: unsafe fn(Layout) -> *mut u8, bytes: usize) -> Result<Self, OutOfMemory> {
        let alignment = if bytes < 4 * CACHE_LINE { size_of::<f64>() } else { CACHE_LINE };
        let shortage = || OutOfMemory(Shortage(bytes).to_string());
        let layout = Layout::array::<u8>(bytes.saturating_add(alignment)).map_err(|_| shortage())?;
        // SAFETY: the size is not 0.
        let base = fallibly(|| unsafe { allocate(layout) });
        if base.is_null() {
            return Err(shortage());
        }
        let address = (base as usize).next_multiple_of(alignment);
        #[cfg(target_os = "linux")]
        if layout.size() >= LARGE {
            // Products walk down the columns of large matrices, which with small pages misses the TLB at each row.
            let first = address.next_multiple_of(PAGE);
            // SAFETY: the range lies inside the block, and the advice changes no contents.
            unsafe { libc::madvise(first as *mut _, (address + bytes - first) / PAGE * PAGE, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { base, layout, address })
    }
}

impl Allocation for Block {
    fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `base` goes back, once, to where it came from.
        unsafe { dealloc(self.base, self.layout) }
    }
}

/// Asks for a cache line that is needed soon. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

/// The uses of scratch space that can be live together.
#[derive(Clone, Copy)]
pub enum Scratch {
    Tile,
    PackedBlock,
    PackedRows,
    KeptWeights,
}

static SCRATCH_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The scratch space that all threads have taken.
pub fn scratch_bytes() -> usize {
    SCRATCH_BYTES.load(Relaxed)
}

thread_local!(static BORROWED_WEIGHTS: Cell<Option<usize>> = const { Cell::new(None) });

/// While this lives, the thread's `Scratch::KeptWeights` is that of another thread, which has packed the weights.
pub struct BorrowedWeights(());

impl BorrowedWeights {
    pub fn at(address: usize) -> Self {
        BORROWED_WEIGHTS.set(Some(address));
        Self(())
    }
}

impl Drop for BorrowedWeights {
    fn drop(&mut self) {
        BORROWED_WEIGHTS.set(None);
    }
}

/// At least `bytes` of this thread's own memory. It stays valid, contents included, until more is asked of that slot.
pub fn scratch<T>(slot: Scratch, bytes: usize) -> *mut T {
    thread_local!(static SLOTS: RefCell<[Option<(Block, usize)>; 4]> = RefCell::default());
    if let (Scratch::KeptWeights, Some(address)) = (slot, BORROWED_WEIGHTS.get()) {
        return address as *mut T;
    }
    SLOTS.with_borrow_mut(|slots| {
        let slot = &mut slots[slot as usize];
        if let Some((_, size)) = slot.take_if(|(_, size)| *size < bytes) {
            SCRATCH_BYTES.fetch_sub(size, Relaxed);
        }
        let (block, _) = slot.get_or_insert_with(|| {
            let size = (bytes + bytes / 4).max(PAGE);
            SCRATCH_BYTES.fetch_add(size, Relaxed);
            (Block::zeroed(size).unwrap_or_else(|_| give_up(size)), size)
        });
        block.address as *mut T
    })
}
