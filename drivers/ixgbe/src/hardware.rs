//! The registers of one port. Other modules add the steps that are particular to the 82599.

use core::ops::Deref;

pub use pinnace_intel::Result;

use crate::{Registers, registers::SEMAPHORES};

pub struct Hardware<R>(pub pinnace_intel::Hardware<R>);

impl<R> Deref for Hardware<R> {
    type Target = pinnace_intel::Hardware<R>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<R: Registers> Hardware<R> {
    /// Does `work` while neither the firmware nor the other port uses `resource` (10.5.4).
    pub fn with_semaphore<T>(&self, resource: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.with_semaphore(&SEMAPHORES, resource, work)
    }
}
