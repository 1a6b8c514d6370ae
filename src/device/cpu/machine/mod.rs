//! Turns the f32 Maps that take much time into machine code.
//!
//! The interpreter stores the result of each step, and memory rests while it computes. A routine keeps each element in
//! registers from its inputs to its outputs. It has the interpreter's formulas and gives the same bits, so it does not
//! matter when, or whether, a Map gets one.

mod emit;
mod registers;
mod trace;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::lanes::lanes_of;
use super::tile::Ahead;
use crate::device::{Expr, Mapping, Matrix, Source};
use emit::Routine;
use trace::{Symbol, Trace};

/// Interpreting this many elements takes about as long as making a routine. Each call counts as some more.
const WORTH_A_ROUTINE: usize = 1 << 18;
const CALL: usize = 256;
const MOST_OPERANDS: usize = u64::BITS as usize;
/// The code of a longer `Expr` would not stay in the CPU's caches for instructions.
const MOST_STEPS: usize = 1000;
/// Up to here f32 holds each column's number exactly, however that is added up.
const MOST_NUMBERED: usize = 1 << f32::MANTISSA_DIGITS;

/// What a routine depends on besides its `Expr`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Form {
    lanes: usize,
    /// A bit for each input that has one number for a whole row.
    repeated: u64,
    /// How many further matrices it fetches into the cache.
    fetched: usize,
}

impl Form {
    fn is_repeated(self, symbol: Symbol) -> bool {
        match symbol {
            Symbol::Constant(_) | Symbol::LoopColumn => true,
            Symbol::Input(k) => self.repeated >> k & 1 == 1,
            Symbol::LaneOffset | Symbol::Result(_) => false,
        }
    }
}

/// A routine moves `row` on by `row_bytes` after each row.
#[repr(C)]
struct Operand {
    /// The address of column 0.
    row: usize,
    row_bytes: usize,
}

/// The routines of one `Expr`, as a list to which any thread may add.
#[derive(Debug, Default)]
pub struct Routines(OnceLock<Box<Variant>>);

#[derive(Debug)]
struct Variant {
    form: Form,
    /// How many elements were interpreted.
    elements: AtomicUsize,
    /// Once it is set, it is empty only if no routine can be made.
    routine: OnceLock<Option<Routine>>,
    others: Routines,
}

impl Routines {
    /// How many have been made.
    pub fn count(&self) -> usize {
        self.0.get().map_or(0, |first| first.routine.get().into_iter().flatten().count() + first.others.count())
    }

    fn variant(&self, form: Form) -> &Variant {
        let new = || Box::new(Variant { form, elements: 0.into(), routine: OnceLock::new(), others: Self::default() });
        let first = self.0.get_or_init(new);
        if first.form == form { first } else { first.others.variant(form) }
    }
}

/// The thread whose elements pass the limit makes the routine. The others go on interpreting, and so never wait.
fn routine(expr: &Expr, form: Form, elements: usize) -> Option<&Routine> {
    let variant = expr.routines.variant(form);
    if variant.routine.get().is_none() {
        let before = variant.elements.fetch_add(elements + CALL, Relaxed);
        if (before + 1..=before + elements + CALL).contains(&WORTH_A_ROUTINE) {
            let operands = expr.inputs.len() + expr.results.len() + form.fetched;
            variant.routine.get_or_init(|| Routine::new(&Trace::of(expr)?, form, operands));
        }
    }
    variant.routine.get()?.as_ref()
}

/// Returns whether a routine has done that region of the job.
///
/// # Safety
/// The region must lie inside the job, and no other thread may touch it in the outputs.
pub unsafe fn run(job: &Mapping, rows: &Range<usize>, columns: &Range<usize>, ahead: Ahead) -> bool {
    let (lanes, ncol) = (lanes_of(job.outputs[0].dtype()), job.shape().1);
    let (further, fetched) = if let Ahead::Rows(further, fetched) = ahead { (further, fetched) } else { (0, &[][..]) };
    let (inputs, count) = (job.inputs.len(), job.inputs.len() + job.outputs.len() + fetched.len());
    if lanes == 1 || count > MOST_OPERANDS || job.expr.steps.len() > MOST_STEPS || rows.is_empty() {
        return false;
    }
    let mut operands = [const { MaybeUninit::<Operand>::uninit() }; MOST_OPERANDS];
    let mut scalars = [const { MaybeUninit::<f32>::uninit() }; MOST_OPERANDS];
    // If each matrix's rows follow one another, they are taken as one long row.
    let (mut repeated, mut is_walkable, mut is_flat) = (0, true, columns.len() == ncol);
    let mut locate = |m: &Matrix, row: usize| {
        let [row_stride, col_stride] = m.strides();
        let col_stride = if ncol == 1 { row_stride } else { col_stride };
        is_walkable &= col_stride <= 1;
        is_flat &= row_stride == ncol * col_stride;
        let row_bytes = row_stride * size_of::<f32>();
        (Operand { row: m.address() + row * row_bytes, row_bytes }, col_stride == 0)
    };
    for (k, input) in job.inputs.iter().enumerate() {
        let (operand, is_repeated) = match input {
            Source::Matrix(m) => locate(m, rows.start),
            Source::Scalar(x) => {
                (Operand { row: scalars[k].write(*x as f32) as *mut f32 as usize, row_bytes: 0 }, true)
            }
        };
        operands[k].write(operand);
        repeated |= u64::from(is_repeated) << k;
    }
    let outputs = job.outputs.iter().map(|m| (m, rows.start));
    for ((m, row), operand) in
        outputs.chain(fetched.iter().map(|&m| (m, rows.start + further))).zip(&mut operands[inputs..])
    {
        operand.write(locate(m, row).0);
    }

    let numbers_columns = job.expr.numbers_columns;
    let (nrow, columns) =
        if is_flat && !numbers_columns { (1, 0..rows.len() * ncol) } else { (rows.len(), columns.clone()) };
    // The interpreter joins rows that are shorter than a vector.
    if !is_walkable || nrow > 1 && columns.len() < lanes || numbers_columns && ncol > MOST_NUMBERED {
        return false;
    }
    let routine = routine(&job.expr, Form { lanes, repeated, fetched: fetched.len() }, nrow * columns.len());
    // SAFETY: `count` operands have been written, and the caller vouches for the region.
    routine.map(|own| unsafe { own.run(operands.as_mut_ptr().cast(), nrow, columns.start, columns.end) }).is_some()
}
