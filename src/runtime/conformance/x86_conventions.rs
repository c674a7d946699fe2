//! Kernels keep the registers that System V and Windows say a callee keeps.

use std::arch::asm;

use kernelsmith_codegen::{Compiled, compile};
use kernelsmith_isa::{Abi, Isa, Target};

use super::programs::random_program;
use super::{Subject, subjects};
use crate::runtime::executable::Code;

/// rbx, rbp, r12 to r15, rsi and rdi, then xmm6 to xmm15.
type Registers = [u64; 8 + 2 * 10];

/// Calls `entry` with `registers` loaded and `arguments` in rcx, and returns what they hold afterwards.
///
/// # Safety
/// `entry` must be safe to call so, and must restore the stack pointer.
unsafe fn call_with(entry: *const u8, arguments: &[usize], mut registers: Registers) -> Registers {
    // SAFETY: rbx and rbp are restored, every other register is declared clobbered, and the stack stays aligned, with
    // the 32 bytes that a Windows callee may use. The caller vouches for the callee.
    unsafe {
        asm!(
            "push rbx", "push rbp", "push rdx", "sub rsp, 40",
            "mov rbx, [rdx]", "mov rbp, [rdx + 8]", "mov rsi, [rdx + 48]", "mov rdi, [rdx + 56]",
            ".irp n, 12,13,14,15", r"mov r\n, [rdx + 8 * (\n - 10)]", ".endr",
            ".irp n, 6,7,8,9,10,11,12,13,14,15", r"movups xmm\n, [rdx + 16 * (\n - 2)]", ".endr",
            "call rax",
            "add rsp, 40", "pop rdx",
            "mov [rdx], rbx", "mov [rdx + 8], rbp", "mov [rdx + 48], rsi", "mov [rdx + 56], rdi",
            ".irp n, 12,13,14,15", r"mov [rdx + 8 * (\n - 10)], r\n", ".endr",
            ".irp n, 6,7,8,9,10,11,12,13,14,15", r"movups [rdx + 16 * (\n - 2)], xmm\n", ".endr",
            "pop rbp", "pop rbx",
            in("rax") entry,
            in("rcx") arguments.as_ptr(),
            in("rdx") registers.as_mut_ptr(),
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("sysv64"),
        );
    }
    registers
}

#[test]
fn kernels_preserve_callee_saved_registers() {
    const RDI: usize = 7;
    for subject in subjects().filter(|subject| subject.target.isa != Isa::Interpreter) {
        for (abi, saved) in [(Abi::Standard, 6), (Abi::Win64, size_of::<Registers>() / 8)] {
            let subject = Subject { target: Target::new(subject.target.isa, abi), ..subject };
            for (words, vectors) in [(1, 1), (4, 8), (20, 36)] {
                let (function, data) = random_program(subject, 1, words, vectors);
                let Ok(Compiled::MachineCode(bytes)) = compile(function.clone(), subject.target) else {
                    panic!("{subject:?} gave no machine code");
                };
                let code = Code::new(&bytes).unwrap();
                subject.check_call(&function, &data, |arguments| {
                    let mut before: Registers = std::array::from_fn(|index| 0x0101_0101_0101_0101 * (index as u64 + 1));
                    if abi == Abi::Standard {
                        before[RDI] = arguments.as_ptr().expose_provenance() as u64;
                    }
                    // SAFETY: the host has the back end, the argument is where the convention wants it, and the
                    // model has found every access to be within the buffer.
                    let after = unsafe { call_with(code.entry(), arguments, before) };
                    assert_eq!(after[..saved], before[..saved], "{subject:?}");
                });
            }
        }
    }
}
