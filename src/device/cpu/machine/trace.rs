//! Lists the vector instructions of an `Expr`, by running the interpreter's own formulas on symbols.

use std::cell::RefCell;

use crate::device::cpu::functions::formula;
use crate::device::cpu::lanes::Algebra;
use crate::device::cpu::series::{self, Exponent, by_series};
use crate::device::{Expr, Func, Step};

/// A vector that is read from memory, or the result of an instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// These bits in each lane.
    Constant(u32),
    Input(usize),
    /// The column at which the loop stands, as an integer in each lane.
    LoopColumn,
    /// How far each lane's column lies past that one.
    LaneOffset,
    /// Of the instruction at that position.
    Result(usize),
}

#[derive(Clone, Copy)]
pub enum Primitive {
    Copy,
    Add,
    Sub,
    Mul,
    Div,
    MulAdd,
    Max,
    Min,
    IfLess,
    IfEqual,
    Sqrt,
    SubIntegers,
    IntegerToFloat,
    /// Both shift by the bits of a mantissa. The second keeps the sign.
    ShiftUp,
    ShiftDown,
}

pub struct Trace {
    /// Each with its arguments, in the order of the method of `Algebra`.
    pub instructions: Vec<(Primitive, Vec<Symbol>)>,
    pub results: Vec<Symbol>,
}

// The formulas pass nothing along but their vectors.
thread_local!(static WRITTEN: RefCell<Vec<(Primitive, Vec<Symbol>)>> = RefCell::default());

fn write(primitive: Primitive, args: &[Symbol]) -> Symbol {
    WRITTEN.with_borrow_mut(|written| {
        written.push((primitive, args.to_vec()));
        Symbol::Result(written.len() - 1)
    })
}

impl Trace {
    /// Gives nothing if a step has no formula.
    pub fn of(expr: &Expr) -> Option<Self> {
        WRITTEN.take();
        let mut symbols: Vec<Symbol> = Vec::with_capacity(expr.steps.len());
        for step in &expr.steps {
            symbols.push(match *step {
                Step::Input(k) => Symbol::Input(k),
                Step::Const(x) => Symbol::constant(x),
                Step::Column => write(Primitive::IntegerToFloat, &[Symbol::LoopColumn]).add(Symbol::LaneOffset),
                // This reads an input that is also a result before any output can replace it.
                Step::Apply(Func::Copy, [arg, ..]) => write(Primitive::Copy, &[symbols[arg]]),
                Step::Apply(func, args) => formula(func, args.map(|arg| symbols[arg]))?,
            });
        }
        Some(Self { instructions: WRITTEN.take(), results: expr.results.iter().map(|&step| symbols[step]).collect() })
    }
}

macro_rules! primitives {
    ($($name:ident($($arg:ident),*) = $primitive:ident;)*) => {$(
        fn $name(self $(, $arg: Self)*) -> Self {
            write(Primitive::$primitive, &[self $(, $arg)*])
        }
    )*};
}

impl Algebra for Symbol {
    type Real = f32;

    fn splat(x: f32) -> Self {
        Self::Constant(x.to_bits())
    }

    primitives! {
        add(other) = Add;
        sub(other) = Sub;
        mul(other) = Mul;
        div(other) = Div;
        mul_add(factor, addend) = MulAdd;
        max(other) = Max;
        min(other) = Min;
        if_less(other, then, otherwise) = IfLess;
        if_equal(other, then, otherwise) = IfEqual;
        sqrt() = Sqrt;
    }

    by_series!(exp() tanh() log() normal_tail(bell));
}

impl Exponent for Symbol {
    primitives! {
        low_bits_as_exponent() = ShiftUp;
    }

    fn exponent_and_mantissa(self) -> (Self, Self) {
        let above_least = write(Primitive::SubIntegers, &[self, Self::Constant(series::LEAST_MANTISSA as u32)]);
        let exponent = write(Primitive::ShiftDown, &[above_least]);
        let mantissa = write(Primitive::SubIntegers, &[self, exponent.low_bits_as_exponent()]);
        (write(Primitive::IntegerToFloat, &[exponent]), mantissa)
    }
}
