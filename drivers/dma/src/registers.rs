//! A device's registers, at offsets that are in range by construction.

use alloc::rc::Rc;
use core::{any::Any, ptr::NonNull};

use crate::Index;

/// A 32-bit register within the first `LEN` bytes of a device's register space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register<const LEN: usize>(usize);

impl<const LEN: usize> Register<LEN> {
    /// The register at `offset`. As a constant, one that is out of range does not compile.
    pub const fn at(offset: usize) -> Self {
        assert!(offset.is_multiple_of(4) && offset + 4 <= LEN);
        Self(offset)
    }

    /// An array of `N` registers that starts with this one, `stride` bytes apart. The range is
    /// checked as in [`at`](Self::at).
    pub const fn repeated<const N: usize>(self, stride: usize) -> RegisterArray<LEN, N> {
        Self::at(self.0 + stride);
        Self::at(self.0 + (N - 1) * stride);
        RegisterArray { first: self.0, stride }
    }

    /// The register's offset in bytes.
    pub const fn offset(self) -> usize {
        self.0
    }
}

/// `N` registers of one kind.
#[derive(Clone, Copy, Debug)]
pub struct RegisterArray<const LEN: usize, const N: usize> {
    first: usize,
    stride: usize,
}

impl<const LEN: usize, const N: usize> RegisterArray<LEN, N> {
    /// The register at `index`.
    #[inline]
    pub const fn nth(self, index: Index<N>) -> Register<LEN> {
        Register(self.first.wrapping_add(self.stride.wrapping_mul(index.get() as usize)))
    }

    /// Every register of the array, in order.
    pub fn all(self) -> impl Iterator<Item = Register<LEN>> {
        Index::all().map(move |index| self.nth(index))
    }
}

/// Access to a device's registers: a [`Bar`], or in a test a model.
pub trait Registers<const LEN: usize> {
    /// Reads a register. A device that has gone reads as all ones.
    fn read(&self, register: Register<LEN>) -> u32;

    /// Writes a register. The write is posted: it may not reach the device until the next read.
    fn write(&self, register: Register<LEN>, value: u32);
}

/// A device's memory-mapped registers, as the platform hands them to a driver.
#[derive(Debug)]
pub struct RegisterSpace {
    base: NonNull<u8>,
    len: usize,
    owner: Rc<dyn Any>,
}

impl RegisterSpace {
    /// Wraps registers that stay mapped until `owner` is dropped.
    ///
    /// # Safety
    /// `len` bytes of device registers are mapped at the aligned address `base`. Whoever gets
    /// the result can start DMA, so it must go only to the device's driver.
    pub unsafe fn new(base: NonNull<u8>, len: usize, owner: impl Any) -> Self {
        Self { base, len, owner: Rc::new(owner) }
    }

    /// Checks the length once, so that no access has to. `None` if it is less than `LEN`.
    pub fn into_bar<const LEN: usize>(self) -> Option<Bar<LEN>> {
        (self.len >= LEN).then(|| Bar { base: self.base.cast(), _owner: self.owner })
    }
}

/// The first `LEN` bytes of a [`RegisterSpace`], which is a PCI base address register's region.
#[derive(Clone, Debug)]
pub struct Bar<const LEN: usize> {
    base: NonNull<u32>,
    _owner: Rc<dyn Any>,
}

impl<const LEN: usize> Registers<LEN> for Bar<LEN> {
    #[inline]
    fn read(&self, register: Register<LEN>) -> u32 {
        // SAFETY: a `Register` is aligned and within `LEN`.
        unsafe { self.base.byte_add(register.0).read_volatile() }
    }

    #[inline]
    fn write(&self, register: Register<LEN>, value: u32) {
        // SAFETY: a `Register` is aligned and within `LEN`.
        unsafe { self.base.byte_add(register.0).write_volatile(value) }
    }
}
