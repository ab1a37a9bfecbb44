//! Makes a pretrained model small: prunes its vocabulary and its layers, and quantises its token embeddings.

use candle_core::Tensor;

use crate::config::ModelConfig;
use crate::device::get_device;
use crate::error::Result;
use crate::input::vocabulary::Vocabulary;
use crate::model::{Model, ModelMetadata};
use crate::network::TOKEN_EMBEDDINGS;

/// Words and word pieces that are kept. A BERT vocabulary lists them by frequency.
const MAX_WORD_COUNT: usize = 8000;
/// Keys without a character take `[unusedN]` tokens, and there are 256 key codes.
const MAX_UNUSED_TOKEN_COUNT: usize = 256;
const MAX_LEVEL: f64 = 127.0;

const UNIT_INPUTS: &str = "bert.encoder.layer.0.intermediate.dense.weight";
const UNIT_OUTPUTS: &str = "bert.encoder.layer.0.output.dense.weight";

impl Model {
    /// Keeps the frequent tokens that keys can spell, and rounds their embeddings to 8 bits.
    pub fn prune_vocabulary(&self) -> Result<Self> {
        let mut word_count = 0;
        let is_kept = |&(token, _): &(&str, u32)| {
            if let Some(number) = token.strip_prefix("[unused") {
                return number
                    .trim_end_matches(']')
                    .parse()
                    .is_ok_and(|n: usize| n < MAX_UNUSED_TOKEN_COUNT);
            }
            let piece = token.strip_prefix("##").unwrap_or(token);
            if piece.len() == 1 || (token.starts_with('[') && token.ends_with(']')) {
                return true;
            }
            let is_word = piece.bytes().all(|byte| byte.is_ascii_alphanumeric());
            word_count += usize::from(is_word);
            is_word && word_count <= MAX_WORD_COUNT
        };
        let (tokens, ids): (Vec<&str>, Vec<u32>) = self
            .metadata
            .vocabulary
            .text
            .lines()
            .zip(0..)
            .filter(is_kept)
            .unzip();
        let mut config: ModelConfig = self.get_config().clone();
        config.bert.vocab_size = ids.len();
        let metadata = ModelMetadata {
            vocabulary: Vocabulary::parse(
                tokens.join("\n") + "\n",
                ids.len(),
                "the pruned vocabulary",
            )?
            .into(),
            config: config.into(),
            ..self.metadata.clone()
        };
        metadata.build_model(|spec| {
            let tensor = self.get_tensor(spec);
            if spec.name != TOKEN_EMBEDDINGS {
                return Ok(tensor);
            }
            let [levels, scales] =
                quantize_rows(&tensor.index_select(&Tensor::new(&*ids, get_device())?, 0)?)?;
            dequantize_rows(&levels, &scales)
        })
    }

    /// Keeps BERT's first layer, and of its feed-forward units the `hidden_size` with the largest weights.
    pub fn prune_layers(&self) -> Result<Self> {
        let mut config: ModelConfig = self.get_config().clone();
        config.bert = config.bert.to_pruned();
        let compute_unit_norms = |name: &str, axis: usize| -> Result<Tensor> {
            let mut weights = self.network.weights.iter();
            let found = weights.find(|(spec, _)| spec.name == name);
            let (_, param) = found.expect("every BERT has a first layer");
            Ok(param.tensor().sqr()?.sum(axis)?)
        };
        let importance =
            (compute_unit_norms(UNIT_INPUTS, 0)? * compute_unit_norms(UNIT_OUTPUTS, 1)?)?;
        let importance: Vec<f32> = importance.to_vec1()?;
        let mut units = Vec::from_iter(0..importance.len() as u32);
        units.sort_by(|&a, &b| importance[b as usize].total_cmp(&importance[a as usize]));
        let units = Tensor::new(&units[..config.bert.intermediate_size], get_device())?;
        let metadata = ModelMetadata {
            config: config.into(),
            ..self.metadata.clone()
        };
        metadata.build_model(|spec| {
            let tensor = self.get_tensor(spec);
            let mut sizes = tensor.dims().iter().zip(&spec.shape);
            Ok(
                match sizes.position(|(size, pruned_size)| size != pruned_size) {
                    Some(axis) => tensor.index_select(&units, axis)?,
                    None => tensor,
                },
            )
        })
    }
}

/// Returns whole levels from 0 to 254, and a column with each row's step between levels.
pub fn quantize_rows(matrix: &Tensor) -> Result<[Tensor; 2]> {
    let scales = (matrix.abs()?.max_keepdim(1)? / MAX_LEVEL)?.maximum(f32::MIN_POSITIVE)?;
    Ok([
        (matrix.broadcast_div(&scales)?.round()? + MAX_LEVEL)?,
        scales,
    ])
}

pub fn dequantize_rows(levels: &Tensor, scales: &Tensor) -> Result<Tensor> {
    Ok((levels - MAX_LEVEL)?.broadcast_mul(scales)?)
}
