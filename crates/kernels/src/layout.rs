//! Direct access to a tensor's memory, where candle would copy it a value at a time.

use candle_core::{Device, Result, Tensor};

use crate::param::borrow_values;
use crate::view::View;

/// Calls `read` with the values of an `f32` tensor on any device, in row-major order.
pub fn read_values<T>(tensor: &Tensor, read: impl FnOnce(&[f32]) -> T) -> Result<T> {
    let tensor = tensor.to_device(&Device::Cpu)?.contiguous()?;
    Ok(read(&borrow_values(&tensor)))
}

/// Returns a contiguous copy on the CPU of an `f32` tensor, with its axes in reverse order.
pub fn reverse_axes(tensor: &Tensor) -> Result<Tensor> {
    let shape = Vec::from_iter(tensor.dims().iter().rev().copied());
    let mut values = read_values(tensor, <[f32]>::to_vec)?;
    let mut block_len = values.len();
    // Each pass moves the last of the remaining axes in front of the others.
    for &size in shape.iter().take(shape.len().saturating_sub(1)) {
        if block_len == 0 {
            break;
        }
        for block in values.chunks_mut(block_len) {
            let transposed = View::new(block, size).t().to_matrix();
            block.copy_from_slice(&transposed.values);
        }
        block_len /= size;
    }
    Tensor::from_vec(values, shape, &Device::Cpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reversed_axes_match_a_permutation() {
        for shape in [&[5][..], &[37, 18], &[3, 20, 17], &[2, 3, 4, 5], &[0, 4]] {
            let count = shape.iter().product::<usize>();
            let values = Vec::from_iter((0..count).map(|index| index as f32));
            let tensor = Tensor::from_vec(values, shape, &Device::Cpu).unwrap();
            let expected = tensor.permute(Vec::from_iter((0..shape.len()).rev()));
            let [actual, expected] = [reverse_axes(&tensor), expected].map(|tensor| {
                let tensor = tensor.unwrap();
                (
                    tensor.dims().to_vec(),
                    read_values(&tensor, <[f32]>::to_vec).unwrap(),
                )
            });
            assert_eq!(actual, expected);
        }
    }
}
