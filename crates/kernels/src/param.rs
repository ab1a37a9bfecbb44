//! A weight tensor and, if it is trainable, its gradient.

use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, Result, Storage, Tensor, Var};

/// Fused blocks add to the gradient in place: candle's autograd would allocate, zero and add a
/// tensor for each use. Clones share both the weights and the gradient.
#[derive(Clone)]
pub struct Param {
    tensor: Tensor,
    gradient: Option<Arc<Mutex<Vec<f32>>>>,
    #[cfg(feature = "cuda")]
    pub(crate) cuda: Arc<crate::cuda_state::ParamState>,
}

impl Param {
    /// Shares the tensor's storage.
    pub fn frozen(tensor: &Tensor) -> Result<Self> {
        Ok(Self {
            tensor: tensor.detach().contiguous()?,
            gradient: None,
            #[cfg(feature = "cuda")]
            cuda: Arc::default(),
        })
    }

    /// Copies the tensor.
    pub fn trainable(tensor: &Tensor) -> Result<Self> {
        Ok(Self {
            tensor: Var::from_tensor(&tensor.detach())?.into_inner(),
            gradient: Some(Arc::default()),
            #[cfg(feature = "cuda")]
            cuda: Arc::default(),
        })
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// Overwrites trainable weights with `values`.
    pub fn set(&self, values: &Tensor) -> Result<()> {
        #[cfg(feature = "cuda")]
        self.cuda.clear_rounded();
        Var::from_tensor(&self.tensor)?.set(values)
    }

    pub fn is_trainable(&self) -> bool {
        self.gradient.is_some()
    }

    /// The gradient from fused blocks and from candle's own ops together; `None` if neither
    /// reached this tensor.
    pub fn gradient(&self, store: &GradStore) -> Result<Option<Tensor>> {
        let mut fused = None;
        if self.has_fused_gradient() {
            let (shape, device) = (self.tensor.shape(), self.tensor.device());
            self.accumulate_gradient(|values| {
                fused = Some(Tensor::from_slice(values, shape, device))
            });
        }
        #[cfg(feature = "cuda")]
        let fused = fused.or_else(|| self.cuda.get_gradient().map(Ok));
        match (fused.transpose()?, store.get(&self.tensor)) {
            (Some(fused), Some(autograd)) => (fused + autograd).map(Some),
            (fused, autograd) => Ok(fused.or(autograd.cloned())),
        }
    }

    pub(crate) fn clear_gradient(&self) {
        #[cfg(feature = "cuda")]
        self.cuda.clear_gradient();
        if self.has_fused_gradient() {
            self.accumulate_gradient(|gradient| gradient.fill(0.0));
        }
    }

    pub(crate) fn has_fused_gradient(&self) -> bool {
        let is_allocated =
            |gradient: &Arc<Mutex<Vec<f32>>>| gradient.lock().is_ok_and(|g| !g.is_empty());
        self.gradient.as_ref().is_some_and(is_allocated)
    }

    /// Does nothing for frozen weights, so their gradients cost nothing.
    pub(crate) fn accumulate_gradient(&self, add: impl FnOnce(&mut [f32])) {
        if let Some(gradient) = &self.gradient {
            let mut gradient = gradient.lock().unwrap_or_else(PoisonError::into_inner);
            if gradient.is_empty() {
                *gradient = vec![0.0; self.tensor.elem_count()];
            }
            add(&mut gradient);
        }
    }

    /// The size of the last axis.
    pub(crate) fn width(&self) -> usize {
        self.tensor.dims().last().copied().unwrap_or(1)
    }

    pub(crate) fn values(&self) -> impl Deref<Target = [f32]> {
        borrow_values(&self.tensor)
    }
}

/// Borrows a contiguous `f32` tensor on the CPU.
pub(crate) fn borrow_values(tensor: &Tensor) -> impl Deref<Target = [f32]> {
    let (storage, layout) = tensor.storage_and_layout();
    let (start, end) = layout.contiguous_offsets().expect("a contiguous tensor");
    Borrowed(storage, start..end)
}

struct Borrowed<Guard>(Guard, Range<usize>);

impl<Guard: Deref<Target = Storage>> Deref for Borrowed<Guard> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &*self.0 {
            Storage::Cpu(CpuStorage::F32(values)) => &values[self.1.clone()],
            _ => panic!("fused blocks take f32 tensors on the CPU"),
        }
    }
}
