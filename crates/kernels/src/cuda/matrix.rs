//! A matrix on the GPU, with element-wise operations that its next reader applies.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::launch::{Argument, Encoded, Grid, get_address};
use crate::{Dropout, Precision};

/// `(values + bias) * dropout + addend`. Clones share their memory.
#[derive(Clone)]
pub struct GpuMatrix {
    values: Tensor,
    /// `values` in bf16, if the kernel that wrote them wrote that too.
    rounded: Option<Tensor>,
    bias: Option<Tensor>,
    dropout: Option<Dropout>,
    addend: Option<Tensor>,
}

/// Where a kernel writes a result: in f32, in bf16, or both.
pub struct Output<'a>(pub Option<&'a Tensor>, pub Option<&'a Tensor>);

impl From<Tensor> for GpuMatrix {
    /// `values` must be contiguous, with two axes.
    fn from(values: Tensor) -> Self {
        Self::new(values, None)
    }
}

impl GpuMatrix {
    pub(super) fn new(values: Tensor, rounded: Option<Tensor>) -> Self {
        Self {
            values,
            rounded,
            bias: None,
            dropout: None,
            addend: None,
        }
    }

    pub(super) fn get_shape(&self) -> (usize, usize) {
        (self.values.dims()[0], self.values.dims()[1])
    }

    /// For a matrix that has just been allocated.
    pub(super) fn as_output(&self) -> Output<'_> {
        Output(Some(&self.values), self.rounded.as_ref())
    }

    fn is_evaluated(&self) -> bool {
        self.bias.is_none() && self.dropout.is_none() && self.addend.is_none()
    }

    pub(super) fn add_bias(values: Tensor, bias: Option<Tensor>) -> Self {
        Self {
            bias,
            ..values.into()
        }
    }

    pub(super) fn apply_dropout(mut self, dropout: Dropout) -> Result<Self> {
        if self.dropout.is_some() || self.addend.is_some() {
            self = self.to_tensor()?.into();
        }
        self.dropout = Some(dropout);
        Ok(self)
    }

    pub(super) fn add(mut self, other: &Self) -> Result<Self> {
        if self.addend.is_some() {
            self = self.to_tensor()?.into();
        }
        self.addend = Some(other.to_tensor()?);
        Ok(self)
    }

    pub(super) fn slice_rows(&self, rows: Range<usize>) -> Result<Self> {
        // A dropout mask depends on each value's index.
        if self.dropout.is_some() {
            return Self::from(self.to_tensor()?).slice_rows(rows);
        }
        let slice = |tensor: &Tensor| tensor.narrow(0, rows.start, rows.len());
        Ok(Self {
            values: slice(&self.values)?,
            rounded: self.rounded.as_ref().map(slice).transpose()?,
            addend: self.addend.as_ref().map(slice).transpose()?,
            bias: self.bias.clone(),
            dropout: None,
        })
    }

    /// The same values, in rows of `cols`.
    pub(super) fn reshape(&self, cols: usize) -> Result<Self> {
        let reshape = |tensor: &Tensor| tensor.reshape(((), cols));
        let rounded = self.rounded.as_ref().filter(|_| self.is_evaluated());
        let rounded = rounded.map(reshape).transpose()?;
        Ok(Self::new(reshape(&self.to_tensor()?)?, rounded))
    }

    pub(super) fn to_tensor(&self) -> Result<Tensor> {
        self.to_operand(Precision::F32)
    }

    /// As a factor of a matrix product.
    pub(super) fn to_operand(&self, precision: Precision) -> Result<Tensor> {
        let (existing, dtype) = match precision {
            Precision::F32 => (Some(&self.values), DType::F32),
            Precision::Bf16 => (self.rounded.as_ref(), DType::BF16),
        };
        if let Some(existing) = existing.filter(|_| self.is_evaluated()) {
            return Ok(existing.clone());
        }
        // SAFETY: the kernel writes every value of a result of this matrix's shape.
        unsafe {
            let result = Tensor::empty(self.values.shape(), dtype, self.values.device())?;
            self.evaluate_into(&match precision {
                Precision::F32 => Output(Some(&result), None),
                Precision::Bf16 => Output(None, Some(&result)),
            })?;
            Ok(result)
        }
    }

    /// # Safety
    /// `output` must encode an [`Output`] of this matrix's shape.
    pub(super) unsafe fn evaluate_into(&self, output: &dyn Argument) -> Result<()> {
        let grid = Grid::for_values(self.values.elem_count());
        // SAFETY: the caller vouches for `output`.
        unsafe { grid.launch(self.values.device(), "evaluate", &[self, output]) }
    }
}

/// `Input` of `cuda/arguments.cuh`.
impl Argument for GpuMatrix {
    fn encode(&self) -> Encoded {
        let join = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let mask = self.dropout.unwrap_or(Dropout::OFF).encode_mask();
        let (rows, cols) = self.get_shape();
        [
            get_address(Some(&self.values)),
            get_address(self.bias.as_ref()),
            get_address(self.addend.as_ref()),
            join(mask[0], mask[1]),
            join(mask[2], mask[3]),
            join(rows as u32, cols as u32),
        ]
        .encode()
    }
}

impl Argument for Output<'_> {
    fn encode(&self) -> Encoded {
        [get_address(self.0), get_address(self.1)].encode()
    }
}
