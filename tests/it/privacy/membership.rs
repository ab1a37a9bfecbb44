//! Tries to tell a run's members from other users, given its published model and their typing.

use std::fs;
use std::time::Duration;

use fed_config::RunConfig;
use fed_datasets::Shard;
use fed_keystrokes::{Corpus, Millis, Press, Synthetic};
use fed_model::Model;
use fed_training::train_central;
use rayon::prelude::*;

use crate::harness::{Fleet, TestEnvironment, set_default_model};

const MEMBER_COUNT: usize = 60;
/// The more there are, the smaller is the sampling error of an AUC.
const NON_MEMBER_COUNT: usize = 120;

/// Synthetic users who share a keyboard that the pretrained model has not seen.
fn generate_corpus(user_count: usize) -> Corpus {
    let generator = Synthetic {
        users: user_count,
        samples_per_user: 7..=7,
        ..Synthetic::default()
    };
    let mut corpus = generator.generate();
    let samples = corpus.users.iter_mut().flat_map(|user| &mut user.samples);
    for press in samples.flat_map(|sample| &mut sample.presses) {
        let factor = 0.7 + 0.2 * f64::from(press.key.0 % 4);
        press.hold = (press.hold).and_then(|hold| Millis::new(f64::from(hold.get()) * factor));
    }
    corpus
}

/// For each user, on samples that a member trains on: `verify`'s fused score, and the log
/// likelihood without and with the user's template.
fn observe_users(model: &Model, corpus: &Corpus) -> Vec<[f32; 3]> {
    let observations = corpus.users.par_iter().map(|user| {
        let samples: Vec<&[Press]> = user.samples.iter().map(|sample| &*sample.presses).collect();
        let (enrolment, probes) = samples[..6].split_at(3);
        let reference = model.build_reference_from_samples(enrolment).unwrap();
        let margins = probes.iter().map(|presses| {
            let probe = model.encode_probe(presses).unwrap();
            model
                .compare_probe(&reference, &probe)
                .unwrap()
                .score
                .margin
        });
        let select_template = |pass: usize, _| pass.checked_sub(1);
        let log_likelihoods = model
            .forward_timing_head(&[enrolment.concat()], probes, 2, select_template)
            .unwrap();
        let sums: Vec<f32> = log_likelihoods.sum(1).unwrap().to_vec1().unwrap();
        [margins.sum(), sums[0], sums[1]]
    });
    observations.collect()
}

/// The AUC of ranking users by the change of each observation. The members come first in `corpus`.
fn measure_aucs(trained: &Model, corpus: &Corpus, member_count: usize) -> [f64; 3] {
    let before = observe_users(&Model::load_pretrained().unwrap(), corpus);
    let after = observe_users(trained, corpus);
    [0, 1, 2].map(|attack| {
        let pairs = after.iter().zip(&before);
        let changes = Vec::from_iter(pairs.map(|(after, before)| after[attack] - before[attack]));
        assert!(changes.iter().all(|change| change.abs() > 0.0));
        let (members, others) = changes.split_at(member_count);
        let count_below = |member: &f32| others.iter().filter(|&other| other < member).count();
        let pair_count: usize = members.iter().map(count_below).sum();
        let auc = pair_count as f64 / (members.len() * others.len()) as f64;
        auc.max(1.0 - auc)
    })
}

/// The members' corpus is in `corpus/`. The returned one has the other users too.
fn create_environment() -> (TestEnvironment, Corpus) {
    let env = TestEnvironment::new(MEMBER_COUNT, |config| {
        set_default_model(config);
        config.federation = RunConfig::default().federation;
        // Cohorts have the default size of ten.
        (config.federation.clients, config.federation.fraction) = (MEMBER_COUNT, 1.0 / 6.0);
    });
    let corpus = generate_corpus(MEMBER_COUNT + NON_MEMBER_COUNT);
    let members = Corpus {
        users: corpus.users[..MEMBER_COUNT].into(),
    };
    fs::remove_dir_all(env.get_path("corpus")).unwrap();
    fed_datasets::write_lsia(&members, &env.get_path("corpus")).unwrap();
    (env, corpus)
}

#[test]
#[ignore = "trains the pretrained model 600 times"]
fn membership_inference_fails_after_thirty_runs_of_a_fleet() {
    let (env, corpus) = create_environment();
    let members = Corpus {
        users: corpus.users[..MEMBER_COUNT].into(),
    };
    fs::remove_dir_all(env.get_path("shards")).unwrap();
    let partition = env.config.federation.partition;
    for shard in Shard::partition_corpus(&members, MEMBER_COUNT, partition, 0).unwrap() {
        shard
            .write_directory(&env.get_path("shards").join(&shard.id))
            .unwrap();
    }
    let fleet = Fleet::new(&env);
    let _server = fleet.start_server("--interval 10ms");
    let _clients = env.start_program(&format!(
        "fed-client --data shards --server 127.0.0.1:{}",
        env.port
    ));
    // The clients' limits end the runs early: they then keep checking in, and no run starts.
    let (mut run_count, mut last_check_ins) = (0, 0);
    while run_count < 30 {
        std::thread::sleep(Duration::from_secs(1));
        let status = fleet.fetch_status();
        let read_count = |name| status["fleet"][name].as_u64().unwrap();
        if status["phase"] != "waiting" || read_count("runs_finished") > run_count {
            (run_count, last_check_ins) = (read_count("runs_finished"), read_count("check_ins"));
        } else if read_count("check_ins") > last_check_ins + 20 * MEMBER_COUNT as u64 {
            break;
        }
    }
    let version_count = fleet.list_parts().len();
    assert!(version_count > 2, "{version_count}");
    let aucs = measure_aucs(&env.load_model("fleet"), &corpus, MEMBER_COUNT);
    println!("{run_count} runs, {version_count} versions: {aucs:?}");
    assert!(aucs.iter().all(|&auc| auc <= 0.60), "{aucs:?}");
}

#[test]
fn membership_inference_fails_after_a_default_run() {
    let (env, corpus) = create_environment();
    env.start_simulator("run", "").expect_success();
    let metrics = env.read_metrics("run");
    assert_eq!(metrics["validation"]["published"], "final", "{metrics}");
    assert_eq!(metrics["closing"]["clients"], MEMBER_COUNT);

    let aucs = measure_aucs(&env.load_model("run"), &corpus, MEMBER_COUNT);
    println!("{aucs:?}");
    assert!(aucs.iter().all(|&auc| auc <= 0.60), "{aucs:?}");
}

#[test]
fn membership_inference_succeeds_after_overfitting_a_few_users() {
    let (corpus, member_count) = (generate_corpus(24), 4);
    let members = Corpus {
        users: corpus.users[..member_count].into(),
    };
    let mut config = RunConfig::default();
    let central = &mut config.central;
    (central.epochs, central.batch_size, central.learning_rate) = (15, 8, 2e-3);
    let initial = Model::load_pretrained().unwrap();
    let trained = train_central(initial, &config, &members, 0, &mut |_| {}).unwrap();
    let [_, likelihood_aucs @ ..] = measure_aucs(&trained, &corpus, member_count);
    assert!(
        likelihood_aucs.iter().all(|&auc| auc > 0.9),
        "{likelihood_aucs:?}"
    );
}
