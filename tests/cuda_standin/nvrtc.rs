//! g++ accepts code that NVRTC does not, so the real NVRTC also compiles all that the stand-in has been given.

use std::fs;
use std::process::Command;
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nerv::device::cuda::Compiler;

use crate::common;
use crate::machine::{STANDIN, files_in};

/// The other tests leave their kernels in the stand-in's folder, and this file once they have all passed.
pub const COMPLETE: &str = "complete";

/// The largest kernel takes a few seconds.
const NEVER: Duration = Duration::from_secs(120);

/// Ends the process unless the result is dropped in time. A compilation that never finishes cannot be stopped otherwise.
fn watch(kernel: String) -> Sender<()> {
    let (running, ended) = channel();
    std::thread::spawn(move || {
        if ended.recv_timeout(NEVER) == Err(RecvTimeoutError::Timeout) {
            eprintln!("NVRTC does not finish compiling {kernel}");
            std::process::abort();
        }
    });
    running
}

/// Needs NVRTC, as from `pip install nvidia-cuda-nvrtc`, anywhere that nerv looks for it.
pub fn compiles_every_kernel() {
    let compiler = Compiler::find().unwrap();
    assert_ne!(compiler.version, "0.0", "this is the stand-in");
    let error = compiler.compile("#include <math.h>", 90).unwrap_err().to_string();
    assert!(error.contains("math.h"), "{error}");

    if !STANDIN.join(COMPLETE).exists() {
        common::succeed(&mut Command::new(std::env::current_exe().unwrap()));
    }
    let mut sources = files_in(&STANDIN);
    sources.retain(|file| file.extension().is_some_and(|ending| ending == "cu"));
    let mut sources: Vec<_> = sources.iter().map(|file| (file, fs::read_to_string(file).unwrap())).collect();
    // The others are written by hand to test the stand-in, and may call its own functions.
    sources.retain(|(_, text)| text.contains("find_share("));
    let general = ["map<", "copy<", "pick<", "scatter<", "scan<", "sum<", "maximum<", "product<"];
    for routine in general.into_iter().chain(["attention<", "ctc_sweep<", "ctc_shares<"]) {
        assert!(sources.iter().any(|(_, text)| text.contains(&format!("return {routine}"))), "no kernel has {routine}");
    }
    let rounded = sources.iter().filter(|(_, text)| text.contains("WANTS_TF32 = true"));
    let attention = ["attention<", "attention_to_queries<", "attention_to_keys<"];
    for routine in attention.into_iter().chain(["convolve<", "convolution_gradient<", "product<"]) {
        assert!(rounded.clone().any(|(_, text)| text.contains(&format!("return {routine}"))), "no TF32 in {routine}");
    }
    let work = Mutex::new(sources.iter().flat_map(|source| [(source, 75), (source, 90)]));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                for ((file, text), architecture) in std::iter::from_fn(|| work.lock().unwrap().next()) {
                    let _while_it_compiles = watch(format!("{file:?} for sm_{architecture}"));
                    let image =
                        compiler.compile(text, architecture).unwrap_or_else(|error| panic!("{file:?}: {error}"));
                    assert!(image.starts_with(b"\x7fELF"), "{file:?} gave no machine code");
                }
            });
        }
    });
    println!("NVRTC {} compiled {} kernels for sm_75 and sm_90", compiler.version, sources.len());
}
