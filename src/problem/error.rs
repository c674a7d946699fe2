//! Why a problem was refused. When a call fails, it has written nothing.

/// The result of a call that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of a refusal.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// A stride, dilation, group count or other size that must be positive is zero.
    #[error("{field} must not be zero")]
    Zero { field: &'static str },

    /// A list has the wrong number of entries.
    #[error("{field} has {given} entries, but the problem needs {expected}")]
    Rank { field: &'static str, given: usize, expected: usize },

    /// The kernel does not fit the padded image.
    #[error("on spatial axis {axis} the kernel spans {kernel} elements, but the padded image has only {padded}")]
    KernelTooLarge { axis: usize, kernel: usize, padded: i64 },

    /// The groups do not divide the channels.
    #[error("{groups} groups do not divide {channels} {field}")]
    Groups { field: &'static str, channels: usize, groups: usize },

    /// Two batch axes differ, and neither is 1.
    #[error("batch axis {axis} is {a} in A and {b} in B, which do not broadcast")]
    Broadcast { axis: usize, a: usize, b: usize },

    /// An input of an op in a graph has the wrong shape.
    #[error("input {input} has shape {given:?}, but the op needs {needed:?}")]
    InputShape { input: usize, given: Box<[usize]>, needed: Box<[usize]> },

    /// A slice that is passed to a graph's executable is not as long as its value.
    #[error("{value} has {given} elements, but needs exactly {needed}")]
    ValueLength { value: String, given: usize, needed: usize },

    /// An input or an output of a graph is of the wrong kind.
    #[error("{value} must be {expected}")]
    ValueKind { value: String, expected: &'static str },

    /// A range that is to be compiled ends before it starts, or after the last partition.
    #[error("the range must lie within the {partitions} partition(s)")]
    PartitionRange { partitions: usize },

    /// A range that is to be compiled holds a foreign partition.
    #[error("partition {partition} is foreign, so the framework must run op {op}: {reason}")]
    ForeignPartition { partition: usize, op: usize, reason: String },

    /// A mask's extent is neither 1 nor that of the scores.
    #[error("axis {axis} of the mask is {given}, which does not broadcast to the scores' {scores}")]
    MaskShape { axis: usize, given: usize, scores: usize },

    /// A size is past one of the library's limits.
    #[error("{what} is too large: the limit is {limit}")]
    TooLarge { what: &'static str, limit: u64 },

    /// A value is outside its range.
    #[error("{field} must be {expected}")]
    Invalid { field: &'static str, expected: &'static str },

    /// A slice is shorter than the tensor that it should hold.
    #[error("{tensor} has {given} elements, but the plan needs {needed}")]
    SliceTooShort { tensor: &'static str, given: usize, needed: usize },

    /// A slice is longer than the dense tensor that it should hold.
    #[error("{tensor} has {given} elements, but the plan needs exactly {needed}")]
    SliceTooLong { tensor: &'static str, given: usize, needed: usize },

    /// A slice's elements are not of its tensor's type.
    #[error("{tensor} holds {given}, but the plan needs {needed}")]
    ElementType { tensor: &'static str, given: super::Element, needed: super::Element },

    /// One sequence of a run of attention has more keys than there is room for.
    #[error("sequence {sequence} has {given} keys, but the limit is {limit}")]
    KeyCount { sequence: usize, given: usize, limit: usize },

    /// An `ndarray` view has another shape or other strides than the plan, or a negative stride.
    #[error("the view of {tensor} has {reason}")]
    View { tensor: &'static str, reason: String },

    /// The scratch is shorter than the plan's `scratch_bytes` for this many threads.
    #[error("scratch has {given} bytes, but the plan needs {needed} for {threads} thread(s)")]
    ScratchTooSmall { given: usize, needed: usize, threads: usize },

    /// The weights are in a format that the plan cannot use.
    #[error("the weights are {given}, but the plan needs them {needed}")]
    WeightsFormat { given: String, needed: String },

    /// An expression reads an input that the problem does not have.
    #[error("the expression reads input {index}, but there are only {inputs} input(s)")]
    MissingInput { index: usize, inputs: usize },

    /// An axis is not among the tensor's, or is listed twice.
    #[error("axis {axis} is repeated, or is not one of the tensor's {rank}")]
    Axis { axis: usize, rank: usize },

    /// An input's extent differs from an earlier input's, and neither is 1.
    #[error("input {input} has the shape {given:?}, which does not broadcast with {others:?}")]
    Shapes { input: usize, given: Box<[usize]>, others: Box<[usize]> },

    /// A different kernel is already registered under the name.
    #[error("another kernel is already registered as {name:?}")]
    NameTaken { name: String },

    /// No kernel of the right kind is registered under the name.
    #[error("no {kind} is registered as {name:?}")]
    NotRegistered { kind: &'static str, name: String },

    /// The workspace was made by the plan of another problem.
    #[error("the workspace belongs to another plan")]
    ForeignWorkspace,

    /// A backward pass was given a workspace that holds nothing.
    #[error("no forward pass has filled the workspace")]
    EmptyWorkspace,

    /// One descriptor of a compilation was refused. They count from 0, in the order added.
    #[error("descriptor {index}: {cause}")]
    Descriptor { index: usize, cause: Box<Error> },

    /// Winograd was demanded where it cannot be used.
    #[error("Winograd does not apply: {reason}")]
    NoWinograd { reason: &'static str },

    /// A forced choice is malformed, or does not fit the problem, the back end or the accuracy budget.
    #[error("choice {given:?}: {reason}")]
    Choice { given: String, reason: String },

    /// A tuning file or a manifest cannot be used.
    #[error("the {kind} {reason}")]
    File { kind: &'static str, reason: String },

    /// A linked bundle does not fit this CPU or this release.
    #[error("bundle {name} is refused: {reason}")]
    Bundle { name: String, reason: String },

    /// An environment variable has a value that means nothing.
    #[error("{variable}: {cause}")]
    Environment { variable: &'static str, cause: kernelsmith_isa::UnknownName },

    /// The plan's kernels are for one SVE vector length, and a thread that should run them has another.
    #[error("the plan is for {planned}-bit SVE vectors, but this thread's have {thread} bits")]
    VectorLength { planned: u16, thread: u16 },

    /// A kernel could not be compiled for the target.
    #[error("could not compile a kernel: {0}")]
    Codegen(#[from] kernelsmith_codegen::Error),

    /// The system refused memory.
    #[error("could not allocate {bytes} bytes for {what}: {reason}")]
    OutOfMemory { what: &'static str, bytes: usize, reason: String },
}
