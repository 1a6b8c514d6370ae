//! The calls of cuBLAS.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Result, bail};
use cudarc::cublas::sys::{cublasHandle_t, cublasMath_t, cublasOperation_t, libraryPropertyType};
use cudarc::driver::sys::CUstream;

use super::libraries::{self, Library, Wanted};
use super::products::Signature;
use super::stream::{Memory, Stream};
use crate::device::{Allocation, DType, Element};

const CUBLAS: Wanted = Wanted { title: "cuBLAS", stem: "cublas", companion: "libcublasLt", package: "cublas" };
/// NVIDIA's advice for Hopper and later.
const WORKSPACE_BYTES: usize = 32 << 20;

type Status = c_int;
type Op = cublasOperation_t;
type Address = usize;

/// The two products of one element type.
#[rustfmt::skip]
struct Products<T> {
    single: unsafe extern "C" fn(
        cublasHandle_t, Op, Op, c_int, c_int, c_int, *const T, Address, c_int, Address, c_int, *const T, Address, c_int,
    ) -> Status,
    batch: unsafe extern "C" fn(
        cublasHandle_t, Op, Op, c_int, c_int, c_int, *const T, Address, c_int, Address, c_int, *const T, Address, c_int,
        c_int,
    ) -> Status,
}

pub struct Cublas {
    pub version: String,
    create: unsafe extern "C" fn(*mut cublasHandle_t) -> Status,
    set_stream: unsafe extern "C" fn(cublasHandle_t, CUstream) -> Status,
    set_workspace: unsafe extern "C" fn(cublasHandle_t, Address, usize) -> Status,
    set_math_mode: unsafe extern "C" fn(cublasHandle_t, cublasMath_t) -> Status,
    status_string: unsafe extern "C" fn(Status) -> *const c_char,
    float: Products<f32>,
    double: Products<f64>,
}

pub struct Handle {
    raw: cublasHandle_t,
    _workspace: Memory,
}

impl Cublas {
    pub fn up_to(newest: u32) -> Result<Self> {
        CUBLAS.find(newest, Self::bind)
    }

    fn bind(library: &Library) -> Result<Self> {
        use libraryPropertyType::*;
        type Property = unsafe extern "C" fn(libraryPropertyType, *mut c_int) -> Status;
        // SAFETY: the types are those of cublas_api.h, with addresses as numbers, and a property is one number.
        unsafe {
            let (property, mut major, mut minor) = (library.function::<Property>("cublasGetProperty")?, 0, 0);
            anyhow::ensure!(
                property(MAJOR_VERSION, &mut major) == 0,
                "it does not tell its version, so it may be a stub"
            );
            property(MINOR_VERSION, &mut minor);
            Ok(Self {
                version: format!("{major}.{minor}"),
                create: library.function("cublasCreate_v2")?,
                set_stream: library.function("cublasSetStream_v2")?,
                set_workspace: library.function("cublasSetWorkspace_v2")?,
                set_math_mode: library.function("cublasSetMathMode")?,
                status_string: library.function("cublasGetStatusString")?,
                float: Products {
                    single: library.function("cublasSgemm_v2")?,
                    batch: library.function("cublasSgemmBatched")?,
                },
                double: Products {
                    single: library.function("cublasDgemm_v2")?,
                    batch: library.function("cublasDgemmBatched")?,
                },
            })
        }
    }

    pub fn file(&self) -> String {
        libraries::file_of(self.create as *const c_void)
    }

    fn check(&self, what: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: cuBLAS has a static string for any status.
        let text = unsafe { CStr::from_ptr((self.status_string)(status)) }.to_string_lossy();
        bail!("cuBLAS {} in {} cannot {what}: {text} (error {status})", self.version, self.file())
    }

    /// With a workspace of our own, cuBLAS puts no allocations into a graph.
    pub fn handle(&self, stream: &'static Stream, tf32: bool) -> Result<Handle> {
        let (workspace, mut raw) = (stream.alloc(WORKSPACE_BYTES)?, null_mut());
        let mode = if tf32 { cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH } else { cublasMath_t::CUBLAS_DEFAULT_MATH };
        // SAFETY: `alloc` made the context current, and the stream and the workspace last as long as the handle.
        unsafe {
            stream.with_spare_memory(|| self.check("start", (self.create)(&mut raw)))?;
            // Setting the stream resets the workspace, so it comes first.
            self.check("take a stream", (self.set_stream)(raw, stream.raw))?;
            self.check("take a workspace", (self.set_workspace)(raw, workspace.address(), WORKSPACE_BYTES))?;
            self.check("set its precision", (self.set_math_mode)(raw, mode))?;
        }
        Ok(Handle { raw, _workspace: workspace })
    }

    /// # Safety
    /// `operands` are a `Gemm::table` of matrices that live on the handle's GPU. A batch needs a copy at `table`.
    pub unsafe fn multiply(
        &self,
        handle: &Handle,
        signature: Signature,
        operands: &[u64],
        table: Address,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let status = unsafe {
            match signature.dtype {
                DType::F32 => self.float.run(handle.raw, signature, operands, table),
                DType::F64 => self.double.run(handle.raw, signature, operands, table),
                DType::I64 => unreachable!("`launch` refuses products of integers"),
            }
        };
        self.check("multiply", status)
    }
}

impl<T: Element> Products<T> {
    /// # Safety
    /// As for [`Cublas::multiply`].
    unsafe fn run(&self, handle: cublasHandle_t, signature: Signature, operands: &[u64], table: Address) -> Status {
        let Signature { extents: [m, n, k], layouts, factors, .. } = signature;
        let [ta, tb, _] = layouts.map(|layout| if layout.transposed { Op::CUBLAS_OP_T } else { Op::CUBLAS_OP_N });
        let [lda, ldb, ldc] = layouts.map(|layout| layout.leading);
        let [alpha, beta] = &factors.map(|bits| T::from_f64(f64::from_bits(bits)));
        // SAFETY: the layouts describe the views, and cuBLAS copies the factors during the call, also in a capture.
        unsafe {
            if let &[a, b, c] = operands {
                let [a, b, c] = [a, b, c].map(|address| address as Address);
                return (self.single)(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
            }
            let count = operands.len() / 3;
            let [a, b, c] = [0, 1, 2].map(|array| table + array * count * size_of::<u64>());
            (self.batch)(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count as c_int)
        }
    }
}
