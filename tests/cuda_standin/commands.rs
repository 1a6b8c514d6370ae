//! What a user sees: the choice of GPU, the search for libraries, the options, memory and the profile.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::machine::{Machine, STANDIN, assert_has, fail, run, succeed};

pub const CASES: crate::Cases = crate::cases![
    the_driver_is_left_alone_until_it_is_needed,
    devices_lists_what_is_there,
    a_file_runs_in_place_of_a_command,
    a_gpu_that_cannot_be_used_says_why,
    a_busy_gpu_is_passed_over,
    libraries_are_found_where_pip_and_conda_put_them,
    the_extras_of_the_wheel_are_found_from_a_link_to_nerv,
    an_older_driver_or_card_gets_cuda_12,
    cards_that_nvrtc_does_not_know_or_that_have_no_pool_work,
    two_gpus_copy_but_do_not_mix,
    memory_is_collected_before_it_runs_out,
    tf32_is_off_unless_asked_for,
    the_profile_counts_all_calls_and_times_few,
];

pub const SUM: &str = "local m = nerv.CuMatrixFloat(2, 3); m:fill(2); print(m:rowsum()[1][0])";

fn the_driver_is_left_alone_until_it_is_needed() {
    let machine = Machine::new();
    succeed(&mut machine.nerv(&["-e", "nerv.MMatrixFloat(2, 2):fill(1); nerv.CuMatrix.print_profile()"]));
    succeed(&mut machine.nerv(&["--use-cpu", "--select-gpu=0", "-e", "nerv.CuMatrix.select_gpu(0)", "-e", SUM]));
    succeed(&mut machine.nerv(&["--use-cpu", "devices"]));
    assert_eq!(machine.take_log().0, "");
    let outcome = run(machine.nerv(&["-e", SUM]).env("STANDIN_GPUS", "2"));
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("6\n", ""));
    let log = machine.take_log();
    assert_eq!([log.count(&["context"]), log.count(&["launch"])], [1, 2]);
}

fn devices_lists_what_is_there() {
    let machine = Machine::new();
    let text = succeed(machine.nerv(&["--threads=3", "--vectors=plain", "devices"]).env("STANDIN_GPUS", "2"));
    let libraries =
        ["cuBLAS  0.0 in /", "NVRTC   0.0 in /", "NCCL    for several GPUs, in /", "CUDA 13.0", "0 kernels"];
    assert_has(&text, &["vectors: plain, threads: 3", "GPU 0   Stand-in 0, sm_90, 4096.0 MiB", "GPU 1   Stand-in 1"]);
    assert_has(&text, &libraries);
    assert_eq!(machine.take_log().count(&["context"]), 0);
    assert_has(&succeed(machine.nerv(&["devices"]).env("STANDIN_GPUS", "0")), &["CPU", "CUDA_VISIBLE_DEVICES"]);
    assert_has(&succeed(&mut machine.nerv(&["--help"])), &["devices", "cache", "--tf32"]);
    fail(&mut machine.nerv(&["devices", "all"]), 2, &["unexpected argument"]);
    fail(&mut machine.nerv(&["cache"]), 2, &["warm", "clean"]);
}

fn a_file_runs_in_place_of_a_command() {
    let machine = Machine::new();
    fs::write(machine.path("devices"), "print('script', ...)").unwrap();
    fs::create_dir(machine.path("cache")).unwrap();
    let in_folder = |words| succeed(machine.nerv(words).current_dir(machine.path("")));
    assert_eq!(in_folder(&["devices", "cache", "--help"]), "script\tcache\t--help\n");
    assert_eq!(in_folder(&["cache", "clean"]), "0 removed, 0 kept\n");
}

fn a_gpu_that_cannot_be_used_says_why() {
    let machine = Machine::new();
    let troubles = [
        ("STANDIN_GPUS", "0", "nvidia-smi"),
        ("STANDIN_VERSION", "11080", "only knows CUDA 11.8; install version 525"),
        ("STANDIN_ARCH", "61", "is sm_61, and nerv needs sm_70"),
        ("STANDIN_BUSY", "0", "another program holds it"),
        ("STANDIN_MIB", "1", "out of memory"),
    ];
    for (variable, value, reason) in troubles {
        fail(machine.lua(SUM).env(variable, value), 1, &["cannot use GPU 0", reason]);
        let outcome = run(machine.nerv(&["-e", SUM, "-e", SUM]).env(variable, value));
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("6\n6\n", 1));
        assert_has(&outcome.stderr, &["computes on the CPU", reason]);
    }
    fail(&mut machine.nerv(&["--select-gpu=1", "-e", ""]), 1, &["cannot use GPU 1", "nerv devices"]);
    fail(&mut machine.nerv(&["-e", "nerv.CuMatrix.select_gpu(2^70)"]), 1, &["select_gpu: cannot use GPU"]);
}

fn a_busy_gpu_is_passed_over() {
    let machine = Machine::new();
    assert_eq!(succeed(machine.nerv(&["-e", SUM]).env("STANDIN_GPUS", "2").env("STANDIN_BUSY", "0")), "6\n");
    assert_has(&machine.take_log().0, &["context 1\n", "launch"]);
}

/// Puts the stand-in at those paths, and gives a `nerv` that has only the driver on the loader's path.
pub fn with_files(machine: &Machine, files: &[String], arguments: &[&str]) -> Command {
    for file in files.iter().map(String::as_str).chain(["driver/libcuda.so"]).map(|file| machine.path(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let _ = symlink(STANDIN.join("libcuda.so"), file);
    }
    let mut command = machine.nerv(arguments);
    command
        .env("LD_LIBRARY_PATH", machine.path("driver"))
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", machine.path("home"));
    ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "PYTHONPATH"]
        .iter()
        .for_each(|name| _ = command.env_remove(name));
    command
}

/// Whether this machine has a toolkit of its own, which the search would come upon.
fn has_toolkit() -> bool {
    succeed(&mut with_files(&Machine::new(), &[], &["devices"])).matches("pip install nvidia-").count() < 2
}

fn libraries_are_found_where_pip_and_conda_put_them() {
    let packages = "lib/python3.12/site-packages/nvidia";
    let (wheel, blas_12, nvrtc_12) =
        (format!("{packages}/cu13/lib"), format!("{packages}/cublas/lib"), format!("{packages}/cuda_nvrtc/lib"));
    let layouts = [
        ("VIRTUAL_ENV", "env", "env", [wheel.as_str(); 2], 13),
        ("CONDA_PREFIX", "env", "env", [&blas_12, &nvrtc_12], 12),
        ("CONDA_PREFIX", "env", "env", ["lib"; 2], 12),
        ("CUDA_HOME", "env", "env", ["lib64"; 2], 13),
        ("HOME", "home", "home/.local", [&wheel; 2], 13),
        ("PYTHONPATH", "env", "env", ["nvidia/cu13/lib"; 2], 13),
        ("NERV_CUDA_LIBS", "env", "env", ["."; 2], 13),
        ("PATH", "env/bin", "env", [&wheel; 2], 13),
    ];
    let misses_show = !has_toolkit();
    for (variable, value, prefix, [blas, nvrtc], major) in layouts {
        let machine = Machine::new();
        let files = [
            format!("{prefix}/{blas}/libcublas.so.{major}"),
            format!("{prefix}/{nvrtc}/libnvrtc.so.{major}"),
            "env/bin/python3".into(),
        ];
        let mut command =
            with_files(&machine, &files, &["--select-gpu=0", "-e", "print(nerv.CuMatrixFloat(1, 1)[0][0])"]);
        if misses_show && variable != "HOME" {
            fail(&mut command, 1, &["[cuda13]", "nvidia-cuda-nvrtc`", "pip install nvidia-cublas`", "NERV_CUDA_LIBS"]);
        }
        assert_eq!(succeed(command.env(variable, machine.path(value))), "0\n", "{variable}");
    }
}

fn the_extras_of_the_wheel_are_found_from_a_link_to_nerv() {
    for packages in ["env/lib/python3.12/site-packages", "env"] {
        let machine = Machine::new();
        let files = ["cublas", "nvrtc"].map(|stem| format!("{packages}/nvidia/cu13/lib/lib{stem}.so.13"));
        let usual = with_files(&machine, &files, &[]);
        // Another process copies it, since a file that one of our threads has open for writing cannot be run.
        succeed(Command::new("install").arg("-D").arg(usual.get_program()).arg(machine.path("env/bin/nerv")));
        symlink(machine.path("env/bin/nerv"), machine.path("link")).unwrap();
        let mut linked = Command::new(machine.path("link"));
        linked.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_eq!(succeed(linked.args(["--select-gpu=0", "-e", SUM])), "6\n", "{packages}");
    }
}

fn an_older_driver_or_card_gets_cuda_12() {
    for (variable, value) in [("STANDIN_VERSION", "12040"), ("STANDIN_ARCH", "70")] {
        let machine = Machine::new();
        let attempt = |major| {
            let files = ["cublas", "nvrtc"].map(|stem| format!("libs/lib{stem}.so.{major}"));
            let mut command = with_files(&machine, &files, &["--select-gpu=0", "-e", SUM]);
            command.env("NERV_CUDA_LIBS", machine.path("libs")).env(variable, value);
            command
        };
        if !has_toolkit() {
            fail(&mut attempt(13), 1, &["[cuda12]", "pip install nvidia-cublas-cu12"]);
            fs::write(machine.path("libs/libcublas.so.12"), "no library").unwrap();
            fail(&mut attempt(12), 1, &["libcublas.so.12 is unusable"]);
            fs::remove_file(machine.path("libs/libcublas.so.12")).unwrap();
        }
        assert_eq!(succeed(&mut attempt(12)), "6\n");
    }
}

fn cards_that_nvrtc_does_not_know_or_that_have_no_pool_work() {
    let machine = Machine::new();
    for (variable, value) in [("STANDIN_ARCH", "130"), ("STANDIN_POOLS", "0")] {
        let code = format!("{SUM}; m:fill(1); m = nil; collectgarbage(); {SUM}");
        assert_eq!(succeed(machine.lua(&code).env(variable, value)), "6\n6\n");
    }
}

fn two_gpus_copy_but_do_not_mix() {
    let code = "
        local a, tall = nerv.CuMatrixFloat(2, 3), nerv.CuMatrixFloat(200, 200)
        a:fill(4)
        nerv.CuMatrix.select_gpu(1)
        local b, wide = nerv.CuMatrixFloat(2, 3), nerv.CuMatrixFloat(200, 200)
        print(select(2, pcall(b.add, b, a, b, 1, 1)))
        b:copy_fromd(a)
        b:add(b, b, 1, 1)
        a:add(a, a, 1, 2)
        b:copy_tod(a, 0, 1)
        tall:fill(1)
        wide:fill(2)
        print(a[0][0], a[1][2], b:trans()[2][1], (tall * tall)[0][0], (wide * wide)[0][0])
        nerv.CuMatrix.select_gpu(0)
        print((nerv.CuMatrixFloat(2, 3) + a)[1][0])
        nerv.CuMatrix.print_profile()";
    let machine = Machine::new();
    let stdout = succeed(machine.lua(code).env("STANDIN_GPUS", "2"));
    assert_has(&stdout, &["add: cannot mix matrices on GPU 0 and GPU 1\n8\t12\t8\t200\t800\n12\n"]);
    assert_eq!(machine.take_log().count(&["context"]), 2);
}

fn memory_is_collected_before_it_runs_out() {
    // The garbage stays below the amount at which the host collects of its own accord.
    let code = "
        collectgarbage('stop')
        local kept = nerv.CuMatrixFloat(1024, 1024)
        for _ = 1, 20 do nerv.CuMatrixFloat(1024, 1024) end
        print(select(2, pcall(nerv.CuMatrixFloat, 3072, 1024)))
        print(select(2, pcall(nerv.CuMatrixDouble, 2^31 - 1, 2^31 - 1)))
        print(kept[3][3])";
    let stdout = succeed(Machine::new().lua(code).env("STANDIN_MIB", "16"));
    let sizes = "cannot allocate 3072x1024: out of memory on GPU 0: 12.0 MiB asked for, with 6.0 MiB held by nerv and 10.0 MiB of 16.0 MiB free";
    assert_has(&stdout, &[sizes, "2147483647x2147483647: out of memory", "\n0\n"]);
}

fn tf32_is_off_unless_asked_for() {
    let code = "
        local function product(n)
            local a, b = nerv.CuMatrixFloat(n, n), nerv.CuMatrixFloat(n, n)
            a[0][0], b[0][0] = 1 + 2^-15, 1
            return (a * b)[0][0] > 1
        end
        print(product(200), product(4))";
    let machine = Machine::new();
    assert_eq!(succeed(&mut machine.lua(code)), "true\ttrue\n");
    assert_eq!(succeed(machine.lua(code).arg("--tf32")), "false\ttrue\n");
    assert_eq!(succeed(machine.lua(code).args(["--tf32", "--small-products=cublas"])), "false\tfalse\n");
}

fn the_profile_counts_all_calls_and_times_few() {
    let code = "
        local m = nerv.CuMatrixFloat(64, 64)
        m:fill(1)
        nerv.CuMatrix.clear_profile()
        for _ = 1, 1000 do m:tanh(m) end
        m:mul(m:trans(), m:trans(), 1, 0)
        nerv.CuMatrix.print_profile()";
    let machine = Machine::new();
    let report = run(&mut machine.lua(code)).stderr;
    let row =
        |label| report.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).find(|row| row[0] == label);
    let (tanh, mul) = (row("tanh").expect(&report), row("mul").expect(&report));
    assert!(
        tanh[1] == "1000" && tanh[2].parse::<f64>().unwrap() > 0.001 && mul.len() == 5 && row("fill").is_none(),
        "{report}"
    );
    let log = machine.take_log();
    assert!(log.count(&["event"]) < 40 && log.count(&["wait"]) == 2, "{}", log.0);
}
