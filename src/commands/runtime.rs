//! The options that scripts and commands share, and the start of Lua under them (docs/runtime.md).

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::FalseyValueParser;
use include_dir::{Dir, include_dir};
use nerv::device::cpu::{self, VectorLevel};
use nerv::device::{GpuChoice, choose_gpu, cuda};
use nerv::dist;
use nerv::host::{self, Invocation, Job};
use serde::Serialize;

use super::prelude::Prelude;

static LIBRARY: Dir = include_dir!("$CARGO_MANIFEST_DIR/lua");
static DEFINITIONS: Dir = include_dir!("$CARGO_MANIFEST_DIR/types");

#[derive(clap::Args)]
#[command(next_help_heading = "Runtime")]
pub struct Runtime {
    /// Never touch a GPU; sets econf.use_cpu
    #[arg(global = true, short = 'c', long)]
    pub use_cpu: bool,
    /// Use this GPU or fail; -1 takes one if there is one
    #[arg(global = true, long, value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    select_gpu: i32,
    /// Speed up large f32 products by rounding their factors, with a relative error of about 3e-4
    #[arg(global = true, long)]
    tf32: bool,
    /// What computes a GPU's small products
    #[arg(global = true, long, value_name = "KERNEL", env = "NERV_SMALL_PRODUCTS", default_value = "nerv")]
    #[arg(value_parser = ["nerv", "cublas"])]
    small_products: String,
    /// CPU threads [default: the cores this process may use]
    #[arg(global = true, long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=cpu::MAX_THREADS as i64))]
    threads: Option<u16>,
    /// Under mpirun or srun, be a job of one process, as in a sweep
    #[arg(global = true, long, env = "NERV_ALONE", value_parser = FalseyValueParser::new())]
    alone: bool,
    /// Seeds math.random and every native generator
    #[arg(global = true, long, value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    pub seed: i64,
    /// Run networks layer by layer and step by step
    #[arg(global = true, long)]
    no_optimize: bool,
    /// The CPU's vector instructions: plain, avx2 or avx512 [default: the widest it has]
    #[arg(global = true, long, value_name = "LEVEL", env = "NERV_VECTORS", hide_possible_values = true)]
    vectors: Option<VectorLevel>,
    #[command(flatten)]
    pub prelude: Prelude,
    /// The long options of the command, which Lua offers in place of a misspelt setting.
    #[arg(skip)]
    pub own_options: Vec<String>,
}

impl Runtime {
    /// Sets the back ends up, and touches no GPU.
    pub fn configure(&self) -> Result<()> {
        if let Some(count) = self.threads {
            cpu::set_threads(count.into());
        }
        if let Some(level) = self.vectors {
            cpu::set_vector_level(level)?;
        }
        if self.tf32 {
            cpu::vector_level().round_products(self.vectors.is_some());
        }
        if self.alone {
            dist::stay_alone();
        }
        let local_rank = dist::origin().local_rank;
        cuda::configure(cuda::Settings { tf32: self.tf32, cublas_only: self.small_products == "cublas", local_rank });
        Ok(())
    }

    pub fn run_script(self, words: Vec<OsString>, interactive: bool, shows_version: bool) -> Result<u8> {
        let may_reach_repl = interactive || words.is_empty();
        let files =
            DEFINITIONS.files().filter(|file| may_reach_repl && file.path().extension() == Some("lua".as_ref()));
        let definitions = files.filter_map(|file| file.contents_utf8()).collect();
        self.run(Job::Script { words, interactive, shows_version, definitions })
    }

    /// Calls the function that the library's `module` returns, with `options` as a table.
    pub fn run_module(self, module: &'static str, options: &impl Serialize) -> Result<u8> {
        let mut options = serde_json::to_value(options)?;
        options["own_options"] = self.own_options.clone().into();
        self.run(Job::Command { module, options })
    }

    fn run(self, job: Job) -> Result<u8> {
        self.configure()?;
        let gpu = usize::try_from(self.select_gpu).map_or(GpuChoice::Any, GpuChoice::Numbered);
        choose_gpu(if self.use_cpu { GpuChoice::None } else { gpu })?;
        let Self { use_cpu, seed, no_optimize, prelude: Prelude(prelude), .. } = self;
        host::run(&LIBRARY, Invocation { use_cpu, seed, optimize: !no_optimize, prelude, job })
    }
}
