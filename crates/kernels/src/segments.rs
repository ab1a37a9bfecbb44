//! The row ranges of variable-length sequences packed into one matrix.

use std::ops::Range;
use std::sync::Arc;

/// Consecutive, non-empty ranges of rows that start at row 0.
#[derive(Clone, Debug)]
pub struct Segments(Arc<[Range<usize>]>);

impl Segments {
    pub fn from_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut end = 0;
        let range = |length| {
            assert!(length > 0, "a segment must have at least one row");
            end += length;
            end - length..end
        };
        Self(lengths.into_iter().map(range).collect())
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn row_count(&self) -> usize {
        self.0.last().map_or(0, |last| last.end)
    }

    pub(crate) fn max_length(&self) -> usize {
        self.0.iter().map(Range::len).max().unwrap_or(0)
    }

    /// Returns these segments followed by a copy of them.
    pub fn repeat_twice(&self) -> Self {
        Self::from_lengths(self.0.iter().chain(&*self.0).map(Range::len))
    }
}

/// Splits `values` into consecutive slices of the given `lengths`.
pub(crate) fn split_by_lengths(
    mut values: &mut [f32],
    lengths: impl Iterator<Item = usize>,
) -> Vec<&mut [f32]> {
    lengths
        .map(|length| {
            values
                .split_off_mut(..length)
                .expect("the lengths sum to at most values.len()")
        })
        .collect()
}
