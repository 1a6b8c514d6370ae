//! A GPU's context, its one stream, and its memory.
//!
//! All work goes through the stream in order. So memory may be freed while kernels that use it are still queued.

use std::cell::Cell;
use std::ptr::null_mut;

use anyhow::Result;
use cudarc::driver::sys::{self, CUresult};

use super::driver::{Card, call, check, status};
use crate::device::{Allocation, OutOfMemory};

pub struct Stream {
    pub card: Card,
    pub raw: sys::CUstream,
    context: sys::CUcontext,
    /// Some virtual GPUs have none.
    pool: Option<sys::CUmemoryPool>,
    allocated: Cell<usize>,
}

pub struct Memory {
    stream: &'static Stream,
    /// 0 if there are no bytes.
    address: sys::CUdeviceptr,
    bytes: usize,
}

pub fn mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / (1 << 20) as f64)
}

impl Stream {
    /// It lasts as long as the process, because the driver may be gone by the time destructors run.
    pub fn open(card: Card) -> Result<&'static Self> {
        let (mut context, mut raw, mut pool, mut keep_all) = (null_mut(), null_mut(), null_mut(), u64::MAX);
        // SAFETY: each call gets handles that the earlier ones made, and a place for its result.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context, card.device))?;
            call!(cuCtxSetCurrent(context))?;
            // The default stream cannot be captured.
            call!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            if card.has_pools {
                // Otherwise the pool hands its free memory back at every wait.
                let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
                call!(cuDeviceGetDefaultMemPool(&mut pool, card.device))?;
                call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast()))?;
            }
        }
        let pool = card.has_pools.then_some(pool);
        Ok(Box::leak(Box::new(Self { card, raw, context, pool, allocated: Cell::new(0) })))
    }

    /// Makes the context current. Each way into the back end does this first, as another GPU may have been in use.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }

    fn release_spare_memory(&self) -> Result<()> {
        self.wait()?;
        // SAFETY: the pool is the device's own, and only its unused memory goes.
        self.pool.map_or(Ok(()), |pool| unsafe { call!(cuMemPoolTrimTo(pool, 0)) })
    }

    /// For work that takes memory outside the pool, and so may succeed once the pool has given some back.
    pub fn with_spare_memory<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        attempt().or_else(|_| self.release_spare_memory().and_then(|()| attempt()))
    }

    /// The contents are undefined.
    pub fn alloc(&'static self, bytes: usize) -> Result<Memory> {
        self.enter()?;
        let mut address = 0;
        // SAFETY: the calls write one address.
        let mut attempt = || unsafe {
            match self.pool {
                _ if bytes == 0 => CUresult::CUDA_SUCCESS,
                _ if bytes > self.card.bytes => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
                Some(_) => status!(cuMemAllocAsync(&mut address, bytes, self.raw)),
                None => status!(cuMemAlloc_v2(&mut address, bytes)),
            }
        };
        let mut status = attempt();
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            self.release_spare_memory()?;
            status = attempt();
        }
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Err(self.out_of_memory(bytes)?.into());
        }
        check("allocation", status)?;
        self.allocated.set(self.allocated.get() + bytes);
        Ok(Memory { stream: self, address, bytes })
    }

    fn out_of_memory(&self, bytes: usize) -> Result<OutOfMemory> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes two numbers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        let [asked, held, free, total] = [bytes, self.allocated.get(), free, total].map(mib);
        Ok(OutOfMemory(format!(
            "out of memory on GPU {}: {asked} asked for, with {held} held by nerv and {free} of {total} free; \
             use smaller mini-batches or buffers",
            self.card.number
        )))
    }

    pub fn zeroed(&'static self, bytes: usize) -> Result<Memory> {
        let memory = self.alloc(bytes)?;
        if bytes > 0 {
            // SAFETY: the allocation has that size.
            unsafe { call!(cuMemsetD8Async(memory.address, 0, bytes, self.raw)) }?;
        }
        Ok(memory)
    }
}

impl Allocation for Memory {
    fn address(&self) -> usize {
        self.address as usize
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let stream = self.stream;
        stream.allocated.set(stream.allocated.get() - self.bytes);
        if self.bytes > 0 && stream.enter().is_ok() {
            // SAFETY: the address is freed once, after the work that is queued. A failure comes up again at the next call.
            let _ = unsafe {
                match stream.pool {
                    Some(_) => call!(cuMemFreeAsync(self.address, stream.raw)),
                    None => stream.wait().and_then(|()| call!(cuMemFree_v2(self.address))),
                }
            };
        }
    }
}

pub struct Event(pub sys::CUevent);

impl Event {
    /// Belongs to the current context.
    pub fn new(flags: sys::CUevent_flags) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the call writes one handle.
        unsafe { call!(cuEventCreate(&mut raw, flags as u32)) }?;
        Ok(Self(raw))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is destroyed once, which is allowed while the event is still queued.
        unsafe { status!(cuEventDestroy_v2(self.0)) };
    }
}
