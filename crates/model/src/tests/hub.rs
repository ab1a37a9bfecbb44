//! Downloads from a mock hub on loopback. Each runs in a child process with its own environment.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fed_config::RunConfig;

use crate::{Model, write_test_backbone};

const FILES: [&str; 3] = ["vocab.txt", "model.safetensors", "config.json"];

/// Set in a child process, to the name of the backbone that it fetches.
const CHILD_VARIABLE: &str = "FED_TEST_BACKBONE";

#[derive(Default)]
struct State {
    request_count: usize,
    /// Each is sent once, verbatim, in place of the response to a request for its file.
    overrides: Vec<(&'static str, Vec<u8>)>,
}

/// Serves the test backbone as `mock/bert`.
struct MockHub {
    directory: tempfile::TempDir,
    url: String,
    state: Arc<Mutex<State>>,
}

fn build_response(status_and_headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status_and_headers}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

impl MockHub {
    fn start() -> Self {
        let (directory, state) = (tempfile::tempdir().unwrap(), Arc::<Mutex<State>>::default());
        let backbone = directory.path().join("backbone");
        write_test_backbone(&backbone).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, shared_state) = (
            format!("http://{}", listener.local_addr().unwrap()),
            state.clone(),
        );
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                let file = path.trim_start_matches("/mock/bert/resolve/main/");
                let mut state = shared_state.lock().unwrap();
                state.request_count += 1;
                let response = match state.overrides.iter().position(|(name, _)| *name == file) {
                    Some(index) => state.overrides.remove(index).1,
                    None if FILES.contains(&file) => {
                        build_response("200 OK", &fs::read(backbone.join(file)).unwrap())
                    }
                    None => build_response("404 Not Found", b""),
                };
                let _ = stream.write_all(&response);
            }
        });
        Self {
            directory,
            url,
            state,
        }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn override_response(&self, file: &'static str, response: Vec<u8>) {
        self.state.lock().unwrap().overrides.push((file, response));
    }

    fn take_request_count(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().request_count)
    }

    /// Fetches the backbone with only these `variables`, `HOME` and `HF_ENDPOINT` set.
    fn fetch_backbone(&self, variables: &[(&str, &str)]) -> Result<(), String> {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "tests::hub::a_backbone_is_downloaded_once"])
            .env_clear()
            .env(CHILD_VARIABLE, "mock/bert")
            .env("HOME", self.directory.path())
            .env("HF_ENDPOINT", &self.url)
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        assert!(stdout.contains("running 1 test"), "{stdout}");
        output.status.success().then_some(()).ok_or(stdout)
    }

    #[track_caller]
    fn assert_fetch_fails(&self, variables: &[(&str, &str)], expected: &str) {
        let error = self.fetch_backbone(variables).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

fn has_cached_backbone(home: &Path) -> bool {
    home.join("fed/mock/bert/main/config.json").is_file()
}

/// Also the entry point of the child processes.
#[test]
fn a_backbone_is_downloaded_once() {
    if let Ok(backbone) = std::env::var(CHILD_VARIABLE) {
        let mut run_config = RunConfig::default();
        run_config.model.backbone = backbone;
        return Model::prefetch_backbone(&run_config).unwrap_or_else(|error| panic!("{error}"));
    }
    let hub = MockHub::start();
    for expected_request_count in [3, 0] {
        hub.fetch_backbone(&[]).unwrap();
        assert_eq!(hub.take_request_count(), expected_request_count);
    }
    assert!(has_cached_backbone(&hub.get_path(".cache/huggingface")));
}

#[test]
fn a_200_response_that_is_not_the_file_is_replaced_by_the_next_fetch() {
    for file in FILES {
        let hub = MockHub::start();
        hub.override_response(file, build_response("200 OK", b"<html>Sign in</html>"));
        hub.assert_fetch_fails(&[], file);
        hub.assert_fetch_fails(&[("HF_HUB_OFFLINE", "1")], "no valid copy");
        hub.fetch_backbone(&[]).unwrap();
    }
}

#[test]
fn a_truncated_vocabulary_is_rejected_in_a_response_and_in_the_cache() {
    let hub = MockHub::start();
    let vocabulary = fs::read(hub.get_path("backbone/vocab.txt")).unwrap();
    let truncated = &vocabulary[..vocabulary.len() - 20];
    // Without Content-Length, a closed connection looks like the end of the body.
    hub.override_response(
        "vocab.txt",
        [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", truncated].concat(),
    );
    hub.assert_fetch_fails(&[], "vocab_size");
    let response = build_response("200 OK", &vocabulary);
    hub.override_response("vocab.txt", response[..response.len() - 1].into());
    hub.assert_fetch_fails(&[], "vocab.txt");

    hub.fetch_backbone(&[]).unwrap();
    let cached = hub.get_path(".cache/huggingface/fed/mock/bert/main/vocab.txt");
    fs::write(&cached, truncated).unwrap();
    hub.fetch_backbone(&[]).unwrap();
    assert_eq!(fs::read(cached).unwrap(), vocabulary);
}

#[test]
fn status_429_is_retried_after_its_delay_a_bounded_number_of_times() {
    let hub = MockHub::start();
    let limit_rate = |seconds: u64| {
        let head = format!("429 Too Many Requests\r\nRetry-After: {seconds}");
        hub.override_response("vocab.txt", build_response(&head, b""));
    };
    (0..6).for_each(|_| limit_rate(0));
    hub.assert_fetch_fails(&[], "429 Too Many Requests");
    assert_eq!(hub.take_request_count(), 6);

    limit_rate(2);
    let start = Instant::now();
    hub.fetch_backbone(&[]).unwrap();
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_eq!(hub.take_request_count(), 4);
}

#[test]
fn offline_mode_sends_no_request_and_reads_the_shared_cache() {
    let (hub, offline) = (MockHub::start(), [("HF_HUB_OFFLINE", "1")]);
    hub.assert_fetch_fails(&offline, "HF_HUB_OFFLINE");
    let repository = hub.get_path(".cache/huggingface/hub/models--mock--bert");
    write_test_backbone(&repository.join("snapshots/abc123")).unwrap();
    fs::create_dir(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), "abc123").unwrap();
    hub.fetch_backbone(&offline).unwrap();
    assert_eq!(hub.take_request_count(), 0);
}

#[test]
fn no_proxy_bypasses_the_proxy() {
    let (hub, proxy) = (MockHub::start(), MockHub::start());
    hub.assert_fetch_fails(&[("HTTP_PROXY", &proxy.url)], "mock/bert");
    assert_eq!(
        [&hub, &proxy]
            .map(MockHub::take_request_count)
            .map(|count| count > 0),
        [false, true]
    );
    hub.fetch_backbone(&[("HTTP_PROXY", &proxy.url), ("NO_PROXY", "127.0.0.1")])
        .unwrap();
    assert_eq!([&hub, &proxy].map(MockHub::take_request_count), [3, 0]);
}

#[test]
fn the_cache_is_in_hf_home_or_else_in_xdg_cache_home() {
    let hub = MockHub::start();
    let [xdg, home] = ["xdg", "hf"].map(|name| hub.get_path(name));
    let variables = [
        ("XDG_CACHE_HOME", xdg.to_str().unwrap()),
        ("HF_HOME", home.to_str().unwrap()),
    ];
    hub.fetch_backbone(&variables).unwrap();
    assert!(has_cached_backbone(&home) && !xdg.exists());
    hub.fetch_backbone(&variables[..1]).unwrap();
    assert!(has_cached_backbone(&xdg.join("huggingface")));
    assert!(!hub.get_path(".cache").exists());
}

#[test]
fn an_unresponsive_hub_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let variables = [("HF_ENDPOINT", &*url), ("HF_HUB_DOWNLOAD_TIMEOUT", "1")];
    MockHub::start().assert_fetch_fails(&variables, "timeout");
}
