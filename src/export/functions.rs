//! The pointwise functions, in operators that ONNX Runtime has for both precisions.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use super::nodes::{Id, Nodes};
use crate::device::Func;
use crate::formats::onnx::FLOAT;

pub fn apply(out: &Nodes, func: Func, args: &[Id]) -> Id {
    let (x, number) = (args[0], |x: f64| out.number(x));
    let (add, mul) = (|a: Id, b: Id| out.op("Add", &[a, b]), |a: Id, b: Id| out.op("Mul", &[a, b]));
    let gelu_with = |curve: Id| mul(mul(x, add(curve, number(1.0))), number(0.5));
    match func {
        Func::Copy => x,
        Func::Add => add(x, args[1]),
        Func::Mul => mul(x, args[1]),
        Func::Sub => out.op("Sub", args),
        Func::Div => out.op("Div", args),
        Func::Max => out.op("Max", args),
        Func::Pow => out.op("Pow", args),
        Func::Exp => out.op("Exp", args),
        Func::Log => out.op("Log", args),
        Func::Sqrt => out.op("Sqrt", args),
        Func::Sigmoid => out.op("Sigmoid", args),
        Func::Tanh => out.op("Tanh", args),
        Func::Relu => out.op("Relu", args),
        Func::Abs => out.op("Abs", args),
        Func::Sin => out.op("Sin", args),
        Func::Cos => out.op("Cos", args),
        Func::MulAdd => add(mul(x, args[1]), args[2]),
        Func::Clamp => out.op("Min", &[out.op("Max", &args[..2]), args[2]]),
        Func::Less => out.cast(out.op("Less", args), out.real),
        Func::Equal => out.cast(out.op("Equal", args), out.real),
        Func::Select => out.op("Where", &[out.op("Equal", &[x, number(0.0)]), args[2], args[1]]),
        Func::Silu => mul(x, out.op("Sigmoid", args)),
        Func::Softplus if out.real == FLOAT => out.op("Softplus", args),
        Func::Softplus => {
            let small = out.op("Exp", &[out.op("Neg", &[out.op("Abs", args)])]);
            add(out.op("Relu", args), out.op("Log", &[add(small, number(1.0))]))
        }
        Func::Gelu if out.real == FLOAT => gelu_with(out.op("Erf", &[mul(x, number(FRAC_1_SQRT_2))])),
        // ONNX Runtime has the error function only in f32.
        Func::Gelu => gelu_with(out.cast(out.op("Erf", &[out.cast(mul(x, number(FRAC_1_SQRT_2)), FLOAT)]), out.real)),
        Func::GeluTanh => {
            let cubic = add(x, mul(mul(mul(x, x), x), number(0.044715)));
            gelu_with(out.op("Tanh", &[mul(cubic, number((2.0 / PI).sqrt()))]))
        }
        Func::SiluGrad | Func::GeluGrad | Func::GeluTanhGrad | Func::SigmoidGrad | Func::TanhGrad | Func::Random => {
            unreachable!("only training needs {func:?}")
        }
    }
}
