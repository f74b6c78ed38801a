//! The vCPU: its initial state, and what its registers say after a fault.
//!
//! For a guest in ring 3, the only code in ring 0 is one `hlt` for each exception, and one for
//! `syscall`, which some hypervisors cannot turn off. A triple fault would stop the guest too,
//! but AMD's processors lose their registers in one.

use std::io;

use kvm_bindings::{
    CpuId, KVM_MAX_CPUID_ENTRIES, Msrs, kvm_dtable, kvm_msr_entry, kvm_regs, kvm_segment,
    kvm_sregs, kvm_xcrs,
};
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use pinnace_x86::{KERNEL_CODE, PAGE, Permission, gate};
use zerocopy::{IntoBytes, transmute};

use super::{CpuMode, memory::Memory};
use crate::{exit_report::kind, plan::LoadPlan};

/// The address of the exception handlers, above all that a plan places.
const HANDLERS: u64 = 0x7e00_0000_0000;
const GDT: u64 = HANDLERS + PAGE;
const IDT: u64 = GDT + 64;
const STACK_END: u64 = GDT + PAGE;
const TSS: u64 = STACK_END;
const TSS_LEN: u16 = 104;
/// The TSS ends with an I/O bitmap of zeroes, which allows every port. Some hypervisors ignore
/// IOPL.
const TSS_LIMIT: u16 = TSS_LEN + 8192;

const EXCEPTIONS: u16 = 32;
const CALL_HANDLER: u64 = HANDLERS + EXCEPTIONS as u64;
const HLT: u8 = 0xf4;
/// The GDT: the null descriptor, ring 0's code and data, and ring 3's data and code.
const DESCRIPTORS: [u64; 5] =
    [0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff, 0x00cf_f300_0000_ffff, 0x00af_fb00_0000_ffff];

/// Paging, write protection and the FPU.
const CR0: u64 = 0x8001_0033;
/// PAE, and SSE with its exceptions.
const CR4: u64 = 0x620;
const CR4_XSAVE: u64 = 1 << 18;
/// Long mode, no-execute and `syscall`.
const EFER: u64 = 0xd01;
const MSR_STAR: u32 = 0xc000_0081;
const MSR_LSTAR: u32 = 0xc000_0082;
/// The flags that `syscall` clears. A trap flag would raise an exception on the guest's own stack.
const MSR_FMASK: u32 = 0xc000_0084;
/// Interrupts off, and ports allowed in ring 3.
const RFLAGS: u64 = 0x3002;
/// x87, SSE and AVX.
const VECTOR_STATE: u32 = 7;
/// The three parts of AVX-512's state, with which AES-GCM is faster.
const AVX_512_STATE: u32 = 0xe0;

/// The ring 0 pages for a guest in ring 3, each with its address: the handlers, and then the
/// descriptor tables, stack and TSS.
pub fn kernel_pages() -> [(u64, Vec<u8>, Permission); 2] {
    let offset = |address: u64| usize::try_from(address - GDT).unwrap_or(0);
    let gates: Vec<_> = (0..EXCEPTIONS).map(|vector| gate(HANDLERS + u64::from(vector))).collect();
    let mut data = vec![0; offset(TSS) + usize::from(TSS_LIMIT) + 1];
    for (address, bytes) in [
        (GDT, DESCRIPTORS.as_bytes()),
        (IDT, gates.as_bytes()),
        (TSS + 4, STACK_END.as_bytes()),
        (TSS + 102, TSS_LEN.as_bytes()),
    ] {
        data[offset(address)..][..bytes.len()].copy_from_slice(bytes);
    }
    [
        (HANDLERS, vec![HLT; usize::from(EXCEPTIONS) + 1], Permission::KernelExecute),
        (GDT, data, Permission::KernelWrite),
    ]
}

/// Makes the vCPU, in long mode at the plan's entry point. `tables` is the value for CR3.
pub fn new(
    kvm: &Kvm,
    vm: &VmFd,
    plan: &LoadPlan<'_>,
    tables: u64,
    cpu_mode: CpuMode,
) -> io::Result<VcpuFd> {
    let vcpu = vm.create_vcpu(0)?;
    let cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
    vcpu.set_cpuid2(&cpuid)?;
    let (dpl, code, data, rflags) = match cpu_mode {
        CpuMode::Kernel => (0, KERNEL_CODE, 0x10, 2),
        CpuMode::User => (3, 0x23, 0x1b, RFLAGS),
    };
    let flat = kvm_segment { limit: u32::MAX, present: 1, dpl, s: 1, g: 1, ..Default::default() };
    let data = kvm_segment { selector: data, type_: 3, db: 1, ..flat };
    let mut system = vcpu.get_sregs()?;
    system.cs = kvm_segment { selector: code, type_: 11, l: 1, ..flat };
    [system.ss, system.ds, system.es, system.fs, system.gs] = [data; 5];
    system.fs.base = plan.thread_pointer.unwrap_or(0);
    system.tr = kvm_segment { type_: 11, present: 1, ..Default::default() };
    system.ldt = kvm_segment { unusable: 1, ..Default::default() };
    (system.cr0, system.cr3, system.cr4, system.efer) = (CR0, tables, CR4, EFER);
    match cpu_mode {
        // A kernel loads descriptor tables of its own.
        CpuMode::Kernel => vcpu.set_sregs(&system)?,
        CpuMode::User => set_up_ring_zero(&vcpu, system, &cpuid)?,
    }
    vcpu.set_regs(&kvm_regs {
        rip: plan.entry,
        rsp: plan.stack_pointer(),
        rdi: plan.boot_info,
        rflags,
        ..Default::default()
    })?;
    Ok(vcpu)
}

/// Sets up what a kernel would for a guest in ring 3: descriptor tables, `syscall` and AVX.
fn set_up_ring_zero(vcpu: &VcpuFd, mut system: kvm_sregs, cpuid: &CpuId) -> io::Result<()> {
    let saveable = cpuid
        .as_slice()
        .iter()
        .find(|leaf| (leaf.function, leaf.index) == (0xd, 0))
        .map_or(0, |leaf| leaf.eax);
    let has_avx = saveable & VECTOR_STATE == VECTOR_STATE;
    system.tr = kvm_segment { selector: 0x28, base: TSS, limit: TSS_LIMIT.into(), ..system.tr };
    system.gdt = kvm_dtable { base: GDT, limit: 5 * 8 - 1, ..Default::default() };
    system.idt = kvm_dtable { base: IDT, limit: EXCEPTIONS * 16 - 1, ..Default::default() };
    system.cr4 |= if has_avx { CR4_XSAVE } else { 0 };
    vcpu.set_sregs(&system)?;
    let entries = [
        (MSR_STAR, 0x13 << 48 | u64::from(KERNEL_CODE) << 32),
        (MSR_LSTAR, CALL_HANDLER),
        (MSR_FMASK, 0x4_7700),
    ];
    let entries = entries.map(|(index, data)| kvm_msr_entry { index, data, ..Default::default() });
    if vcpu.set_msrs(&Msrs::from_entries(&entries).map_err(io::Error::other)?)? != entries.len() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    if has_avx {
        let mut extended = kvm_xcrs { nr_xcrs: 1, ..Default::default() };
        let avx_512 = if saveable & AVX_512_STATE == AVX_512_STATE { AVX_512_STATE } else { 0 };
        extended.xcrs[0].value = (VECTOR_STATE | avx_512).into();
        vcpu.set_xcrs(&extended)?;
    }
    Ok(())
}

/// The exit report for a vCPU that has halted in an exception handler.
pub fn exception(vcpu: &VcpuFd, memory: &Memory) -> io::Result<[u64; 6]> {
    let (registers, address) = (vcpu.get_regs()?, vcpu.get_sregs()?.cr2);
    let vector = u8::try_from(registers.rip.wrapping_sub(HANDLERS + 1))
        .ok()
        .filter(|&vector| u16::from(vector) < EXCEPTIONS);
    // An exception pushes five words, and some push an error code below them. For the others
    // that word is still zero.
    let [code, instruction]: [u64; 2] =
        transmute!(memory.read(STACK_END - 6 * 8).unwrap_or([0; 16]));
    let signal = |number: i32| number.unsigned_abs().into();
    Ok(match vector {
        // PVM goes to the handler without leaving ring 3, and faults there. `syscall` has
        // two bytes, and leaves the address after it in RCX.
        _ if registers.rip == CALL_HANDLER + 1 || instruction == CALL_HANDLER => {
            [signal(libc::SIGSYS), 0, registers.rax, registers.rcx.wrapping_sub(2), 0, 0]
        }
        Some(vector) => [signal(libc::SIGSEGV), address, 0, instruction, code, vector.into()],
        None => [kind::UNEXPECTED_EXIT, 0, 0, registers.rip, 0, 0],
    })
}
