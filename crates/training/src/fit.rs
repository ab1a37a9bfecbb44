//! The training loop.

use candle_core::Tensor;
use fed_kernels::Adam;
use fed_model::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub steps: usize,
    pub learning_rate: f32,
    pub warmup_steps: usize,
    /// Whether the learning rate decays linearly to zero.
    pub decay: bool,
}

/// The progress of training after a step.
#[derive(Clone, Copy, Debug)]
pub struct StepProgress {
    pub completed_count: usize,
    pub step_count: usize,
    pub loss: f64,
}

impl Schedule {
    fn compute_learning_rate(&self, step: usize) -> f32 {
        let warmup_factor = (step + 1) as f32 / self.warmup_steps.max(1) as f32;
        let decay_factor = if self.decay {
            1.0 - step as f32 / self.steps as f32
        } else {
            1.0
        };
        self.learning_rate * warmup_factor.min(decay_factor)
    }
}

/// Runs the steps of `schedule` that `adam` has not completed, and returns their mean loss.
pub fn run_training_loop(
    adam: &mut Adam,
    schedule: &Schedule,
    mut compute_loss: impl FnMut(usize) -> Result<Tensor> + Send,
    mut on_step: impl FnMut(StepProgress, &Adam) -> Result<()>,
) -> Result<f64> {
    let (first_step, mut loss_sum) = (adam.step_count, 0.0);
    for step in first_step..schedule.steps {
        // On a pool thread, each block starts its parallel work without first waking another
        // thread.
        let value = rayon::scope(|_| {
            let loss = compute_loss(step)?;
            // Reading the loss waits for a GPU, so the backward pass is queued first.
            let gradients = loss.backward()?;
            let value = loss.sum_all()?.to_scalar::<f32>()?;
            if !value.is_finite() {
                return Err(Error::Diverged { step });
            }
            adam.step(&gradients, schedule.compute_learning_rate(step))?;
            Ok(f64::from(value))
        })?;
        loss_sum += value;
        on_step(
            StepProgress {
                completed_count: step + 1,
                step_count: schedule.steps,
                loss: value,
            },
            adam,
        )?;
    }
    Ok(loss_sum / schedule.steps.saturating_sub(first_step).max(1) as f64)
}
