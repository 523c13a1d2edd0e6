// SPDX-License-Identifier: GPL-2.0

//! Enumerations whose values have names in the user interface.

pub(crate) trait Named: Copy + 'static {
    /// Every value, in the order of the discriminants.
    const ALL: &'static [Self];

    fn name(self) -> &'static str;

    fn parse(word: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|value| value.name().eq_ignore_ascii_case(word))
    }
}

macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        $vis:vis enum $type:ident { $($(#[$doc:meta])* $value:ident = $name:literal,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq)]
        $vis enum $type { $($(#[$doc])* $value,)+ }

        impl $crate::provider::Named for $type {
            const ALL: &'static [Self] = &[$(Self::$value,)+];

            fn name(self) -> &'static str {
                match self { $(Self::$value => $name,)+ }
            }
        }
    };
}
pub(crate) use named_enum;
