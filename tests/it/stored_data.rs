//! No command replaces another's files, reads without a limit, or ignores a failed write.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use crate::harness::{TestEnvironment, set_single_round, wait_until};

const RUN: &str = "fed-sim run --data corpus --config run.toml";
const TRAIN: &str = "fed-sim train --data corpus --config run.toml";

#[test]
fn no_command_replaces_a_file_that_it_did_not_write() {
    let env = TestEnvironment::new(3, set_single_round);
    let server = "fed-server --config run.toml --listen 127.0.0.1:0";
    let pretrain = "fed-sim pretrain --data corpus";
    let reproduce = "fed-sim reproduce --data corpus --methods lda";
    let cases = [
        (RUN, "report.html"),
        (RUN, "state/blobs/notes.txt"),
        (RUN, "state/ledgers/notes.txt"),
        (RUN, "trials/lock"),
        (server, "report.html"),
        (TRAIN, "metrics.json"),
        (TRAIN, "state/run.json"),
        (pretrain, "model/model.safetensors"),
        (pretrain, "shipped.safetensors"),
        (reproduce, "report.html"),
        (reproduce, "state/run.json"),
    ];
    for (index, (command, name)) in cases.into_iter().enumerate() {
        let path = env.get_path(&format!("out-{index}/{name}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::create_dir_all(env.get_path(&format!("out-{index}/trials"))).unwrap();
        fs::write(&path, "the user's").unwrap();
        env.start_program(&format!("{command} --out out-{index}"))
            .expect_error(&["--out NEW_DIR"]);
        assert_eq!(fs::read(path).unwrap(), b"the user's");
    }
}

#[test]
fn the_model_flag_takes_a_run_directory() {
    let env = TestEnvironment::new(3, set_single_round);
    env.start_simulator("first", "").expect_success();
    env.start_simulator("run", "--model first").expect_success();
    // Both spellings name one model, so the coordinator finds this run finished.
    env.start_simulator("run", "--model first/model")
        .expect_success();
    env.start_program("fed-server --config run.toml --listen 127.0.0.1:0 --model first")
        .wait_for_event("listening");
    env.start_simulator("missing", "--model nowhere")
        .expect_error(&["nowhere"]);
    assert!(!env.get_path("missing").exists());
}

#[test]
fn local_epochs_above_the_step_limit_take_effect() {
    let env = TestEnvironment::new(3, |config| config.federation.rounds = 1);
    let [two, three] = [2, 3].map(|epochs| {
        let out = format!("epochs-{epochs}");
        env.start_simulator(&out, &format!("--local-epochs {epochs}"))
            .expect_success();
        env.read_metrics(&out)["rounds"][0]["loss"]
            .as_f64()
            .unwrap()
    });
    assert_ne!(two, three);
    env.start_simulator("epochs-3", "--local-epochs 3")
        .expect_success();
}

#[test]
fn a_killed_writer_leaves_no_temporary_directory_after_the_next_run() {
    let env = TestEnvironment::new(3, set_single_round);
    let abandoned = ["run/.model-partial-a1b2c3", "split/.shards-partial-a1b2c3"];
    for directory in abandoned {
        fs::create_dir_all(env.get_path(directory).join("content")).unwrap();
    }
    env.start_simulator("run", "").expect_success();
    env.start_program("fed-sim split --data corpus --out split")
        .expect_success();
    for entry in ["run", "split"]
        .iter()
        .flat_map(|out| fs::read_dir(env.get_path(out)).unwrap())
    {
        let name = entry.unwrap().file_name();
        assert!(!name.as_encoded_bytes().starts_with(b"."), "{name:?}");
    }
}

#[test]
fn an_interrupted_download_leaves_no_temporary_directory() {
    let env = TestEnvironment::new(3, |config| config.model.backbone = "mock".into());
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = format!("export HF_ENDPOINT=http://{}", hub.local_addr().unwrap());
    let list_cache = || {
        let entries = fs::read_dir(env.get_path("cache/fed/mock/main"))
            .into_iter()
            .flatten();
        entries
            .map(|entry| entry.unwrap().file_name())
            .collect::<Vec<_>>()
    };
    // The second process removes the directory of the first, and then its own.
    for signal in ["KILL", "TERM"] {
        let before = list_cache();
        let server =
            env.start_with_setup(&setup, "fed-server --config run.toml --listen 127.0.0.1:0");
        let (mut response, _) = hub.accept().unwrap();
        response
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nstalled")
            .unwrap();
        assert!(wait_until(|| list_cache()
            .iter()
            .any(|name| !before.contains(name))));
        assert_eq!(list_cache().len(), 1);
        server.send_signal(signal);
        if signal == "TERM" {
            server.expect_error(&["signal"]);
        } else {
            drop(server);
        }
    }
    assert_eq!(list_cache(), [""; 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_write_to_standard_output_is_an_error_and_a_run_still_saves_its_results() {
    let env = TestEnvironment::new(3, set_single_round);
    for command in [
        &format!("{RUN} --out run"),
        "fed-sim eval --data corpus --model run --json",
        "fed-sim inspect corpus",
        "fed-sim split --data corpus --out split",
        "fed-server invite --server https://localhost:1",
        "fed-server revoke client-000",
        "fed-client --help",
    ] {
        env.start_with_setup("exec >/dev/full", command)
            .expect_error(&["No space left on device"]);
    }
    assert_eq!(env.read_client_counts("run"), [3]);
    env.load_model("run");

    // A closed pipe is not an error, and a full standard error loses only logs.
    let closed_pipe = "mkfifo pipe; exec 3<>pipe >pipe 3<&-; rm pipe";
    env.start_with_setup(closed_pipe, &format!("{RUN} --out piped"))
        .expect_success();
    env.start_with_setup("exec 2>/dev/full", &format!("{RUN} --out unlogged"))
        .expect_success();
    env.start_with_setup(
        closed_pipe,
        "fed-server invite --server https://localhost:1",
    )
    .expect_success();
}

#[test]
fn an_oversized_file_is_rejected_by_every_reader() {
    let env = TestEnvironment::new(3, set_single_round);
    env.start_simulator("run", "").expect_success();
    let assert_rejected = |command: &str, name: &str| {
        let (path, backup) = (env.get_path(name), env.get_path("backup"));
        fs::rename(&path, &backup).unwrap();
        // Sparse, and over every limit.
        fs::File::create(&path).unwrap().set_len(3 << 30).unwrap();
        env.start_program(command)
            .expect_error(&[name.rsplit('/').next().unwrap()]);
        fs::rename(backup, path).unwrap();
    };
    env.start_program("fed-server --config /dev/zero")
        .expect_error(&["/dev/zero", "limit"]);
    assert_rejected(RUN, "run.toml");
    assert_rejected(RUN, "backbone/vocab.txt");
    for name in ["config.json", "vocab.txt", "model.safetensors"] {
        assert_rejected(&format!("{RUN} --model run"), &format!("run/model/{name}"));
    }
    for name in ["run.json", "checkpoint.json"] {
        assert_rejected(&format!("{RUN} --out run"), &format!("run/state/{name}"));
    }
}
