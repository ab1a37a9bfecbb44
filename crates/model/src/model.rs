//! A network with its vocabulary and its scorer.

use std::sync::Arc;

use candle_core::Tensor;
use fed_kernels::{Param, read_values};
use fed_keystrokes::Press;

use crate::config::ModelConfig;
use crate::device::get_device;
use crate::error::Result;
use crate::input::batch::Batch;
use crate::input::vocabulary::Vocabulary;
use crate::network::{Network, TensorSpec};
use crate::output_cache::OutputCache;
use crate::scorer::Scorer;

/// TempCharBERT, as a classifier of known users or as an embedding model for any user. Clones share
/// their weights.
#[derive(Clone)]
pub struct Model {
    pub(crate) metadata: ModelMetadata,
    pub(crate) network: Arc<Network>,
    pub(crate) output_cache: Option<OutputCache>,
    /// The digest, if loading has already computed it.
    pub(crate) checked_digest: Option<Arc<str>>,
}

/// Everything in a model except the network's weights.
#[derive(Clone)]
pub struct ModelMetadata {
    pub config: Arc<ModelConfig>,
    pub vocabulary: Arc<Vocabulary>,
    pub scorer: Arc<Scorer>,
}

impl ModelMetadata {
    /// The scorer starts as the identity.
    pub fn new(config: ModelConfig, vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            scorer: Scorer::new_identity(&config).into(),
            config: config.into(),
            vocabulary,
        }
    }

    pub fn build_model(
        &self,
        mut source: impl FnMut(&TensorSpec) -> Result<Tensor>,
    ) -> Result<Model> {
        self.build_model_with_gradients(|_| false, &mut source)
    }

    /// The tensors that `requires_grad` selects are copied, and get gradients.
    pub fn build_model_with_gradients(
        &self,
        requires_grad: impl Fn(&TensorSpec) -> bool,
        mut source: impl FnMut(&TensorSpec) -> Result<Tensor>,
    ) -> Result<Model> {
        let network = Network::load(&self.config, &mut |spec| {
            let tensor = source(spec)?.to_device(get_device())?;
            Ok(if requires_grad(spec) {
                Param::trainable(&tensor)
            } else {
                Param::frozen(&tensor)
            }?)
        })?;
        Ok(Model {
            metadata: self.clone(),
            network: network.into(),
            output_cache: None,
            checked_digest: None,
        })
    }
}

impl Model {
    /// The user name of each logit. Empty for an embedding model.
    pub fn get_labels(&self) -> &[String] {
        &self.get_config().labels
    }

    pub fn get_scorer(&self) -> &Scorer {
        &self.metadata.scorer
    }

    /// Hashes the config, the vocabulary and every tensor. Profiles store the result, so the hashed
    /// bytes and their order cannot change.
    pub fn compute_digest(&self) -> Result<String> {
        if let Some(digest) = &self.checked_digest {
            return Ok(digest.to_string());
        }
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.get_config().to_json().as_bytes());
        hasher.update(self.metadata.vocabulary.text.as_bytes());
        let population = self.get_scorer().to_tensors()?;
        for tensor in self
            .iter_params()
            .map(Param::tensor)
            .chain(population.iter().map(|(_, tensor)| tensor))
        {
            hash_tensor(tensor, &mut hasher)?;
        }
        Ok(hasher.finalize().to_hex().to_string())
    }

    pub fn is_classifier(&self) -> bool {
        self.get_config().is_classifier()
    }

    /// The number of logits, or the length of an embedding.
    pub fn get_output_width(&self) -> usize {
        self.get_config().get_output_width()
    }

    pub(crate) fn get_config(&self) -> &ModelConfig {
        &self.metadata.config
    }

    pub fn iter_params(&self) -> impl Iterator<Item = &Param> {
        self.network.weights.iter().map(|(_, param)| param)
    }

    /// Each weight with its specification, in the order of flat vectors and digests.
    pub fn get_named_params(&self) -> &[(TensorSpec, Param)] {
        &self.network.weights
    }

    /// Panics if this model has no tensor of that name.
    pub(crate) fn get_tensor(&self, spec: &TensorSpec) -> Tensor {
        let mut weights = self.network.weights.iter();
        let entry = weights.find(|(other, _)| other.name == spec.name);
        entry
            .expect("the same layers request it")
            .1
            .tensor()
            .clone()
    }

    /// Returns a model whose weights are those of `self` passed through `transform`.
    pub fn map_weights(
        &self,
        transform: impl Fn(&TensorSpec, Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        self.metadata
            .build_model(|spec| transform(spec, self.get_tensor(spec)))
    }

    /// Returns a copy in which only the tensors that `requires_grad` selects get gradients.
    pub fn with_gradients(&self, requires_grad: impl Fn(&TensorSpec) -> bool) -> Result<Self> {
        self.metadata
            .build_model_with_gradients(requires_grad, |spec| Ok(self.get_tensor(spec)))
    }

    pub fn with_scorer(&self, scorer: Scorer) -> Self {
        let mut model = self.clone();
        model.metadata.scorer = scorer.into();
        model.checked_digest = None;
        model
    }

    /// All models with one `cache` may differ only in their scorers and their timing heads.
    pub fn with_output_cache(&self, cache: Option<&OutputCache>) -> Self {
        Self {
            output_cache: cache.cloned(),
            ..self.clone()
        }
    }

    pub(crate) fn build_batch(&self, samples: &[impl AsRef<[Press]>]) -> Batch {
        Batch::new(
            samples,
            &self.metadata.vocabulary,
            self.get_config().bert.max_position_embeddings,
        )
    }
}

pub fn hash_tensor(tensor: &Tensor, hasher: &mut blake3::Hasher) -> Result<()> {
    Ok(read_values(tensor, |values| {
        hasher.update(bytemuck::cast_slice(values));
    })?)
}
