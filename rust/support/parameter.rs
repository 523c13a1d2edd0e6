// SPDX-License-Identifier: GPL-2.0

//! Parameters of a loadable module that behave as C's `module_param(..., 0444)` does.
//!
//! Unlike those of [`module!`], they show in `/sys/module/NAME/parameters`, can be rounded or
//! clamped as they are set, and may be given more than once: the last value counts.
//!
//! ```ignore
//! fn ring_size(asked: i64) -> u32 {
//!     (asked.clamp(2, 8192) as u32).next_power_of_two()
//! }
//!
//! support::parameters! {
//!     /// Number of descriptors in the send queue
//!     send_queue_size: u32 = 128, adjust = ring_size;
//!     /// Load beside another driver
//!     coexist: bool = false;
//! }
//!
//! let entries: u32 = send_queue_size.get();
//! ```
//!
//! Each entry becomes a `pub(crate) static` [`Parameter`] of the same name, and its documentation
//! becomes the description that `modinfo` shows. The type is `u32` or `bool`.
//!
//! A number is read as a C `int`: decimal, octal or hexadecimal, and possibly negative. `adjust`
//! turns it into the value that is kept and shown; the default does not pass through it. Without
//! `adjust`, a negative number is refused.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use crate::bindings;
use core::ptr;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    module_param::KernelParam,
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicType,
        Relaxed, //
    }, //
};

/// A module parameter. It is set before the module's `init` runs, and never changes afterwards.
///
/// It is the value behind a [`struct kernel_param`](srctree/include/linux/moduleparam.h).
// `value` comes first, because C's own operations take the parameter's address for the value's.
#[repr(C)]
pub struct Parameter<T: AtomicType> {
    value: Atomic<T>,
    adjust: Option<fn(i64) -> T>,
}

impl<T: AtomicType> Parameter<T> {
    #[doc(hidden)]
    pub const fn new(default: T) -> Self {
        Self {
            value: Atomic::new(default),
            adjust: None,
        }
    }

    const fn describe_with(
        &'static self,
        name: &'static CStr,
        ops: *const bindings::kernel_param_ops,
    ) -> KernelParam {
        KernelParam::new(bindings::kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(name),
            mod_: &raw mut bindings::__this_module,
            ops,
            perm: 0o444,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: ptr::from_ref(self).cast_mut().cast(),
            },
        })
    }
}

impl Parameter<bool> {
    #[doc(hidden)]
    pub const C_TYPE: &'static str = "bool";

    /// Returns the value.
    #[inline]
    pub fn get(&self) -> bool {
        self.value.load(Relaxed)
    }

    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static CStr) -> KernelParam {
        self.describe_with(name, &raw const bindings::param_ops_bool)
    }
}

impl Parameter<u32> {
    #[doc(hidden)]
    pub const C_TYPE: &'static str = "int";

    /// Returns the value.
    #[inline]
    pub fn get(&self) -> u32 {
        self.value.load(Relaxed)
    }

    #[doc(hidden)]
    pub const fn adjusted_by(mut self, adjust: fn(i64) -> u32) -> Self {
        self.adjust = Some(adjust);
        self
    }

    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static CStr) -> KernelParam {
        self.describe_with(name, &NUMBER_OPS)
    }
}

static NUMBER_OPS: bindings::kernel_param_ops = bindings::kernel_param_ops {
    flags: 0,
    set: Some(set_number),
    get: Some(bindings::param_get_uint),
    free: None,
};

/// # Safety
///
/// `text` must be a C string, and `param` must come from `Parameter::<u32>::describe`.
unsafe extern "C" fn set_number(
    text: *const c_char,
    param: *const bindings::kernel_param,
) -> c_int {
    from_result(|| {
        // SAFETY: By the safety requirements, `arg` is a `&'static Parameter<u32>`.
        let parameter = unsafe { &*(*param).__bindgen_anon_1.arg.cast::<Parameter<u32>>() };
        let mut asked = 0;
        // SAFETY: `text` is a C string, and `asked` is valid for writes.
        to_result(unsafe { bindings::kstrtoint(text, 0, &mut asked) })?;
        let value = match parameter.adjust {
            Some(adjust) => adjust(asked.into()),
            None => asked.try_into()?,
        };
        parameter.value.store(value, Relaxed);
        Ok(0)
    })
}

/// Returns the two parts of a `.modinfo` entry joined, with zeros up to a length of `N`.
#[doc(hidden)]
pub const fn join<const N: usize>(head: &str, tail: &str) -> [u8; N] {
    let (head, tail) = (head.as_bytes(), tail.as_bytes());
    let mut entry = [0; N];
    let mut at = 0;
    while at < head.len() + tail.len() {
        entry[at] = if at < head.len() {
            head[at]
        } else {
            tail[at - head.len()]
        };
        at += 1;
    }
    entry
}

/// Declares module parameters. See [the module's documentation](crate::parameter).
#[macro_export]
macro_rules! parameters {
    (@modinfo $tag:literal, $name:ident, $text:expr) => {
        const _: () = {
            const HEAD: &str = ::core::concat!($tag, "=", ::core::stringify!($name), ":");
            #[link_section = ".modinfo"]
            #[used(compiler)]
            static ENTRY: [u8; HEAD.len() + $text.len() + 1] = $crate::parameter::join(HEAD, $text);
        };
    };
    ($(
        $(#[doc = $doc:literal])+
        $name:ident: $type:ty = $default:expr $(, adjust = $adjust:expr)?;
    )*) => {$(
        $(#[doc = $doc])+
        #[allow(non_upper_case_globals)]
        pub(crate) static $name: $crate::parameter::Parameter<$type> =
            $crate::parameter::Parameter::<$type>::new($default)$(.adjusted_by($adjust))?;

        const _: () = {
            #[link_section = "__param"]
            #[used(compiler)]
            static DESCRIPTION: ::kernel::module_param::KernelParam =
                $name.describe(::kernel::c_str!(::core::stringify!($name)));
        };
        $crate::parameters!(
            @modinfo "parmtype", $name, $crate::parameter::Parameter::<$type>::C_TYPE
        );
        $crate::parameters!(@modinfo "parm", $name, ::core::concat!($($doc),+).trim_ascii());
    )*};
}
