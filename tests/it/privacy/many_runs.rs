//! Averages the sums of 30 runs of a fleet, to remove the noise that hides one client's part.
//!
//! Only the target enforces its limits across runs, so the coordinator gets every other sum it asks for.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fed_client::fleet::{
    DEFAULT_MAX_ROUNDS, FileLedger, FleetMember, Identity, Ledger, MAX_STATISTICS_UPLOADS,
    MemberHost, MemberSettings, PublishedModel,
};
use fed_config::RunConfig;
use fed_credentials::CertificateAuthority;
use fed_datasets::Shard;
use fed_keystrokes::Corpus;
use fed_model::{FrozenPart, Model, add_delta_noise};
use fed_secagg::{Step, compute_quorum};
use fed_training::train_locally;

use super::difference::{MAX_COSINE, compute_cosine, derive_task_keys, subtract};
use crate::harness::{
    Fleet, TestEnvironment, set_default_model, set_single_round, wait_for_run, wait_until,
};

const RUN_COUNT: usize = 30;
const SERVER_FLAGS: &str = "--tls --interval 10ms";

/// Discards the limits of every client but the first.
struct ForgetfulLedger(FileLedger);

impl Ledger for ForgetfulLedger {
    fn read_record(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.0.read_record(key)
    }

    fn swap_record(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> io::Result<bool> {
        let is_discarded = key.starts_with(".limits/") && !key.contains("client-000");
        Ok(is_discarded || self.0.swap_record(key, expected, content)?)
    }

    fn describe_record(&self, key: &str) -> String {
        self.0.describe_record(key)
    }
}

struct ShardHost(Shard);

impl MemberHost for ShardHost {
    fn is_available(&self) -> bool {
        true
    }

    fn load_samples(&self) -> anyhow::Result<(Corpus, Corpus)> {
        Ok((self.0.train.clone(), self.0.held_out.clone()))
    }

    fn get_model_digest(&self) -> Option<String> {
        None
    }

    fn install_model(&self, _: &PublishedModel) -> anyhow::Result<()> {
        Ok(())
    }
}

/// The members run until `fleet` is dropped.
fn spawn_members(env: &TestEnvironment, fleet: &Fleet) {
    let authority =
        CertificateAuthority::open(&env.get_data_directory().join("authority")).unwrap();
    let issue_identity = |shard: &Shard| {
        let (path, server) = (
            env.get_path("invitations").join(&shard.id),
            format!("https://127.0.0.1:{}", env.port),
        );
        let validity = Duration::from_hours(24);
        authority
            .issue_credentials(&shard.id, Some(&server), validity, &path)
            .unwrap();
        Identity::Credentials(path)
    };
    let (target, others) = env.shards.split_first().unwrap();
    let ledger = Arc::new(ForgetfulLedger(FileLedger::new(env.get_path("ledger"))));
    let mut settings = MemberSettings::new(issue_identity(target), env.get_path("device"), ledger);
    settings.member_count = env.shards.len();
    let first = FleetMember::new(settings, Arc::new(ShardHost(target.clone()))).unwrap();
    for shard in others {
        let member =
            first.create_sibling(issue_identity(shard), Arc::new(ShardHost(shard.clone())));
        fleet.runtime.spawn(member.unwrap().run_until_error());
    }
    fleet.runtime.spawn(first.run_until_error());
}

fn compute_mean(vectors: &[Vec<f64>]) -> Vec<f64> {
    let average = |index: usize| {
        vectors.iter().map(|vector| vector[index]).sum::<f64>() / vectors.len() as f64
    };
    (0..vectors[0].len()).map(average).collect()
}

fn to_f64(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

#[test]
fn thirty_runs_disclose_no_template() {
    // A round that barely changes the weights makes each run's statistics part of a new version.
    let env = TestEnvironment::new(21, |config| {
        let federation = &mut config.federation;
        (federation.rounds, federation.fraction) = (1, 0.15);
        (
            federation.server_learning_rate,
            federation.aggregate_metrics,
        ) = (0.01, false);
    });
    let fleet = Fleet::new(&env);
    let server = fleet.start_server(SERVER_FLAGS);
    spawn_members(&env, &fleet);
    wait_for_run(&server, RUN_COUNT);
    drop(server);

    let model = Model::build_initial(&env.config, None, &[], 0).unwrap();
    let (width, length) = (model.get_output_width(), model.count_statistics());
    let sums = fleet
        .list_parts()
        .into_iter()
        .filter_map(|parts| parts.population);
    let sums = sums.map(|(digest, _)| fleet.read_part::<f64>(digest));
    let (with_target, without_target): (Vec<_>, Vec<_>) = sums.partition(|sum| sum[length] == 21.0);
    assert_eq!(with_target.len(), MAX_STATISTICS_UPLOADS as usize);
    assert!(with_target.len() + without_target.len() >= RUN_COUNT);

    let truth = model.compute_statistics(&env.shards[0].train).unwrap();
    let estimate = subtract(&compute_mean(&with_target), &compute_mean(&without_target));
    let cosine = compute_cosine(&estimate, &truth[..width]);
    println!("template: {cosine:.2}");
    assert!(cosine.abs() < MAX_COSINE, "{cosine}");
}

#[test]
fn thirty_runs_disclose_no_contrastive_delta() {
    check_delta_disclosure(|_| {});
}

#[test]
#[ignore = "trains the pretrained model 300 times"]
fn thirty_runs_disclose_no_likelihood_delta() {
    check_delta_disclosure(set_default_model);
}

fn check_delta_disclosure(configure: fn(&mut RunConfig)) {
    let env = TestEnvironment::new(10, |config| {
        configure(config);
        set_single_round(config);
    });
    let (fleet, config, limit) = (Fleet::new(&env), &env.config, DEFAULT_MAX_ROUNDS as usize);
    let server = fleet.start_server(SERVER_FLAGS);
    spawn_members(&env, &fleet);
    wait_for_run(&server, limit);
    assert!(wait_until(|| {
        let status = fleet.fetch_status();
        status["waiting_for"]
            .as_str()
            .unwrap()
            .contains("9 of 10 are available")
    }));
    assert_eq!(fleet.list_parts().len(), limit + 1);
    drop(server);
    let server = fleet.start_server(&format!("{SERVER_FLAGS} --clients 9"));
    wait_for_run(&server, RUN_COUNT);
    drop(server);

    let parts = fleet.list_parts();
    let frozen = FrozenPart::from_bytes(&fleet.read_part(parts[0].frozen), config).unwrap();
    let weights = Vec::from_iter(
        parts
            .iter()
            .map(|parts| fleet.read_part::<f32>(parts.weights)),
    );
    let sums = Vec::from_iter((0..RUN_COUNT).map(|run| {
        let client_count = if run < limit { 10.0 } else { 9.0 };
        let mean = subtract(&to_f64(&weights[run + 1]), &to_f64(&weights[run]));
        Vec::from_iter(mean.into_iter().map(|value| value * client_count))
    }));
    // The delta of client `index` in `run`, without and with its noise.
    let compute_delta = |run: usize, index: usize| {
        let model = frozen.build_model(&weights[run]).unwrap();
        let key = derive_task_keys(&env, &model, Step::Round(1), run as u64)[index];
        let (train, seed) = (&env.shards[index].train, key.derive_seed("training"));
        let delta = train_locally(&frozen, &weights[run], config, train, seed)
            .unwrap()
            .delta;
        let mut noisy_delta = delta.clone();
        add_delta_noise(&mut noisy_delta, &key, compute_quorum(10));
        (to_f64(&delta), to_f64(&noisy_delta))
    };
    // These are the deltas that the clients really sent.
    let residual = (0..10).fold(sums[1].clone(), |sum, index| {
        subtract(&sum, &compute_delta(1, index).1)
    });
    assert!(residual.iter().all(|value| value.abs() < 2e-5));

    let truths = Vec::from_iter((0..limit).map(|run| compute_delta(run, 0).0));
    let measure_cosine = |estimate: &[f64], truth: &[f64]| {
        compute_cosine(
            estimate,
            &Vec::from_iter(truth.iter().map(|&value| value as f32)),
        )
    };
    println!(
        "two deltas of the target: {:.2}",
        measure_cosine(&truths[0], &truths[1])
    );
    let without_target = compute_mean(&sums[limit..]);
    for count in 1..=limit {
        let estimate = subtract(&compute_mean(&sums[..count]), &without_target);
        let cosine = measure_cosine(&estimate, &compute_mean(&truths[..count]));
        println!("the mean of {count} deltas: {cosine:.2}");
        assert!(cosine.abs() < MAX_COSINE, "{count}: {cosine}");
    }
}
