//! Compiles kernels with NVRTC, which needs neither a GPU nor a driver.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::sys::nvrtcProgram;

use super::cache::Cache;
use super::libraries::{self, Library, NEWEST_MAJOR, Wanted};

const NVRTC: Wanted = Wanted { title: "NVRTC", stem: "nvrtc", companion: "libnvrtc-builtins", package: "cuda-nvrtc" };

type Status = c_int;
type Strings = *const *const c_char;

/// The two calls that fetch something from a program: its size, and its bytes.
struct Output(
    unsafe extern "C" fn(nvrtcProgram, *mut usize) -> Status,
    unsafe extern "C" fn(nvrtcProgram, *mut u8) -> Status,
);

pub struct Compiler {
    pub version: String,
    architectures: Vec<u32>,
    create: unsafe extern "C" fn(*mut nvrtcProgram, *const c_char, *const c_char, c_int, Strings, Strings) -> Status,
    compile: unsafe extern "C" fn(nvrtcProgram, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> Status,
    log: Output,
    cubin: Output,
    ptx: Output,
}

impl Compiler {
    /// The newest NVRTC that is installed.
    pub fn find() -> Result<Self> {
        Self::suiting(NEWEST_MAJOR, &[])
    }

    /// The newest up to that major version. One that has machine code for those GPUs comes before any that has not.
    pub(super) fn suiting(newest: u32, architectures: &[u32]) -> Result<Self> {
        NVRTC.find_preferring(newest, Self::bind, |found| {
            architectures.iter().all(|gpu| found.architectures.contains(gpu))
        })
    }

    fn bind(library: &Library) -> Result<Self> {
        type Numbers = unsafe extern "C" fn(*mut c_int) -> Status;
        // SAFETY: the types are those of nvrtc.h, and each call has room for the numbers that it writes.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status = library.function("nvrtcVersion")?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            ensure!(version(&mut major, &mut minor) == 0, "it does not tell its version, so it may be a stub");
            library.function::<Numbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0u32; count as usize];
            library.function::<Numbers>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr().cast());
            let output = |name: &str| {
                Ok::<_, anyhow::Error>(Output(library.function(&format!("{name}Size"))?, library.function(name)?))
            };
            Ok(Self {
                version: format!("{major}.{minor}"),
                architectures,
                create: library.function("nvrtcCreateProgram")?,
                compile: library.function("nvrtcCompileProgram")?,
                destroy: library.function("nvrtcDestroyProgram")?,
                log: output("nvrtcGetProgramLog")?,
                cubin: output("nvrtcGetCUBIN")?,
                ptx: output("nvrtcGetPTX")?,
            })
        }
    }

    pub fn file(&self) -> String {
        libraries::file_of(self.create as *const c_void)
    }

    /// Machine code if NVRTC knows the card, as a driver refuses PTX that is newer than itself. For a later card, PTX,
    /// which its driver is then new enough to finish.
    pub(super) fn target(&self, architecture: u32) -> Result<String> {
        let known = self.architectures.iter().copied().filter(|&known| known <= architecture).max();
        let known = known.with_context(|| {
            format!("NVRTC {} cannot compile for sm_{architecture}; install that of an earlier CUDA", self.version)
        })?;
        Ok(if known == architecture { format!("sm_{known}") } else { format!("compute_{known}") })
    }

    /// The kernels treat denormal numbers as 0, like the CPU's. `--ftz` reaches only arithmetic in f32, and no copy.
    fn options(&self, architecture: u32) -> Result<[String; 3]> {
        Ok([format!("--gpu-architecture={}", self.target(architecture)?), "--std=c++17".into(), "--ftz=true".into()])
    }

    /// An image for `cuModuleLoadData`, and whether it had to be compiled.
    pub(super) fn cached(&self, cache: &Cache, source: &str, architecture: u32) -> Result<(Vec<u8>, bool)> {
        let entry = cache.entry(&[&self.version, &self.options(architecture)?.join(" "), source]);
        if let Some(image) = entry.read() {
            return Ok((image, false));
        }
        let image = self.compile(source, architecture)?;
        entry.write(&image);
        Ok((image, true))
    }

    pub fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let code = if self.target(architecture)?.starts_with("sm_") { &self.cubin } else { &self.ptx };
        let options = self.options(architecture)?.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (source, mut program) = (CString::new(source)?, null_mut());
        // SAFETY: the strings outlive the calls, each output gets the size that it asks for, and the program is
        // destroyed once, after its last use.
        let (status, bytes) = unsafe {
            let status = (self.create)(&mut program, source.as_ptr(), c"nerv.cu".as_ptr(), 0, null(), null());
            ensure!(status == 0, "NVRTC {} cannot start (error {status})", self.version);
            let status = (self.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let (Output(size_of, read), mut size) = (if status == 0 { code } else { &self.log }, 0);
            size_of(program, &mut size);
            let mut bytes = vec![0; size];
            let fetched = if size > 0 { read(program, bytes.as_mut_ptr()) } else { -1 };
            (self.destroy)(&mut program);
            (if status == 0 { fetched } else { status }, bytes)
        };
        if status != 0 {
            let log = String::from_utf8_lossy(&bytes).trim_end_matches(['\0', '\n']).replace('\n', " | ");
            bail!("NVRTC {} in {} cannot compile a kernel (error {status}): {log}", self.version, self.file());
        }
        Ok(bytes)
    }
}
