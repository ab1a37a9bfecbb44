//! Multi-head self-attention within each segment, excluding the output projection.

use std::ops::Range;

use candle_core::{D, Result, Tensor};
use rayon::prelude::*;

use super::indexing::{create_index_tensor, gather_rows_or_zeros};
use crate::segments::split_by_lengths;
use crate::simd::{LANES, dot, scale, softmax, vectorised};
use crate::view::View;
use crate::{Block, Dropout, Linear, Matrix, Param, Segments, Tape};

/// The logit of a masked position, whose probability is negligible.
const MASKED_LOGIT: f32 = -1e30;

pub struct Attention {
    /// Query, key and value.
    pub projections: [Linear; 3],
    pub head_count: usize,
    pub segments: Segments,
    pub dropout: Dropout,
}

/// One head of one segment.
pub(crate) struct Head {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    /// The length of a row of probabilities, rounded up to whole vectors.
    pub stride: usize,
    pub logit_scale: f32,
    pub dropout: Dropout,
}

impl Head {
    fn slice_view<'a>(&self, matrix: &'a Matrix) -> View<'a> {
        matrix
            .view()
            .rows(self.rows.clone())
            .cols(self.cols.clone())
    }

    fn get_square_view<'a>(&self, values: &'a [f32]) -> View<'a> {
        View::new(values, self.stride).cols(0..self.rows.len())
    }

    fn apply_dropout(&self, probabilities: &[f32]) -> Vec<f32> {
        let mut masked = probabilities.to_vec();
        vectorised!(self.dropout.apply_mask(&mut masked, 0));
        masked
    }
}

impl Attention {
    pub(crate) fn get_head(&self, segment: usize, head: usize) -> Head {
        let rows = self.segments.ranges()[segment].clone();
        let width = self.projections[0].weight.width() / self.head_count;
        Head {
            stride: rows.len().next_multiple_of(LANES),
            rows,
            cols: head * width..(head + 1) * width,
            logit_scale: 1.0 / (width as f32).sqrt(),
            dropout: self.dropout.with_site(segment * self.head_count + head),
        }
    }

    fn split_by_segment<'a>(&self, matrix: &'a mut Matrix) -> Vec<&'a mut [f32]> {
        let sizes = self
            .segments
            .ranges()
            .iter()
            .map(|rows| rows.len() * matrix.cols);
        split_by_lengths(&mut matrix.values, sizes)
    }
}

impl Block for Attention {
    fn get_params(&self) -> Vec<&Param> {
        self.projections
            .iter()
            .flat_map(Linear::get_params)
            .collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let [q, k, v] = self
            .projections
            .each_ref()
            .map(|linear| linear.project(&x, tape.precision));
        let mut y = Matrix::zeros(x.rows(), x.cols);
        let attend = |(segment, y): (usize, &mut [f32])| {
            let mut branch = tape.branch();
            for head in (0..self.head_count).map(|head| self.get_head(segment, head)) {
                let mut p = Matrix::zeros(head.rows.len(), head.stride);
                head.slice_view(&q)
                    .add_matmul(head.slice_view(&k).t(), &mut p.values, head.stride);
                vectorised! {
                    for row in p.values.chunks_exact_mut(head.stride) {
                        scale(row, head.logit_scale);
                        row[head.rows.len()..].fill(MASKED_LOGIT);
                        softmax(row);
                    }
                }
                head.get_square_view(&head.apply_dropout(&p.values))
                    .add_matmul(head.slice_view(&v), &mut y[head.cols.start..], x.cols);
                branch.save(p);
            }
            branch
        };
        let segments = self.split_by_segment(&mut y).into_par_iter().enumerate();
        for branch in segments.map(attend).collect::<Vec<_>>() {
            tape.append(branch);
        }
        for matrix in [x, q, k, v] {
            tape.save(matrix);
        }
        y
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        let [v, k, q, x] = std::array::from_fn(|_| tape.take());
        let mut branches: Vec<_> = self
            .segments
            .ranges()
            .iter()
            .map(|_| tape.take_branch(self.head_count))
            .collect();
        branches.reverse();
        let mut gradients: [_; 3] = std::array::from_fn(|_| Matrix::zeros(x.rows(), x.cols));
        let [dq, dk, dv] = gradients
            .each_mut()
            .map(|matrix| self.split_by_segment(matrix));
        let segments = (branches, dq, dk, dv).into_par_iter().enumerate();
        segments.for_each(|(segment, (mut branch, dq, dk, dv))| {
            for head in (0..self.head_count).rev().map(|head| self.get_head(segment, head)) {
                let (p, offset) = (branch.take().values, head.cols.start);
                head.get_square_view(&head.apply_dropout(&p)).t().add_matmul(head.slice_view(&dy), &mut dv[offset..], x.cols);
                let mut ds = vec![0.0; p.len()];
                head.slice_view(&dy).add_matmul(head.slice_view(&v).t(), &mut ds, head.stride);
                vectorised! {
                    head.dropout.apply_mask(&mut ds, 0);
                    for (ds, p) in ds.chunks_exact_mut(head.stride).zip(p.chunks_exact(head.stride)) {
                        let expected = dot(ds, p);
                        for (ds, p) in ds.iter_mut().zip(p) {
                            *ds = (*ds - expected) * p * head.logit_scale;
                        }
                    }
                }
                head.get_square_view(&ds).add_matmul(head.slice_view(&k), &mut dq[offset..], x.cols);
                head.get_square_view(&ds).t().add_matmul(head.slice_view(&q), &mut dk[offset..], x.cols);
            }
        });
        let [mut dx, dx_keys, dx_values] = [0, 1, 2].map(|index| {
            self.projections[index].backpropagate(
                &x,
                &gradients[index],
                tape.precision,
                requires_grad,
            )
        });
        if requires_grad {
            dx.add(&dx_keys.values);
            dx.add(&dx_values.values);
        }
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let (ranges, max_length) = (self.segments.ranges(), self.segments.max_length());
        let ((rows, cols), segment_count) = (x.dims2()?, ranges.len());
        let project_padded = |linear: &Linear| {
            let indices = ranges.iter().flat_map(|range| {
                range
                    .clone()
                    .chain(std::iter::repeat(rows))
                    .take(max_length)
            });
            gather_rows_or_zeros(&linear.forward_reference(x)?, indices)?
                .reshape((segment_count, max_length, self.head_count, ()))?
                .transpose(1, 2)?
                .contiguous()
        };
        let [q, k, v] = self.projections.each_ref().map(project_padded);
        let mut padding_mask = Matrix::zeros(segment_count, max_length);
        let mut dropout_mask =
            Matrix::zeros(segment_count * self.head_count * max_length, max_length);
        for head_index in 0..segment_count * self.head_count {
            let head = self.get_head(head_index / self.head_count, head_index % self.head_count);
            let length = head.rows.len();
            padding_mask.row_mut(head_index / self.head_count)[length..].fill(MASKED_LOGIT);
            for (row, factors) in head
                .dropout
                .compute_mask_factors(length * head.stride)
                .chunks(head.stride)
                .enumerate()
            {
                dropout_mask.row_mut(head_index * max_length + row)[..length]
                    .copy_from_slice(&factors[..length]);
            }
        }
        let padding_mask = Tensor::from_vec(
            padding_mask.values,
            (segment_count, 1, 1, max_length),
            x.device(),
        )?;
        let logits = (q?.matmul(&k?.t()?)? * f64::from(self.get_head(0, 0).logit_scale))?;
        let p = candle_nn::ops::softmax(&logits.broadcast_add(&padding_mask)?, D::Minus1)?;
        let dropout_mask = Tensor::from_vec(dropout_mask.values, p.shape(), x.device())?;
        let y = (p * dropout_mask)?
            .matmul(&v?)?
            .transpose(1, 2)?
            .reshape(((), cols))?;
        let unpadded_rows = ranges
            .iter()
            .enumerate()
            .flat_map(|(segment, range)| (segment * max_length..).take(range.len()));
        y.index_select(&create_index_tensor(unpadded_rows, x.device())?, 0)
    }
}
