// SPDX-License-Identifier: GPL-2.0

//! Not built, but `uaccess.rs` uses the name.

use core::{
    convert::Infallible,
    marker::PhantomData, //
};

pub struct Coherent<T: ?Sized>(Infallible, PhantomData<T>);

impl<T: ?Sized> Coherent<T> {
    pub(crate) fn size(&self) -> usize {
        match self.0 {}
    }

    pub(crate) fn as_ptr(&self) -> *const T {
        match self.0 {}
    }
}
