//! Kernels keep what AAPCS64 says that a callee keeps.

use std::arch::asm;

use kernelsmith_codegen::ir::{Builder, Count, Element, Reg};
use kernelsmith_codegen::{Compiled, compile};
use kernelsmith_isa::{Abi, Isa, Target};

use super::executable::Code;

/// Holds this many words and vectors at once, while it copies one vector 64 bytes on.
fn hungry_kernel(isa: Isa, values: usize) -> Code {
    let mut b = Builder::new(isa.capabilities(), Element::F32, isa.capabilities().lanes);
    let pointers: Vec<Reg> = (0..values).map(|_| b.argument(0)).collect();
    let vectors: Vec<_> = pointers.iter().map(|pointer| b.load(pointer.at(0), Count::All)).collect();
    pointers.iter().zip(vectors).for_each(|(pointer, vector)| b.store(vector, pointer.at(64), Count::All));
    let Ok(Compiled::MachineCode(bytes)) = compile(b.finish(), Target::new(isa, Abi::Standard)) else { panic!() };
    Code::new(&bytes).unwrap()
}

#[test]
fn kernels_preserve_callee_saved_registers() {
    let native = Isa::available().into_iter().filter(|isa| matches!(isa, Isa::Neon | Isa::Sve { .. }));
    for (isa, values) in native.flat_map(|isa| (1..48).map(move |values| (isa, values))) {
        let code = hungry_kernel(isa, values);
        let mut data: [u32; 32] = std::array::from_fn(|index| index as u32 + 1);
        let arguments = [data.as_mut_ptr().expose_provenance()];
        let changed: u64;
        // SAFETY: the kernel touches only `data`. x19 and x29 are put back, and the rest are declared as clobbered.
        // A kernel that left `sp` wrong would crash here, which fails the test.
        unsafe {
            asm!(
                "stp x19, x29, [sp, #-16]!",
                ".irp n, 19,20,21,22,23,24,25,26,27,28,29", "mov x\\n, #\\n", ".endr",
                ".irp n, 8,9,10,11,12,13,14,15", "fmov d\\n, #\\n\\().0", ".endr",
                "blr x1",
                "mov x0, #0",
                ".irp n, 19,20,21,22,23,24,25,26,27,28,29", "cmp x\\n, #\\n", "cinc x0, x0, ne", ".endr",
                ".irp n, 8,9,10,11,12,13,14,15", "fmov d0, #\\n\\().0", "fcmp d\\n, d0", "cinc x0, x0, ne", ".endr",
                "ldp x19, x29, [sp], #16",
                inout("x0") arguments.as_ptr() => changed,
                in("x1") code.entry(),
                out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
                out("x25") _, out("x26") _, out("x27") _, out("x28") _,
                clobber_abi("C"),
            );
        }
        assert_eq!((changed, &data[16..20]), (0, &[1, 2, 3, 4][..]), "{isa} with {values} values");
    }
}
