//! Typed reasons for dropping a frame, each with a counter.

/// Declares an enum of reasons and a table that counts each under its name.
#[macro_export]
macro_rules! counters {
    (
        $(#[$doc:meta])*
        $vis:vis enum $reason:ident counted by $table:ident {
            $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)+
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $reason {
            $($(#[$variant_doc])* $variant,)+
        }

        #[doc = concat!("How often each [`", stringify!($reason), "`] occurred.")]
        #[derive(Clone, Debug, Default)]
        $vis struct $table([u64; [$($name),+].len()]);

        impl $table {
            /// Counts one occurrence.
            $vis fn count(&mut self, reason: $reason) {
                self.0[reason as usize] += 1;
            }

            /// Every counter with its name.
            $vis fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$($name),+].into_iter().zip(self.0)
            }
        }

        impl core::ops::Index<$reason> for $table {
            type Output = u64;

            fn index(&self, reason: $reason) -> &u64 {
                &self.0[reason as usize]
            }
        }
    };
}
