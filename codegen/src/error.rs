//! Why a function could not be compiled.

use kernelsmith_isa::Isa;

use crate::ir::{Element, MAX_FRAME_BYTES};

/// The cause of a refusal to compile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// A hot loop would spill, or a nest of loops needs more registers for its conditions than there are.
    #[error("the kernel's loops need more than the {available} {class} registers that the target has")]
    OutOfRegisters { class: &'static str, available: usize },

    /// Locals and spills take more than [`MAX_FRAME_BYTES`].
    #[error("the kernel needs {bytes} bytes of stack, but the limit is {MAX_FRAME_BYTES}")]
    FrameTooLarge { bytes: usize },

    /// The target has no vectors of the function's width.
    #[error("{isa:?} has no vectors of {lanes} lanes")]
    Width { isa: Isa, lanes: usize },

    /// The function uses a type that the back ends do not have.
    #[error("a kernel cannot {action} {element}")]
    Element { action: &'static str, element: Element },

    /// The function breaks a rule of the IR.
    #[error("the kernel is malformed: {reason}")]
    Malformed { reason: &'static str },

    /// The back end is missing from this build, or could not produce the code.
    #[error("the back end failed: {reason}")]
    Backend { reason: String },
}

impl From<dynasmrt::DynasmError> for Error {
    fn from(error: dynasmrt::DynasmError) -> Error {
        Error::Backend { reason: error.to_string() }
    }
}
