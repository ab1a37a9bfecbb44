//! A model as a federation transfers it: a frozen part, sent once, and a flat trainable vector.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Arc;

use candle_core::Tensor;
use fed_config::RunConfig;
use serde::{Deserialize, Serialize};

use crate::config::ModelConfig;
use crate::device::get_device;
use crate::error::{Error, Result};
use crate::input::vocabulary::Vocabulary;
use crate::model::{Model, ModelMetadata};
use crate::network::{TrainableSet, list_tensor_specs};
use crate::scorer::Scorer;
use crate::store::tensor_file::{TensorFile, serialize_tensors};

#[derive(Serialize, Deserialize)]
struct FileMetadata {
    config: String,
    vocabulary: String,
}

impl Model {
    pub fn get_trainable_set(&self, run_config: &RunConfig) -> TrainableSet {
        TrainableSet::new(&run_config.training, self.has_timing_head())
    }

    /// Rejects a setting of `run_config` that would have no effect on this model.
    pub fn check_training(&self, run_config: &RunConfig) -> Result<()> {
        let dropout = run_config.training.dropout;
        if dropout > 0.0 && self.get_trainable_set(run_config).is_timing_head {
            return Err(Error::Mismatch(format!(
                "training.dropout is {dropout}, but the timing head has no dropout; set it to 0, or set training.objective = \"contrastive\""
            )));
        }
        Ok(())
    }

    /// The weights that `run_config` trains, flattened in a fixed order.
    pub fn flatten_trainable_weights(&self, run_config: &RunConfig) -> Result<Vec<f32>> {
        let trainable = self.get_trainable_set(run_config);
        let iter_trainable = || {
            self.network
                .weights
                .iter()
                .filter(|(spec, _)| trainable.contains(spec))
        };
        let mut values = Vec::with_capacity(
            iter_trainable()
                .map(|(spec, _)| spec.count_elements())
                .sum(),
        );
        for (_, param) in iter_trainable() {
            values.extend(param.tensor().flatten_all()?.to_vec1::<f32>()?);
        }
        Ok(values)
    }

    /// Serializes everything except the trainable weights, for [`FrozenPart::from_bytes`].
    pub fn serialize_frozen_part(&self, run_config: &RunConfig) -> Result<Vec<u8>> {
        let file_metadata = FileMetadata {
            config: self.get_config().to_json(),
            vocabulary: self.metadata.vocabulary.text.clone(),
        };
        let trainable = self.get_trainable_set(run_config);
        serialize_tensors(
            &self.export_tensors(|spec| !trainable.contains(spec))?,
            &file_metadata,
        )
    }
}

/// The part of a model that training does not change. Clones share their tensors.
#[derive(Clone)]
pub struct FrozenPart {
    metadata: ModelMetadata,
    trainable: TrainableSet,
    tensors: Arc<HashMap<String, Tensor>>,
    trainable_count: usize,
}

impl FrozenPart {
    /// Allocates in proportion to the length of `bytes`, whatever sizes their header declares.
    pub fn from_bytes(bytes: &[u8], run_config: &RunConfig) -> Result<Self> {
        const SOURCE_NAME: &str = "the frozen part of the model";
        let mut file = TensorFile::new(Cursor::new(bytes), SOURCE_NAME)?;
        let file_metadata: FileMetadata = file.parse_metadata()?;
        let config = ModelConfig::parse(&file_metadata.config, SOURCE_NAME)?;
        if config.is_classifier() != run_config.shares_classifier() {
            return Err(Error::from_invalid(
                SOURCE_NAME,
                "its output head does not match the run config",
            ));
        }
        let trainable = TrainableSet::new(&run_config.training, config.timing_head);
        let (trainable_specs, frozen_specs): (Vec<_>, Vec<_>) = list_tensor_specs(&config)?
            .into_iter()
            .partition(|spec| trainable.contains(spec));
        let tensors = frozen_specs.iter().map(|spec| {
            Ok((
                spec.name.clone(),
                file.read_weight(spec)?.to_device(get_device())?,
            ))
        });
        let tensors = Arc::new(tensors.collect::<Result<_>>()?);
        let metadata = ModelMetadata {
            vocabulary: Vocabulary::parse(
                file_metadata.vocabulary,
                config.bert.vocab_size,
                SOURCE_NAME,
            )?
            .into(),
            scorer: Scorer::from_file(&mut file, &config)?.into(),
            config: config.into(),
        };
        Ok(Self {
            metadata,
            trainable,
            tensors,
            trainable_count: trainable_specs
                .iter()
                .map(|spec| spec.count_elements())
                .sum(),
        })
    }

    pub fn count_trainable_weights(&self) -> usize {
        self.trainable_count
    }

    pub fn get_labels(&self) -> &[String] {
        &self.metadata.config.labels
    }

    /// Builds the model from a vector of trainable `weights`.
    pub fn build_model(&self, weights: &[f32]) -> Result<Model> {
        self.assemble_model(weights, false)
    }

    /// As [`Self::build_model`]. With `requires_grad`, the trainable tensors get gradients.
    pub fn assemble_model(&self, mut weights: &[f32], requires_grad: bool) -> Result<Model> {
        if weights.len() != self.trainable_count {
            let (actual, expected) = (weights.len(), self.trainable_count);
            return Err(Error::Mismatch(format!(
                "got {actual} weights, expected {expected} trainable weights"
            )));
        }
        self.metadata.build_model_with_gradients(
            |spec| requires_grad && self.trainable.contains(spec),
            |spec| match self.tensors.get(&spec.name) {
                Some(tensor) => Ok(tensor.clone()),
                None => {
                    let values = weights
                        .split_off(..spec.count_elements())
                        .expect("the length was checked");
                    Ok(Tensor::from_slice(values, &*spec.shape, get_device())?)
                }
            },
        )
    }
}
