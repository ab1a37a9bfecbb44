//! `fed-client serve`, on SQLite or, under `tests/with-postgres.sh`, on PostgreSQL.

mod limits;
mod profiles;
mod replicas;
mod startup;
mod streams;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use fed_database::{Database, DatabaseUrl};
use fed_keystrokes::{Millis, Press, User};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ureq::http::{Request, Response};

use super::*;

pub const API_KEY: &str = "test-api-key-0123456789";
const STORAGE_KEY: &str = "test-storage-key-0123456789";

static USERS: LazyLock<Vec<User>> = LazyLock::new(|| generate_corpus().users);

/// A database, and the data directory and the log of its replicas.
pub struct Site {
    pub home: TempDir,
    database_url: DatabaseUrl,
    runtime: tokio::runtime::Runtime,
}

impl Site {
    pub fn create() -> Self {
        let (home, runtime) = (
            TempDir::new().unwrap(),
            tokio::runtime::Runtime::new().unwrap(),
        );
        let database_url = fed_database::testing::create_test_database(home.path());
        Self {
            database_url: runtime.block_on(database_url).unwrap(),
            home,
            runtime,
        }
    }

    fn create_command(&self, flags: &str) -> Command {
        let arguments = format!("serve --listen 127.0.0.1:0 {flags}");
        let mut command = create_command(&self.home, arguments.trim_end());
        let mut log_options = File::options();
        let log = log_options.create(true).append(true);
        command
            .env("FED_API_KEY", API_KEY)
            .env("FED_STORAGE_KEY", STORAGE_KEY)
            .env("FED_DATABASE_URL", self.database_url.expose_secret())
            .env("FED_LOG_FORMAT", "json")
            .stderr(log.open(self.home.path().join("log")).unwrap());
        command
    }

    pub fn start_replica(&self, flags: &str) -> Server {
        Server::start(&mut self.create_command(flags))
    }

    fn read_log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    fn connect_database(&self) -> Database {
        let database = self.runtime.block_on(Database::connect(&self.database_url));
        database.unwrap()
    }

    /// The bytes in every row that belongs to a user.
    fn read_user_rows(&self) -> Vec<Vec<u8>> {
        let statement = "SELECT state FROM service_users UNION ALL SELECT content FROM service_records \
                         UNION ALL SELECT user_key FROM service_samples";
        let database = self.connect_database();
        let rows = sqlx::query_scalar(statement).fetch_all(database.get_pool());
        let rows = self.runtime.block_on(rows).unwrap();
        self.runtime.block_on(database.close());
        rows
    }
}

/// A process that prints its URL. Dropping it sends SIGKILL.
pub struct Server {
    process: Child,
    pub url: String,
    agent: ureq::Agent,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self {
            url: lines.next().expect("the server starts").unwrap(),
            process,
            agent: create_agent_config().build().into(),
        }
    }

    fn send_request(&self, request: Request<String>) -> Response<String> {
        let response = self.agent.run(request).unwrap();
        response.map(|mut body| body.read_to_string().unwrap())
    }

    pub fn get_text(&self, path: &str) -> String {
        let request = Request::get(format!("{}{path}", self.url));
        let response = self.send_request(request.body(String::new()).unwrap());
        assert_eq!(response.status(), 200, "{path}");
        response.into_body()
    }

    fn build_call(&self, method: &str, user_path: &str, body: String) -> Request<String> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}v1/users/{user_path}", self.url))
            .header("Authorization", format!("Bearer {API_KEY}"))
            .header("Content-Type", "application/json");
        request.body(body).unwrap()
    }

    /// The reply or the problem details, or null for an empty body.
    pub fn call_api(&self, method: &str, user_path: &str, body: Option<Value>) -> Value {
        let body = body.map_or(String::new(), |body| body.to_string());
        let response = self.send_request(self.build_call(method, user_path, body));
        serde_json::from_str(response.body()).unwrap_or_default()
    }

    fn post_events(&self, user_path: &str, events: &[Value]) -> Value {
        self.call_api("POST", user_path, Some(json!({"events": events})))
    }

    fn post_sample(&self, user_path: &str, sample: &Sample) -> Value {
        self.post_events(user_path, &create_events(std::slice::from_ref(sample), 0.0))
    }

    /// Enrols `ana` on the first 8 samples of the first synthetic user.
    fn enrol_ana(&self) {
        let reply = self.post_events(
            "ana/enrollments",
            &create_events(&USERS[0].samples[..8], 0.0),
        );
        assert_eq!(reply["enrolled"], true, "{reply}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn create_agent_config() -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    let config = ureq::Agent::config_builder();
    config.proxy(None).http_status_as_error(false)
}

/// Entries of the password `orangejuice`, in the rhythm of synthetic user `user_index`.
pub fn generate_entries(user_index: u64, count: usize) -> Vec<Sample> {
    let mut rng = StdRng::seed_from_u64(user_index);
    let means = b"ORANGEJUICE".map(|code| {
        let (hold, flight) = (rng.random_range(60.0..130.0), rng.random_range(90.0..350.0));
        (fed_keystrokes::Key(code), hold, flight)
    });
    let mut draw_time = |mean: f64| Millis::new(mean * rng.random_range(0.85..1.15));
    let entries = (0..count).map(|_| {
        let presses = means.map(|(key, hold, flight)| Press {
            key,
            hold: draw_time(hold),
            flight: draw_time(flight),
        });
        let presses = presses.into();
        Sample { presses }
    });
    entries.collect()
}

/// The events of `entry`, as from a password field.
fn create_indexed_events(entry: &Sample) -> Vec<Value> {
    let mut entry = entry.clone();
    (entry.presses.iter_mut().zip(0..)).for_each(|(press, index)| press.key.0 = index);
    let convert_event =
        |e: Value| json!({"type": e["type"], "index": e["code"], "time": e["time"]});
    create_events(&[entry], 0.0)
        .into_iter()
        .map(convert_event)
        .collect()
}
