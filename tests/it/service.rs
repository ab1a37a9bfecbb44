//! `fed-client serve --credentials` as one client of a fleet, on two replicas.

use std::time::Duration;

use fed_credentials::CertificateAuthority;
use fed_keystrokes::{Sample, Synthetic};
use serde_json::{Value, json};

use crate::harness::{
    Port, Program, TestEnvironment, find_events, set_default_model, set_single_round, wait_until,
};

const SECRET: &str = "test-secret-0123456789";

struct Replica {
    program: Program,
    port: Port,
}

impl Replica {
    /// Each replica has its own data directory.
    fn start(env: &TestEnvironment, database: &str) -> Self {
        let port = Port::reserve();
        let setup = format!(
            "export FED_API_KEY={SECRET} FED_STORAGE_KEY={SECRET} XDG_DATA_HOME=$PWD/{}",
            port.number
        );
        let command = format!(
            "fed-client serve --listen 127.0.0.1:{} --database {database} \
             --credentials site.credentials --server https://127.0.0.1:{}",
            port.number, env.port
        );
        let program = env.start_with_setup(&setup, &command);
        program.wait_for_event("listening");
        Self { program, port }
    }

    /// A GET without `samples`, and otherwise a POST of their events.
    fn call_api(&self, user_path: &str, samples: &[Sample]) -> Value {
        let (mut events, mut time_ms) = (Vec::new(), 0);
        for (code, hold, flight) in samples.iter().flat_map(|s| &s.presses).map(|p| p.to_row()) {
            time_ms += if flight < 0 { 2000 } else { flight };
            events.extend([(time_ms, "down", code), (time_ms + hold.max(1), "up", code)]);
        }
        events.sort();
        let events = events
            .iter()
            .map(|(time, kind, code)| json!({"type": kind, "code": code, "time": time}));
        let request = ureq::http::Request::builder()
            .method(if samples.is_empty() { "GET" } else { "POST" })
            .uri(format!(
                "http://127.0.0.1:{}/v1/users/{user_path}",
                self.port.number
            ))
            .header("Authorization", format!("Bearer {SECRET}"))
            .header("Content-Type", "application/json")
            .body(json!({"events": Vec::from_iter(events)}).to_string());
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let mut response = agent.run(request.unwrap()).unwrap();
        serde_json::from_slice(&response.body_mut().read_to_vec().unwrap()).unwrap()
    }
}

#[test]
fn one_replica_trains_and_migrates_and_another_takes_over_with_renewed_credentials() {
    let env = TestEnvironment::new(3, |config| {
        set_default_model(config);
        set_single_round(config);
        config.training.max_steps = 1;
    });
    let corpus = Synthetic {
        users: 2,
        samples_per_user: 20..=20,
        ..Synthetic::default()
    };
    let users = corpus.generate().users;
    let coordinator = env.start_program(&format!(
        "fed-server serve --config run.toml --out fleet --poll-interval 100ms --tls --listen 127.0.0.1:{}",
        env.port
    ));
    coordinator.wait_for_event("listening");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let database = runtime.block_on(fed_database::testing::create_test_database(
        &env.get_path("site"),
    ));
    let database = database.unwrap().expose_secret();
    let authority =
        CertificateAuthority::open(&env.get_data_directory().join("authority")).unwrap();
    let issue_credentials = |name: &str, seconds| {
        let (validity, path) = (
            Duration::from_secs(seconds),
            env.get_path(&format!("{name}.credentials")),
        );
        authority
            .issue_credentials(name, None, validity, &path)
            .unwrap();
    };
    let _devices = [0, 1].map(|index| {
        issue_credentials(&format!("device-{index}"), 3600);
        env.start_client(index, &format!("--credentials device-{index}.credentials"))
    });
    // Short enough to be renewed during the test.
    issue_credentials("site", 40);

    let leader = Replica::start(&env, &database);
    leader.program.wait_for_event("lease_acquired");
    let standby = Replica::start(&env, &database);
    standby.call_api("ana/enrollments", &users[0].samples[..15]);
    // The run needs three clients, so the site has trained once there is a second model.
    assert_eq!(
        leader.program.wait_for_event("model_installed")["version"],
        2
    );
    let migration = leader
        .program
        .wait_for_entry(|entry| entry["action"] == "migration");
    let (ana, trained_digest) = (standby.call_api("ana", &[]), env.compute_digest("fleet"));
    assert!(ana["retained_keys"].as_u64() > Some(750), "{ana}");
    assert_eq!(
        ana["model"] == trained_digest,
        migration["outcome"] == "switched"
    );
    assert!(["switched", "rejected"].contains(&migration["outcome"].as_str().unwrap()));

    leader.call_api("ben/enrollments", &users[1].samples[..15]);
    assert_eq!(standby.call_api("ben", &[])["model"], trained_digest);

    // Once the leader has used its renewed credentials, the issued ones are revoked.
    leader.program.wait_for_event("credentials_renewed");
    std::thread::sleep(Duration::from_secs(1));
    assert!(find_events(&standby.program.read_stderr(), "lease_acquired").is_empty());
    drop(leader);

    env.start_program("fed-server rollback 1 --out fleet")
        .expect_success();
    assert_eq!(
        standby.program.wait_for_event("model_installed")["version"],
        1
    );
    let initial_digest = fed_model::Model::load_or_pretrained(None)
        .unwrap()
        .compute_digest()
        .unwrap();
    for (name, user) in ["ana", "ben"].into_iter().zip(&users) {
        assert!(wait_until(
            || standby.call_api(name, &[])["model"] == initial_digest
        ));
        let reply = standby.call_api(&format!("{name}/verifications"), &user.samples[19..]);
        assert_eq!(reply["accepted"], true);
    }
}
