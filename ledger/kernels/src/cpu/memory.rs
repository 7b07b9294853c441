//! Aligned buffers, reused because fresh pages from the system cost as much as a small matrix product.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use crate::Shaped;

/// Values in a cache line, which is also the widest SIMD register.
const LINE: usize = 16;

/// `f32` values that start on a cache line.
#[derive(Default)]
pub struct Aligned {
    storage: Vec<f32>,
    start: usize,
    len: usize,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        let storage = vec![0.0; len + LINE];
        let start = storage.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE;
        Self { storage, start, len }
    }

    fn capacity(&self) -> usize {
        self.storage.len() - LINE
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}

/// Buffers that are not in use, by the logarithm of their capacity.
#[derive(Clone)]
pub struct Spares(Arc<[Mutex<Vec<Aligned>>; usize::BITS as usize]>);

impl Spares {
    pub fn new() -> Self {
        Self(Arc::new(std::array::from_fn(|_| Mutex::default())))
    }

    /// A tensor with whatever values its buffer last held.
    pub fn take(&self, rows: usize, columns: usize) -> Tensor {
        let capacity = (rows * columns).next_power_of_two();
        let spare = self.0[capacity.ilog2() as usize].lock().ok().and_then(|mut spares| spares.pop());
        let mut values = spare.unwrap_or_else(|| Aligned::zeros(capacity));
        values.len = rows * columns;
        Tensor { columns, values, home: self.clone() }
    }
}

/// `f32` values, row by row.
pub struct Tensor {
    pub(super) columns: usize,
    pub(super) values: Aligned,
    home: Spares,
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
        if let Ok(mut spares) = self.home.0[self.values.capacity().ilog2() as usize].lock() {
            spares.push(std::mem::take(&mut self.values));
        }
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
        Self { rows: tensor.rows(), columns: tensor.columns, start: tensor.values.as_mut_ptr(), tensor: PhantomData }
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
