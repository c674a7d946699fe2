//! The portable back end: Cranelift compiles the IR for the host, with 128-bit vectors.
//!
//! The code calls nothing and carries its constants, so it is placed like any other kernel's. Cranelift allocates the
//! registers, so a hot loop may spill, and it has no prefetch.

use std::fmt::Display;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F32X4, I32X4, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, control::ControlPlane};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use kernelsmith_isa::Abi;

use crate::Error;
use crate::ir::*;

const LANES: u8 = 4;
const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();
const SETTINGS: [(&str, &str); 4] = [
    // The optimiser moves loads away from their uses, and then spills heavily.
    ("opt_level", "none"),
    ("enable_verifier", "false"),
    ("enable_probestack", "true"),
    ("probestack_strategy", "inline"),
];

fn failure(reason: impl Display) -> Error {
    Error::Backend { reason: reason.to_string() }
}

fn condition_code(compare: Compare) -> FloatCC {
    match compare {
        Compare::Less => FloatCC::LessThan,
        Compare::LessOrEqual => FloatCC::LessThanOrEqual,
        Compare::Equal => FloatCC::Equal,
        Compare::NotEqual => FloatCC::NotEqual,
    }
}

pub(super) fn lower(function: &Function, abi: Abi) -> Result<Vec<u8>, Error> {
    crate::regalloc::validate(function)?;
    let mut flags = settings::builder();
    SETTINGS.into_iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failure)?;
    let isa = cranelift_native::builder().map_err(failure)?.finish(settings::Flags::new(flags)).map_err(failure)?;

    let mut context = Context::new();
    let signature = &mut context.func.signature;
    signature.call_conv = if abi == Abi::Win64 { CallConv::WindowsFastcall } else { isa.default_call_conv() };
    signature.params.push(AbiParam::new(I64));
    let mut builder_context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut context.func, &mut builder_context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let scalars: Vec<_> = (0..function.scalar_count.max(1)).map(|_| b.declare_var(I64)).collect();
    let vectors = (0..function.vector_count).map(|_| b.declare_var(F32X4)).collect();
    b.def_var(scalars[Reg::ARGUMENTS.0 as usize], b.block_params(entry)[0]);
    let frame = StackSlotData::new(StackSlotKind::ExplicitSlot, function.frame_bytes as u32, 4);
    let frame = b.create_sized_stack_slot(frame);

    let mut lowering = Lowering { b, function, scalars, vectors, frame, open: Vec::new(), fused: isa.has_native_fma() };
    for &inst in &function.body {
        let Conversion::Identity = inst.conversion()?;
        lowering.inst(inst);
    }
    lowering.b.ins().return_(&[]);
    lowering.b.seal_all_blocks();
    lowering.b.finalize(isa.frontend_config());

    let compiled = context.compile(&*isa, &mut ControlPlane::default()).map_err(|error| failure(error.inner))?;
    if !compiled.buffer.relocs().is_empty() {
        return Err(failure("Cranelift needs a library call on this CPU"));
    }
    Ok(compiled.code_buffer().to_vec())
}

/// An open `While` or `If`.
struct Open {
    body: Block,
    exit: Block,
    repeat: Option<Condition>,
}

struct Lowering<'a> {
    b: FunctionBuilder<'a>,
    function: &'a Function,
    scalars: Vec<Variable>,
    vectors: Vec<Variable>,
    frame: StackSlot,
    open: Vec<Open>,
    fused: bool,
}

impl Lowering<'_> {
    fn inst(&mut self, inst: Inst) {
        match inst {
            Inst::SetWord { dst, src } => {
                let word = self.word(src);
                self.set_word(dst, word);
            }
            Inst::Word { op, dst, lhs, rhs } => self.word_op(op, dst, lhs, rhs),
            Inst::LoadWord { dst, from } => {
                let word = self.load(I64, from);
                self.set_word(dst, word);
            }
            Inst::StoreWord { src, to } => {
                let word = self.word(src.into());
                self.store(word, to);
            }
            Inst::Prefetch { .. } => {}

            Inst::Set { dst, src } => self.define(dst, |l| l.vector(src)),
            Inst::SetPattern { dst, pattern } => {
                self.define(dst, |l| l.constant(&l.function.patterns[pattern.0 as usize]))
            }
            Inst::Load { dst, from, count: Count::All } => self.define(dst, |l| l.load(F32X4, from)),
            Inst::Load { dst, from, count } => {
                self.define(dst, |l| l.vector(0.0));
                self.for_each_lane(from, count, |l, lane, from| {
                    let (vector, element) = (l.vector(dst), l.load(F32, from));
                    l.define(dst, |l| l.b.ins().insertlane(vector, element, lane));
                });
            }
            Inst::Store { src, to, count: Count::All } | Inst::Stream { src, to } => {
                let vector = self.vector(src);
                self.store(vector, to);
            }
            Inst::Store { src, to, count } => self.for_each_lane(to, count, |l, lane, to| {
                let element = l.element(src, lane);
                l.store(element, to);
            }),
            Inst::Unary { op, dst, src } => self.define(dst, |l| l.unary(op, src)),
            Inst::Binary { op, dst, lhs, rhs } => self.define(dst, |l| l.binary(op, lhs, rhs)),
            Inst::MulAdd { dst, addend, lhs, rhs, subtract } => {
                self.define(dst, |l| l.mul_add(addend, lhs, rhs, subtract));
            }
            Inst::Select { dst, compare, lhs, rhs, then, otherwise } => self.define(dst, |l| {
                let [lhs, rhs, then, otherwise] = [lhs, rhs, then, otherwise].map(|reg| l.vector(reg));
                l.select((lhs, condition_code(compare), rhs), then, otherwise)
            }),
            Inst::Permute { dst, src, indices } => self.define(dst, |l| l.shuffle([src; 2], indices)),
            Inst::Shuffle { dst, first, second, indices } => self.define(dst, |l| l.shuffle([first, second], indices)),
            Inst::Zip { low, high, even, odd } => {
                let halves = [0, LANES / 2]
                    .map(|start| self.gather(|lane| (if lane % 2 == 0 { even } else { odd }, start + lane / 2)));
                self.define(low, |_| halves[0]);
                self.define(high, |_| halves[1]);
            }

            Inst::While { condition, .. } => self.open_block(condition, true),
            Inst::If { condition } => self.open_block(condition, false),
            Inst::End => self.close_block(),
        }
    }

    fn word(&mut self, word: Word) -> Value {
        match word {
            Word::Reg(Reg::FRAME) => self.b.ins().stack_addr(I64, self.frame, 0),
            Word::Reg(reg) => self.b.use_var(self.scalars[reg.0 as usize]),
            Word::Imm(value) => self.b.ins().iconst(I64, value),
        }
    }

    fn set_word(&mut self, dst: Reg, word: Value) {
        self.b.def_var(self.scalars[dst.0 as usize], word);
    }

    fn word_op(&mut self, op: WordOp, dst: Reg, lhs: Reg, rhs: Word) {
        let (lhs, rhs) = (self.word(lhs.into()), self.word(rhs));
        let word = match op {
            WordOp::Add => self.b.ins().iadd(lhs, rhs),
            WordOp::Sub => self.b.ins().isub(lhs, rhs),
            WordOp::Mul => self.b.ins().imul(lhs, rhs),
            WordOp::Min => self.b.ins().smin(lhs, rhs),
            WordOp::And => self.b.ins().band(lhs, rhs),
        };
        self.set_word(dst, word);
    }

    fn define(&mut self, dst: Vreg, value: impl FnOnce(&mut Self) -> Value) {
        let value = value(self);
        self.b.def_var(self.vectors[dst.0 as usize], value);
    }

    fn address(&mut self, address: Address) -> (Value, i32) {
        let base = self.word(address.base.into());
        match i32::try_from(address.offset) {
            Ok(offset) => (base, offset),
            Err(_) => (self.b.ins().iadd_imm_s(base, address.offset), 0),
        }
    }

    fn load(&mut self, ty: Type, from: Address) -> Value {
        let (base, offset) = self.address(from);
        self.b.ins().load(ty, ACCESS, base, offset)
    }

    fn store(&mut self, value: Value, to: Address) {
        let (base, offset) = self.address(to);
        self.b.ins().store(ACCESS, value, base, offset);
    }

    /// Writes `access` for each lane that `count` covers, with the lane's address.
    fn for_each_lane(&mut self, start: Address, count: Count, access: impl Fn(&mut Self, u8, Address)) {
        for lane in 0..if let Count::Fixed(lanes) = count { lanes } else { LANES } {
            let at = start.skip(lane.into());
            if let (Count::Dynamic(count), 1..) = (count, lane) {
                self.open_block(Condition { less: Word::Imm(lane.into()), greater: count.into() }, false);
                access(self, lane, at);
                self.close_block();
            } else {
                access(self, lane, at);
            }
        }
    }

    fn constant(&mut self, words: &[u32]) -> Value {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let constant = self.b.func.dfg.constants.insert(bytes);
        self.b.ins().vconst(F32X4, constant)
    }

    fn element(&mut self, reg: Vreg, lane: u8) -> Value {
        let vector = self.vector(reg);
        self.b.ins().extractlane(vector, lane)
    }

    fn vector(&mut self, source: impl Into<Source>) -> Value {
        let element = match source.into() {
            Source::Reg(reg) => return self.b.use_var(self.vectors[reg.0 as usize]),
            Source::Memory(from) => return self.load(F32X4, from),
            Source::Splat(bits) => return self.constant(&[bits; LANES as usize]),
            Source::Lane(reg, lane) => self.element(reg, lane),
            Source::Broadcast(from) => self.load(F32, from),
        };
        self.b.ins().splat(F32X4, element)
    }

    /// Builds a vector lane by lane, since `shuffle` is a library call on some CPUs.
    fn gather(&mut self, origin: impl Fn(u8) -> (Vreg, u8)) -> Value {
        (0..LANES).fold(self.vector(origin(0).0), |vector, lane| {
            let (reg, from) = origin(lane);
            let element = self.element(reg, from);
            self.b.ins().insertlane(vector, element, lane)
        })
    }

    fn shuffle(&mut self, sources: [Vreg; 2], indices: Pattern) -> Value {
        let indices = &self.function.patterns[indices.0 as usize];
        self.gather(|lane| {
            let index = indices[usize::from(lane)] as u8;
            (sources[usize::from(index >= LANES)], index % LANES)
        })
    }

    fn cast(&mut self, ty: Type, value: Value) -> Value {
        self.b.ins().bitcast(ty, MemFlagsData::new(), value)
    }

    fn select(&mut self, (lhs, compare, rhs): (Value, FloatCC, Value), then: Value, otherwise: Value) -> Value {
        let holds = self.b.ins().fcmp(compare, lhs, rhs);
        let holds = self.cast(F32X4, holds);
        self.b.ins().bitselect(holds, then, otherwise)
    }

    fn unary(&mut self, op: UnaryOp, src: Vreg) -> Value {
        let floats = self.vector(src);
        let integers = self.cast(I32X4, floats);
        let shifted = match op {
            UnaryOp::Sqrt => return self.b.ins().sqrt(floats),
            UnaryOp::Round => return self.round(floats),
            UnaryOp::IntToFloat => return self.b.ins().fcvt_from_sint(F32X4, integers),
            UnaryOp::ShiftLeft(bits) => self.b.ins().ishl_imm_u(integers, i64::from(bits)),
            UnaryOp::ShiftRight(bits) => self.b.ins().sshr_imm_u(integers, i64::from(bits)),
        };
        self.cast(F32X4, shifted)
    }

    /// Rounds by adding and subtracting 2^23, since `nearest` is a library call on some CPUs.
    fn round(&mut self, x: Value) -> Value {
        let (size, all_whole) = (self.b.ins().fabs(x), self.vector(8_388_608.0));
        let sign = self.b.ins().bxor(x, size);
        let raised = self.b.ins().fadd(size, all_whole);
        let rounded = self.b.ins().fsub(raised, all_whole);
        let signed = self.b.ins().bor(rounded, sign);
        self.select((size, FloatCC::LessThan, all_whole), signed, x)
    }

    fn binary(&mut self, op: BinaryOp, lhs: Vreg, rhs: Source) -> Value {
        let (x, y) = (self.vector(lhs), self.vector(rhs));
        match op {
            BinaryOp::Add => self.b.ins().fadd(x, y),
            BinaryOp::Sub => self.b.ins().fsub(x, y),
            BinaryOp::Mul => self.b.ins().fmul(x, y),
            BinaryOp::Div => self.b.ins().fdiv(x, y),
            BinaryOp::Min => self.select((x, FloatCC::LessThan, y), x, y),
            BinaryOp::Max => self.select((y, FloatCC::LessThan, x), x, y),
            BinaryOp::And => self.b.ins().band(x, y),
            BinaryOp::Or => self.b.ins().bor(x, y),
            BinaryOp::Xor => self.b.ins().bxor(x, y),
            BinaryOp::AddInt | BinaryOp::SubInt => {
                let (x, y) = (self.cast(I32X4, x), self.cast(I32X4, y));
                let sum = if op == BinaryOp::AddInt { self.b.ins().iadd(x, y) } else { self.b.ins().isub(x, y) };
                self.cast(F32X4, sum)
            }
        }
    }

    fn mul_add(&mut self, addend: Vreg, lhs: Vreg, rhs: Source, subtract: bool) -> Value {
        let (addend, lhs, rhs) = (self.vector(addend), self.vector(lhs), self.vector(rhs));
        let lhs = if subtract { self.b.ins().fneg(lhs) } else { lhs };
        if self.fused {
            return self.b.ins().fma(lhs, rhs, addend);
        }
        let product = self.b.ins().fmul(lhs, rhs);
        self.b.ins().fadd(addend, product)
    }

    fn branch(&mut self, condition: Condition, then: Block, otherwise: Block) {
        let (less, greater) = (self.word(condition.less), self.word(condition.greater));
        let holds = self.b.ins().icmp(IntCC::SignedLessThan, less, greater);
        self.b.ins().brif(holds, then, &[], otherwise, &[]);
    }

    fn open_block(&mut self, condition: Condition, repeats: bool) {
        let (body, exit) = (self.b.create_block(), self.b.create_block());
        self.branch(condition, body, exit);
        self.b.switch_to_block(body);
        self.open.push(Open { body, exit, repeat: repeats.then_some(condition) });
    }

    fn close_block(&mut self) {
        let Open { body, exit, repeat } = self.open.pop().expect("the blocks have been found to be balanced");
        match repeat {
            Some(condition) => self.branch(condition, body, exit),
            None => _ = self.b.ins().jump(exit, &[]),
        }
        self.b.switch_to_block(exit);
    }
}
