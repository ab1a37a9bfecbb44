//! A model's `config.json`.

use fed_config::{KeyEncoder, Timing};
use fed_storage::Envelope;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The format version of a model directory, a frozen part, the pretrained weights and a checkpoint.
pub const FORMAT_VERSION: u32 = 1;

/// The version of a config with a timing head, which release 0.1.0 must refuse.
pub const TIMING_HEAD_FORMAT_VERSION: u32 = 2;

const ENVELOPE: Envelope = Envelope::new(TIMING_HEAD_FORMAT_VERSION).with_version_key("format");

/// The output width of an embedding model.
const EMBEDDING_WIDTH: usize = 192;

/// The fields of a BERT's `config.json` that determine its architecture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BertConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub max_position_embeddings: usize,
    pub type_vocab_size: usize,
    pub hidden_act: String,
    #[serde(default = "BertConfig::get_default_epsilon")]
    pub layer_norm_eps: f32,
}

impl BertConfig {
    fn get_default_epsilon() -> f32 {
        1e-12
    }

    /// The shape that pretraining keeps. The rest of the layers adds no accuracy.
    pub(crate) fn to_pruned(&self) -> Self {
        Self {
            num_hidden_layers: 1,
            intermediate_size: self.intermediate_size.min(self.hidden_size),
            ..self.clone()
        }
    }
}

/// The model digest covers this struct's JSON, so its keys and their order cannot change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelConfig {
    pub format: u32,
    #[serde(flatten)]
    pub bert: BertConfig,
    pub char_embedding_size: usize,
    pub timing: Timing,
    pub key_encoder: KeyEncoder,
    /// The user name of each logit. Empty for an embedding model.
    pub labels: Vec<String>,
    /// Omitted when false, so that the digest of a version 1 model does not change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timing_head: bool,
}

impl ModelConfig {
    pub fn parse(text: &str, source_name: &str) -> Result<Self> {
        let config: Self = (ENVELOPE.decode(text.as_bytes()))
            .map_err(|error| Error::from_invalid(source_name, error))?;
        config.validate(source_name)?;
        Ok(config)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("plain fields")
    }

    /// The limits lie above BERT-large and the multilingual vocabularies.
    pub fn validate(&self, source_name: &str) -> Result<()> {
        let bert = &self.bert;
        let limits = [
            ("vocab_size", bert.vocab_size, 3, 1 << 20),
            ("hidden_size", bert.hidden_size, 4, 2048),
            ("num_hidden_layers", bert.num_hidden_layers, 1, 48),
            ("num_attention_heads", bert.num_attention_heads, 1, 64),
            ("intermediate_size", bert.intermediate_size, 1, 8192),
            (
                "max_position_embeddings",
                bert.max_position_embeddings,
                3,
                8192,
            ),
            ("type_vocab_size", bert.type_vocab_size, 1, 64),
            ("char_embedding_size", self.char_embedding_size, 1, 2048),
            ("the number of labels", self.labels.len(), 0, 1 << 20),
        ];
        let out_of_range = limits
            .iter()
            .find(|(_, value, min, max)| !(min..=max).contains(&value));
        let problem = if let Some((name, value, min, max)) = out_of_range {
            format!("{name} is {value}; it must be from {min} to {max}")
        } else if [4, bert.num_attention_heads]
            .iter()
            .any(|&divisor| !bert.hidden_size.is_multiple_of(divisor))
        {
            "hidden_size must be a multiple of 4 and of num_attention_heads".into()
        } else if bert.hidden_act != "gelu" {
            format!(
                "hidden_act is {:?}, and only BERT's \"gelu\" is supported",
                bert.hidden_act
            )
        } else {
            return Ok(());
        };
        Err(Error::from_invalid(source_name, problem))
    }

    pub fn is_classifier(&self) -> bool {
        !self.labels.is_empty()
    }

    /// The prefix of the output head's tensor names.
    pub fn get_head_name(&self) -> &'static str {
        if self.is_classifier() {
            "classifier"
        } else {
            "embedding"
        }
    }

    pub fn get_output_width(&self) -> usize {
        if self.is_classifier() {
            self.labels.len()
        } else {
            EMBEDDING_WIDTH
        }
    }

    /// The maximum keystroke count of one network input. For an embedding model it matches
    /// training; for a classifier it only bounds memory.
    pub fn get_max_chunk_len(&self) -> usize {
        if self.is_classifier() { 2048 } else { 128 }
    }
}
