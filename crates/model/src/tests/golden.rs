//! Against the outputs and gradients of the CharBERT authors' implementation (Ma et al., 2020),
//! computed from random weights.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use fed_config::{KeyEncoder, RunConfig, Timing};
use fed_kernels::{Block, CrossEntropy, Dropout, Param, Precision, Segments};
use fed_keystrokes::{Key, Press};

use super::fixture::{Fixture, assert_close, flatten_tensor, get_error_message};
use crate::config::{FORMAT_VERSION, ModelConfig};
use crate::input::batch::Batch;
use crate::input::vocabulary::Token;
use crate::network::{KEY_EMBEDDINGS, Network};

const FILE: &[u8] = include_bytes!("../../fixtures/charbert.safetensors");

fn load_golden_tensors() -> HashMap<String, Tensor> {
    candle_core::safetensors::load_buffer(FILE, &Device::Cpu).unwrap()
}

fn read_bert_config() -> String {
    let (_, header) = safetensors::SafeTensors::read_metadata(FILE).unwrap();
    header.metadata().as_ref().unwrap()["config"].clone()
}

#[test]
fn logits_and_every_gradient_match() {
    let golden = load_golden_tensors();
    let input = |name: &str| -> Vec<usize> {
        flatten_tensor(
            &golden[&format!("input.{name}")]
                .to_dtype(DType::F32)
                .unwrap(),
        )
        .into_iter()
        .map(|value| value as usize)
        .collect()
    };
    let (ids, first, last) = (input("token_ids"), input("first_key"), input("last_key"));
    let batch = Batch {
        presses: input("keys")
            .into_iter()
            .map(|code| Press {
                key: Key(code as u8),
                hold: None,
                flight: None,
            })
            .collect(),
        samples: Segments::from_lengths([20, 20]),
        tokens: (0..14)
            .map(|index| Token {
                id: ids[index],
                first: index / 7 * 20 + first[index],
                last: index / 7 * 20 + last[index],
            })
            .collect(),
        windows: Segments::from_lengths([7, 7]),
        token_ranges: vec![0..7, 7..14],
    };
    let config = ModelConfig {
        format: FORMAT_VERSION,
        bert: serde_json::from_str(&read_bert_config()).unwrap(),
        char_embedding_size: 8,
        timing: Timing::None,
        key_encoder: KeyEncoder::Plain,
        labels: ["a", "b", "c"].map(String::from).into(),
        timing_head: false,
    };
    let network = Network::load(&config, &mut |spec| {
        Ok(Param::trainable(
            &spec
                .reverse_axes(&golden[&format!("weight.{}", spec.name)])?
                .contiguous()?,
        )?)
    })
    .unwrap();

    let logits = Precision::F32.scope(|| network.forward(&batch, Dropout::OFF).unwrap());
    assert_close(
        &flatten_tensor(&logits),
        &flatten_tensor(&golden["output.logits"]),
        1e-5,
        "logits",
    );
    let loss = CrossEntropy::from_labels(input("labels"))
        .apply(&logits)
        .unwrap();
    assert_close(
        &flatten_tensor(&loss),
        &flatten_tensor(&golden["output.loss"]),
        1e-5,
        "loss",
    );
    let store = loss.backward().unwrap();
    for (spec, param) in &network.weights {
        let gradient = spec
            .reverse_axes(&param.gradient(&store).unwrap().expect(&spec.name))
            .unwrap();
        assert_close(
            &flatten_tensor(&gradient),
            &flatten_tensor(&golden[&format!("grad.{}", spec.name)]),
            1e-5,
            &spec.name,
        );
    }
    assert_eq!(
        network.weights.len(),
        golden
            .keys()
            .filter(|name| name.starts_with("grad."))
            .count()
    );
}

#[test]
fn a_charbert_directory_loads_with_its_characters_mapped_to_keys() {
    let fixture = Fixture::new(RunConfig::get_peer_preset(), 3, 2);
    let directory = fixture.directory.path().join("backbone");
    let golden = load_golden_tensors();
    let weights = golden
        .iter()
        .filter_map(|(name, tensor)| Some((name.strip_prefix("weight.")?, tensor.clone())));
    candle_core::safetensors::save(&weights.collect(), directory.join("model.safetensors"))
        .unwrap();
    std::fs::write(directory.join("config.json"), read_bert_config()).unwrap();
    std::fs::write(
        directory.join("vocab.txt"),
        "[PAD]\n[UNK]\n[CLS]\n[SEP]\nThe\nthe\n",
    )
    .unwrap();
    assert!(get_error_message(fixture.try_build_model()).contains("bert_char_vocab"));

    std::fs::write(directory.join("bert_char_vocab"), "<unk>\n \nA\na\n.\n").unwrap();
    let model = fixture.build_model();
    let get_weight = |name: &str| {
        let (spec, param) = model
            .network
            .weights
            .iter()
            .find(|(spec, _)| spec.name == name)
            .unwrap();
        spec.reverse_axes(param.tensor()).unwrap()
    };
    let row = |table: &Tensor, row: usize| flatten_tensor(&table.get(row).unwrap());
    let (by_key, by_character) = (
        get_weight(KEY_EMBEDDINGS),
        &golden[&format!("weight.{KEY_EMBEDDINGS}")],
    );
    for (character, index) in [(' ', 1), ('a', 3), ('.', 4)] {
        assert_eq!(
            row(&by_key, Key::from_character(character).unwrap().0.into()),
            row(by_character, index)
        );
    }
    assert_ne!(
        row(&by_key, 8),
        row(by_character, 8),
        "Backspace has no character, so it starts fresh"
    );
    for name in [
        "bert.encoder.fusion_layer_list.0.weight",
        "bert.char_embeddings.rnn_layer.weight_hh_l0_reverse",
    ] {
        assert_eq!(
            flatten_tensor(&get_weight(name)),
            flatten_tensor(&golden[&format!("weight.{name}")])
        );
    }
    assert_ne!(
        flatten_tensor(&get_weight("classifier.weight")),
        flatten_tensor(&golden["weight.classifier.weight"])
    );
    model
        .compute_outputs(&fixture.corpus.iter_samples().collect::<Vec<_>>())
        .unwrap();
}
