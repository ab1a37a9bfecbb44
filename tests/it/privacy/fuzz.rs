//! Seeded mutation of what a coordinator sends and a client decodes. Each input must be rejected
//! or accepted, with no panic. `FUZZ_CASES` runs more of it.

#[path = "../../../crates/secagg/tests/it/mutation.rs"]
mod mutation;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fed_client::KeystrokeClientApp;
use fed_config::{PrivacySection, RunConfig};
use fed_federation::client::{ClientApp, ClientStateMachine, ClientUpdate, Event};
use fed_federation::{ClientId, Digest, ModelRef, RunContext, Task};
use fed_model::{FrozenPart, Model, SecretKey};
use fed_proto::wire::{self, to_client};
use fed_secagg::{MIN_COHORT_SIZE, ParticipationLog, Step};
use fed_training::ValidationSet;
use prost::Message;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::harness::TestEnvironment;
use mutation::{iter_seeded_rngs, mutate_bytes};

/// `accepts` tries one case. Both outcomes must occur, or the cases are not reaching the decoder.
fn run_fuzz_cases(stride: usize, mut accepts: impl FnMut(&mut ChaCha8Rng) -> bool) {
    let mut outcomes = [0; 2];
    for (seed, mut rng) in iter_seeded_rngs().enumerate().step_by(stride) {
        let accepted = catch_unwind(AssertUnwindSafe(|| accepts(&mut rng)));
        outcomes[usize::from(accepted.unwrap_or_else(|_| panic!("seed {seed}")))] += 1;
    }
    assert!(
        !outcomes.contains(&0),
        "rejected and accepted: {outcomes:?}"
    );
}

/// Mutates bytes, or replaces a number with an edge case, which keeps the syntax valid.
fn corrupt_bytes(bytes: &[u8], rng: &mut ChaCha8Rng) -> Vec<u8> {
    const EDGE_CASES: [&str; 10] = [
        "0",
        "1",
        "3",
        "-1",
        "64",
        "2048",
        "4294967295",
        "18446744073709551615",
        "1e300",
        "nan",
    ];
    let mut corrupted = bytes.to_vec();
    let digit = (0..bytes.len())
        .filter(|&index| bytes[index].is_ascii_digit())
        .choose(rng);
    match digit.filter(|_| rng.random()) {
        Some(index) => {
            let numeric = |byte: &&u8| byte.is_ascii_digit() || **byte == b'.';
            let number = index - bytes[..index].iter().rev().take_while(numeric).count()
                ..index + bytes[index..].iter().take_while(numeric).count();
            drop(corrupted.splice(number, EDGE_CASES.choose(rng).unwrap().bytes()));
        }
        None => mutate_bytes(&mut corrupted, rng),
    }
    corrupted
}

#[test]
fn a_corrupt_config_or_task_never_panics() {
    let mut config = RunConfig::default();
    config.federation.privacy = Some(PrivacySection::new(1.0));
    let config = config.to_toml().into_bytes();
    let digest = Digest::from_bytes(b"");
    let cohort = ["a", "b", "c"].map(|name| ClientId::new(name).unwrap());
    let task = wire::Task::from(&Task {
        attempt: 1,
        step: Step::Round(1),
        model: ModelRef {
            frozen: digest,
            weights: digest,
            population: Some((digest, 0.5)),
        },
        cohort: cohort.to_vec(),
        nonce: 0,
        initial_weights: None,
        initial_population: None,
    })
    .encode_to_vec();

    let handle_task = |config: &[u8], task: &[u8]| {
        let (settings, app_config) =
            KeystrokeClientApp::parse_config(str::from_utf8(config).ok()?).ok()?;
        fed_proto::limits::split_keepalive_timeout(settings.timeouts.keepalive);
        let update = ClientUpdate {
            values: vec![0.1; 5],
            example_count: 7,
            metrics: settings.encode_loss(1.0, 7),
        };
        let context = RunContext {
            run_id: "run".into(),
            seed: 0,
            settings,
            app_config,
        };
        let mut client = ClientStateMachine::new(
            context,
            cohort[0].clone(),
            MIN_COHORT_SIZE,
            ParticipationLog::default(),
        );
        let task = wire::Task::decode(task).ok()?;
        let (attempt, body) = (task.attempt, Some(to_client::Body::Task(task)));
        let message = fed_proto::parse_server_message(wire::ToClient { body }).ok()??;
        client.handle_event(Event::Received(message), &mut |_| Ok(()));
        Some(client.handle_event(Event::UpdateComputed { attempt, update }, &mut |_| Ok(())))
    };
    run_fuzz_cases(1, |rng| {
        handle_task(&corrupt_bytes(&config, rng), &task).is_some()
    });
    run_fuzz_cases(1, |rng| {
        handle_task(&config, &corrupt_bytes(&task, rng)).is_some()
    });
}

#[test]
fn a_corrupt_frozen_part_never_panics() {
    let env = TestEnvironment::new(3, |_| {});
    let (config, shard) = (&env.config, &env.shards[0]);
    let frozen = Model::build_initial(config, None, &[], 0)
        .unwrap()
        .serialize_frozen_part(config)
        .unwrap();
    let (length, rest) = frozen.split_first_chunk().unwrap();
    let (header, tensors) = rest.split_at(u64::from_le_bytes(*length) as usize);
    run_fuzz_cases(4, |rng| {
        let header = corrupt_bytes(header, rng);
        let Ok(part) = FrozenPart::from_bytes(
            &[&(header.len() as u64).to_le_bytes(), &header[..], tensors].concat(),
            config,
        ) else {
            return false;
        };
        fed_training::train_locally(
            &part,
            &vec![0.01; part.count_trainable_weights()],
            config,
            &shard.train,
            0,
        )
        .is_ok()
    });
}

#[test]
fn extreme_weights_and_statistics_never_panic() {
    const EXTREME_VALUES: [f64; 8] = [
        0.0,
        -1.0,
        1e-300,
        1e30,
        -1e30,
        1e300,
        f64::INFINITY,
        f64::NAN,
    ];
    let env = TestEnvironment::new(3, |_| {});
    let (config, shard) = (&env.config, &env.shards[0]);
    let model = Model::build_initial(config, None, &[], 0).unwrap();
    let frozen =
        FrozenPart::from_bytes(&model.serialize_frozen_part(config).unwrap(), config).unwrap();
    let (weights, statistics) = (
        model.flatten_trainable_weights(config).unwrap(),
        model.compute_statistics(&shard.train).unwrap(),
    );
    run_fuzz_cases(20, |rng| {
        let (mut weights, mut noise) = (weights.clone(), 0.0);
        let mut sum: Vec<f64> = statistics
            .iter()
            .map(|&value| 3.0 * f64::from(value))
            .chain([3.0, 1.0])
            .collect();
        let extreme = *EXTREME_VALUES.choose(rng).unwrap();
        match rng.random_range(0..4) {
            0 => *weights.choose_mut(rng).unwrap() = extreme as f32,
            1 => *sum.choose_mut(rng).unwrap() = extreme,
            2 => sum.fill(extreme),
            _ => noise = extreme,
        }
        let run_final_steps = || {
            let model = frozen.build_model(&weights)?;
            model.compute_statistics(&shard.train)?;
            let key = SecretKey::from_corpus(&shard.train);
            ValidationSet::new(&shard.train, &shard.held_out, &key)
                .compute_margins(&model.with_statistics_sum(&sum, noise)?)
        };
        run_final_steps().is_ok()
    });
}
