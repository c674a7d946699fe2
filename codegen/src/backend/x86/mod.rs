//! The lowering for x86-64, with AVX2 and FMA or with AVX-512.

// dynasm converts every register number, whatever its type.
#![allow(clippy::useless_conversion)]

mod control;
mod frame;
mod partial;
mod scalar;
mod vector;

use dynasmrt::relocations::{Relocation, RelocationKind, RelocationSize};
use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmLabelApi, VecAssembler};
use kernelsmith_isa::encode::x86::{Encoded, Instruction, Memory, Op, Rm, Scalar, Width};
use kernelsmith_isa::{Isa, Target};

use self::frame::Frame;
use self::partial::Masks;
use super::blocks::Blocks;
use super::pool::ConstantPool;
use crate::Error;
use crate::ir::{CacheLevel, Conversion, Count, Function, Inst, Source, Vreg};
use crate::regalloc::{Needs, Temporaries, allocate};

/// rax, which the allocator never sees. Holds nothing from one IR instruction to the next.
const SCRATCH: u8 = 0;
const INT3: u8 = 0xCC;

/// `dynasm!` for x86-64.
macro_rules! x64 {
    ($code:expr; $($body:tt)*) => { dynasmrt::dynasm!($code; .arch x64; $($body)*) };
}
use x64;

struct Lowering<'a> {
    code: VecAssembler<X64Relocation>,
    function: &'a Function,
    avx512: bool,
    width: Width,
    blocks: Blocks,
    pool: ConstantPool,
    /// Where in the pool the next [`Memory::Relative`] operand points.
    pool_offset: usize,
    masks: Masks,
    has_streamed: bool,
}

pub(super) fn lower(function: Function, target: Target) -> Result<Vec<u8>, Error> {
    let avx512 = target.isa == Isa::Avx512;
    let lanes = function.lanes;
    let needs = |inst: &Inst| Needs { temporaries: temporaries(inst, avx512, lanes), share_only_first: false };
    let allocated = allocate(function, frame::registers(target), needs)?;
    let function = &allocated.function;

    let mut code = VecAssembler::new_with_capacity(0, 8 * function.body.len() + 128, 0, 0, 16, 0, 16);
    let mut lowering = Lowering {
        pool: ConstantPool::new(&mut code),
        code,
        function,
        avx512,
        width: Width::holding(lanes),
        blocks: Blocks::default(),
        pool_offset: 0,
        masks: Masks::default(),
        has_streamed: false,
    };
    let frame = Frame::new(&allocated, target.abi);
    lowering.prologue(&frame);
    lowering.set_constant_masks();
    for (index, (inst, &temporaries)) in function.body.iter().zip(&allocated.temporaries).enumerate() {
        lowering.inst(index, inst, temporaries)?;
    }
    lowering.epilogue(&frame);
    lowering.pool.finish(lowering.code, INT3)
}

/// How many vector registers the lowering of `inst` overwrites besides its destinations.
#[inline]
fn temporaries(inst: &Inst, avx512: bool, lanes: usize) -> u8 {
    match *inst {
        Inst::Permute { .. } => (lanes > 4).into(),
        Inst::Shuffle { .. } => 2 - u8::from(avx512),
        Inst::Zip { low, high, even, odd } => {
            2 * u8::from(vector::zips_in_place(low, high, even, odd) || !avx512 && lanes > 4)
        }
        _ if avx512 => 0,
        Inst::Load { count: Count::Fixed(count), .. } => (!count.is_power_of_two()).into(),
        Inst::Store { count: Count::Fixed(5..) | Count::Dynamic(_), .. }
        | Inst::Load { count: Count::Dynamic(_), .. }
        | Inst::Binary { rhs: Source::Broadcast(_), .. }
        | Inst::MulAdd { rhs: Source::Broadcast(_), .. }
        | Inst::Select { .. } => 1,
        _ => 0,
    }
}

/// A physical vector register's number.
fn v(reg: Vreg) -> u8 {
    reg.0 as u8
}

impl Lowering<'_> {
    #[inline]
    fn inst(&mut self, index: usize, inst: &Inst, [temporary, spare, ..]: Temporaries) -> Result<(), Error> {
        let Conversion::Identity = inst.conversion()?;
        match *inst {
            Inst::SetWord { dst, src } => {
                let dst = self.overwrite(dst);
                self.set_word(dst, src);
            }
            Inst::Word { op, dst, lhs, rhs } => self.word_op(op, dst, lhs, rhs),
            Inst::LoadWord { dst, from } => {
                let dst = self.overwrite(dst);
                self.access(Scalar::Load(dst), from);
            }
            Inst::StoreWord { src, to } => self.access(Scalar::Store(scalar::r(src)), to),
            Inst::Prefetch { at, level: CacheLevel::L1 } => self.access(Scalar::PrefetchT0, at),
            Inst::Prefetch { at, level: CacheLevel::L2 } => self.access(Scalar::PrefetchT1, at),

            Inst::Set { dst, src } => self.set(v(dst), src)?,
            Inst::SetPattern { dst, pattern } => self.set_constant(v(dst), &self.function.patterns[pattern.0 as usize]),
            Inst::Load { dst, from, count } => self.load(v(dst), from, count, temporary),
            Inst::Store { src, to, count } => self.store(v(src), to, count, temporary),
            Inst::Stream { src, to } => self.stream(v(src), to),
            Inst::Unary { op, dst, src } => self.unary(op, v(dst), v(src)),
            Inst::Binary { op, dst, lhs, rhs } => {
                let rhs = self.operand(rhs, temporary)?;
                self.op(vector::binary(op), v(dst), v(lhs), rhs);
            }
            Inst::MulAdd { dst, addend, lhs, rhs, subtract } => {
                let rhs = self.operand(rhs, temporary)?;
                self.mul_add(v(dst), v(addend), v(lhs), rhs, subtract);
            }
            Inst::Select { dst, compare, lhs, rhs, then, otherwise } => {
                self.select(v(dst), (v(lhs), compare, v(rhs)), v(then), v(otherwise), temporary);
            }
            Inst::Permute { dst, src, indices } => {
                self.permute(v(dst), v(src), &self.function.patterns[indices.0 as usize], temporary);
            }
            Inst::Shuffle { dst, first, second, indices } => {
                let indices = &self.function.patterns[indices.0 as usize];
                self.shuffle(v(dst), [v(first), v(second)], indices, [temporary, spare]);
            }
            Inst::Zip { low, high, even, odd } => self.zip(low, high, even, odd, [temporary, spare]),

            Inst::While { condition, hot } => self.open_loop(index, condition, hot),
            Inst::If { condition } => self.open_if(condition),
            Inst::End => self.close_block(),
        }
        Ok(())
    }

    #[inline]
    fn append(&mut self, encoded: Encoded) {
        let (bytes, len) = encoded.bytes();
        self.code.extend(&bytes[..len]);
    }

    #[inline(always)]
    fn emit(&mut self, instruction: Instruction) {
        self.append(instruction.encode(self.avx512));
        if let Rm::Memory(Memory::Relative) | Rm::Broadcast(Memory::Relative) = instruction.rm {
            let kind = X64Relocation::from_size(RelocationKind::Relative, RelocationSize::DWord);
            let field = 4 + u8::from(instruction.imm.is_some());
            self.code.dynamic_relocation(self.pool.label, self.pool_offset as isize, field, 0, kind);
        }
    }

    /// One shared copy of [`emit`](Self::emit), for the rare instruction with its own width, a mask or an immediate.
    fn special(&mut self, instruction: Instruction) {
        self.emit(instruction);
    }

    /// Emits an instruction on whole vectors.
    fn op(&mut self, op: Op, reg: u8, vvvv: u8, rm: Rm) {
        self.emit(self.whole(op, reg, vvvv, rm));
    }

    fn whole(&self, op: Op, reg: u8, vvvv: u8, rm: Rm) -> Instruction {
        Instruction::new(op, self.width, reg, vvvv, rm)
    }

    /// The address of `words`, for the next instruction only.
    fn constant(&mut self, words: &[u32]) -> Memory {
        self.pool_offset = self.pool.offset_of(words);
        Memory::Relative
    }
}
