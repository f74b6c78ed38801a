//! Ring indices that are in range by construction.

use core::ops;

/// An index into a ring of `N` entries. `N` is a power of two, and counting wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Index<const N: usize>(u32);

impl<const N: usize> Index<N> {
    #[expect(clippy::cast_possible_truncation, reason = "it is checked while compiling")]
    const MASK: u32 = {
        assert!(N.is_power_of_two() && N <= 1 << 16);
        N as u32 - 1
    };

    /// Every index, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=Self::MASK).map(Self)
    }

    /// The index as a number. The mask changes nothing, but shows the compiler the range.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0 & Self::MASK
    }

    /// The next index.
    #[inline]
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.wrapping_add(1) & Self::MASK)
    }

    /// The previous index.
    #[inline]
    #[must_use]
    pub const fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1) & Self::MASK)
    }

    /// The number of steps from `earlier` to this index.
    #[inline]
    pub const fn since(self, earlier: Self) -> usize {
        (self.0.wrapping_sub(earlier.0) & Self::MASK) as usize
    }
}

impl<T, const N: usize> ops::Index<Index<N>> for [T; N] {
    type Output = T;

    #[inline]
    fn index(&self, index: Index<N>) -> &T {
        &self[index.get() as usize]
    }
}

impl<T, const N: usize> ops::IndexMut<Index<N>> for [T; N] {
    #[inline]
    fn index_mut(&mut self, index: Index<N>) -> &mut T {
        &mut self[index.get() as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_wraps_both_ways() {
        let first = Index::<8>::default();
        assert_eq!((first.previous().get(), first.previous().next()), (7, first));
        assert_eq!((first.next().since(first.previous()), first.since(first.next())), (2, 7));
    }
}
