// SPDX-License-Identifier: GPL-2.0

//! Text files in debugfs, for a module that can be unloaded.
//!
//! The files of [`kernel::debugfs`] name no owner, so one that is open when its module is unloaded
//! is closed through freed memory. The files here keep their module loaded while they are open.

use crate::{
    bindings,
    loan::{
        Lender,
        Loan, //
    },
};
use core::{
    fmt,
    mem,
    ptr, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*, //
};

/// # Invariants
///
/// The pointer is a live file or directory in debugfs, which this value owns.
struct Entry(*mut bindings::dentry);

// SAFETY: A debugfs entry belongs to no thread, and any thread may remove it.
unsafe impl Send for Entry {}
// SAFETY: A shared `Entry` is used only as the parent of new files, and debugfs locks the directory
// for that.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the entry is live, and nothing else removes it.
        unsafe { bindings::debugfs_remove_entry(self.0) };
    }
}

/// A directory at the top of debugfs. Dropping it sleeps until its files are gone.
///
/// Wraps a [`struct dentry`](srctree/include/linux/dcache.h) from
/// [`debugfs_create_dir`](srctree/include/linux/debugfs.h).
pub struct Directory(Lender<Entry>);

type Show = KBox<dyn Fn(&mut dyn fmt::Write) -> fmt::Result + Send + Sync>;

/// A file that root can read. Dropping it sleeps until no read is under way.
///
/// Wraps a [`struct dentry`](srctree/include/linux/dcache.h) from
/// [`debugfs_create_file`](srctree/include/linux/debugfs.h).
pub struct File {
    /// Declared first so that it is dropped first: removing the entry ends all calls of `_show`.
    _entry: Entry,
    _show: KBox<Show>,
    _directory: Loan<Entry>,
}

impl Directory {
    /// Creates the directory. Fails if there is no debugfs, or if the name is taken. Sleeps.
    pub fn new(name: &CStr) -> Result<Self> {
        // SAFETY: The name is a C string.
        let raw = from_err_ptr(unsafe { bindings::debugfs_create_top_dir(name.as_char_ptr()) })?;
        Ok(Self(Lender::new(Entry(raw))?))
    }

    /// Adds a file whose text `show` writes. `show` may sleep, and may run more than once for one
    /// read. Fails without a log message if the name is taken. Sleeps.
    pub fn file(
        &self,
        name: &CStr,
        show: impl Fn(&mut dyn fmt::Write) -> fmt::Result + Send + Sync + 'static,
    ) -> Result<File> {
        let show: Show = KBox::new(show, GFP_KERNEL)?;
        let show = KBox::new(show, GFP_KERNEL)?;
        let data = ptr::from_ref::<Show>(&show).cast_mut().cast();
        // SAFETY: `name` is a C string, the directory is live, and the operations are static. The
        // `File` removes the entry before it frees the closure that `data` points to.
        let raw = from_err_ptr(unsafe {
            bindings::debugfs_create_new_file(name.as_char_ptr(), self.0 .0, data, &OPERATIONS.0)
        })?;
        Ok(File {
            _entry: Entry(raw),
            _show: show,
            _directory: Lender::lend(&self.0),
        })
    }
}

struct Operations(bindings::file_operations);

// SAFETY: The `file_operations` are never written, and point only to functions and to this module.
unsafe impl Sync for Operations {}

static OPERATIONS: Operations = Operations(bindings::file_operations {
    owner: &raw mut bindings::__this_module,
    open: Some(open),
    read: Some(bindings::seq_read),
    llseek: Some(bindings::seq_lseek),
    release: Some(bindings::single_release),
    // SAFETY: The other fields are integers and optional function pointers.
    ..unsafe { mem::zeroed() }
});

/// # Safety
///
/// Only debugfs may call this, as `open` of a [`File`].
unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
    // SAFETY: debugfs passes an inode and a file that are valid for the call. `i_private` is the
    // `Show` that `show` expects.
    unsafe { bindings::single_open(file, Some(show), (*inode).i_private) }
}

struct Output(*mut bindings::seq_file);

impl fmt::Write for Output {
    /// Fails once the buffer is full. `seq_read` then starts again with a larger one.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: An `Output` lives only within `show`, for which the `seq_file` is valid. `text`
        // has `text.len()` bytes.
        let status = unsafe { bindings::seq_write(self.0, text.as_ptr().cast(), text.len()) };
        (status == 0).then_some(()).ok_or(fmt::Error)
    }
}

/// # Safety
///
/// Only `seq_read` may call this, for a file that `open` has opened.
unsafe extern "C" fn show(file: *mut bindings::seq_file, _: *mut c_void) -> c_int {
    // SAFETY: `open` made the `Show` of a `File` the private data. The `File` frees it after
    // removing the entry, which waits for this read and makes later ones fail.
    let show = unsafe { &*(*file).private.cast::<Show>() };
    let _is_full = show(&mut Output(file));
    0
}
