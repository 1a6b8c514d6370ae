//! Starts the NVIDIA driver, calls it, and words its errors.
//!
//! cudarc's own functions must never be called, as they open `libcuda.so`, which may be a toolkit's stub. [`call`]
//! takes only a function's name and type from cudarc.

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use super::libraries::{self, Library};

/// CUDA 12.0, as the driver numbers it.
const OLDEST_VERSION: i32 = 12_000;
/// Volta, the first to read a kernel's argument in place.
const OLDEST_ARCHITECTURE: u32 = 70;

/// The error is a remark on a file that is unusable, or else empty.
static LIBRARY: LazyLock<Result<&Library, String>> = LazyLock::new(|| {
    libraries::open_driver(|library| {
        type Version = unsafe extern "C" fn(*mut c_int) -> c_int;
        // SAFETY: that is its type, and it may be called before `cuInit`.
        let status = unsafe { library.function::<Version>("cuDriverGetVersion")?(&mut 0) };
        ensure!(status != CUresult::CUDA_ERROR_STUB_LIBRARY as c_int, "it is a toolkit's stub");
        Ok(())
    })
});

/// # Safety
/// `F` must be the type of that function of the driver.
pub unsafe fn function<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { LIBRARY.as_ref().ok()?.function(name) }.ok()
}

/// The type of one of cudarc's functions, each of which takes the arguments of the driver's.
pub trait Wrapper {
    type Wrapped: Copy;
}

macro_rules! wrappers {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Wrapper for unsafe fn($first, $($rest),*) -> CUresult {
            type Wrapped = unsafe extern "C" fn($first, $($rest),*) -> CUresult;
        }
        wrappers!($($rest)*);
    };
}
wrappers!(A B C D E F G H I J K);

/// # Safety
/// `address` must be that of the driver's function which the first argument wraps.
pub unsafe fn typed_like<W: Wrapper>(_: W, address: usize) -> W::Wrapped {
    // SAFETY: the caller's promise, and a function's pointer has the size of an address.
    unsafe { std::mem::transmute_copy(&address) }
}

/// Calls a function of the driver, and gives its status.
macro_rules! status {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::device::cuda::driver as this;
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let wrapper: unsafe fn($(this::status!(@any $argument)),*) -> _ = cudarc::driver::sys::$function;
        match *ADDRESS.get_or_init(|| this::function(stringify!($function))) {
            Some(address) => this::typed_like(wrapper, address)($($argument),*),
            None => cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_FOUND,
        }
    }};
}
pub(super) use status;

/// Calls a function of the driver, and gives an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::driver::check(
            stringify!($function),
            $crate::device::cuda::driver::status!($function($($argument),*)),
        )
    };
}
pub(super) use call;

pub fn check(function: &str, status: CUresult) -> Result<()> {
    use CUresult::*;
    if status == CUDA_SUCCESS {
        return Ok(());
    }
    let remedy = match status {
        CUDA_ERROR_OUT_OF_MEMORY => "; use smaller mini-batches, or stop other programs on this GPU",
        CUDA_ERROR_NO_DEVICE => "; see that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it",
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => "; restart the machine to finish the driver's update",
        CUDA_ERROR_DEVICE_UNAVAILABLE => "; another program holds it, so choose another with --select-gpu",
        CUDA_ERROR_ILLEGAL_ADDRESS | CUDA_ERROR_MISALIGNED_ADDRESS | CUDA_ERROR_LAUNCH_FAILED => {
            "; an earlier kernel failed, which compute-sanitizer can find and --use-cpu avoids"
        }
        _ => "",
    };
    Err(anyhow!("{function} failed: {}{remedy}", describe(status)))
}

fn describe(error: CUresult) -> String {
    let mut text = c"unknown error".as_ptr();
    // SAFETY: the call writes the address of a static text, or null if it has none.
    let text = unsafe {
        status!(cuGetErrorString(error, &mut text));
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    format!("{} (CUDA error {})", text.to_string_lossy(), error as u32)
}

/// Whether there is a driver, or a file that passes for one.
pub fn is_installed() -> bool {
    !LIBRARY.as_ref().is_err_and(String::is_empty)
}

pub struct Driver {
    /// Of CUDA, as 1000 major + 10 minor.
    pub version: i32,
    pub gpus: usize,
}

/// What is known of a GPU without making a context on it.
pub struct Card {
    pub number: usize,
    pub device: sys::CUdevice,
    pub name: String,
    pub bytes: usize,
    /// The compute capability, as in sm_90.
    pub architecture: u32,
    pub has_pools: bool,
}

impl Driver {
    pub fn start() -> Result<Self> {
        if let Err(problem) = &*LIBRARY {
            bail!("the NVIDIA driver (libcuda.so.1) was not found{problem}; install version 525 or later");
        }
        let (mut version, mut gpus) = (0, 0);
        // SAFETY: each call writes at most one number.
        unsafe {
            call!(cuInit(0))?;
            call!(cuDriverGetVersion(&mut version))?;
            call!(cuDeviceGetCount(&mut gpus))?;
        }
        let driver = Self { version, gpus: gpus as usize };
        let known = driver.cuda_version();
        ensure!(version >= OLDEST_VERSION, "the NVIDIA driver only knows CUDA {known}; install version 525 or later");
        Ok(driver)
    }

    pub fn cuda_version(&self) -> String {
        format!("{}.{}", self.version / 1000, self.version % 1000 / 10)
    }

    pub fn card(&self, number: usize) -> Result<Card> {
        use CUdevice_attribute::*;
        if number >= self.gpus {
            bail!("this machine has {}, numbered from 0; `nerv devices` lists them", self.gpus);
        }
        let (mut device, mut bytes, mut name) = (0, 0, [0 as c_char; 256]);
        // SAFETY: each call writes one value, and the name's last byte stays 0.
        unsafe {
            call!(cuDeviceGet(&mut device, number as i32))?;
            call!(cuDeviceTotalMem_v2(&mut bytes, device))?;
            call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
            let attribute = |which| {
                let mut value = 0;
                call!(cuDeviceGetAttribute(&mut value, which, device)).map(|()| value)
            };
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let architecture = (10 * major + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32;
            let has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
            let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned();
            Ok(Card { number, device, name, bytes, architecture, has_pools })
        }
    }

    /// The newest major version of the libraries that can drive `card`. CUDA 13 starts at Turing.
    pub fn newest_libraries(&self, card: &Card) -> Result<u32> {
        let Card { name, architecture, .. } = card;
        ensure!(*architecture >= OLDEST_ARCHITECTURE, "the {name} is sm_{architecture}, and nerv needs sm_70 or later");
        Ok(if self.version >= 13_000 && *architecture >= 75 { 13 } else { 12 })
    }
}
