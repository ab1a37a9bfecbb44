//! Adam with decoupled weight decay, in one pass over each tensor.

use std::sync::Mutex;

use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Tensor};
use rayon::prelude::*;

use crate::param::borrow_values;
use crate::simd::{TILE, add_scaled, vectorised};
use crate::{Param, muon};

pub(crate) const BETAS: [f32; 2] = [0.9, 0.999];
pub(crate) const EPSILON: f32 = 1e-8;

pub struct Adam {
    params: Vec<Param>,
    /// For each weight tensor, the first and second moment estimates.
    pub moments: Vec<[Tensor; 2]>,
    pub step_count: usize,
    /// Applies to matrices, not to biases or gains.
    pub weight_decay: f32,
    /// Matrices that Muon updates instead of Adam. It costs more per step, and needs fewer steps.
    pub muon_params: Vec<Param>,
}

/// One step's coefficients, with the bias corrections folded in.
#[derive(Clone, Copy)]
pub(crate) struct Coefficients {
    pub step_size: f32,
    pub sqrt_bias_correction: f32,
    pub decay_factor: f32,
}

impl Adam {
    /// Ignores frozen weights.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Result<Self> {
        let params: Vec<_> = params.into_iter().filter(Param::is_trainable).collect();
        let create_moments =
            |param: &Param| Ok([param.tensor().zeros_like()?, param.tensor().zeros_like()?]);
        Ok(Self {
            moments: params.iter().map(create_moments).collect::<Result<_>>()?,
            params,
            step_count: 0,
            weight_decay: 0.0,
            muon_params: Vec::new(),
        })
    }

    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// Updates every weight that has a gradient, and clears that gradient.
    pub fn step(&mut self, store: &GradStore, learning_rate: f32) -> Result<()> {
        self.step_with_dispatch(store, learning_rate, |param| {
            !param.tensor().device().is_metal()
        })
    }

    pub(crate) fn step_with_dispatch(
        &mut self,
        store: &GradStore,
        learning_rate: f32,
        is_fused: impl Fn(&Param) -> bool + Sync,
    ) -> Result<()> {
        self.step_count += 1;
        let [first_correction, second_correction] =
            BETAS.map(|beta| 1.0 - f64::from(beta).powf(self.step_count as f64));
        let decay = learning_rate * self.weight_decay;
        // Threads that launch GPU kernels only contend for the driver's lock.
        let is_on_cpu = |param: &Param| param.tensor().device().is_cpu();
        let task_size = if self.params.iter().all(is_on_cpu) {
            1
        } else {
            usize::MAX
        };
        let tasks = self.params.par_iter().zip(&mut self.moments);
        tasks
            .with_min_len(task_size)
            .try_for_each(|(param, moments)| {
                let step = Coefficients {
                    step_size: learning_rate / first_correction as f32,
                    sqrt_bias_correction: 1.0 / second_correction.sqrt() as f32,
                    decay_factor: if param.tensor().rank() > 1 {
                        1.0 - decay
                    } else {
                        1.0
                    },
                };
                if self
                    .muon_params
                    .iter()
                    .any(|muon_param| muon_param.tensor().id() == param.tensor().id())
                {
                    let Some(gradient) = param.gradient(store)? else {
                        return Ok(());
                    };
                    param.clear_gradient();
                    let direction = muon::compute_direction(&mut moments[0], &gradient.detach())?;
                    return step.subtract_update(param, &(direction * f64::from(learning_rate))?);
                }
                match (is_fused(param), store.get(param.tensor())) {
                    #[cfg(feature = "cuda")]
                    (true, gradient) if !is_on_cpu(param) => {
                        step.apply_cuda(param, moments, gradient)
                    }
                    (true, gradient) => step.apply_fused(param, moments, gradient),
                    (false, Some(gradient)) => step.apply_reference(param, moments, gradient),
                    (false, None) => Ok(()),
                }
            })
    }
}

impl Coefficients {
    fn apply_reference(
        self,
        param: &Param,
        moments: &mut [Tensor; 2],
        gradient: &Tensor,
    ) -> Result<()> {
        let gradient = gradient.detach();
        for ((moment, observed), beta) in moments
            .iter_mut()
            .zip([gradient.clone(), gradient.sqr()?])
            .zip(BETAS)
        {
            *moment = ((&*moment * f64::from(beta))? + (observed * f64::from(1.0 - beta))?)?;
        }
        let denominator = moments[1]
            .sqrt()?
            .affine(self.sqrt_bias_correction.into(), EPSILON.into())?;
        self.subtract_update(
            param,
            &((&moments[0] / denominator)? * f64::from(self.step_size))?,
        )
    }

    fn subtract_update(self, param: &Param, update: &Tensor) -> Result<()> {
        let updated = ((param.tensor().detach() * f64::from(self.decay_factor))? - update)?;
        param.set(&updated)
    }

    fn apply_fused(
        self,
        param: &Param,
        moments: &[Tensor; 2],
        autograd_gradient: Option<&Tensor>,
    ) -> Result<()> {
        if let Some(autograd_gradient) = autograd_gradient {
            let autograd_gradient = autograd_gradient.contiguous()?;
            let autograd_gradient = borrow_values(&autograd_gradient);
            param.accumulate_gradient(|gradient| {
                vectorised!(add_scaled(gradient, 1.0, &autograd_gradient))
            });
        }
        if !param.has_fused_gradient() {
            return Ok(());
        }
        let mut result = Ok(());
        param.accumulate_gradient(|gradient| {
            result = modify_in_place(param.tensor(), |weights| {
                modify_in_place(&moments[0], |first_moments| {
                    modify_in_place(&moments[1], |second_moments| {
                        let [w, g, m, s] = [weights, gradient, first_moments, second_moments]
                            .map(|v| v.par_chunks_mut(TILE));
                        (w, g, m, s)
                            .into_par_iter()
                            .for_each(|(w, g, m, s)| vectorised!(self.update_chunk(w, g, m, s)));
                        Ok(())
                    })
                })
            });
        });
        result
    }

    #[inline(always)]
    fn update_chunk(
        self,
        weights: &mut [f32],
        gradient: &mut [f32],
        first_moments: &mut [f32],
        second_moments: &mut [f32],
    ) {
        let moments = first_moments.iter_mut().zip(second_moments);
        for ((weight, gradient), (first_moment, second_moment)) in
            weights.iter_mut().zip(gradient).zip(moments)
        {
            let g = std::mem::take(gradient);
            *first_moment = first_moment.mul_add(BETAS[0], (1.0 - BETAS[0]) * g);
            *second_moment = second_moment.mul_add(BETAS[1], (1.0 - BETAS[1]) * g * g);
            let denominator = second_moment
                .sqrt()
                .mul_add(self.sqrt_bias_correction, EPSILON);
            *weight = weight.mul_add(
                self.decay_factor,
                -self.step_size * *first_moment / denominator,
            );
        }
    }
}

/// Modifies a whole CPU tensor in place, without the copy that `Var::set` makes.
fn modify_in_place(tensor: &Tensor, modify: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    tensor.inplace_op1(&InPlaceOp(Mutex::new(Some(modify))))
}

struct InPlaceOp<F>(Mutex<Option<F>>);

impl<F: FnOnce(&mut [f32]) -> Result<()>> InplaceOp1 for InPlaceOp<F> {
    fn name(&self) -> &'static str {
        "modify-in-place"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        match (
            storage,
            self.0.lock().ok().and_then(|mut modify| modify.take()),
        ) {
            (CpuStorage::F32(values), Some(modify)) => modify(values),
            _ => candle_core::bail!("Adam requires f32 weights"),
        }
    }
}
