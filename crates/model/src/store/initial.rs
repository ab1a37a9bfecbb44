//! Selects the initial model of a run or a command.

use std::path::Path;

use fed_config::{ModelSection, RunConfig};

use super::backbone::Backbone;
use crate::config::ModelConfig;
use crate::error::{Error, Result};
use crate::model::{Model, ModelMetadata};

impl Model {
    /// Loads `config.backbone`, and initialises the tensors that it lacks from `seed`.
    pub fn from_backbone(config: &ModelSection, labels: &[String], seed: u64) -> Result<Self> {
        Backbone::open(&config.backbone)?.build_model(config, labels, seed)
    }

    /// Returns the initial model of a run: the one in `model_directory`, else the pretrained one if
    /// `model.shipped` is set, else the backbone. `labels` name the rows of a shared classifier.
    pub fn build_initial(
        run_config: &RunConfig,
        model_directory: Option<&Path>,
        labels: &[String],
        seed: u64,
    ) -> Result<Self> {
        let labels = if run_config.shares_classifier() {
            labels
        } else {
            &[]
        };
        if run_config.shares_classifier() && labels.len() < 2 {
            return Err(Error::Mismatch(format!(
                "a classifier needs at least 2 users, and the data has {}",
                labels.len()
            )));
        }
        let model = match model_directory {
            Some(directory) => Self::load(directory)?,
            None if run_config.model.pretrained => Self::load_pretrained_for(&run_config.model)?,
            None => return Self::from_backbone(&run_config.model, labels, seed),
        };
        model.with_labels(labels, seed)
    }

    pub fn load_or_pretrained(directory: Option<&Path>) -> Result<Self> {
        directory.map_or_else(Self::load_pretrained, Self::load)
    }

    /// Downloads the run config's backbone, unless it is cached or the built-in weights replace it.
    pub fn prefetch_backbone(run_config: &RunConfig) -> Result<()> {
        if run_config.model == RunConfig::default().model {
            return Ok(());
        }
        Backbone::open(&run_config.model.backbone).map(drop)
    }

    /// Reinitialises the output head unless it has these `labels`.
    fn with_labels(self, labels: &[String], seed: u64) -> Result<Self> {
        if self.get_labels() == labels {
            return Ok(self);
        }
        let config = ModelConfig {
            labels: labels.into(),
            ..self.get_config().clone()
        };
        let head = config.get_head_name();
        ModelMetadata::new(config, self.metadata.vocabulary.clone()).build_model(|spec| {
            if spec.name.starts_with(head) {
                spec.initialize_tensor(seed)
            } else {
                Ok(self.get_tensor(spec))
            }
        })
    }
}
