//! Copies between the host and a GPU, through a ring of pinned memory.
//!
//! An upload returns once its bytes are in the ring. It waits only if it comes round to a segment that the GPU may still
//! be reading, and a download frees them all. One more segment follows the ring, for the download that is started
//! early and picked up later.

use std::ptr::null_mut;

use anyhow::Result;
use cudarc::driver::sys::CUevent_flags;

use super::driver::call;
use super::stream::{Event, Stream};

const SEGMENTS: usize = 8;
const SEGMENT_BYTES: usize = 2 << 20;
const ALIGNMENT: usize = 64;

pub struct Staging {
    stream: &'static Stream,
    ring: *mut u8,
    /// For each segment, the event behind its copies, and while that may be queued, the `ticket` of that time.
    segments: Vec<(Event, Option<u64>)>,
    current: usize,
    /// The bytes taken of the current segment.
    used: usize,
    /// Counts the early downloads. `arrival` is the event behind the latest.
    ticket: u64,
    arrival: Event,
}

impl Staging {
    pub fn new(stream: &'static Stream) -> Result<Self> {
        let event = || Event::new(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        let segment = |_| Ok((event()?, None));
        let (segments, mut ring) = ((0..SEGMENTS).map(segment).collect::<Result<_>>()?, null_mut());
        // SAFETY: the call writes one address.
        unsafe { call!(cuMemHostAlloc(&mut ring, (SEGMENTS + 1) * SEGMENT_BYTES, 0)) }?;
        Ok(Self { stream, ring: ring.cast(), segments, current: 0, used: 0, ticket: 0, arrival: event()? })
    }

    /// Room that no queued copy touches, for at most a segment.
    fn reserve(&mut self, bytes: usize) -> Result<*mut u8> {
        if self.used + bytes > SEGMENT_BYTES {
            let next = (self.current + 1) % SEGMENTS;
            // SAFETY: the events and the stream share a context.
            unsafe {
                call!(cuEventRecord(self.segments[self.current].0.0, self.stream.raw))?;
                self.segments[self.current].1 = Some(self.ticket);
                if self.segments[next].1.is_some() {
                    call!(cuEventSynchronize(self.segments[next].0.0))?;
                }
            }
            (self.current, self.used) = (next, 0);
        }
        let place = self.ring.wrapping_add(self.current * SEGMENT_BYTES + self.used);
        self.used += bytes.next_multiple_of(ALIGNMENT);
        Ok(place)
    }

    /// # Safety
    /// `address` must have room for the bytes on this GPU.
    pub unsafe fn upload(&mut self, address: usize, bytes: &[u8]) -> Result<()> {
        for (k, piece) in bytes.chunks(SEGMENT_BYTES).enumerate() {
            let (place, to) = (self.reserve(piece.len())?, (address + k * SEGMENT_BYTES) as u64);
            // SAFETY: the place is reserved until the copy is done, and the caller vouches for the destination.
            unsafe {
                place.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                call!(cuMemcpyHtoDAsync_v2(to, place.cast(), piece.len(), self.stream.raw))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// `address` must have that many bytes on this GPU.
    pub unsafe fn download(&mut self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // The driver stages what does not fit. Reserving another segment could mean a second wait.
        let staged = self.used + bytes.len() <= SEGMENT_BYTES;
        let place = if staged { self.reserve(bytes.len())? } else { bytes.as_mut_ptr() };
        // SAFETY: the place has room, the caller vouches for the source, and the copy is over after the wait.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(place.cast(), address as u64, bytes.len(), self.stream.raw))?;
            self.stream.wait()?;
            if staged {
                place.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
            }
        }
        self.segments.iter_mut().for_each(|(_, queued)| *queued = None);
        (self.current, self.used) = (0, 0);
        Ok(())
    }

    fn early_place(&self) -> *mut u8 {
        self.ring.wrapping_add(SEGMENTS * SEGMENT_BYTES)
    }

    /// Gives a ticket for [`Self::finish_download`], unless the bytes are more than a segment.
    ///
    /// # Safety
    /// `address` must have that many bytes on this GPU.
    pub unsafe fn start_download(&mut self, address: usize, bytes: usize) -> Result<Option<u64>> {
        if bytes > SEGMENT_BYTES {
            return Ok(None);
        }
        self.ticket += 1;
        // SAFETY: the place has room, the caller vouches for the source, and the event shares the stream's context.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(self.early_place().cast(), address as u64, bytes, self.stream.raw))?;
            call!(cuEventRecord(self.arrival.0, self.stream.raw))?;
        }
        Ok(Some(self.ticket))
    }

    /// Gives false if a later download has been started in the same place.
    pub fn finish_download(&mut self, ticket: u64, bytes: &mut [u8]) -> Result<bool> {
        if ticket != self.ticket || bytes.len() > SEGMENT_BYTES {
            return Ok(false);
        }
        // SAFETY: the place has that many bytes, and no copy into it is queued after the event.
        unsafe {
            call!(cuEventSynchronize(self.arrival.0))?;
            self.early_place().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
        }
        self.segments.iter_mut().for_each(|(_, queued)| *queued = queued.filter(|&then| then == ticket));
        Ok(true)
    }
}
