//! A random backbone, for tests that must not download one.

use std::path::Path;

use fed_config::{KeyEncoder, Timing};

use super::files::{CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE, create_directory, write_file};
use super::tensor_file::serialize_tensors;
use crate::config::{BertConfig, FORMAT_VERSION, ModelConfig};
use crate::error::Result;
use crate::network::list_tensor_specs;

/// Writes a very small BERT with random weights. Its vocabulary is single characters and a few
/// words.
pub fn write_test_backbone(directory: &Path) -> Result<()> {
    const WORDS: &str =
        "[PAD] [UNK] [CLS] [SEP] . , the of and to in is it that was for on with ##ing ##ed";
    let letters = || ('a'..='z').chain('0'..='9');
    let words: Vec<String> = (WORDS.split(' ').map(String::from))
        .chain((0..20).map(|number| format!("[unused{number}]")))
        .chain(letters().map(String::from))
        .chain(letters().map(|letter| format!("##{letter}")))
        .collect();
    let bert = BertConfig {
        vocab_size: words.len(),
        hidden_size: 16,
        num_hidden_layers: 1,
        num_attention_heads: 2,
        intermediate_size: 32,
        max_position_embeddings: 64,
        type_vocab_size: 2,
        hidden_act: "gelu".into(),
        layer_norm_eps: 1e-12,
    };
    create_directory(directory)?;
    write_file(
        &directory.join(CONFIG_FILE),
        serde_json::to_string_pretty(&bert).expect("plain fields"),
    )?;
    write_file(&directory.join(VOCABULARY_FILE), words.join("\n"))?;
    let config = ModelConfig {
        format: FORMAT_VERSION,
        bert,
        char_embedding_size: 1,
        timing: Timing::None,
        key_encoder: KeyEncoder::Plain,
        labels: Vec::new(),
        timing_head: false,
    };
    let mut tensors = Vec::new();
    for spec in list_tensor_specs(&config)?
        .into_iter()
        .filter(|spec| spec.is_bert_tensor())
    {
        let tensor = spec.reverse_axes(&spec.initialize_tensor(0)?)?;
        tensors.push((spec.name, tensor));
    }
    write_file(
        &directory.join(WEIGHTS_FILE),
        serialize_tensors(&tensors, &FORMAT_VERSION)?,
    )
}
