//! A weight tensor's gradient and its bf16 copy on the GPU.

use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::{Result, Tensor};

#[derive(Default)]
pub struct ParamState {
    pub gradient: Mutex<Option<Tensor>>,
    pub rounded: Mutex<Option<Tensor>>,
}

pub fn lock(slot: &Mutex<Option<Tensor>>) -> MutexGuard<'_, Option<Tensor>> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn get_or_create(
    slot: &Mutex<Option<Tensor>>,
    create: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    let mut slot = lock(slot);
    let tensor = slot.take().map_or_else(create, Ok)?;
    Ok(slot.insert(tensor).clone())
}

impl ParamState {
    /// The gradient from fused blocks, if any has reached this tensor since it was cleared.
    pub fn get_gradient(&self) -> Option<Tensor> {
        lock(&self.gradient).clone()
    }

    pub fn clear_gradient(&self) {
        lock(&self.gradient).take();
    }

    /// Call it whenever anything but Adam's kernel changes the weights.
    pub fn clear_rounded(&self) {
        lock(&self.rounded).take();
    }
}
