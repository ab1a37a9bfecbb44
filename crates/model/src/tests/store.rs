use std::fs;

use fed_config::{FrozenLayers, RunConfig, Timing};
use fed_keystrokes::Synthetic;
use rand::{Rng, SeedableRng};

use super::fixture::{Fixture, assert_close, get_error_message, make_sample};
use crate::{FrozenPart, Model, evaluate_model};

#[test]
fn a_saved_model_loads_without_its_backbone() {
    for run_config in [RunConfig::get_paper_preset(), RunConfig::default()] {
        let fixture = Fixture::new(run_config, 20, 3);
        let mut model = fixture.build_model();
        if model.get_labels().is_empty() {
            model = model.with_statistics_from_corpus(&fixture.corpus).unwrap();
        }
        let directory = fixture.directory.path().join("model");
        model.save(&directory).unwrap();
        fs::remove_dir_all(&fixture.run_config.model.backbone).unwrap();
        let loaded = Model::load(&directory).unwrap();
        assert_eq!(
            loaded.compute_digest().unwrap(),
            model.compute_digest().unwrap()
        );
        let sample = make_sample("it was the end");
        assert_eq!(
            loaded.compute_outputs(&[&sample]).unwrap(),
            model.compute_outputs(&[&sample]).unwrap()
        );
    }
}

#[test]
fn a_corrupt_or_newer_model_is_rejected_with_the_cause() {
    let fixture = Fixture::new(RunConfig::get_peer_preset(), 2, 2);
    let directory = fixture.directory.path().join("model");
    assert!(get_error_message(Model::load(&directory)).contains("config.json"));
    fixture.build_model().save(&directory).unwrap();
    let with_file = |name: &str, change: &dyn Fn(Vec<u8>) -> Vec<u8>| {
        let original = fs::read(directory.join(name)).unwrap();
        fs::write(directory.join(name), change(original.clone())).unwrap();
        let message = get_error_message(Model::load(&directory));
        fs::write(directory.join(name), original).unwrap();
        message
    };
    let replacing = |from: &'static str, to: &'static str| {
        move |text| {
            String::from_utf8(text)
                .unwrap()
                .replace(from, to)
                .into_bytes()
        }
    };
    assert!(
        with_file("model.safetensors", &|bytes| bytes[..bytes.len() - 1]
            .into())
        .contains("not a complete")
    );
    assert!(
        with_file("config.json", &replacing("\"format\": 1", "\"format\": 3"))
            .contains("version 3")
    );
    assert!(
        with_file(
            "config.json",
            &replacing("\"hidden_size\": 16", "\"hidden_size\": 32")
        )
        .contains("shape")
    );
    assert!(
        with_file(
            "config.json",
            &replacing("layers\": 1", "layers\": 9999999")
        )
        .contains("num_hidden_layers")
    );
    assert!(with_file("vocab.txt", &replacing("[CLS]", "x")).contains("[CLS]"));
}

#[test]
fn a_changed_weight_config_value_or_token_fails_the_checksum() {
    let fixture = Fixture::new(RunConfig::default(), 4, 3);
    let directory = fixture.directory.path().join("model");
    fixture.build_model().save(&directory).unwrap();
    let read = |name| fs::read(directory.join(name)).unwrap();
    let find = |name, text: &[u8]| {
        read(name)
            .windows(text.len())
            .position(|part| part == text)
            .unwrap()
    };
    let weights = read("model.safetensors");
    let data_start = 8 + u64::from_le_bytes(weights[..8].try_into().unwrap()) as usize;
    let mut flips = vec![
        ("config.json", find("config.json", b"e-12") + 3),
        ("vocab.txt", find("vocab.txt", b"that")),
    ];
    // The lowest bit of the first value of each of several tensors, the population's among them.
    let header: serde_json::Value = serde_json::from_slice(&weights[8..data_start]).unwrap();
    for (name, tensor) in header.as_object().unwrap() {
        if name.starts_with("population.") || name.starts_with("embedding.") {
            let offset = tensor["data_offsets"][0].as_u64().unwrap() as usize;
            flips.push(("model.safetensors", data_start + offset));
        }
    }
    assert!(flips.len() > 5);
    for (name, offset) in flips {
        let mut bytes = read(name);
        bytes[offset] ^= 1;
        fs::write(directory.join(name), &bytes).unwrap();
        assert!(
            get_error_message(Model::load(&directory)).contains("checksum"),
            "{name} at {offset}"
        );
        bytes[offset] ^= 1;
        fs::write(directory.join(name), &bytes).unwrap();
    }
    Model::load(&directory).unwrap();
}

#[test]
fn frozen_part_and_trainable_weights_round_trip() {
    let mut lengths = Vec::new();
    for frozen in [
        FrozenLayers::Nothing,
        FrozenLayers::TokenEmbeddings,
        FrozenLayers::LookupTables,
    ] {
        let mut fixture = Fixture::new(RunConfig::default(), 2, 2);
        fixture.run_config.training.frozen = frozen;
        let model = fixture.build_model();
        let part = FrozenPart::from_bytes(
            &model.serialize_frozen_part(&fixture.run_config).unwrap(),
            &fixture.run_config,
        )
        .unwrap();
        let weights = model
            .flatten_trainable_weights(&fixture.run_config)
            .unwrap();
        assert_eq!(
            part.build_model(&weights)
                .unwrap()
                .compute_digest()
                .unwrap(),
            model.compute_digest().unwrap()
        );
        assert!(part.build_model(&weights[1..]).is_err());
        lengths.push(part.count_trainable_weights());
    }
    assert!(lengths.is_sorted_by(|a, b| a > b));
}

#[test]
fn a_corrupt_frozen_part_never_panics() {
    let fixture = Fixture::new(RunConfig::get_peer_preset(), 2, 2);
    let original = fixture
        .build_model()
        .serialize_frozen_part(&fixture.run_config)
        .unwrap();
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut rejected_count = 0;
    for _ in 0..500 {
        let mut bytes = original.clone();
        bytes[rng.random_range(0..1800)] = rng.random_range(b' '..=b'9');
        rejected_count += usize::from(FrozenPart::from_bytes(&bytes, &fixture.run_config).is_err());
    }
    assert!(rejected_count > 100, "{rejected_count}");
}

#[test]
fn pretrained_weights_round_trip_and_reject_another_architecture() {
    let mut fixture = Fixture::new(RunConfig::default(), 2, 2);
    let (model, sample) = (
        fixture.build_model().prune_vocabulary().unwrap(),
        make_sample("it was the end"),
    );
    let packed = model.serialize_pretrained().unwrap();
    let unpacked = Model::deserialize_pretrained(&packed, &fixture.run_config.model).unwrap();
    assert_close(
        &unpacked.embed_samples(&[&sample]).unwrap()[0].vector,
        &model.embed_samples(&[&sample]).unwrap()[0].vector,
        5e-3,
        "half precision",
    );

    let other = Model::load_pretrained()
        .unwrap()
        .serialize_pretrained()
        .unwrap();
    assert!(
        get_error_message(Model::deserialize_pretrained(
            &other,
            &fixture.run_config.model
        ))
        .contains("model.backbone")
    );
    fixture.run_config.model.timing = Timing::Paper;
    assert!(
        get_error_message(Model::deserialize_pretrained(
            &packed,
            &fixture.run_config.model
        ))
        .contains("model.timing")
    );
}

#[test]
fn pruning_layers_drops_the_units_that_have_no_effect() {
    let model = Fixture::new(RunConfig::default(), 2, 2).build_model();
    let model = model.map_weights(|spec, tensor| {
        if spec.name != "bert.encoder.layer.0.output.dense.weight" {
            return Ok(tensor);
        }
        let factors = (0..spec.shape[0]).map(|unit| (unit % 2) as f32);
        let factors = candle_core::Tensor::from_iter(factors, tensor.device())?;
        Ok(tensor.broadcast_mul(&factors.unsqueeze(1)?)?)
    });
    let (model, sample) = (model.unwrap(), make_sample("it was the end"));
    let pruned = model.prune_layers().unwrap();
    assert_eq!(pruned.get_config().bert.intermediate_size, 16);
    let [actual, expected] = [pruned, model].map(|model| model.embed_samples(&[&sample]).unwrap());
    assert_close(&actual[0].vector, &expected[0].vector, 1e-5, "embedding");
}

#[test]
fn the_pretrained_model_identifies_synthetic_users() {
    assert!(include_bytes!("../../weights/shipped.safetensors").len() <= 8_000_000);
    let generator = Synthetic {
        users: 20,
        samples_per_user: 10..=10,
        ..Synthetic::default()
    };
    let (enrolled, probes) = generator.generate().split_by_time();
    let metrics = evaluate_model(&Model::load_pretrained().unwrap(), &enrolled, &probes).unwrap();
    assert!(metrics.accuracy > 0.9 && metrics.eer < 0.1, "{metrics}");
}

#[test]
fn a_backbone_name_cannot_traverse_paths() {
    let mut fixture = Fixture::new(RunConfig::get_peer_preset(), 2, 2);
    for name in ["no/such/folder", "../nowhere", "a/b@../c", ""] {
        fixture.run_config.model.backbone = name.into();
        assert!(
            get_error_message(fixture.try_build_model())
                .contains("neither a directory nor a hub id")
        );
    }
}

#[test]
fn an_initial_model_gets_a_head_for_the_labels_of_the_run() {
    let fixture = Fixture::new(RunConfig::get_peer_preset(), 3, 2);
    let (model, directory) = (
        fixture.build_model(),
        fixture.directory.path().join("model"),
    );
    model.save(&directory).unwrap();
    let start = |labels: &[String]| {
        Model::build_initial(&fixture.run_config, Some(&directory), labels, 5).unwrap()
    };
    assert_eq!(
        start(model.get_labels()).compute_digest().unwrap(),
        model.compute_digest().unwrap()
    );
    let reduced = start(&model.get_labels()[1..]);
    let sample = make_sample("it was");
    assert_eq!(
        reduced.compute_outputs(&[&sample]).unwrap()[0].vector.len(),
        2
    );
    assert_eq!(
        reduced.embed_tokens(&[&sample]).unwrap(),
        model.embed_tokens(&[&sample]).unwrap()
    );
}
