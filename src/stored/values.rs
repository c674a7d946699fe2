//! The stored form of numbers, lists, and the types that several descriptors use.

use kernelsmith_codegen::Expr;
use kernelsmith_isa::{Abi, Caches, Core, Cpu, Isa, Target};

use super::{Parsed, Stored, Value, expected, newtype, record, variants};
use crate::plan::choices::Choices;
use crate::problem::{Activation, Algorithm, Exact, Layout, Operator, PostOp, Spans};

macro_rules! primitives {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            fn store(&self) -> Value {
                (*self).into()
            }

            fn restore(value: &Value) -> Parsed<$type> {
                serde_json::from_value(value.clone()).map_err(|error| error.to_string())
            }
        }
    )*};
}
primitives!(bool, u8, u32, usize, i64, isize);

/// Stores the text that `Display` writes and `FromStr` reads.
macro_rules! texts {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            fn store(&self) -> Value {
                self.to_string().into()
            }

            fn restore(value: &Value) -> Parsed<$type> {
                let Some(text) = value.as_str() else { return expected("a string", value) };
                text.parse::<$type>().map_err(|error| error.to_string())
            }
        }
    )*};
}
texts!(String, Isa, Core, Choices, Expr);

/// A string, since JSON's numbers have no infinities and readers round them differently.
impl Stored for f32 {
    fn store(&self) -> Value {
        Expr::from(*self).store()
    }

    fn restore(value: &Value) -> Parsed<f32> {
        Expr::restore(value)?.constant().map_or_else(|| expected("a number", value), Ok)
    }
}

impl Stored for Exact {
    fn store(&self) -> Value {
        self.get().store()
    }

    fn restore(value: &Value) -> Parsed<Exact> {
        f32::restore(value).map(Exact::new)
    }
}

newtype!(Spans);

impl<T: Stored> Stored for Vec<T> {
    fn store(&self) -> Value {
        self.iter().map(T::store).collect()
    }

    fn restore(value: &Value) -> Parsed<Vec<T>> {
        value.as_array().map_or_else(|| expected("a list", value), |items| items.iter().map(T::restore).collect())
    }
}

impl<T: Stored, const N: usize> Stored for [T; N] {
    fn store(&self) -> Value {
        self.iter().map(T::store).collect()
    }

    fn restore(value: &Value) -> Parsed<[T; N]> {
        Vec::restore(value)?.try_into().or_else(|_| expected(&format!("a list of {N}"), value))
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn store(&self) -> Value {
        [self.0.store(), self.1.store()].into()
    }

    fn restore(value: &Value) -> Parsed<(A, B)> {
        let Some([first, second]) = value.as_array().map(Vec::as_slice) else { return expected("a pair", value) };
        Ok((A::restore(first)?, B::restore(second)?))
    }
}

impl<T: Stored> Stored for Option<T> {
    fn store(&self) -> Value {
        self.as_ref().map(T::store).into()
    }

    fn restore(value: &Value) -> Parsed<Option<T>> {
        (!value.is_null()).then(|| T::restore(value)).transpose()
    }
}

record!(Cpu { target: "target", core: "core", caches: "caches" });
record!(Target { isa: "isa", abi: "abi" });
record!(Caches { l1: "l1", l2: "l2", last_level: "last_level" });
variants!(Abi { "standard" => Standard {}, "win64" => Win64 {} });

variants!(Algorithm { "auto" => Auto {}, "direct" => Direct {}, "winograd" => Winograd {} });
variants!(Layout {
    "channels_last" => ChannelsLast {},
    "channels_first" => ChannelsFirst {},
    "strided" => Strided { 0: strides },
});
variants!(PostOp {
    "sum" => Sum { scale: scale },
    "binary" => Binary { operator: operator, spans: spans },
    "activation" => Activation { 0: function },
    "expr" => Expr { expr: expr, operands: operands },
});
variants!(Operator {
    "add" => Add {},
    "sub" => Sub {},
    "mul" => Mul {},
    "div" => Div {},
    "min" => Min {},
    "max" => Max {},
});
variants!(Activation {
    "relu" => Relu {},
    "leaky_relu" => LeakyRelu { slope: slope },
    "clip" => Clip { low: low, high: high },
    "gelu_erf" => GeluErf {},
    "gelu_tanh" => GeluTanh {},
    "swish" => Swish { beta: beta },
    "hard_swish" => HardSwish { alpha: alpha, beta: beta },
    "logistic" => Logistic {},
    "tanh" => Tanh {},
    "linear" => Linear { scale: scale, shift: shift },
});
