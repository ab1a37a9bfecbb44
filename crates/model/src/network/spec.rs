//! The name, shape, role and initialisation of a weight tensor.

use candle_core::{Device, Tensor};
use fed_config::{FrozenLayers, Objective, TrainingSection};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    TokenEmbeddings,
    /// An embedding table. Its gradient discloses which rows were read.
    Lookup,
    Dense,
    /// Data that no gradient reaches.
    Buffer,
}

#[derive(Clone, Copy)]
pub enum Init {
    Constant(f32),
    Normal(f32),
    /// PyTorch's default for a layer with this many inputs.
    FanIn(usize),
}

#[derive(Clone)]
pub struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
    pub role: Role,
    pub init: Init,
}

/// The tensors that a run config trains in a model: those that its objective gives a gradient.
#[derive(Clone, Copy)]
pub struct TrainableSet {
    frozen: FrozenLayers,
    /// Either the timing head alone is trained, or everything else.
    pub is_timing_head: bool,
}

impl TrainableSet {
    pub fn new(training: &TrainingSection, has_timing_head: bool) -> Self {
        Self {
            frozen: training.frozen,
            is_timing_head: has_timing_head && training.objective == Objective::Likelihood,
        }
    }

    pub fn contains(self, spec: &TensorSpec) -> bool {
        let is_unfrozen = match spec.role {
            Role::TokenEmbeddings => self.frozen < FrozenLayers::TokenEmbeddings,
            Role::Lookup => self.frozen < FrozenLayers::LookupTables,
            Role::Dense => true,
            Role::Buffer => false,
        };
        is_unfrozen && spec.is_in_timing_head() == self.is_timing_head
    }
}

impl TensorSpec {
    pub fn count_elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_in_timing_head(&self) -> bool {
        self.name.starts_with("timing_head.")
    }

    /// Whether every BERT checkpoint has it.
    pub(crate) fn is_bert_tensor(&self) -> bool {
        ["bert.embeddings.", "bert.encoder.layer."]
            .iter()
            .any(|prefix| self.name.starts_with(prefix))
    }

    /// Converts between this crate's axis order and PyTorch's, which files use.
    pub(crate) fn reverse_axes(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.role != Role::Dense {
            return Ok(tensor.clone());
        }
        Ok(fed_kernels::reverse_axes(tensor)?)
    }

    /// The values depend only on `seed` and the name, so renaming a tensor changes seeded results.
    pub fn initialize_tensor(&self, seed: u64) -> Result<Tensor> {
        let mut rng =
            ChaCha8Rng::from_seed(blake3::hash(format!("{seed} {}", self.name).as_bytes()).into());
        let draw = |_| match self.init {
            Init::Constant(value) => value,
            Init::Normal(init_std) => init_std * rng.sample::<f32, _>(StandardNormal),
            Init::FanIn(inputs) => rng.random_range(-1.0..1.0) / (inputs as f32).sqrt(),
        };
        Ok(Tensor::from_vec(
            (0..self.count_elements()).map(draw).collect(),
            &*self.shape,
            &Device::Cpu,
        )?)
    }
}
