//! Robust aggregation and the conditions of `[simulation]`, through the real coordinator and clients.

use fed_config::RunConfig;

use crate::harness::{TestEnvironment, set_single_round};

/// One unmasked round of plain FedAvg.
fn set_unmasked_round(config: &mut RunConfig) {
    set_single_round(config);
    config.federation.secure_aggregation = false;
}

/// The round's update with the space-separated `overrides`.
fn compute_update(env: &TestEnvironment, out: &str, overrides: &str) -> Vec<f32> {
    let flags = String::from_iter(
        overrides
            .split_whitespace()
            .map(|text| format!(" --set {text}")),
    );
    env.start_simulator(out, &flags).expect_success();
    env.compute_weight_delta(out)
}

fn compute_norm(values: impl IntoIterator<Item = f32>) -> f32 {
    values
        .into_iter()
        .map(|value| value * value)
        .sum::<f32>()
        .sqrt()
}

/// The distance of `actual` from `factor * reference`, relative to the norm of `reference`.
fn compute_error(actual: &[f32], factor: f32, reference: &[f32]) -> f32 {
    let differences = actual
        .iter()
        .zip(reference)
        .map(|(actual, reference)| actual - factor * reference);
    compute_norm(differences) / compute_norm(reference.iter().copied())
}

#[test]
fn attackers_flip_or_scale_their_deltas() {
    let env = TestEnvironment::new(3, set_unmasked_round);
    let honest = compute_update(&env, "honest", "");
    for (attack, factor) in [("sign-flip", -2.0), ("scale", 2.0)] {
        let overrides = format!(
            "simulation.attacker_fraction=1 simulation.attack={attack} simulation.attack_scale=2"
        );
        let error = compute_error(&compute_update(&env, attack, &overrides), factor, &honest);
        assert!(error < 0.02, "{attack}: {error}");
    }
}

#[test]
fn robust_aggregators_exclude_one_attacker_among_single_updates_or_masked_groups() {
    let attack =
        "simulation.attack=scale simulation.attack_scale=1000 federation.byzantine_fraction=0.34";
    for (client_count, is_masked, aggregators) in [
        (5, false, &["median", "trimmed-mean", "multi-krum"][..]),
        (31, true, &["median"]),
    ] {
        let env = TestEnvironment::new(client_count, |config| {
            set_unmasked_round(config);
            config.federation.secure_aggregation = is_masked;
            config.simulation.attacker_fraction = 1.0 / client_count as f64;
            config.simulation.max_scored_users = 2;
        });
        let poisoned_norm = compute_norm(compute_update(&env, "mean", attack));
        for name in aggregators {
            let norm = compute_norm(compute_update(
                &env,
                name,
                &format!("{attack} federation.aggregator={name}"),
            ));
            assert!(
                0.0 < norm && norm < 0.6 * poisoned_norm,
                "{name} of {client_count}: {norm}, and {poisoned_norm} for the mean"
            );
            assert_eq!(env.read_client_counts(name), [client_count as u64]);
        }
    }
}

#[test]
fn a_masked_cohort_too_small_for_three_groups_is_rejected() {
    let env = TestEnvironment::new(3, set_single_round);
    env.start_simulator("run", "--set federation.aggregator=median")
        .expect_error(&["cohort of 30"]);
    assert!(!env.get_path("run").exists());
}

#[test]
fn dropouts_are_reproducible_and_do_not_end_the_run() {
    let env = TestEnvironment::new(9, |config| {
        set_single_round(config);
        config.federation.rounds = 3;
    });
    let [first, second] =
        ["first", "second"].map(|out| compute_update(&env, out, "simulation.dropout_rate=0.25"));
    assert!(first == second);
    let counts = env.read_client_counts("first");
    assert!(
        counts.iter().any(|count| (6..9).contains(count)),
        "{counts:?}"
    );

    let update = compute_update(&env, "all", "simulation.dropout_rate=1");
    assert_eq!(
        (env.read_client_counts("all"), compute_norm(update)),
        (vec![0; 3], 0.0)
    );
}

#[test]
fn stragglers_upload_the_smaller_delta_of_fewer_steps() {
    let env = TestEnvironment::new(4, |config| {
        set_unmasked_round(config);
        (config.training.epochs, config.training.max_steps) = (6, 6);
    });
    let [complete, partial] = [0, 1].map(|rate| {
        compute_norm(compute_update(
            &env,
            &format!("rate-{rate}"),
            &format!("simulation.straggler_rate={rate}"),
        ))
    });
    assert!(
        0.0 < partial && partial < 0.9 * complete,
        "{partial} and {complete}"
    );
    assert_eq!(env.read_client_counts("rate-1"), [4]);
}

#[test]
fn attackers_make_a_classifier_accept_the_impostor_as_the_victim() {
    let env = TestEnvironment::new(4, |config| {
        set_unmasked_round(config);
        let peer = RunConfig::get_peer_preset();
        (config.training, config.federation.max_change) = (peer.training, 1.0);
        (config.federation.partition, config.federation.clip_norm) =
            (peer.federation.partition, 1000.0);
        (config.federation.rounds, config.training.learning_rate) = (3, 0.003);
    });
    let [honest, attacked] = [0, 1].map(|fraction| {
        let out = format!("fraction-{fraction}");
        let flags = format!("--set simulation.attack=impersonate --set simulation.attack_scale=1 --set simulation.attacker_fraction={fraction}");
        env.start_simulator(&out, &flags).expect_success();
        env.read_metrics(&out)["impostor"]["final"]["acceptance"].as_f64().unwrap()
    });
    assert!(attacked > honest, "{attacked} and {honest}");
    env.start_simulator(
        "unknown",
        "--set simulation.attack=impersonate --set simulation.impostor=nobody",
    )
    .expect_error(&["simulation.impostor", "nobody"]);
}
