//! The choice among several of NVIDIA's libraries, and what nerv asks of the driver and the compiler.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use nerv::device::cuda::Compiler;

use crate::commands::{SUM, with_files};
use crate::common;
use crate::machine::{Machine, STANDIN, assert_has, fail, run, succeed};

pub const CASES: crate::Cases = crate::cases![
    stubs_hide_no_library,
    the_newest_library_that_knows_the_gpu_is_taken,
    training_goes_on_after_a_failed_capture,
    arithmetic_flushes_denormals_and_copies_keep_them,
    a_convolution_sends_its_error_back_without_a_search,
];

const TRAIN: [&str; 4] = ["benches/workloads.lua", "tiny_rnn", "", "4"];

/// Builds a library that has the functions of `code`, and the stand-in's for the rest.
fn build(machine: &Machine, file: &str, code: &str) -> PathBuf {
    let (source, file) = (machine.path("library.c"), machine.path(file));
    fs::write(&source, code).unwrap();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let mut compile = Command::new("gcc");
    compile.args(["-w", "-shared", "-fPIC", "-Wl,--no-as-needed", "-o"]).args([&file, &source]);
    common::succeed(compile.arg(STANDIN.join("libcuda.so")));
    file
}

fn stubs_hide_no_library() {
    let machine = Machine::new();
    let functions = "cuInit cuDriverGetVersion cuGraphDestroy cuMemAllocAsync cuEventElapsedTime cuEventDestroy_v2 \
                     nvrtcVersion cublasGetProperty";
    let refusing = |name| format!("int {name}() {{ dprintf(2, \"{name} of a stub\\n\"); return 34; }}\n");
    let code = functions.split(' ').map(refusing).collect::<String>();
    let stub = build(&machine, "stubs/libcuda.so", &format!("int dprintf(int, const char*, ...);\n{code}"));
    let train = |first: &str| {
        let path = std::env::join_paths([&machine.path(first), &*STANDIN]).unwrap();
        run(machine.nerv(&["--select-gpu=0"]).args(TRAIN).env("LD_LIBRARY_PATH", path))
    };
    // Some clusters link the stubs to the names that carry a version too.
    for names in [&[][..], &["libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13"]] {
        names.iter().for_each(|name| symlink(&stub, machine.path("stubs").join(name)).unwrap());
        let outcome = train("stubs");
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
    }
    // In another folder, a stub is known only by its answer.
    fs::create_dir(machine.path("copy")).unwrap();
    fs::copy(&stub, machine.path("copy/libcuda.so.1")).unwrap();
    let outcome = train("copy");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), "cuDriverGetVersion of a stub\n"));

    if succeed(machine.nerv(&["devices"]).env_remove("LD_LIBRARY_PATH")).contains("(libcuda.so.1) was not found") {
        fail(
            machine.lua(SUM).env("LD_LIBRARY_PATH", machine.path("stubs")),
            1,
            &["stubs/libcuda.so", "toolkit's stub"],
        );
    }
}

fn the_newest_library_that_knows_the_gpu_is_taken() {
    let machine = Machine::new();
    // The versions are beyond those of any real library on this machine.
    let version = |file, minor: u32, architecture: u32| {
        let code = format!(
            "int nvrtcVersion(int* major, int* minor) {{ *major = 13; *minor = {minor}; return 0; }}
             int nvrtcGetNumSupportedArchs(int* count) {{ *count = 2; return 0; }}
             int nvrtcGetSupportedArchs(int* list) {{ list[0] = 75; list[1] = {architecture}; return 0; }}
             int cublasGetProperty(int is_minor, int* value) {{ *value = is_minor ? {minor} : 13; return 0; }}"
        );
        build(&machine, file, &code)
    };
    let old = version("driver/libold.so.13.90.1", 90, 86);
    let new = version("packages/nvidia/cu13/lib/libcublas.so.13", 100, 90);
    fs::copy(&new, new.with_file_name("libnvrtc.so.13")).unwrap();
    for (stem, wheel) in [("cublas", "cublas"), ("nvrtc", "cuda_nvrtc")] {
        symlink(&old, machine.path(&format!("driver/lib{stem}.so.13"))).unwrap();
        fs::create_dir(machine.path(&format!("packages/nvidia_{wheel}-13.100.2.dist-info"))).unwrap();
    }
    let chosen = |architecture, named: Option<&str>| {
        let mut command = with_files(&machine, &[], &["devices"]);
        command.env("PYTHONPATH", machine.path("packages")).env("STANDIN_ARCH", architecture);
        succeed(command.envs(named.map(|folder| ("NERV_CUDA_LIBS", machine.path(folder)))))
    };
    assert_has(&chosen("90", None), &["cuBLAS  13.100 in", "NVRTC   13.100 in"]);
    assert_has(&chosen("86", None), &["cuBLAS  13.100 in", "NVRTC   13.90 in"]);
    assert_has(&chosen("990", None), &["NVRTC   13.100 in"]);
    assert_has(&chosen("90", Some("driver")), &["cuBLAS  13.90 in", "NVRTC   13.90 in"]);

    // Without its wheel's record, NVRTC still has a version in the name of its built-ins.
    fs::remove_dir(machine.path("packages/nvidia_cuda_nvrtc-13.100.2.dist-info")).unwrap();
    fs::write(new.with_file_name("libnvrtc-builtins.so.13.100"), "").unwrap();
    assert_has(&chosen("75", None), &["NVRTC   13.100 in"]);
}

fn training_goes_on_after_a_failed_capture() {
    let machine = Machine::new();
    let train = |failure| {
        let outcome = run(machine.nerv(&["--select-gpu=0"]).args(TRAIN).env("STANDIN_CAPTURE", failure));
        let figures: serde_json::Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        let warnings = outcome.stderr.matches("cannot make a CUDA graph").count();
        (["loss_last", "moved"].map(|name| figures[name].as_f64().unwrap()), warnings)
    };
    let (want, warnings) = train("0");
    assert!(warnings == 0 && machine.take_log().count(&["graph"]) > 0);
    for failure in ["1", "2", "3"] {
        assert_eq!(train(failure), (want, 1), "failure {failure}");
    }
}

fn arithmetic_flushes_denormals_and_copies_keep_them() {
    let code = "
        local tiny, out = nerv.CuMatrixFloat(2, 2), nerv.CuMatrixFloat(2, 2)
        tiny[0][1], tiny[1][1] = 2^-140, 2^-70
        out:copy_fromd(tiny)
        print(out[0][1] == 2^-140, tiny:trans()[1][0] == 2^-140)
        out:add(tiny, tiny, 2^40, 0)
        print(out[0][1])
        out:mul_elem(tiny, tiny)
        print(out[1][1])";
    for device in ["--use-cpu", "--select-gpu=0"] {
        assert_eq!(succeed(&mut Machine::new().nerv(&[device, "-e", code])), "true\ttrue\n0\n0\n", "{device}");
    }
}

fn a_convolution_sends_its_error_back_without_a_search() {
    let code = "
        local conf = { dim_in = { 40 }, dim_out = { 60 }, shape = { 2, 4, 5 }, channels = 3, kernel = 3, padding = 1 }
        local image = nerv.CuMatrixFloat(2, 40)
        image:rand_uniform()
        local outputs, back = nerv.apply(nerv.Conv2DLayer('conv', {}, conf), { { image } })
        local error = back(outputs)[1][1]:new_to_host()
        for j = 0, 39 do print(error[1][j]) end";
    let machine = Machine::new();
    let [want, got] = ["--use-cpu", "--select-gpu=0"].map(|device| {
        succeed(&mut machine.nerv(&[device, "-e", code]))
            .lines()
            .map(|line| line.parse().unwrap())
            .collect::<Vec<f64>>()
    });
    assert!(
        got.len() == 40 && want.iter().zip(&got).all(|(a, b)| *a != 0.0 && (a - b).abs() < 1e-5),
        "{want:?} {got:?}"
    );
    let log = machine.take_log().0;
    let loaded = log.lines().filter_map(|line| line.strip_prefix("load "));
    let sources: String = loaded.map(|file| fs::read_to_string(file).unwrap()).collect();
    assert!(sources.contains("return collect<") && !sources.contains("return scatter<"));
}

/// Needs NVRTC. For a GPU that it does not know it makes PTX, in which the flushing can be read.
pub fn flushes_only_arithmetic_in_f32() {
    let compiler = Compiler::find().unwrap();
    let flushes = |element: &str, value: &str| {
        let source = format!("extern \"C\" __global__ void f({element}* x) {{ x[0] = {value}; }}");
        String::from_utf8(compiler.compile(&source, 990).unwrap()).unwrap().contains(".ftz")
    };
    assert!(flushes("float", "x[1] * x[2]") && !flushes("float", "x[1]") && !flushes("double", "x[1] * x[2]"));
}
