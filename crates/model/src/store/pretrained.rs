//! The pretrained weights in the binaries: half precision, with token embeddings of 8 bits.

use std::io::Cursor;

use candle_core::DType;
use fed_config::{ModelSection, RunConfig};
use serde::{Deserialize, Serialize};

use super::backbone::Backbone;
use super::pruning::{dequantize_rows, quantize_rows};
use super::tensor_file::{TensorFile, serialize_tensors};
use crate::config::{BertConfig, ModelConfig};
use crate::error::{Error, Result};
use crate::input::vocabulary::Vocabulary;
use crate::model::{Model, ModelMetadata};
use crate::network::TOKEN_EMBEDDINGS;
use crate::scorer::Scorer;

static PRETRAINED_WEIGHTS: &[u8] = include_bytes!("../../weights/shipped.safetensors");

/// Release 0.1.0's weights, for the profiles that it enrolled without storing a copy of the model.
static RELEASE_1_WEIGHTS: &[u8] = include_bytes!("../../weights/v1.safetensors");
const RELEASE_1_DIGEST: &str = "175c3bebabaa29e3d6812b81a0bc1ab61541b4c29e8f5dd9c1e0efcf767368c6";
const RELEASE_1_BACKBONE: &str =
    "google/bert_uncased_L-2_H-128_A-2@30b0a37ccaaa32f332884b96992754e246e48c5f";

const TOKEN_SCALES: &str = "bert.embeddings.word_embeddings.scales";
const SOURCE_NAME: &str = "the pretrained model";

#[derive(Serialize, Deserialize)]
struct FileMetadata {
    config: String,
    /// Absent in release 0.1.0, which takes it and the token embeddings from the backbone.
    vocabulary: Option<String>,
}

impl Model {
    /// Loads the pretrained model, which needs no file and no network.
    pub fn load_pretrained() -> Result<Self> {
        Self::load_pretrained_for(&RunConfig::default().model)
    }

    /// The pretrained model of an earlier release, if `digest` is its digest. Downloads its backbone.
    pub fn load_released(digest: &str) -> Result<Option<Self>> {
        if digest != RELEASE_1_DIGEST {
            return Ok(None);
        }
        let model_config = ModelSection {
            backbone: RELEASE_1_BACKBONE.into(),
            ..RunConfig::default().model
        };
        let model = Self::load_release_1(&model_config)?;
        Ok((model.compute_digest()? == digest).then_some(model))
    }

    /// The pretrained model of release 0.1.0, which takes its token embeddings from the backbone.
    pub fn load_release_1(model_config: &ModelSection) -> Result<Self> {
        Self::deserialize_pretrained(RELEASE_1_WEIGHTS, model_config)
    }

    pub(crate) fn load_pretrained_for(model_config: &ModelSection) -> Result<Self> {
        Self::deserialize_pretrained(PRETRAINED_WEIGHTS, model_config)
    }

    pub(crate) fn deserialize_pretrained(
        bytes: &[u8],
        model_config: &ModelSection,
    ) -> Result<Self> {
        let mut file = TensorFile::new(Cursor::new(bytes), SOURCE_NAME)?;
        let file_metadata: FileMetadata = file.parse_metadata()?;
        let config = ModelConfig::parse(&file_metadata.config, SOURCE_NAME)?;
        let build_mismatch_error = |key| {
            Error::Mismatch(format!(
                "the pretrained weights were trained with another model.{key}; set model.shipped = false to start without them"
            ))
        };
        if config.timing != model_config.timing {
            return Err(build_mismatch_error("timing"));
        } else if config.key_encoder != model_config.key_encoder {
            return Err(build_mismatch_error("key_encoder"));
        }
        let is_default_backbone = model_config.backbone == RunConfig::default().model.backbone;
        let backbone = (!is_default_backbone || file_metadata.vocabulary.is_none())
            .then(|| Backbone::open(&model_config.backbone))
            .transpose()?;
        if let Some(backbone) = &backbone {
            let bert = BertConfig {
                vocab_size: config.bert.vocab_size,
                ..backbone.bert.clone()
            };
            if config.bert != bert && config.bert != bert.to_pruned() {
                return Err(build_mismatch_error("backbone"));
            }
        }
        let mut backbone = backbone.filter(|_| file_metadata.vocabulary.is_none());
        let vocabulary = match &backbone {
            Some(backbone) => backbone.load_vocabulary()?,
            None => {
                let text = file_metadata.vocabulary.unwrap_or_default();
                Vocabulary::parse(text, config.bert.vocab_size, SOURCE_NAME)?.into()
            }
        };
        let metadata = ModelMetadata {
            vocabulary,
            scorer: Scorer::from_file(&mut file, &config)?.into(),
            config: config.into(),
        };
        metadata.build_model(|spec| match (&*spec.name, &mut backbone) {
            (TOKEN_EMBEDDINGS, Some(backbone)) => backbone.read_weight(spec),
            (TOKEN_EMBEDDINGS, None) => dequantize_rows(
                &file.read_weight(spec)?,
                &file.read_tensor(TOKEN_SCALES, &[spec.shape[0], 1])?,
            ),
            _ => file.read_weight(spec),
        })
    }

    /// Serializes this model in the format of the built-in weights.
    pub fn serialize_pretrained(&self) -> Result<Vec<u8>> {
        let mut tensors = Vec::new();
        for (name, tensor) in self.export_tensors(|_| true)? {
            let tensor = match &*name {
                TOKEN_EMBEDDINGS => {
                    let [levels, scales] = quantize_rows(&tensor)?;
                    tensors.push((TOKEN_SCALES.into(), scales));
                    levels.to_dtype(DType::U8)?
                }
                // Whitening would magnify the population's rounding errors.
                _ if name.starts_with("population.") => tensor,
                _ => tensor.to_dtype(DType::F16)?,
            };
            tensors.push((name, tensor));
        }
        let file_metadata = FileMetadata {
            config: self.get_config().to_json(),
            vocabulary: Some(self.metadata.vocabulary.text.clone()),
        };
        serialize_tensors(&tensors, &file_metadata)
    }
}
