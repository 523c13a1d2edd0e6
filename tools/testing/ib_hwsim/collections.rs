// SPDX-License-Identifier: GPL-2.0

//! Containers that allocate only when they are created.

use kernel::prelude::*;

/// Allocates a vector of `len` default values. Sleeps.
pub(crate) fn filled<T: Default>(len: usize) -> Result<KVVec<T>> {
    let mut values = KVVec::with_capacity(len, GFP_KERNEL)?;
    for _ in 0..len {
        values.push(T::default(), GFP_KERNEL)?;
    }
    Ok(values)
}

/// A first-in, first-out queue of `Copy` values, with a fixed capacity.
pub(crate) struct Ring<T> {
    slots: KVVec<T>,
    first: usize,
    len: usize,
}

impl<T: Copy + Default> Ring<T> {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            slots: filled(capacity)?,
            first: 0,
            len: 0,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }

    /// Returns false if the ring is full.
    pub(crate) fn push(&mut self, value: T) -> bool {
        let (index, room) = (
            self.wrap(self.first + self.len),
            self.len < self.slots.len(),
        );
        if let Some(slot) = self.slots.get_mut(index).filter(|_| room) {
            *slot = value;
            self.len += 1;
        }
        room
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let value = *self.slots.get(self.first)?;
        self.first = self.wrap(self.first + 1);
        Some(value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = T> + '_ {
        (0..self.len).filter_map(|offset| self.slots.get(self.wrap(self.first + offset)).copied())
    }

    pub(crate) fn update(&mut self, change: impl Fn(&mut T)) {
        for offset in 0..self.len {
            let index = self.wrap(self.first + offset);
            if let Some(value) = self.slots.get_mut(index) {
                change(value);
            }
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.len {
            if let Some(value) = self.pop().filter(&keep) {
                self.push(value);
            }
        }
    }
}

/// A first-in, first-out queue with a fixed capacity, for values that are not `Copy`.
pub(crate) struct Fifo<T> {
    /// The length is a power of two.
    slots: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Fifo<T> {
    /// Rounds the capacity up to a power of two.
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            slots: filled(capacity.checked_next_power_of_two().ok_or(ENOMEM)?)?,
            first: 0,
            len: 0,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len == self.capacity()
    }

    fn index(&self, offset: usize) -> usize {
        (self.first + offset) & (self.capacity() - 1)
    }

    pub(crate) fn get(&self, offset: usize) -> Option<&T> {
        self.slots.get(self.index(offset))?.as_ref()
    }

    /// Drops the value if there is no room.
    pub(crate) fn push(&mut self, value: T) {
        let index = self.index(self.len);
        if let Some(slot @ None) = self.slots.get_mut(index) {
            *slot = Some(value);
            self.len += 1;
        }
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.first)?.take()?;
        (self.first, self.len) = (self.index(1), self.len - 1);
        Some(value)
    }
}

/// Objects by index. They are boxed, so that they can be allocated and freed outside any lock.
pub(crate) struct Table<T>(KVVec<Option<KBox<T>>>);

impl<T> Table<T> {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self(filled(capacity)?))
    }

    pub(crate) fn get(&self, index: u16) -> Option<&T> {
        self.0.get(usize::from(index))?.as_deref()
    }

    pub(crate) fn get_mut(&mut self, index: u16) -> Option<&mut T> {
        self.0.get_mut(usize::from(index))?.as_deref_mut()
    }

    pub(crate) fn vacancy(&self) -> Option<u16> {
        self.0
            .iter()
            .position(Option::is_none)
            .map(|index| index as u16)
    }

    /// Moves the object out of `from` if `index` is vacant.
    pub(crate) fn insert(&mut self, index: u16, from: &mut Option<KBox<T>>) {
        if let Some(slot @ None) = self.0.get_mut(usize::from(index)) {
            *slot = from.take();
        }
    }

    pub(crate) fn remove(&mut self, index: u16) -> Option<KBox<T>> {
        self.0.get_mut(usize::from(index))?.take()
    }

    /// Every index, in use or not. It does not borrow the table.
    pub(crate) fn indices(&self) -> core::ops::Range<u16> {
        0..self.0.len() as u16
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(Option::as_deref)
    }
}
