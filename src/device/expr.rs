//! An `Expr` is a short pointwise program with several results. A GPU compiles it, and the CPU interprets it
//! until that has cost as much as compiling.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

/// A function of up to three numbers, called a, b and c below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Func {
    Copy,
    Add,
    Sub,
    Mul,
    Div,
    /// a b + c
    MulAdd,
    /// The larger of a and b. A NaN in either comes through.
    Max,
    /// a limited to [b, c]. A NaN comes through.
    Clamp,
    Exp,
    Log,
    Sqrt,
    Sigmoid,
    Tanh,
    /// `0 > a ? 0 : a`
    Relu,
    Abs,
    Sin,
    Cos,
    /// a to the power b. A negative a needs a whole b.
    Pow,
    /// log(1 + eᵃ), and a itself above [`Func::SOFTPLUS_LIMIT`].
    Softplus,
    /// a σ(a)
    Silu,
    /// a Φ(a), where Φ is the normal distribution function.
    Gelu,
    /// The same with Φ(a) taken as (1 + tanh(√(2/π) (a + 0.044715 a³))) / 2.
    GeluTanh,
    /// a times the derivative of `Silu` at b. The next two are alike.
    SiluGrad,
    GeluGrad,
    GeluTanhGrad,
    /// a b (1 - b)
    SigmoidGrad,
    /// a (1 - b²)
    TanhGrad,
    /// 1 where a < b, else 0
    Less,
    /// 1 where a = b, else 0
    Equal,
    /// `a == 0 ? c : b`
    Select,
    /// [`Func::random`] of three whole numbers below 2²⁴.
    Random,
}

impl Func {
    /// As in PyTorch.
    pub const SOFTPLUS_LIMIT: f64 = 20.0;

    pub fn arity(self) -> usize {
        use Func::*;
        match self {
            Copy | Exp | Log | Sqrt | Sigmoid | Tanh | Relu => 1,
            Abs | Sin | Cos | Softplus | Silu | Gelu | GeluTanh => 1,
            Pow | SiluGrad | GeluGrad | GeluTanhGrad => 2,
            Add | Sub | Mul | Div | Max | SigmoidGrad | TanhGrad | Less | Equal => 2,
            MulAdd | Clamp | Select | Random => 3,
        }
    }

    /// A number in [0, 1) that depends on the arguments alone, and is the same on every device and in each precision.
    #[inline(always)]
    pub fn random(a: f32, b: f32, c: f32) -> f32 {
        #[inline(always)]
        fn mix(x: u32) -> u32 {
            let x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
            let x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
            x ^ (x >> 16)
        }
        let bits = mix(mix(mix(a.to_bits()).wrapping_add(b.to_bits())).wrapping_add(c.to_bits()));
        (bits >> 8) as i32 as f32 / (1 << 24) as f32
    }
}

/// The position of a step in its program.
pub type StepId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Input(usize),
    Const(f64),
    /// The element's column, from 0.
    Column,
    /// Arguments past the function's arity repeat the first.
    Apply(Func, [StepId; 3]),
}

#[derive(Debug)]
pub struct Expr {
    /// Each step reads only earlier ones.
    pub steps: Vec<Step>,
    /// Distinct `Apply` steps. `Func::Copy` occurs only as a result, after all other steps.
    pub results: Vec<StepId>,
    /// The step of each input.
    pub inputs: Vec<StepId>,
    /// For each step, the last step that reads it, or itself.
    pub last_reader: Vec<StepId>,
    /// For each step, a register that no other step needs while its value is live. Results live to the end.
    pub register: Vec<usize>,
    pub registers: usize,
    /// How many steps are `Apply`.
    pub applies: usize,
    /// Whether a step is `Column`.
    pub numbers_columns: bool,
    pub off_label: Option<OffLabel>,
    #[cfg(target_arch = "x86_64")]
    pub routines: super::cpu::Routines,
}

/// A program that compares the column with an input, as a one-hot row does, is simpler wherever the two differ.
#[derive(Debug)]
pub struct OffLabel {
    /// The input that holds the label.
    pub input: usize,
    /// The same steps with the same registers. Those that are then constant or unread are `Step::Const`.
    pub steps: Vec<Step>,
}

impl OffLabel {
    fn of(steps: &[Step], results: &[StepId]) -> Option<Self> {
        let label = |step: &Step| match *step {
            Step::Apply(Func::Equal, [a, b, _]) if let (Step::Column, Step::Input(k)) = (steps[a], steps[b]) => Some(k),
            _ => None,
        };
        let (input, mut simpler) = (steps.iter().find_map(label)?, Vec::<Step>::new());
        for step in steps {
            simpler.push(match *step {
                _ if label(step) == Some(input) => Step::Const(0.0),
                Step::Apply(Func::Select, [test, _, otherwise])
                    if let (Step::Const(0.0), constant @ Step::Const(_)) = (simpler[test], simpler[otherwise]) =>
                {
                    constant
                }
                step => step,
            });
        }
        let readers = count_readers(&simpler, results);
        let if_read = |(step, readers)| if readers == 0 { Step::Const(0.0) } else { step };
        Some(Self { input, steps: simpler.into_iter().zip(readers).map(if_read).collect() })
    }
}

/// How often each step is read on the way to `results`, where being a result counts as once.
fn count_readers(steps: &[Step], results: &[StepId]) -> Vec<usize> {
    let mut readers = vec![0; steps.len()];
    results.iter().for_each(|&term| readers[term] += 1);
    for (term, step) in steps.iter().enumerate().rev() {
        if let Step::Apply(func, args) = step
            && readers[term] > 0
        {
            args[..func.arity()].iter().for_each(|&arg| readers[arg] += 1);
        }
    }
    readers
}

#[derive(Default)]
pub struct ExprBuilder {
    steps: Vec<Step>,
    inputs: usize,
}

impl ExprBuilder {
    fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// The next input, in the order of a job's sources.
    pub fn input(&mut self) -> StepId {
        self.inputs += 1;
        self.push(Step::Input(self.inputs - 1))
    }

    pub fn constant(&mut self, x: f64) -> StepId {
        self.push(Step::Const(x))
    }

    pub fn column(&mut self) -> StepId {
        self.push(Step::Column)
    }

    pub fn apply(&mut self, func: Func, args: &[StepId]) -> StepId {
        assert_eq!(args.len(), func.arity(), "arguments of {func:?}");
        if func == Func::Copy {
            return args[0];
        }
        self.push(Step::Apply(func, std::array::from_fn(|k| *args.get(k).unwrap_or(&args[0]))))
    }

    pub fn finish(mut self, results: &[StepId]) -> Rc<Expr> {
        let mut distinct = Vec::with_capacity(results.len());
        for &term in results {
            let usable = matches!(self.steps[term], Step::Apply(..)) && !distinct.contains(&term);
            distinct.push(if usable { term } else { self.push(Step::Apply(Func::Copy, [term; 3])) });
        }
        self.contract_products(&distinct);
        self.drop_unread(&mut distinct);
        Rc::new(Expr::with_registers(self.steps, distinct))
    }

    /// Turns a sum with a product that nothing else reads into one step.
    fn contract_products(&mut self, results: &[StepId]) {
        let readers = count_readers(&self.steps, results);
        for term in 0..self.steps.len() {
            let Step::Apply(Func::Add, [x, y, _]) = self.steps[term] else { continue };
            for (product, addend) in [(y, x), (x, y)] {
                if let Step::Apply(Func::Mul, [a, b, _]) = self.steps[product]
                    && readers[product] == 1
                {
                    self.steps[term] = Step::Apply(Func::MulAdd, [a, b, addend]);
                    break;
                }
            }
        }
    }

    fn drop_unread(&mut self, results: &mut [StepId]) {
        let readers = count_readers(&self.steps, results);
        let mut moved = vec![0; self.steps.len()];
        for (term, step) in std::mem::take(&mut self.steps).into_iter().enumerate() {
            moved[term] = match step {
                Step::Input(_) => self.push(step),
                _ if readers[term] == 0 => continue,
                Step::Apply(func, args) => self.push(Step::Apply(func, args.map(|arg| moved[arg]))),
                _ => self.push(step),
            };
        }
        results.iter_mut().for_each(|term| *term = moved[*term]);
    }
}

impl Expr {
    /// A program of `N` inputs.
    pub fn of<const N: usize, const R: usize>(
        body: impl FnOnce(&mut ExprBuilder, [StepId; N]) -> [StepId; R],
    ) -> Rc<Self> {
        let mut builder = ExprBuilder::default();
        let inputs = std::array::from_fn(|_| builder.input());
        let results = body(&mut builder, inputs);
        builder.finish(&results)
    }

    /// One function of its inputs.
    pub fn single(func: Func) -> Rc<Self> {
        thread_local!(static MADE: RefCell<FxHashMap<Func, Rc<Expr>>> = RefCell::default());
        let make = || {
            let mut builder = ExprBuilder::default();
            let inputs: Vec<StepId> = (0..func.arity()).map(|_| builder.input()).collect();
            let result = builder.apply(func, &inputs);
            builder.finish(&[result])
        };
        MADE.with_borrow_mut(|made| made.entry(func).or_insert_with(make).clone())
    }

    fn with_registers(steps: Vec<Step>, results: Vec<StepId>) -> Self {
        let mut last_reader: Vec<StepId> = (0..steps.len()).collect();
        for (term, step) in steps.iter().enumerate() {
            if let Step::Apply(_, args) = step {
                args.iter().for_each(|&arg| last_reader[arg] = term);
            }
        }
        let mut released_after = vec![Vec::new(); steps.len()];
        let (mut register, mut free, mut registers) = (Vec::with_capacity(steps.len()), Vec::new(), 0);
        for term in 0..steps.len() {
            register.push(free.pop().unwrap_or_else(|| {
                registers += 1;
                registers - 1
            }));
            if !results.contains(&term) {
                released_after[last_reader[term]].push(register[term]);
            }
            free.append(&mut released_after[term]);
        }
        let inputs = (0..steps.len()).filter(|&term| matches!(steps[term], Step::Input(_))).collect();
        let applies = steps.iter().filter(|step| matches!(step, Step::Apply(..))).count();
        let (numbers_columns, off_label) = (steps.contains(&Step::Column), OffLabel::of(&steps, &results));
        Self {
            steps,
            results,
            inputs,
            last_reader,
            register,
            registers,
            applies,
            numbers_columns,
            off_label,
            #[cfg(target_arch = "x86_64")]
            routines: Default::default(),
        }
    }
}

/// An [`Expr::of`] that is built once for the place where it is written.
#[macro_export]
macro_rules! expr {
    ($body:expr) => {{
        thread_local!(static EXPR: std::rc::Rc<$crate::device::Expr> = $crate::device::Expr::of($body));
        EXPR.with(std::rc::Rc::clone)
    }};
}
