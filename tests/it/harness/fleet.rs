//! `fed-server serve` on a test database, and the commands that inspect it.

use std::time::Duration;

use fed_database::testing::create_test_database;
use fed_database::{Database, DatabaseUrl};
use fed_federation::{Digest, ModelRef};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Port, Program, TestEnvironment, fetch_body, find_events, wait_until};

/// A fleet with `--out fleet`. Its database is PostgreSQL under `tests/with-postgres.sh`.
pub struct Fleet<'a> {
    env: &'a TestEnvironment,
    pub database: DatabaseUrl,
    pub status_port: Port,
    pub runtime: Runtime,
}

impl<'a> Fleet<'a> {
    pub fn new(env: &'a TestEnvironment) -> Self {
        let runtime = Runtime::new().unwrap();
        let database = runtime.block_on(create_test_database(&env.get_path("database")));
        Self {
            env,
            database: database.unwrap(),
            status_port: Port::reserve(),
            runtime,
        }
    }

    /// Returns once the coordinator listens.
    pub fn start_server(&self, flags: &str) -> Program {
        let server = self.env.start_program(&format!(
            "fed-server serve --config run.toml --out fleet --poll-interval {}ms --database {} \
             --listen 127.0.0.1:{} --status-listen 127.0.0.1:{} {flags}",
            // About 30 check-ins a second.
            30 * self.env.shards.len(),
            self.database.expose_secret(),
            self.env.port,
            self.status_port.number
        ));
        server.wait_for_event("status_listening");
        server
    }

    /// The elements that `fed-server COMMAND --json` prints.
    pub fn list_entries(&self, command: &str) -> Vec<Value> {
        let mut program =
            (self.env).start_program(&format!("fed-server {command} --out fleet --json"));
        program.wait_for_exit(0);
        serde_json::from_str(&program.read_stdout()).unwrap()
    }

    pub fn fetch_status(&self) -> Value {
        serde_json::from_str(&fetch_body(&self.status_port, "/status.json")).unwrap()
    }

    /// The parts of each version, oldest first.
    pub fn list_parts(&self) -> Vec<ModelRef> {
        let rows: Vec<String> = self.runtime.block_on(async {
            let database = Database::connect(&self.database).await.unwrap();
            let query = sqlx::query_scalar("SELECT parts FROM fleet_versions ORDER BY version");
            query.fetch_all(database.get_pool()).await.unwrap()
        });
        Vec::from_iter(rows.iter().map(|row| serde_json::from_str(row).unwrap()))
    }

    pub fn read_part<T: bytemuck::Pod>(&self, digest: Digest) -> Vec<T> {
        let chunks: Vec<Vec<u8>> = self.runtime.block_on(async {
            let database = Database::connect(&self.database).await.unwrap();
            let query = sqlx::query_scalar(
                "SELECT content FROM fleet_part_chunks WHERE digest = $1 ORDER BY chunk_index",
            );
            query
                .bind(digest.to_hex())
                .fetch_all(database.get_pool())
                .await
                .unwrap()
        });
        digest.read_values(&chunks.concat()[..]).unwrap()
    }
}

/// Returns the log entry that ends run `number`.
#[track_caller]
pub fn wait_for_run(server: &Program, number: usize) -> Value {
    // Each run has its own timeout.
    let mut count = 0;
    loop {
        count += 1;
        let list_runs = || find_events(&server.read_stderr(), "run_finished");
        let has_finished = || {
            std::thread::sleep(Duration::from_millis(50));
            list_runs().len() >= count
        };
        assert!(wait_until(has_finished), "{}", server.read_output());
        if let Some(entry) = list_runs().into_iter().find(|entry| entry["run"] == number) {
            return entry;
        }
    }
}
