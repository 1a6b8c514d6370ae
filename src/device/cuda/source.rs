//! Prints kernels as CUDA C++: the routines in `kernels/`, an `Expr` as a struct, and an entry point that picks
//! each block's routine.

use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use crate::device::{DType, Expr, Source, Step};

/// The name of every generated kernel.
pub const ENTRY: &std::ffi::CStr = c"nerv_kernel";
/// The threads of every block, as in common.cuh.
pub const THREADS: usize = 256;

/// An `Expr` that is compared by what it computes, so that equal cells share a kernel.
#[derive(Clone)]
pub struct Program {
    expr: Rc<Expr>,
    /// Whether any input is a scalar, so that the kernel has to ask of each.
    has_scalars: bool,
}

impl Program {
    pub fn new(expr: &Rc<Expr>, inputs: &[Source]) -> Self {
        Self { expr: expr.clone(), has_scalars: inputs.iter().any(|input| input.matrix().is_none()) }
    }

    fn steps(&self) -> impl Iterator<Item = (u8, u64, [usize; 3])> {
        self.expr.steps.iter().map(|step| match *step {
            Step::Input(k) => (0, k as u64, [0; 3]),
            Step::Const(x) => (1, x.to_bits(), [0; 3]),
            Step::Column => (2, 0, [0; 3]),
            Step::Apply(func, args) => (3, func as u64, args),
        })
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        let alike = || self.expr.results == other.expr.results && self.steps().eq(other.steps());
        self.has_scalars == other.has_scalars && (Rc::ptr_eq(&self.expr, &other.expr) || alike())
    }
}

impl Eq for Program {}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.steps().for_each(|step| step.hash(state));
    }
}

/// `each` is the number of positions that a thread takes, and `side` that of a block's square of outputs. A routine on
/// whole sequences names a function template of its library, which may use sequences.cuh.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Routine {
    Map { program: Program, each: usize },
    Copy { each: usize },
    Pick { each: usize },
    Scatter,
    Collect,
    Scan,
    Sum(Program),
    Maximum(Program),
    Product { after: Option<Program>, side: usize },
    Sequences { library: &'static str, function: &'static str },
}

impl Routine {
    fn library(&self) -> &'static str {
        match self {
            Self::Map { .. } => "",
            Self::Copy { .. } | Self::Pick { .. } | Self::Scatter | Self::Collect | Self::Scan => {
                include_str!("kernels/rows.cuh")
            }
            Self::Sum(_) | Self::Maximum(_) => include_str!("kernels/reduce.cuh"),
            Self::Product { .. } => include_str!("kernels/product.cuh"),
            Self::Sequences { library, .. } => library,
        }
    }

    fn program(&self) -> Option<&Program> {
        match self {
            Self::Map { program, .. } | Self::Sum(program) | Self::Maximum(program) => Some(program),
            Self::Product { after, .. } => after.as_ref(),
            _ => None,
        }
    }

    fn function(&self, element: &str, program: &str) -> String {
        match self {
            Self::Map { each, .. } => format!("map<{program}, {each}>"),
            Self::Copy { each } => format!("copy<{element}, {each}>"),
            Self::Pick { each } => format!("pick<{element}, {each}>"),
            Self::Scatter => format!("scatter<{element}>"),
            Self::Collect => format!("collect<{element}>"),
            Self::Scan => format!("scan<{element}>"),
            Self::Sum(_) => format!("sum<{program}>"),
            Self::Maximum(_) => format!("maximum<{program}>"),
            Self::Product { after: Some(_), side } => format!("product<{program}, {side}>"),
            Self::Product { after: None, side } => format!("product<Nothing<{element}>, {side}>"),
            Self::Sequences { function, .. } => format!("{function}<{element}>"),
        }
    }
}

/// All that a kernel's source depends on. Shapes, strides and scalars are data in its table.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Design {
    pub dtype: DType,
    /// All from one library.
    pub routines: Vec<Routine>,
    /// The words of the argument that holds the table. Without them, the argument is the table's address.
    pub capacity: Option<usize>,
    /// Whether its products use tensor cores, on a GPU that has them (tensor.cuh). Only for f32.
    pub tf32: bool,
}

impl Design {
    pub fn source(&self) -> String {
        let element = match self.dtype {
            DType::F32 => "float",
            DType::F64 => "double",
            DType::I64 => "long long",
        };
        let mut text = String::from(include_str!("kernels/common.cuh"));
        let _ = writeln!(text, "\nconstexpr bool WANTS_TF32 = {};\n{}", self.tf32, include_str!("kernels/tensor.cuh"));
        if let Routine::Sequences { .. } = self.routines[0] {
            text += include_str!("kernels/sequences.cuh");
        }
        let _ = writeln!(text, "\n{}", self.routines[0].library());
        let mut cases = String::new();
        for (k, routine) in self.routines.iter().enumerate() {
            let name = format!("Program{k}");
            if let Some(program) = routine.program() {
                print_program(&mut text, &name, element, program);
            }
            let label = if k == 0 { "default".into() } else { format!("case {k}") };
            let _ =
                writeln!(cases, "    {label}: return {}(share.job, share.block);", routine.function(element, &name));
        }
        let (argument, table) = match self.capacity {
            Some(words) => {
                let _ = writeln!(text, "struct Table {{ u64 words[{words}]; }};");
                ("const __grid_constant__ Table table", "table.words")
            }
            None => ("const u64* __restrict__ table", "table"),
        };
        let name = ENTRY.to_string_lossy();
        let _ = writeln!(text, "extern \"C\" __global__ void __launch_bounds__(THREADS) {name}({argument}) {{");
        let _ =
            writeln!(text, "    Share share = find_share({table});\n    switch (share.routine) {{\n{cases}    }}\n}}");
        text
    }
}

fn print_program(text: &mut String, name: &str, element: &str, Program { expr, has_scalars }: &Program) {
    let (inputs, results) = (expr.inputs.len(), expr.results.len());
    let _ = writeln!(text, "struct {name} {{\n    typedef {element} T;");
    let _ = writeln!(text, "    static constexpr int INPUTS = {inputs}, RESULTS = {results};");
    let _ = writeln!(text, "    static constexpr bool HAS_SCALARS = {has_scalars};");
    let _ = writeln!(text, "    static INLINE void run(const T* in, u32 column, T* out) {{");
    for (term, step) in expr.steps.iter().enumerate() {
        let value = match *step {
            Step::Input(k) => format!("in[{k}]"),
            Step::Const(x) if x.is_finite() => format!("{x:e}"),
            Step::Const(x) => format!("from_bits<double>({:#x}ull)", x.to_bits()),
            Step::Column => "column".into(),
            Step::Apply(func, args) => {
                let args: Vec<_> = args[..func.arity()].iter().map(|arg| format!("t{arg}")).collect();
                format!("{func:?}({})", args.join(", "))
            }
        };
        let _ = writeln!(text, "        T t{term} = {value};");
    }
    for (k, term) in expr.results.iter().enumerate() {
        let _ = writeln!(text, "        out[{k}] = t{term};");
    }
    text.push_str("    }\n};\n");
}
