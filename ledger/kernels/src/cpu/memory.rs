//! Aligned buffers, on huge pages where the system has them.
//!
//! Tensors' buffers are reused, because fresh pages cost as much as a small matrix product.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Shaped;

/// Values in a cache line, which is also the widest SIMD register.
const LINE: usize = 16;
/// Values in a huge page.
const HUGE_PAGE: usize = (2 << 20) / size_of::<f32>();
/// Most of a small model's matrices are smaller than a huge page, so buffers are cut from regions of this size.
const REGION: usize = 32 * HUGE_PAGE;

/// `f32` values that start on a cache line: a part of a region that nothing else reaches.
pub struct Aligned {
    /// Only keeps the memory alive.
    region: Arc<Vec<f32>>,
    start: *mut f32,
    capacity: usize,
    len: usize,
}

// SAFETY: it owns its values as a `Vec` does.
unsafe impl Send for Aligned {}
// SAFETY: as above.
unsafe impl Sync for Aligned {}

impl Aligned {
    /// Zeros, which take no memory until they are touched.
    fn region(len: usize) -> Self {
        let mut region = vec![0.0; len + HUGE_PAGE];
        let skipped = region.as_ptr().addr().wrapping_neg() / size_of::<f32>() % HUGE_PAGE;
        let start = region.as_mut_ptr().wrapping_add(skipped);
        // SAFETY: the range lies within the region, and the advice changes no value. It may be refused.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::madvise(start.cast(), len * size_of::<f32>(), libc::MADV_HUGEPAGE);
        }
        Self {
            region: Arc::new(region),
            start,
            capacity: len,
            len,
        }
    }

    /// Cuts off the first `len` values.
    fn cut(&mut self, len: usize) -> Self {
        assert!(len <= self.capacity);
        let first = Self {
            region: Arc::clone(&self.region),
            start: self.start,
            capacity: len,
            len,
        };
        self.start = self.start.wrapping_add(len);
        self.capacity -= len;
        self.len = self.capacity;
        first
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        // SAFETY: `len` is within `capacity`, and those values are initialised and this buffer's alone.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

struct Stock {
    /// What is left of the latest region.
    fresh: Aligned,
    /// Buffers that are not in use, by the logarithm of their capacity.
    spares: [Vec<Aligned>; usize::BITS as usize],
}

/// Where one back end's buffers come from.
#[derive(Clone)]
pub struct Heap(Arc<Mutex<Stock>>);

impl Stock {
    fn new() -> Self {
        Self {
            fresh: Aligned::region(REGION),
            spares: std::array::from_fn(|_| Vec::new()),
        }
    }
}

impl Heap {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Stock::new())))
    }

    /// Lets go of every region. Each returns to the system once none of its buffers is in use.
    pub fn trim(&self) {
        *self.stock() = Stock::new();
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// New zeros, in a whole number of cache lines.
    pub fn zeros(&self, len: usize) -> Aligned {
        let (len, fresh) = (len.next_multiple_of(LINE), &mut self.stock().fresh);
        if len > fresh.capacity {
            *fresh = Aligned::region(len.max(REGION));
        }
        fresh.cut(len)
    }

    /// A tensor with whatever values its buffer last held.
    pub fn take(&self, rows: usize, columns: usize) -> Tensor {
        let capacity = (rows * columns).next_power_of_two().max(LINE);
        let spare = self.stock().spares[capacity.ilog2() as usize].pop();
        let mut values = spare.unwrap_or_else(|| self.zeros(capacity));
        values.len = rows * columns;
        Tensor {
            columns,
            values,
            home: self.clone(),
        }
    }
}

/// `f32` values, row by row.
pub struct Tensor {
    pub(super) columns: usize,
    pub(super) values: Aligned,
    home: Heap,
}

impl Tensor {
    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns..][..self.columns]
    }
}

impl Shaped for Tensor {
    fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        let buffer = self.values.cut(self.values.capacity);
        self.home.stock().spares[buffer.capacity.ilog2() as usize].push(buffer);
    }
}

/// A tensor whose rectangles are written by different threads.
pub struct Patchwork<'a> {
    start: *mut f32,
    rows: usize,
    columns: usize,
    tensor: PhantomData<&'a mut Tensor>,
}

// SAFETY: the values are reached only through `patch`, whose callers keep to their own parts.
unsafe impl Sync for Patchwork<'_> {}

impl<'a> Patchwork<'a> {
    pub fn new(tensor: &'a mut Tensor) -> Self {
        Self {
            rows: tensor.rows(),
            columns: tensor.columns,
            start: tensor.values.as_mut_ptr(),
            tensor: PhantomData,
        }
    }

    /// `len` values of one row.
    ///
    /// # Safety
    /// No other live patch may overlap this one.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn patch(&self, row: usize, column: usize, len: usize) -> &mut [f32] {
        assert!(row < self.rows && column + len <= self.columns);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.columns + column), len) }
    }
}
