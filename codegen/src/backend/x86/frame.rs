//! The calling conventions: which registers to use first, and what to save.
//!
//! ```text
//! return address
//! pushed general registers     only those that are used
//! padding to align the frame   everything from here on exists only if it is needed
//! rsp as it was after the pushes
//! xmm6 to xmm15                only on Windows, and only those that are used
//! locals and spills            <- rsp
//! ```

use dynasmrt::DynasmApi;
use kernelsmith_isa::encode::x86::{ENDBR64, Instruction, Memory, Op, Rm, Scalar, Width};
use kernelsmith_isa::{Abi, Isa, Target};

use super::{Lowering, SCRATCH, x64};
use crate::ir::MAX_FRAME_BYTES;
use crate::regalloc::{Allocated, RegisterFile, members};

pub(super) const RSP: u8 = 4;
const XMM_BYTES: i32 = 16;
// Locals, ten saved vectors, the old stack pointer and the padding stay under the page from which Windows needs a probe.
const _: () = assert!(MAX_FRAME_BYTES + 10 * XMM_BYTES as usize + 8 + 64 < 4096);

struct Convention {
    /// The argument's register, then the others that the caller saves, then those that the callee saves.
    scalars: [u8; 14],
    volatile_scalars: usize,
    avx512_vectors: [u8; 32],
    /// A bit for each vector register whose low 128 bits the callee saves.
    saved_vectors: u32,
}

const IN_ORDER: [u8; 32] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30,
    31,
];

fn convention(abi: Abi) -> &'static Convention {
    match abi {
        Abi::Standard => &Convention {
            scalars: [7, 6, 2, 1, 8, 9, 10, 11, 3, 5, 14, 15, 13, 12],
            volatile_scalars: 8,
            avx512_vectors: IN_ORDER,
            saved_vectors: 0,
        },
        Abi::Win64 => &Convention {
            scalars: [1, 2, 8, 9, 10, 11, 3, 6, 7, 5, 14, 15, 13, 12],
            volatile_scalars: 6,
            avx512_vectors: [
                0, 1, 2, 3, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 6, 7, 8, 9, 10, 11,
                12, 13, 14, 15,
            ],
            saved_vectors: 0xFFC0,
        },
    }
}

pub(super) fn registers(target: Target) -> RegisterFile<'static> {
    let Convention { scalars, avx512_vectors, .. } = convention(target.abi);
    let vectors = if target.isa == Isa::Avx512 { avx512_vectors } else { &IN_ORDER[..16] };
    RegisterFile { scalars, vectors, argument: scalars[0] }
}

/// What one kernel keeps on the stack.
pub(super) struct Frame {
    /// A bit for each general register to push.
    pushed: u32,
    /// A bit for each vector register to save.
    saved_vectors: u32,
    locals_bytes: i32,
}

impl Frame {
    pub fn new(allocated: &Allocated, abi: Abi) -> Frame {
        let convention = convention(abi);
        let callee_saved =
            convention.scalars[convention.volatile_scalars..].iter().fold(0, |mask, reg| mask | 1 << reg);
        Frame {
            pushed: allocated.used_scalars & callee_saved,
            saved_vectors: allocated.used_vectors & convention.saved_vectors,
            locals_bytes: allocated.function.frame_bytes.next_multiple_of(XMM_BYTES as usize) as i32,
        }
    }

    /// Where the old stack pointer is kept, if the kernel moves it.
    fn link_offset(&self) -> Option<i32> {
        Some(self.locals_bytes + XMM_BYTES * self.saved_vectors.count_ones() as i32).filter(|&offset| offset != 0)
    }
}

impl Lowering<'_> {
    pub(super) fn prologue(&mut self, frame: &Frame) {
        self.code.extend(&ENDBR64);
        for reg in members(frame.pushed).map(|reg| reg as u8) {
            x64!(self.code; push Rq(reg));
        }
        if let Some(link) = frame.link_offset() {
            let alignment = self.function.vector_bytes() as i8;
            x64!(self.code; mov rax, rsp; sub rsp, link + 8; and rsp, BYTE -alignment);
            self.append(Scalar::Store(SCRATCH).encode(Memory::Based(RSP, link)));
            self.move_saved_vectors(Op::VmovupsStore, frame);
        }
    }

    pub(super) fn epilogue(&mut self, frame: &Frame) {
        // Streamed stores are weakly ordered, so no later release would publish them.
        if self.has_streamed {
            x64!(self.code; sfence);
        }
        if self.width != Width::Xmm {
            x64!(self.code; vzeroupper);
        }
        if let Some(link) = frame.link_offset() {
            self.move_saved_vectors(Op::Vmovups, frame);
            self.append(Scalar::Load(RSP).encode(Memory::Based(RSP, link)));
        }
        for reg in members(frame.pushed.reverse_bits()).map(|mirrored| 31 - mirrored as u8) {
            x64!(self.code; pop Rq(reg));
        }
        x64!(self.code; ret);
    }

    fn move_saved_vectors(&mut self, op: Op, frame: &Frame) {
        for (index, reg) in (0..).zip(members(frame.saved_vectors)) {
            let slot = Memory::Based(RSP, frame.locals_bytes + index * XMM_BYTES);
            self.special(Instruction::new(op, Width::Xmm, reg as u8, 0, Rm::Memory(slot)));
        }
    }
}
