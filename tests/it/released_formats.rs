//! The files of release 0.1.0 still open, and the text that enters its hashes has not changed.
//! `tests/fixtures/v1/README.md` describes how they were made.

use std::fs;
use std::path::Path;

use fed_config::RunConfig;
use fed_credentials::{AuthError, CertificateAuthority, ClientCredentials};
use fed_datasets::{ReadOptions, Shard};
use fed_federation::Digest;
use fed_model::Model;
use fed_secagg::ParticipationLog;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tonic::transport::CertificateDer;

use crate::harness::{Program, TestEnvironment, parse_log};

const MODEL_DIGEST: &str = "cd79d32f3bb709c38e5b9ea6ffd5e18dbfd856ef4920cd8376284afb076bad75";

/// An environment whose files are replaced by a copy of the fixtures.
fn copy_fixtures() -> TestEnvironment {
    let env = TestEnvironment::new(4, |_| {});
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1");
    for entry in walkdir::WalkDir::new(&fixtures) {
        let source = entry.unwrap().into_path();
        let target = env
            .get_path("")
            .join(source.strip_prefix(&fixtures).unwrap());
        if source.is_dir() {
            fs::create_dir_all(target).unwrap();
        } else {
            fs::copy(source, target).unwrap();
        }
    }
    env
}

fn read_json(env: &TestEnvironment, name: &str) -> Value {
    serde_json::from_slice(&fs::read(env.get_path(name)).unwrap()).unwrap()
}

fn resume_simulation(env: &TestEnvironment, flags: &str) -> Program {
    env.start_program(&format!(
        "fed-sim run --data corpus.csv --config config.toml {flags}"
    ))
}

/// Every value in `old` is in `new` too, which may have gained fields.
#[track_caller]
fn assert_contains(new: &Value, old: &Value) {
    match old {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, old)| assert_contains(&new[key], old)),
        Value::Array(items) => (0..)
            .zip(items)
            .for_each(|(index, old): (usize, _)| assert_contains(&new[index], old)),
        Value::Null => {}
        _ => assert_eq!(new, old),
    }
}

#[test]
fn a_model_keeps_its_digest_and_a_seed_its_initial_weights() {
    let env = copy_fixtures();
    assert_eq!(env.compute_digest("trained"), MODEL_DIGEST);
    env.load_model("trained")
        .save(&env.get_path("copy/model"))
        .unwrap();
    assert_eq!(env.compute_digest("copy"), MODEL_DIGEST);

    // The seed of each tensor is a hash of its name.
    let mut config = RunConfig::load(Some(&env.get_path("config.toml"))).unwrap();
    config.model.backbone = env.get_path("backbone").display().to_string();
    let weights = Model::build_initial(&config, None, &[], 0)
        .unwrap()
        .flatten_trainable_weights(&config);
    assert_eq!(
        Digest::from_bytes(bytemuck::cast_slice(&weights.unwrap())).to_hex(),
        "dff4f9698c3094951ada5349ba3d4d34d62b82f4b1cc8388ad1f392f59a8c9b8"
    );
}

#[test]
fn both_kinds_of_profile_accept_their_user_and_reject_an_impostor() {
    let env = copy_fixtures();
    for kind in ["text", "phrase"] {
        for (user, status) in [("genuine", 0), ("impostor", 1)] {
            let command = format!(
                "fed-client verify --json --profile profiles/{kind}.json typing/{kind}-{user}.csv"
            );
            let output = env.start_program(&command).expect_status(status);
            let verdict: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
            assert_eq!(verdict["accepted"], status == 0, "{output}");
            assert!(verdict["score"].as_f64().unwrap() > -1000.0, "{output}");
        }
        // The stored replay hashes still match the enrolment samples.
        let command = format!(
            "fed-client verify --json --profile profiles/{kind}.json typing/{kind}-enroll.csv"
        );
        let output = env.start_program(&command).expect_status(1);
        assert!(!output.contains(r#""accepted":true"#), "{output}");
        assert!(output.contains("replay"), "{output}");
    }
}

#[test]
fn shards_and_ledgers_open() {
    let env = copy_fixtures();
    let options = ReadOptions::default();
    let corpus = fed_datasets::read_corpus(&env.get_path("corpus.csv"), &options)
        .unwrap()
        .corpus;
    for expected in Shard::partition_corpus(&corpus, 4, fed_datasets::Partition::User, 0).unwrap() {
        let stored =
            Shard::read_path(&env.get_path("shards").join(&expected.id), &options).unwrap();
        assert_eq!(stored, expected);
    }

    // A ledger's checksum is a hash of its serialized fields.
    let directories = [
        "data/keystroke-federation/ledgers",
        "after-statistics/state/ledgers",
    ];
    let entries = directories
        .iter()
        .flat_map(|name| walkdir::WalkDir::new(env.get_path(name)));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().into_path()).collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "json")
    });
    assert_eq!(paths.len(), 8);
    for path in paths {
        let ledger = ParticipationLog::from_bytes(&fs::read(path).unwrap()).unwrap();
        assert_ne!(ledger, ParticipationLog::default());
    }
}

#[test]
fn a_run_that_stopped_between_rounds_resumes_with_its_clients() {
    let env = copy_fixtures();
    let before = env.read_metrics("between-rounds");
    let address = format!("127.0.0.1:{}", env.port);
    let command =
        format!("fed-server --config config.toml --listen {address} --out between-rounds");
    env.start_program(&format!("{command} --model finished/model"))
        .expect_error(&["--model was"]);
    let server = env.start_program(&format!("{command} --model trained/model"));
    env.start_program(&format!(
        "fed-client --data shards --server {address} --out client"
    ))
    .expect_success();
    server.expect_success();
    assert_eq!(env.read_client_counts("between-rounds"), [4, 4]);
    assert_contains(
        &env.read_metrics("between-rounds")["rounds"],
        &before["rounds"],
    );
    assert_eq!(
        env.compute_digest("client"),
        env.compute_digest("between-rounds")
    );
}

#[test]
fn a_run_that_stopped_after_the_statistics_keeps_its_rounds_and_drops_the_statistics() {
    for has_written_model in [false, true] {
        let env = copy_fixtures();
        let before = env.read_metrics("after-statistics");
        if has_written_model {
            // As after a crash while the finished model was being distributed.
            let model = env.get_path("after-statistics/model");
            env.load_model("finished").save(&model).unwrap();
            let run = read_json(&env, "after-statistics/state/run.json");
            fs::write(
                model.join("run.txt"),
                run["content"]["run"].as_str().unwrap(),
            )
            .unwrap();
        }
        resume_simulation(&env, "--out after-statistics").expect_success();
        let after = env.read_metrics("after-statistics");
        assert_contains(&after["rounds"], &before["rounds"]);
        assert_eq!(after["closing"]["clients"], 0);
        assert_eq!(after["validation"]["clients"], 4);

        let mut config = RunConfig::load(Some(&env.get_path("config.toml"))).unwrap();
        config.model.backbone = env.get_path("backbone").display().to_string();
        let initial = Model::build_initial(&config, None, &[], 0).unwrap();
        let [resumed, disclosing] = ["after-statistics", "finished"].map(|out| env.load_model(out));
        assert_ne!(
            disclosing.get_scorer().get_between_variances(),
            initial.get_scorer().get_between_variances()
        );
        assert_eq!(
            resumed.get_scorer().get_between_variances(),
            initial.get_scorer().get_between_variances()
        );
        let is_final = after["validation"]["published"] == "final";
        let expected = if is_final { disclosing } else { initial };
        assert!(
            resumed.flatten_trainable_weights(&config).unwrap()
                == expected.flatten_trainable_weights(&config).unwrap()
        );
    }
}

#[test]
fn a_private_run_resumes_with_its_spent_budget() {
    let env = copy_fixtures();
    let get_spent = || {
        env.read_metrics("private")["privacy"]["epsilon_spent"]
            .as_f64()
            .unwrap()
    };
    let spent_before = get_spent();
    resume_simulation(&env, "--out private").expect_error(&["federation.privacy"]);
    resume_simulation(&env, "--out private --epsilon 8").expect_success();
    assert_eq!(env.read_client_counts("private"), [4, 4]);
    assert!(spent_before < get_spent() && get_spent() <= 8.0);
}

#[test]
fn a_finished_run_keeps_its_metrics_and_other_flags_are_rejected() {
    let env = copy_fixtures();
    let (metrics, digest) = (env.read_metrics("finished"), env.compute_digest("finished"));
    for (flags, key) in [
        ("--rounds 3", "federation.rounds was 2"),
        ("--local-epochs 1", "training.epochs was 5"),
        ("--seed 1", "--seed was 0"),
    ] {
        resume_simulation(&env, &format!("--out finished {flags}")).expect_error(&[key]);
    }
    fs::remove_file(env.get_path("finished/metrics.json")).unwrap();
    resume_simulation(&env, "--out finished").expect_success();
    let mut rewritten = env.read_metrics("finished");
    rewritten["version"] = json!(1);
    assert_contains(&rewritten, &metrics);
    assert_eq!(env.compute_digest("finished"), digest);
}

#[test]
fn a_certificate_authority_authenticates_its_clients_and_issues_new_credentials() {
    let env = copy_fixtures();
    let authority = CertificateAuthority::open(&env.get_path("authority")).unwrap();
    let authenticate = |name: &str| {
        let file = read_json(&env, &format!("invitations/{name}.credentials"));
        let pem = file["certificate"].as_str().unwrap();
        authority.authenticate_client(Some(&[
            CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
        ]))
    };
    assert_eq!(
        authenticate("revoked"),
        Err(AuthError::Revoked("revoked".into()))
    );
    // Expiry is the last check of each, so either outcome shows that the file was parsed.
    match (
        authenticate("active"),
        ClientCredentials::read(&env.get_path("invitations/active.credentials")),
    ) {
        (Ok(name), Ok(credentials)) => {
            assert_eq!([&name, credentials.get_name()], ["active"; 2]);
            assert_eq!(
                credentials.get_server_url(),
                Some("https://localhost:50051")
            );
        }
        (Err(AuthError::Expired(_)), Err(error)) => {
            assert!(error.to_string().contains("expired on 2037"))
        }
        (admitted, read) => panic!("{admitted:?}, {:?}", read.err()),
    }

    let invite = "fed-server invite --authority authority --count 4 --out new";
    env.start_program(&format!("{invite} --server https://localhost:{}", env.port))
        .expect_success();
    let server = env.start_server("--tls --authority authority --rounds 1");
    env.start_program("fed-client --data shards --credentials new")
        .expect_success();
    server.expect_success();
}

#[test]
fn reproduce_keeps_its_trials_and_adds_new_ones() {
    let env = copy_fixtures();
    let before = read_json(&env, "reproduce/results.json");
    let command = "fed-sim reproduce --data corpus.csv --config reproduce.toml --out reproduce";
    let output = env
        .start_program(&format!(
            "{command} --methods central/manhattan,central/tempcharbert,central/lda"
        ))
        .expect_success();
    let is_plan = |entry: &Value| entry["pending_count"] == 1 && entry["completed_count"] == 2;
    assert!(parse_log(&output).iter().any(is_plan), "{output}");
    assert_contains(
        &read_json(&env, "reproduce/results.json")["central"],
        &before["central"],
    );
}

#[test]
fn pretraining_resumes_from_its_checkpoints() {
    let env = copy_fixtures();
    let checkpoint = "pretrain/model-without-channels.checkpoint";
    let header = fs::read(env.get_path(&format!("{checkpoint}.header"))).unwrap();
    let tensors: serde_json::Map<_, _> = serde_json::from_slice(&header).unwrap();
    let ends = tensors
        .values()
        .filter_map(|tensor| tensor["data_offsets"][1].as_u64());
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let block: Vec<f32> = (0..4099).map(|_| rng.random_range(-0.1..0.1)).collect();
    let byte_count = ends.max().unwrap() as usize;
    let values = bytemuck::cast_slice(&block).repeat(byte_count.div_ceil(size_of_val(&*block)));
    let bytes = [
        &(header.len() as u64).to_le_bytes()[..],
        &header,
        &values[..byte_count],
    ]
    .concat();
    fs::write(env.get_path(checkpoint), &bytes).unwrap();

    let command = "fed-sim pretrain --data pool.csv --config pretrain.toml --channel-steps 1 --batch 4 --out pretrain";
    env.start_program(&format!("{command} --steps 3"))
        .expect_error(&[checkpoint, "--out"]);
    env.start_program(&format!("{command} --steps 2"))
        .expect_success();
    // A step that was trained again would have replaced the checkpoint.
    assert!(fs::read(env.get_path(checkpoint)).unwrap() == bytes);
    assert_ne!(
        env.compute_digest("pretrain"),
        Model::load(&env.get_path("pretrain/model-without-channels"))
            .unwrap()
            .compute_digest()
            .unwrap()
    );
}
