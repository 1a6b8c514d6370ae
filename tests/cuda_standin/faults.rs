//! Shows that the stand-in catches what the other tests rely on it to catch.

use std::env;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use anyhow::Result;
use cudarc::cublas::sys as blas;
use cudarc::driver::sys::{self, CUresult::*, CUstreamCaptureMode::*};
use nerv::device::{
    Allocation, Axis, Backend, DType, Device, Fold, FoldOp, Kernel, Launch, Mapping, Matrix, Product, Replay, Rows,
    Scan, Scatter, Shape, cuda, launch,
};

use crate::common;
use crate::machine::{Machine, assert_has, succeed};

pub const CASES: crate::Cases = crate::cases![
    an_overrun_of_each_kernel_is_caught,
    a_missing_barrier_shows_in_one_order,
    a_lane_that_misses_a_product_is_caught,
    wrong_calls_are_refused
];
pub const CHILDREN: crate::Cases = crate::cases![overrun, race, missing_lane, wrong_calls];

fn an_overrun_of_each_kernel_is_caught() {
    for kernel in ["map", "gather", "scatter", "reduce", "scan", "product", "cublas"] {
        for mirrored in ["0", "1"] {
            let machine = Machine::new();
            let mut child = machine.child("overrun");
            succeed(child.env("KERNEL", kernel).env("STANDIN_MIRRORED", mirrored).env("MISSING_BYTES", "0"));
            let outcome = common::run(child.env("MISSING_BYTES", "4"));
            assert_eq!(outcome.status, Some(70), "{kernel}: {}", outcome.stderr);
            assert_has(&outcome.stderr, &["stand-in: fault", "outside an allocation"]);
        }
    }
}

/// A GPU whose matrices lack some bytes at the guarded end.
struct Short(Device);

struct Shifted(Box<dyn Allocation>, usize);

impl Allocation for Shifted {
    fn address(&self) -> usize {
        self.0.address() - self.1
    }
}

impl Backend for Short {
    fn name(&self) -> String {
        self.0.backend().name()
    }

    fn alloc(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        let missing: usize = env::var("MISSING_BYTES")?.parse()?;
        let shift = if env::var("STANDIN_MIRRORED")? == "1" { missing } else { 0 };
        Ok(Box::new(Shifted(self.0.backend().alloc(bytes - missing)?, shift)))
    }

    fn upload(&self, dst: &Matrix, bytes: &[u8]) -> Result<()> {
        self.0.backend().upload(dst, bytes)
    }

    fn download(&self, src: &Matrix, bytes: &mut [u8]) -> Result<()> {
        self.0.backend().download(src, bytes)
    }

    fn run(&self, launch: &Launch) -> Result<()> {
        self.0.backend().run(launch)
    }

    fn record(&self, repeats: Vec<nerv::device::Repeat>) -> Result<Box<dyn Replay>> {
        self.0.backend().record(repeats)
    }
}

fn overrun() {
    let name = env::var("KERNEL").unwrap();
    cuda::configure(cuda::Settings { cublas_only: name == "cublas", ..Default::default() });
    let gpu = cuda::open(0).unwrap();
    let short = Device::new(Short(gpu.clone()));
    let [dst, a, b] = [(); 3].map(|()| Matrix::zeros(&short, DType::F32, Shape(5, 5)).unwrap());
    let kernel = match name.as_str() {
        "map" => Kernel::Map(vec![Mapping::fill(&dst, 1.0)]),
        "gather" => Kernel::Gather(vec![Rows::copy(dst, a)]),
        "scatter" => Kernel::Scatter(Scatter::add(dst, a, b.column(2))),
        "reduce" => Kernel::Reduce(vec![Fold::of(FoldOp::Sum { axis: Axis::Down, beta: 0.0 }, &a, [dst.row(2)])]),
        "scan" => Kernel::Scan(Scan { dst, src: a }),
        _ => Kernel::Gemm(vec![Product::new(dst, a, b)]),
    };
    launch("overrun", kernel).unwrap();
    Matrix::zeros(&gpu, DType::F32, Shape(1, 1)).unwrap().to_f64().unwrap();
}

/// A context, a stream, 1024 bytes, and a kernel of up to 64 threads whose argument is `out`.
///
/// # Safety
/// The driver must be the stand-in.
unsafe fn start(body: &str) -> (sys::CUstream, u64, sys::CUfunction) {
    let source =
        format!("sm_90\nextern \"C\" __global__ void __launch_bounds__(64) kernel(unsigned* out) {{ {body} }}");
    let (mut context, mut stream, mut memory, mut module, mut function) =
        (null_mut(), null_mut(), 0, null_mut(), null_mut());
    // SAFETY: each call gets what the earlier ones made.
    let statuses = unsafe {
        [
            sys::cuDevicePrimaryCtxRetain(&mut context, 0),
            sys::cuCtxSetCurrent(context),
            sys::cuStreamCreate(&mut stream, 1),
            sys::cuMemAllocAsync(&mut memory, 1024, stream),
            sys::cuModuleLoadData(&mut module, CString::new(source).unwrap().as_ptr().cast()),
            sys::cuModuleGetFunction(&mut function, module, c"kernel".as_ptr()),
        ]
    };
    assert_eq!(statuses, [CUDA_SUCCESS; 6]);
    (stream, memory, function)
}

fn a_missing_barrier_shows_in_one_order() {
    let machine = Machine::new();
    let seen = ["0", "1"].map(|mirrored| succeed(machine.child("race").env("STANDIN_MIRRORED", mirrored)));
    assert_eq!(seen, ["7\n", "0\n"]);
}

fn race() {
    let mut seen = 0u32;
    // SAFETY: the kernel writes one number, and that is copied back.
    unsafe {
        let (stream, mut memory, function) =
            start("__shared__ unsigned x; if (threadIdx.x == 0) x = 7; else *out = x;");
        sys::cuLaunchKernel(function, 1, 1, 1, 2, 1, 1, 0, stream, &mut (&raw mut memory).cast(), null_mut());
        sys::cuMemcpyDtoHAsync_v2((&raw mut seen).cast(), memory, 4, stream);
    }
    println!("{seen}");
}

fn a_lane_that_misses_a_product_is_caught() {
    let machine = Machine::new();
    let mut child = machine.child("missing_lane");
    // One warp may do without the other. All factors are 1, and there are eight terms.
    assert_eq!(succeed(child.env("LANES", "32")), "8\n");
    let outcome = common::run(child.env("LANES", "63"));
    assert_eq!(outcome.status, Some(70), "{}", outcome.stderr);
    assert_has(&outcome.stderr, &["some lanes of a warp missed a product"]);
}

fn missing_lane() {
    let (lanes, mut seen) = (env::var("LANES").unwrap(), 0u32);
    let body = format!(
        "float d[4] = {{}}; unsigned one = __float_as_uint(1);
         if (threadIdx.x < {lanes}) ptx_multiply(d[0], d[1], d[2], d[3], one, one, one, one, one, one), *out = d[3];"
    );
    // SAFETY: the kernel writes one number, and that is copied back.
    unsafe {
        let (stream, mut memory, function) = start(&body);
        sys::cuLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, stream, &mut (&raw mut memory).cast(), null_mut());
        sys::cuMemcpyDtoHAsync_v2((&raw mut seen).cast(), memory, 4, stream);
    }
    println!("{seen}");
}

fn wrong_calls_are_refused() {
    let outcome = common::run(&mut Machine::new().child("wrong_calls"));
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    let reasons =
        ["cuMemAllocAsync refused", "cuStreamSynchronize refused", "the grid", "the block", "leading dimension"];
    assert_has(&outcome.stderr, &reasons);
}

fn wrong_calls() {
    // SAFETY: the stand-in checks each of these calls before it acts on it.
    unsafe {
        let (stream, mut memory, function) = start("*out = 0;");
        let mut argument: *mut c_void = (&raw mut memory).cast();
        let mut launch = |blocks, threads| {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, &mut argument, null_mut())
        };
        assert_eq!(launch(1, 64), CUDA_SUCCESS);
        assert_eq!([launch(0, 64), launch(1 << 31, 64), launch(1, 0), launch(1, 65)], [CUDA_ERROR_INVALID_VALUE; 4]);
        assert_eq!(sys::cuMemsetD8Async(memory, 0, 1025, stream), CUDA_ERROR_INVALID_VALUE);

        let forbidden: [&dyn Fn() -> sys::CUresult; 3] =
            [&|| sys::cuMemAllocAsync(&mut 0, 8, stream), &|| sys::cuStreamSynchronize(stream), &|| {
                sys::cuMemcpyDtoHAsync_v2((&mut 0u32 as *mut u32).cast(), memory, 4, stream)
            }];
        for call in forbidden {
            assert_eq!(call(), CUDA_SUCCESS);
            assert_eq!(sys::cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), CUDA_SUCCESS);
            assert_eq!(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            assert_eq!(sys::cuStreamEndCapture(stream, &mut null_mut()), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        }

        let (mut handle, plain, at) = (null_mut(), blas::cublasOperation_t::CUBLAS_OP_N, memory as *mut f32);
        blas::cublasCreate_v2(&mut handle);
        blas::cublasSetStream_v2(handle, stream.cast());
        let multiply = |[lda, ldb, ldc]: [i32; 3]| {
            blas::cublasSgemm_v2(handle, plain, plain, 4, 2, 3, &1.0, at, lda, at, ldb, &0.0, at.add(64), ldc) as u32
        };
        assert_eq!([[4, 3, 4], [3, 3, 4], [4, 2, 4], [4, 3, 3]].map(multiply), [0, 7, 7, 7]);

        let mut other = null_mut();
        sys::cuDevicePrimaryCtxRetain(&mut other, 1);
        sys::cuCtxSetCurrent(other);
        assert_eq!(launch(1, 64), CUDA_ERROR_INVALID_HANDLE);
    }
}
