use std::panic::catch_unwind;
use std::sync::Arc;

use fed_federation::server::{Checkpoint, Event, ServerStateMachine, Setup, Tensors, Time};
use fed_federation::{ClientId, Digest, ServerMessage};
use rayon::prelude::*;

use super::app::AxisApp;
use super::invariants::Scenario;
use super::simulator::run_schedule;

fn read_env_number(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().expect("a number"))
}

fn check_schedule(seed: u64) -> Vec<Scenario> {
    catch_unwind(|| run_schedule(seed)).unwrap_or_else(|_| {
        panic!("replay with: FED_SCHEDULE={seed} cargo test -p fed-tests every_schedule")
    })
}

#[test]
fn every_schedule_preserves_the_invariants() {
    if let Some(seed) = read_env_number("FED_SCHEDULE") {
        check_schedule(seed);
        return;
    }
    let seeds = 0..read_env_number("FED_SCHEDULES").unwrap_or(1000);
    // Other tests load models on the global pool, and would wait for the last schedule.
    let pool = rayon::ThreadPoolBuilder::new().build().unwrap();
    let covered: Vec<_> = pool.install(|| {
        seeds
            .into_par_iter()
            .flat_map_iter(check_schedule)
            .collect()
    });
    for scenario in Scenario::ALL {
        let count = covered.iter().filter(|other| **other == scenario).count();
        println!("{scenario:?}: {count}");
        assert!(count > 0, "no schedule covered {scenario:?}");
    }
}

#[test]
fn a_seed_replays_its_schedule() {
    for seed in 0..10 {
        assert_eq!(check_schedule(seed), check_schedule(seed));
    }
}

#[test]
fn the_seed_and_the_client_names_do_not_determine_the_cohort() {
    let sample_first_cohort = |first_fingerprint: u64| {
        let setup = Setup {
            context: fed_application::build_run_context("run", 0, &Default::default()),
            app: Arc::new(AxisApp),
            min_available_clients: 100,
            statistics_len: 0,
            first_attempt: 0,
        };
        let checkpoint = Checkpoint::new(Digest::from_bytes(&[]), &[], None);
        let mut server = ServerStateMachine::new(setup, checkpoint, Tensors::default(), Time::ZERO);
        let messages = (0..100).flat_map(|index| {
            let client = ClientId::new(&format!("client-{index}")).unwrap();
            let fingerprint = if index == 0 { first_fingerprint } else { index };
            server
                .handle_event(
                    Time::ZERO,
                    Event::Connected {
                        client,
                        fingerprint,
                    },
                )
                .messages
        });
        let tasks = messages.filter(|(_, message)| matches!(message, ServerMessage::Task(_)));
        tasks.map(|(client, _)| client).collect::<Vec<_>>()
    };
    assert_eq!(sample_first_cohort(0).len(), 10);
    assert_eq!(sample_first_cohort(0), sample_first_cohort(0));
    assert_ne!(sample_first_cohort(0), sample_first_cohort(1000));
}
