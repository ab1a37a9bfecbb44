use std::panic::{AssertUnwindSafe, catch_unwind};

use fed_config::{Objective, RunConfig};
use fed_keystrokes::{Corpus, Synthetic};
use fed_model::{FrozenPart, Model, OutputCache, SecretKey, evaluate_model, write_test_backbone};

use crate::{
    LocalUpdate, Pretraining, PretrainingJob, Stage, ValidationSet, check_shard, train_central,
    train_locally,
};

/// A small random backbone and synthetic users.
struct Fixture {
    directory: tempfile::TempDir,
    run_config: RunConfig,
    corpus: Corpus,
}

impl Fixture {
    fn new(mut run_config: RunConfig, user_count: usize, sample_count: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let backbone = directory.path().join("backbone");
        write_test_backbone(&backbone).unwrap();
        (run_config.model.backbone, run_config.model.pretrained) =
            (backbone.display().to_string(), false);
        let generator = Synthetic {
            users: user_count,
            samples_per_user: sample_count..=sample_count,
            keys_per_sample: 30..=50,
            ..Synthetic::default()
        };
        Self {
            directory,
            run_config,
            corpus: generator.generate(),
        }
    }

    fn build_model(&self) -> Model {
        Model::build_initial(&self.run_config, None, &self.corpus.list_user_names(), 1).unwrap()
    }
}

fn get_error_message<T>(result: fed_model::Result<T>) -> String {
    result.err().expect("an error").to_string()
}

fn compute_update(
    fixture: &Fixture,
    corpus: &Corpus,
    seed: u64,
    threads: usize,
) -> fed_model::Result<LocalUpdate> {
    let (model, run_config) = (fixture.build_model(), &fixture.run_config);
    let frozen = FrozenPart::from_bytes(&model.serialize_frozen_part(run_config)?, run_config)?;
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap();
    pool.install(|| {
        train_locally(
            &frozen,
            &model.flatten_trainable_weights(run_config)?,
            run_config,
            corpus,
            seed,
        )
    })
}

fn compute_delta_norm(update: fed_model::Result<LocalUpdate>) -> f32 {
    update
        .unwrap()
        .delta
        .iter()
        .map(|value| value * value)
        .sum::<f32>()
        .sqrt()
}

#[test]
fn an_update_depends_on_its_seed_and_not_on_threads() {
    for run_config in [RunConfig::get_peer_preset(), RunConfig::default()] {
        let mut fixture = Fixture::new(run_config, 3, 6);
        fixture.run_config.training.max_steps = 4;
        let delta = |seed, threads| {
            compute_update(&fixture, &fixture.corpus, seed, threads)
                .unwrap()
                .delta
        };
        assert!(delta(1, 1) == delta(1, 3));
        assert!(delta(1, 1) != delta(2, 1));
    }
}

#[test]
fn one_user_trains_on_one_or_more_samples() {
    for samples in 1..=3 {
        let fixture = Fixture::new(RunConfig::default(), 1, samples);
        assert!(compute_delta_norm(compute_update(&fixture, &fixture.corpus, 0, 1)) > 0.0);
    }
}

#[test]
fn the_timing_head_trains_on_any_amount_of_typing_at_any_thread_count() {
    let (model, mut config) = (Model::load_pretrained().unwrap(), RunConfig::default());
    config.training.max_steps = 1;
    let frozen = model.serialize_frozen_part(&config).unwrap();
    let frozen = FrozenPart::from_bytes(&frozen, &config).unwrap();
    let weights = model.flatten_trainable_weights(&config).unwrap();
    for (user_count, key_count, batch_size) in [(1, 1, 8), (1, 3, 1), (1, 90, 3), (2, 1200, 17)] {
        let generator = Synthetic {
            users: user_count,
            samples_per_user: 1..=1,
            keys_per_sample: key_count..=key_count,
            ..Synthetic::default()
        };
        let corpus = generator.generate();
        config.training.batch_size = batch_size;
        let [first, second] = [1, 3].map(|thread_count| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count);
            let train = || train_locally(&frozen, &weights, &config, &corpus, 0);
            pool.build().unwrap().install(train).unwrap()
        });
        assert!(first.delta == second.delta);
        assert!(compute_delta_norm(Ok(first)) > 0.0);
    }
}

#[test]
fn a_model_without_a_timing_head_trains_by_the_contrastive_objective() {
    let mut fixture = Fixture::new(RunConfig::default(), 2, 3);
    let [likelihood, contrastive] =
        [Objective::Likelihood, Objective::Contrastive].map(|objective| {
            fixture.run_config.training.objective = objective;
            compute_update(&fixture, &fixture.corpus, 0, 1)
                .unwrap()
                .delta
        });
    assert!(likelihood == contrastive);
}

#[test]
fn the_proximal_term_reduces_the_delta_norm() {
    let mut fixture = Fixture::new(RunConfig::get_peer_preset(), 3, 6);
    let unconstrained_norm = compute_delta_norm(compute_update(&fixture, &fixture.corpus, 0, 1));
    fixture.run_config.training.proximal = 10.0;
    assert!(
        compute_delta_norm(compute_update(&fixture, &fixture.corpus, 0, 1))
            < 0.5 * unconstrained_norm
    );
}

#[test]
fn both_objectives_reduce_the_loss_and_identify_users() {
    for run_config in [RunConfig::get_peer_preset(), RunConfig::default()] {
        let mut fixture = Fixture::new(run_config, 6, 25);
        let central = &mut fixture.run_config.central;
        (
            central.epochs,
            central.batch_size,
            central.learning_rate,
            central.warmup_steps,
        ) = (8, 12, 3e-3, 5);
        fixture.run_config.federation.population_statistics = false;
        let (train, test) = fixture.corpus.split_by_time();
        let mut losses = Vec::new();
        let model = train_central(
            fixture.build_model(),
            &fixture.run_config,
            &train,
            0,
            &mut |step| losses.push(step.loss),
        )
        .unwrap();
        let (early, late) = (
            losses[..10].iter().sum::<f64>(),
            losses[70..].iter().sum::<f64>(),
        );
        let accuracy = evaluate_model(&model, &train, &test).unwrap().accuracy;
        assert!(
            late < 0.6 * early && accuracy > 0.6,
            "{early} to {late}, accuracy {accuracy}"
        );
    }
}

#[test]
fn empty_shards_and_unknown_labels_are_rejected() {
    let fixture = Fixture::new(RunConfig::get_peer_preset(), 3, 2);
    let labels = fixture.corpus.list_user_names();
    check_shard(&fixture.run_config, &labels, &fixture.corpus).unwrap();
    assert!(
        get_error_message(check_shard(
            &fixture.run_config,
            &labels[1..],
            &fixture.corpus
        ))
        .contains("labels")
    );
    assert!(
        get_error_message(check_shard(
            &fixture.run_config,
            &labels,
            &Corpus::default()
        ))
        .contains("no keystrokes")
    );
}

#[test]
fn interrupted_pretraining_resumes_to_the_same_model() {
    let fixture = Fixture::new(RunConfig::default(), 24, 3);
    let settings = Pretraining {
        steps: 4,
        channel_steps: 3,
        batch: 4,
        learning_rate: 3e-3,
        weight_decay: 0.1,
        dropout: 0.1,
        margin: 0.2,
        seed: 0,
    };
    let [uninterrupted, interrupted] =
        ["whole", "stopped"].map(|name| fixture.directory.path().join(name));
    let build_job = |settings: &Pretraining, output_directory| PretrainingJob {
        settings: settings.clone(),
        timing_step_count: 2,
        initial_model: None,
        run_config: &fixture.run_config,
        output_directory,
    };
    let run = |settings: &Pretraining, output_directory| {
        let mut stages = Vec::new();
        let result = build_job(settings, output_directory)
            .train_model(&fixture.corpus, &mut |stage, _| stages.push(stage));
        result.map(|_| stages)
    };
    assert_eq!(run(&settings, &uninterrupted).unwrap().len(), 9);

    let mut stop_in_second_stage = |stage, _| assert_eq!(stage, Stage::Keys, "stopped on purpose");
    assert!(
        catch_unwind(AssertUnwindSafe(|| build_job(&settings, &interrupted)
            .train_model(&fixture.corpus, &mut stop_in_second_stage)))
        .is_err()
    );
    assert!(
        get_error_message(run(
            &Pretraining {
                seed: 1,
                ..settings.clone()
            },
            &interrupted
        ))
        .contains("other data or settings")
    );
    let checkpoint = interrupted.join("model-without-channels.checkpoint");
    let flip_last_bit = || {
        let mut bytes = std::fs::read(&checkpoint).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(&checkpoint, bytes).unwrap();
    };
    flip_last_bit();
    assert!(get_error_message(run(&settings, &interrupted)).contains("checksum"));
    flip_last_bit();
    assert_eq!(
        run(&settings, &interrupted).unwrap(),
        [[Stage::Channels; 3].as_slice(), &[Stage::TimingHead; 2]].concat()
    );
    let [uninterrupted, interrupted] = [uninterrupted, interrupted]
        .map(|out| Model::load(&out).unwrap().compute_digest().unwrap());
    assert_eq!(uninterrupted, interrupted);
}

#[test]
fn validation_accepts_genuine_samples_and_rejects_impostor_and_low_quality_ones() {
    let generator = Synthetic {
        users: 1,
        samples_per_user: 20..=20,
        ..Synthetic::default()
    };
    let (train, mut held_out) = generator.generate().split_by_time();
    held_out.users[0].samples[0].presses.truncate(5);
    let trials = ValidationSet::new(&train, &held_out, &SecretKey::from_corpus(&train));
    let margins = trials
        .compute_margins(&Model::load_pretrained().unwrap())
        .unwrap();
    let cached_model = Model::load_pretrained()
        .unwrap()
        .with_output_cache(Some(&OutputCache::default()));
    for _ in 0..2 {
        assert_eq!(trials.compute_margins(&cached_model).unwrap(), margins);
    }
    assert_eq!(margins.genuine[0], f32::NEG_INFINITY);
    assert!(
        margins.genuine[1..].iter().all(|&margin| margin > 0.0),
        "{margins:?}"
    );
    assert_eq!(margins.impostor.len(), 8);
    let compute_mean = |margins: &[f32]| margins.iter().sum::<f32>() / margins.len() as f32;
    assert!(compute_mean(&margins.impostor[2..]) < 0.0, "{margins:?}");
}
