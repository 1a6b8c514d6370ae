//! Runs one small job on many sets of matrices on the CPU, one after another. Building and checking a kernel costs
//! ten times what a short row does, so it is done once, and only the addresses and factors change.

use anyhow::Result;

use super::launch::prepare;
use super::{Kernel, Launch, MAX_EXTENT, Matrix, Source, cpu};

/// The numbers of a job that may differ from those of the next. A 0 stands for none.
pub type Factors = [f64; 2];

const LABEL: &str = "batch";

pub struct Stencil {
    kernels: Vec<Kernel>,
    /// For each operand of the kernels, the argument that it lies in, and how many bytes from its start. `None` for
    /// a kernel's own index or scratch space.
    homes: Vec<Option<(usize, usize)>>,
    /// For each number in the kernels, which factor it is.
    factors: Vec<Option<usize>>,
    /// For each argument, whether the job writes it.
    writes: Vec<bool>,
    /// Whether each element of the result comes from the same element of each argument, and from nothing else.
    is_elementwise: bool,
}

impl Stencil {
    /// `job` has the kernels for `arguments`, which are dense and not empty. Any two are the same or do not overlap.
    /// A number in the kernels that equals one of `factors` is taken to be that factor.
    pub fn new(job: Vec<Kernel>, arguments: &[Matrix], factors: Factors) -> Result<Self> {
        let mut kernels = Vec::new();
        for kernel in job {
            prepare(Launch { label: LABEL, kernel }, &mut |device, checked| {
                assert!(device.is_cpu(), "a stencil runs on the CPU");
                kernels.push(checked.kernel);
                Ok(())
            })?;
        }
        let (mut homes, mut uses, mut writes) = (Vec::new(), Vec::new(), vec![false; arguments.len()]);
        for kernel in &mut kernels {
            kernel.for_each_operand(&mut |operand, is_written| {
                let home = arguments.iter().position(|argument| argument.overlaps(operand));
                home.iter().for_each(|&k| writes[k] |= is_written);
                homes.push(home.map(|k| (k, operand.address() - arguments[k].address())));
            });
            for_each_number(kernel, &mut |x| {
                uses.push(factors.iter().position(|factor| *factor != 0.0 && factor.to_bits() == x.to_bits()))
            });
        }
        let is_elementwise = matches!(&kernels[..], [kernel] if is_elementwise(kernel, arguments));
        Ok(Self { kernels, homes, factors: uses, writes, is_elementwise })
    }

    /// Runs the job for each set of arguments in turn. Each set must match the one given to `new` in device, types
    /// and shapes, and in which arguments are the same. `factors` has an entry for each set.
    pub fn run(&mut self, mut arguments: &[Matrix], mut factors: &[Factors]) {
        let written = arguments.iter().zip(self.writes.iter().cycle()).filter(|&(_, &writes)| writes);
        written.for_each(|(argument, _)| argument.note_write());
        let (arity, mut series) = (self.writes.len(), cpu::Series::start(LABEL));
        while let Some(own) = factors.first() {
            let jobs = if self.is_elementwise { self.stacked_jobs(arguments, factors) } else { 1 };
            let (mut homes, mut uses) = (self.homes.iter(), self.factors.iter());
            for kernel in &mut self.kernels {
                for_each_number(kernel, &mut |x| *x = uses.next().copied().flatten().map_or(*x, |k| own[k]));
                // Jobs that walk down the rows are one job on all those rows.
                let mut stacked = (jobs > 1).then(|| kernel.clone());
                let kernel = stacked.as_mut().unwrap_or(kernel);
                kernel.for_each_operand_mut(&mut |operand| match homes.next() {
                    Some(&Some((k, _))) if jobs > 1 => {
                        *operand = arguments[k].through(&arguments[(jobs - 1) * arity + k])
                    }
                    Some(&Some((k, offset))) => operand.move_into(&arguments[k], offset),
                    _ => {}
                });
                series.run(kernel);
            }
            (arguments, factors) = (&arguments[jobs * arity..], &factors[jobs..]);
        }
    }

    /// How many of the first jobs walk down the rows of their matrices, none reaching a row that another writes.
    fn stacked_jobs(&self, arguments: &[Matrix], factors: &[Factors]) -> usize {
        let (first, bytes) = (&arguments[..self.writes.len()], arguments[0].span().len());
        let follows = |(k, job): &(usize, &[Matrix])| {
            let is_below =
                |(own, top): (&Matrix, &Matrix)| own.address() == top.address() + k * bytes && own.shares_buffer(top);
            let misses = |own: &Matrix| {
                let mut gaps = first.iter().map(|other| own.address().abs_diff(other.address()));
                gaps.all(|gap| gap == 0 || gap >= (k + 1) * bytes)
            };
            factors[*k] == factors[0]
                && job.iter().zip(first).all(is_below)
                && first.iter().zip(&self.writes).all(|(own, &writes)| !writes || misses(own))
        };
        1 + arguments.chunks(self.writes.len()).enumerate().take(MAX_EXTENT / bytes).skip(1).take_while(follows).count()
    }
}

/// The scalars of a Map and the factors of a Gemm.
fn for_each_number(kernel: &mut Kernel, visit: &mut impl FnMut(&mut f64)) {
    match kernel {
        Kernel::Gemm(jobs) => jobs.iter_mut().flat_map(|job| [&mut job.alpha, &mut job.beta]).for_each(visit),
        Kernel::Map(jobs) => jobs.iter_mut().flat_map(|job| &mut job.inputs).for_each(|input| {
            if let Source::Scalar(x) = input {
                visit(x);
            }
        }),
        _ => {}
    }
}

fn is_elementwise(kernel: &Kernel, arguments: &[Matrix]) -> bool {
    let mut whole =
        arguments.iter().all(|own| (own.shape(), own.dtype()) == (arguments[0].shape(), arguments[0].dtype()));
    kernel.for_each_operand(&mut |operand, _| whole &= arguments.iter().any(|argument| argument.same_view(operand)));
    whole
        && match kernel {
            Kernel::Map(jobs) => matches!(&jobs[..], [job] if !job.expr.numbers_columns),
            Kernel::Gather(jobs) => matches!(&jobs[..], [job] if job.index.is_none()),
            _ => false,
        }
}
