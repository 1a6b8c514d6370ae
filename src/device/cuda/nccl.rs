//! Sums matrices across the GPUs of several processes, with NVIDIA's NCCL (docs/clusters.md).

use std::ffi::{CStr, c_char, c_int, c_void};

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream, CUuuid};

use super::driver::{call, status};
use super::libraries::{Library, Wanted, file_of};
use super::stream::{Event, Stream};
use crate::device::{DType, Device, Matrix};

const WANTED: Wanted = Wanted { title: "NCCL", stem: "nccl", companion: "libcudart", package: "nccl" };
const MAJOR: u32 = 2;
const FLOAT32: c_int = 7;
const FLOAT64: c_int = 8;
const SUM: c_int = 0;

#[repr(C)]
#[derive(Clone, Copy)]
struct UniqueId([u8; 128]);

type Handle = *mut c_void;

#[derive(Clone, Copy)]
pub struct Nccl {
    get_unique_id: unsafe extern "C" fn(*mut UniqueId) -> c_int,
    init_rank: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> c_int,
    all_reduce: unsafe extern "C" fn(usize, usize, usize, c_int, c_int, Handle, CUstream) -> c_int,
    async_error: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// A GPU that is ready to join a communicator.
pub struct Member {
    /// The same in every process, whatever number the GPU has there.
    pub uuid: [u8; 16],
    stream: &'static Stream,
    /// Follows the latest sum in the stream.
    summed: &'static Event,
}

/// Lasts as long as the process, like its stream. Any thread may ask how it fares.
#[derive(Clone, Copy)]
pub struct Health {
    nccl: Nccl,
    handle: Handle,
    summed: &'static Event,
}

// SAFETY: neither handle is ever destroyed, and NCCL and the driver let any thread ask for their state.
unsafe impl Send for Health {}

pub struct Communicator {
    pub health: Health,
    stream: &'static Stream,
}

impl Member {
    /// Does all that can fail before [`Nccl::connect`], in which the other ranks would wait for this one.
    pub fn of(device: &Device) -> Result<Self> {
        let (stream, mut uuid) = (super::stream_of(device).context("it is no GPU")?, CUuuid { bytes: [0; 16] });
        stream.enter()?;
        // SAFETY: the call writes one UUID.
        unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, stream.card.device)) }?;
        let summed = Box::leak(Box::new(Event::new(CUevent_flags::CU_EVENT_DISABLE_TIMING)?));
        Ok(Self { uuid: bytemuck::cast(uuid.bytes), stream, summed })
    }
}

impl Nccl {
    pub fn open() -> Result<Self> {
        // SAFETY: the fields have the types of these functions.
        let bind = |library: &Library| unsafe {
            Ok(Self {
                get_unique_id: library.function("ncclGetUniqueId")?,
                init_rank: library.function("ncclCommInitRank")?,
                all_reduce: library.function("ncclAllReduce")?,
                async_error: library.function("ncclCommGetAsyncError")?,
                error_string: library.function("ncclGetErrorString")?,
            })
        };
        WANTED.first(MAJOR, bind).map_err(|problem| {
            anyhow::anyhow!(
                "libnccl.so.{MAJOR} was not found{problem}; install nerv's wheel with its extra [cuda13] or [cuda12], \
                 or name the library's folder in NERV_CUDA_LIBS"
            )
        })
    }

    pub fn file(&self) -> String {
        file_of(self.all_reduce as *const c_void)
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        // SAFETY: NCCL has a static text for any status.
        let text = || unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        ensure!(status == 0, "{call} failed: {}", text());
        Ok(())
    }

    /// One rank makes it, and all pass it to [`Self::connect`].
    pub fn unique_id(&self) -> Result<Vec<u8>> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: the call writes one id.
        self.check("ncclGetUniqueId", unsafe { (self.get_unique_id)(&mut id) }).map(|()| id.0.into())
    }

    /// Waits for all ranks. It may never return if one of them fails, or if two have the same GPU.
    pub fn connect(self, member: Member, id: &[u8], rank: usize, size: usize) -> Result<Communicator> {
        let (Member { stream, summed, .. }, id, mut handle) = (member, UniqueId(id.try_into()?), std::ptr::null_mut());
        stream.enter()?;
        // SAFETY: the call writes one handle, for the current context.
        self.check("ncclCommInitRank", unsafe { (self.init_rank)(&mut handle, size as c_int, id, rank as c_int) })?;
        Ok(Communicator { health: Health { nccl: self, handle, summed }, stream })
    }
}

impl Health {
    /// Gives the error of a sum that has failed since it was queued. The GPU never gets past such a sum.
    pub fn check(&self) -> Result<()> {
        let mut error = 0;
        // SAFETY: the call writes one status.
        self.nccl.check("ncclCommGetAsyncError", unsafe { (self.nccl.async_error)(self.handle, &mut error) })?;
        self.nccl.check("a sum in NCCL", error)
    }

    pub fn is_summing(&self) -> bool {
        // SAFETY: the event is never destroyed.
        unsafe { status!(cuEventQuery(self.summed.0)) == CUresult::CUDA_ERROR_NOT_READY }
    }
}

impl Communicator {
    /// Queues the sum, in place. The matrix is dense and real, and on this communicator's GPU.
    pub fn sum(&self, m: &Matrix) -> Result<()> {
        m.note_write();
        let (data, element) = match m.dtype() {
            DType::F32 => (m.address(), FLOAT32),
            DType::F64 => (m.address(), FLOAT64),
            DType::I64 => unreachable!("integers are summed on the host"),
        };
        self.stream.enter()?;
        let (Health { nccl, handle, summed }, stream) = (self.health, self.stream.raw);
        // SAFETY: those are the matrix's elements, and its memory is freed in the stream's order.
        unsafe {
            nccl.check("ncclAllReduce", (nccl.all_reduce)(data, data, m.len(), element, SUM, handle, stream))?;
            call!(cuEventRecord(summed.0, stream))
        }
    }
}
