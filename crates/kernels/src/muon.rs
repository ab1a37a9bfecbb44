//! Muon (Jordan et al., 2024): updates a matrix by its orthogonalised momentum.

use candle_core::{Result, Tensor};

const MOMENTUM: f64 = 0.95;

/// Coefficients of the quintic iteration that maps each singular value towards one.
const NEWTON_SCHULZ: [f64; 3] = [3.4445, -4.775, 2.0315];

/// Updates the momentum, and returns the update direction, scaled to the RMS of an Adam update.
pub(crate) fn compute_direction(momentum: &mut Tensor, gradient: &Tensor) -> Result<Tensor> {
    *momentum = ((&*momentum * MOMENTUM)? + gradient)?;
    let nesterov = ((&*momentum * MOMENTUM)? + gradient)?;
    let (rows, cols) = nesterov.dims2()?;
    let orthogonal = match rows > cols {
        true => orthogonalise(&nesterov.t()?.contiguous()?)?.t()?,
        false => orthogonalise(&nesterov)?,
    };
    orthogonal * (0.2 * (rows.max(cols) as f64).sqrt())
}

fn orthogonalise(wide: &Tensor) -> Result<Tensor> {
    let [linear, cubic, quintic] = NEWTON_SCHULZ;
    let norm = wide.sqr()?.sum_all()?.sqrt()?;
    let mut x = wide.broadcast_div(&(norm + 1e-12)?)?;
    let identity = (Tensor::eye(x.dim(0)?, x.dtype(), x.device())? * linear)?;
    for _ in 0..5 {
        let gram = x.matmul(&x.t()?)?;
        let factor = ((gram.matmul(&gram)? * quintic)? + (gram * cubic)? + &identity)?;
        x = factor.matmul(&x)?;
    }
    Ok(x)
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn update_has_similar_magnitude_along_all_singular_vectors() {
        let gradient = Tensor::new(
            &[[50f32, 0.0], [0.0, -1.0], [0.0, 0.0], [0.0, 0.0]],
            &Device::Cpu,
        )
        .unwrap();
        let step = compute_direction(&mut gradient.zeros_like().unwrap(), &gradient).unwrap();
        let step = step.to_vec2::<f32>().unwrap();
        assert!(
            [step[0][0], -step[1][1]]
                .iter()
                .all(|magnitude| (0.25..0.5).contains(magnitude)),
            "{step:?}"
        );
        assert_eq!([step[0][1], step[1][0], step[2][0]], [0.0; 3]);
    }
}
