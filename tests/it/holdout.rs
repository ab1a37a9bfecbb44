//! `fed-sim run --holdout` and `--probes`, and what the default objective trains.

use std::fs;

use fed_config::{Objective, RunConfig};
use fed_keystrokes::{Corpus, Synthetic};
use fed_model::{Model, Role, evaluate_model};
use fed_training::Margins;

use crate::harness::{TestEnvironment, set_default_model, set_single_round};

fn create_environment(client_count: usize) -> TestEnvironment {
    TestEnvironment::new(client_count, |config| {
        set_default_model(config);
        set_single_round(config);
    })
}

fn generate_corpus(seed: u64) -> Corpus {
    let generator = Synthetic {
        users: 5,
        samples_per_user: 5..=5,
        seed,
        ..Synthetic::default()
    };
    generator.generate()
}

fn replace_corpus(env: &TestEnvironment, name: &str, corpus: &Corpus) {
    fs::remove_dir_all(env.get_path(name)).ok();
    fed_datasets::write_lsia(corpus, &env.get_path(name)).unwrap();
}

#[test]
fn held_out_users_are_scored_and_do_not_change_the_model() {
    let (env, corpus) = (create_environment(3), generate_corpus(0));
    replace_corpus(&env, "corpus", &corpus);
    let output = env.start_simulator("run", "--holdout 0.4").expect_success();
    assert!(output.contains("holdout final: accuracy"), "{output}");
    let report = fs::read_to_string(env.get_path("run/report.html")).unwrap();
    assert!(report.contains("The 2 held-out users"));

    // A user is held out if the model does not depend on their typing.
    let mut held_out = Corpus::default();
    for (index, other) in generate_corpus(1).users.into_iter().enumerate() {
        let (mut changed, out) = (corpus.clone(), format!("changed{index}"));
        changed.users[index].samples = other.samples;
        replace_corpus(&env, "corpus", &changed);
        env.start_simulator(&out, "--holdout 0.4").expect_success();
        if env.compute_digest(&out) == env.compute_digest("run") {
            held_out.users.push(corpus.users[index].clone());
        }
    }
    assert_eq!(held_out.users.len(), 2);

    let (enrolled, probes) = held_out.split_by_time();
    let metrics = env.read_metrics("run");
    for (name, model) in [
        ("initial", Model::load_pretrained().unwrap()),
        ("final", env.load_model("run")),
    ] {
        let recognition = evaluate_model(&model, &enrolled, &probes).unwrap();
        let mut expected = serde_json::to_value(recognition).unwrap();
        let Margins { genuine, impostor } =
            Margins::from_all_pairs(&model, &enrolled, &probes).unwrap();
        assert_eq!((genuine.len(), impostor.len()), (2, 2));
        expected["false_rejects"] =
            (genuine.iter().filter(|&&margin| margin < 0.0).count() as f64 / 2.0).into();
        expected["false_accepts"] =
            (impostor.iter().filter(|&&margin| margin >= 0.0).count() as f64 / 2.0).into();
        assert_eq!(metrics["holdout"][name], expected);
    }
}

#[test]
fn probes_replace_the_test_samples_and_both_flags_identify_the_run() {
    let (env, corpus) = (create_environment(3), generate_corpus(0));
    replace_corpus(&env, "corpus", &corpus);
    // Each user's probes are another user's samples, so none is identified.
    let mut probes = corpus.clone();
    for (user, other) in (probes.users.iter_mut()).zip(corpus.users.iter().cycle().skip(1)) {
        user.samples.clone_from(&other.samples);
    }
    replace_corpus(&env, "probes", &probes);
    env.start_simulator("run", "--holdout 0.4 --probes probes")
        .expect_success();
    assert_eq!(
        env.read_metrics("run")["holdout"]["final"]["false_rejects"],
        1.0
    );

    env.start_simulator("run", "--holdout 0.4 --probes probes")
        .expect_success();
    env.start_simulator("run", "--holdout 0.41 --probes probes")
        .expect_error(&["--holdout was 0.4 and is now 0.41"]);
    for flags in ["--holdout 0.4", "--holdout 0.4 --probes corpus"] {
        env.start_simulator("run", flags)
            .expect_error(&["--probes was"]);
    }
}

#[test]
fn a_holdout_that_cannot_be_scored_is_an_error() {
    let env = create_environment(5);
    for (flags, expected) in [
        ("--holdout 1", "above 0 and below 1"),
        ("--holdout 0.1", "holds out 1 of 5 users"),
        ("--holdout 0.8", "leaves the clients 1 of 5 users"),
        ("--holdout 0.4 --config peer", "needs an embedding model"),
    ] {
        env.start_simulator("run", flags).expect_error(&[expected]);
    }
}

#[test]
fn dropout_for_the_timing_head_is_an_error() {
    let env = create_environment(3);
    env.write_config("run.toml", |config| config.training.dropout = 0.1);
    for command in ["run", "train"] {
        env.start_program(&format!(
            "fed-sim {command} --data corpus --config run.toml --out {command}"
        ))
        .expect_error(&["training.dropout is 0.1"]);
    }
}

#[test]
fn a_run_uploads_and_changes_only_the_tensors_of_its_objective() {
    let (env, initial) = (create_environment(3), Model::load_pretrained().unwrap());
    for (out, objective) in [
        ("default", RunConfig::default().training.objective),
        ("contrastive", Objective::Contrastive),
    ] {
        env.write_config("run.toml", |config| config.training.objective = objective);
        env.start_simulator(out, "").expect_success();
        let (trained, mut changed_count) = (env.load_model(out), 0);
        for ((spec, before), after) in initial.get_named_params().iter().zip(trained.iter_params())
        {
            let [before, after] = [before, after].map(|param| {
                param
                    .tensor()
                    .flatten_all()
                    .unwrap()
                    .to_vec1::<f32>()
                    .unwrap()
            });
            let is_trainable =
                spec.role == Role::Dense && spec.is_in_timing_head() == (out == "default");
            assert_eq!(before != after, is_trainable, "{out}: {}", spec.name);
            changed_count += usize::from(is_trainable) * before.len();
        }
        assert_eq!(env.read_metrics(out)["trainable_weights"], changed_count);
    }
}
