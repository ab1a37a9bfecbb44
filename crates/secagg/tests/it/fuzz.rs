//! Seeded mutation of every message and of the participation log. `FUZZ_CASES` sets the case count.

use fed_secagg::{ParticipationLog, Phase, SecAggClient, Step};
use rand::prelude::*;

use crate::mutation::{iter_seeded_rngs, mutate_bytes};
use crate::simulation::{PHASES, Simulator, build_session, format_name};

#[test]
fn corrupted_message_never_yields_a_wrong_sum() {
    let (mut unmasked, mut failed) = (0, 0);
    for mut rng in iter_seeded_rngs() {
        let target = (*PHASES.choose(&mut rng).unwrap(), rng.random());
        let mut countdown = rng.random_range(1..=5);
        let intercept = |phase, is_request, message: &mut Vec<u8>| {
            if (phase, is_request) == target {
                countdown -= 1;
                if countdown == 0 {
                    mutate_bytes(message, &mut rng);
                }
            }
        };
        match Simulator::default().run_attempt_with_interceptor(
            Step::Round(1),
            &[0, 1, 2, 3, 4],
            |_| None,
            intercept,
        ) {
            // A changed upload within the bounds is just another client's honest upload.
            Ok(_) if target == (Phase::Upload, false) => {}
            Ok(outcome) => {
                outcome.assert_exact();
                unmasked += 1;
            }
            Err(_) => failed += 1,
        }
    }
    assert!(unmasked > 0 && failed > 0);
}

#[test]
fn corrupted_log_is_rejected_or_decodes_unchanged() {
    let (cohort, step) = ([0, 1, 2], Step::Round(1));
    let mut simulator = Simulator::default();
    simulator.run_attempt(step, &cohort, |_| None).unwrap();
    for mut rng in iter_seeded_rngs() {
        let mut bytes = simulator.get_log_bytes(0).to_vec();
        mutate_bytes(&mut bytes, &mut rng);
        if let Ok(log) = ParticipationLog::from_bytes(&bytes) {
            assert_eq!(log, simulator.load_log(0));
            assert!(
                SecAggClient::advertise_keys(
                    build_session(step, &[0, 7, 8]),
                    &format_name(0),
                    3,
                    &log
                )
                .is_err()
            );
        }
    }
}
