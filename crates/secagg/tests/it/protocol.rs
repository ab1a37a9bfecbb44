use std::collections::BTreeMap;

use fed_secagg::AuxiliarySum::{First, Second};
use fed_secagg::{
    Error, ParticipationLog, Phase, PhaseOutcome, SecAggClient, SecAggServer, SecAggSession, Step,
    compute_quorum,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::simulation::{
    PHASES, Simulator, build_encoding, build_session, encode_upload, format_name,
};

const ROUND: Step = Step::Round(1);
const COHORT: [usize; 10] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

fn get_no_dropout(_: usize) -> Option<Phase> {
    None
}

fn sample_dropouts(cohort: &[usize], count: usize, rng: &mut ChaCha8Rng) -> BTreeMap<usize, Phase> {
    let dropped = cohort.choose_multiple(rng, count);
    dropped
        .map(|&c| (c, *PHASES.choose(rng).unwrap()))
        .collect()
}

#[test]
fn the_sum_is_exact_when_a_third_drops_out_at_any_phases() {
    // The last two cohorts have sparse masks, and the last has sparse holders too.
    let sizes = (3..=13).cycle().take(66).chain([40, 200]);
    for (seed, size) in sizes.enumerate() {
        let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
        let cohort: Vec<_> = (0..size).collect();
        let dropouts = sample_dropouts(&cohort, size - compute_quorum(size), &mut rng);
        let outcome =
            Simulator::default().run_attempt(ROUND, &cohort, |c| dropouts.get(&c).copied());
        let outcome = outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let uploaded = |c: &usize| {
            dropouts
                .get(c)
                .is_none_or(|&phase| phase == Phase::Unmasking)
        };
        let expected: Vec<_> = cohort.into_iter().filter(uploaded).collect();
        assert_eq!(outcome.counted, expected, "seed {seed}");
        outcome.assert_exact();
    }
}

#[test]
fn dropout_limit_is_a_third_in_every_phase() {
    for phase in PHASES {
        let without = |lost| {
            Simulator::default().run_attempt(ROUND, &COHORT, |c| (c < lost).then_some(phase))
        };
        without(3).unwrap().assert_exact();
        assert!(matches!(
            without(4),
            Err(Error::TooFewClients { remaining: 6, .. })
        ));
    }
}

#[test]
fn no_update_is_in_two_different_sums_across_retries_and_restarts() {
    let (mut repeats, mut errors) = (0, 0);
    for seed in 0..150 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut simulator = Simulator::default();
        let step = *[ROUND, Step::Auxiliary(First), Step::Auxiliary(Second)]
            .choose(&mut rng)
            .unwrap();
        let mut cohort: Vec<_> = (0..rng.random_range(4..8)).collect();
        let mut sums: Vec<Vec<usize>> = Vec::new();
        for attempt in 1..=5 {
            let dropouts = sample_dropouts(&cohort, rng.random_range(0..4), &mut rng);
            if let Ok(outcome) = simulator.run_attempt(step, &cohort, |c| dropouts.get(&c).copied())
            {
                outcome.assert_exact();
                for earlier in &sums {
                    let overlap = earlier.iter().any(|c| outcome.counted.contains(c));
                    assert!(!overlap || *earlier == outcome.counted, "seed {seed}");
                    repeats += usize::from(overlap);
                }
                sums.push(outcome.counted);
            }
            // Clients that dropped out after their upload do not know the outcome, so retry with
            // them.
            match rng.random_range(0..3) {
                0 => {}
                1 => cohort = (0..9).choose_multiple(&mut rng, cohort.len()),
                _ => {
                    cohort = dropouts
                        .into_keys()
                        .chain(10 * attempt..10 * attempt + 3)
                        .collect()
                }
            }
        }
        errors += simulator.errors.len();
    }
    assert!(repeats > 10 && errors > 100, "{repeats}, {errors}");
}

#[test]
fn retry_requires_the_same_survivors() {
    let mut simulator = Simulator::default();
    simulator
        .run_attempt(ROUND, &COHORT, get_no_dropout)
        .unwrap();
    simulator
        .run_attempt(ROUND, &COHORT, get_no_dropout)
        .unwrap()
        .assert_exact();
    assert!(
        simulator
            .run_attempt(ROUND, &COHORT[1..], get_no_dropout)
            .is_err()
    );
    assert!(simulator.errors[0].contains("round 1 with other survivors"));
    simulator
        .run_attempt(Step::Round(2), &COHORT[1..], get_no_dropout)
        .unwrap();
}

#[test]
fn client_that_crashed_after_upload_rejects_a_new_cohort() {
    let mut simulator = Simulator::default();
    let crash = |client| (client == 0).then_some(Phase::Unmasking);
    assert_eq!(
        simulator
            .run_attempt(ROUND, &COHORT, crash)
            .unwrap()
            .counted,
        COHORT
    );
    let retry = simulator
        .run_attempt(ROUND, &[0, 20, 21, 22], get_no_dropout)
        .unwrap();
    assert_eq!(retry.counted, [20, 21, 22]);
    assert!(simulator.errors[0].contains("with another cohort"));
}

#[test]
fn survivors_of_a_failed_attempt_can_retry() {
    let mut simulator = Simulator::default();
    let dropouts = |client| (client < 4).then_some(Phase::Upload);
    assert!(simulator.run_attempt(ROUND, &COHORT, dropouts).is_err());
    let retry = simulator
        .run_attempt(ROUND, &COHORT[4..], get_no_dropout)
        .unwrap();
    assert_eq!(retry.counted, COHORT[4..]);
}

#[test]
fn client_rejects_an_earlier_round_or_another_model() {
    let mut simulator = Simulator::default();
    simulator
        .run_attempt(Step::Round(2), &COHORT, get_no_dropout)
        .unwrap();
    let join = |step, model| {
        let session =
            SecAggSession::new("run", step, model, COHORT.map(format_name).into()).unwrap();
        SecAggClient::advertise_keys(session, &format_name(0), 3, &simulator.load_log(0)).map(drop)
    };
    assert!(matches!(
        join(ROUND, [7; 32]),
        Err(Error::DifferencingRisk { .. })
    ));
    let other_model = join(Step::Round(2), [8; 32]);
    assert!(matches!(other_model, Err(Error::DifferencingRisk { .. })));
    join(Step::Round(3), [8; 32]).unwrap();
}

#[test]
fn client_enforces_its_minimum_cohort_size() {
    let mut simulator = Simulator::default();
    simulator.minimum = 9;
    assert!(
        simulator
            .run_attempt(ROUND, &COHORT[..8], get_no_dropout)
            .is_err()
    );
    let dropouts = |client| (client < 2).then_some(Phase::Upload);
    assert!(simulator.run_attempt(ROUND, &COHORT, dropouts).is_err());
    assert_eq!(simulator.errors.len(), 16);
    assert!(simulator.errors.iter().all(|r| r.contains("minimum of 9")));
}

#[test]
fn failed_log_write_prevents_the_upload() {
    let mut simulator = Simulator::default();
    simulator.is_disk_full = true;
    let Err(Error::TooFewClients {
        phase, remaining, ..
    }) = simulator.run_attempt(ROUND, &COHORT, get_no_dropout)
    else {
        panic!("expected Error::TooFewClients");
    };
    assert_eq!((phase, remaining), (Phase::Upload, 0));
}

#[test]
fn a_client_reveals_once_and_only_after_storing() {
    let session = build_session(ROUND, &COHORT);
    let mut aggregator = SecAggServer::new(session.clone());
    let mut log = ParticipationLog::default();
    let mut clients = BTreeMap::new();
    for name in COHORT.map(format_name) {
        let (client, keys) = SecAggClient::advertise_keys(session.clone(), &name, 3, &log).unwrap();
        aggregator
            .receive_message(&name, Phase::AdvertiseKeys, &keys)
            .unwrap();
        clients.insert(name, client);
    }
    let advance = |aggregator: &mut SecAggServer| match aggregator.advance_phase().unwrap() {
        PhaseOutcome::Requests(requests) => requests,
        PhaseOutcome::Unmask(_) => panic!("unmasking began before the last phase"),
    };
    for (name, public_keys) in advance(&mut aggregator) {
        let shares = clients
            .get_mut(&name)
            .unwrap()
            .share_keys(&public_keys)
            .unwrap();
        aggregator
            .receive_message(&name, Phase::ShareKeys, &shares)
            .unwrap();
    }
    let mut masked: Vec<_> = advance(&mut aggregator)
        .into_iter()
        .map(|(name, inbox)| {
            let mut client = clients.remove(&name).unwrap();
            let mut bytes = encode_upload(0, 10);
            let masking = client.mask_upload(&inbox, &mut bytes, &mut log, |_| Ok(()));
            assert!(masking.is_ok() && build_encoding(10).check_upload(&bytes).is_err());
            client
        })
        .collect();

    let (everyone, all_but_last) = ([0xff, 0x03], [0xff, 0x01]);
    let fresh = ParticipationLog::default;
    masked[0]
        .reveal_shares(&everyone, &mut fresh(), |_| Ok(()))
        .unwrap();
    let again = masked[0].reveal_shares(&all_but_last, &mut fresh(), |_| Ok(()));
    assert!(matches!(again, Err(Error::Unexpected(_))));
    let too_few = masked[1].reveal_shares(&[0x3f, 0], &mut fresh(), |_| Ok(()));
    assert!(matches!(too_few, Err(Error::TooFewClients { .. })));
    let unstored =
        masked[2].reveal_shares(&everyone, &mut fresh(), |_| Err(std::io::Error::other("")));
    assert!(matches!(unstored, Err(Error::Store(_))));
}

#[test]
fn upload_and_protocol_messages_are_within_2_4_bytes_per_weight() {
    let mut sent = 0;
    let count = |phase, is_request: bool, message: &mut Vec<u8>| {
        if !is_request && phase != Phase::Upload {
            sent += message.len();
        }
    };
    Simulator::default()
        .run_attempt_with_interceptor(ROUND, &COHORT, get_no_dropout, count)
        .unwrap();
    let weights = 100_000;
    let encoding =
        fed_secagg::Encoding::with_example_weights(weights, 10, crate::encoding::BOUNDS, &[1.0]);
    let bytes = encoding.unwrap().get_upload_len() + sent / 10;
    assert!(bytes as f64 <= 2.4 * weights as f64, "{bytes}");
}
