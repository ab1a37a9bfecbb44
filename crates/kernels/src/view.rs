//! A strided, borrowed view of a matrix.

use std::ops::Range;

use crate::Precision;

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub values: &'a [f32],
    pub shape: [usize; 2],
    pub strides: [usize; 2],
    /// The precision of the products in which this view is the left factor.
    pub precision: Precision,
}

impl<'a> View<'a> {
    pub(crate) fn new(values: &'a [f32], cols: usize) -> Self {
        Self {
            values,
            shape: [values.len() / cols, cols],
            strides: [cols, 1],
            precision: Precision::F32,
        }
    }

    pub(crate) fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    pub(crate) fn t(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    pub(crate) fn rows(mut self, range: Range<usize>) -> Self {
        self.values = &self.values[range.start * self.strides[0]..];
        self.shape[0] = range.len();
        self
    }

    pub(crate) fn cols(self, range: Range<usize>) -> Self {
        self.t().rows(range).t()
    }

    pub(crate) fn is_in_bounds(&self) -> bool {
        let last = |axis: usize| (self.shape[axis] - 1) * self.strides[axis];
        last(0) + last(1) < self.values.len()
    }
}
