//! With a private D-Bus. `tests/agent-vm.sh` runs the real logind, polkit and capture service.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use fed_keystrokes::Sample;
use serde_json::json;

use super::harness::{Device, Process, wait_until};
use super::mock_services::MockDesktop;
use crate::{create_events, generate_corpus};

const AGENT: &str = "agent --source evdev --profile profile.json --accept-recording";

fn bind_capture_socket(device: &mut Device) -> UnixListener {
    let path = device.get_path("capture.sock");
    (device.environment).push(("FED_CAPTURE_SOCKET", path.display().to_string()));
    let listener = UnixListener::bind(path).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn accept_capture(listener: &UnixListener) -> UnixStream {
    let mut accepted = None;
    wait_until("a connection", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut stream, mut request) = (accepted.unwrap().0, String::new());
    BufReader::new(&stream).read_line(&mut request).unwrap();
    assert_eq!(request.trim(), r#""capture""#);
    writeln!(stream, "{}", json!({"Ok": null})).unwrap();
    stream
}

fn send_keys(stream: &mut UnixStream, samples: &[Sample]) {
    for event in create_events(samples, 0.0) {
        let (code, time_ms, is_down) = (&event["code"], &event["time"], event["type"] == "down");
        let key = json!({"keyboard": "desk", "code": code, "is_down": is_down, "time_ms": time_ms});
        writeln!(stream, "{}", json!({"key": key})).unwrap();
    }
}

#[test]
#[ignore = "needs dbus-daemon"]
fn the_agent_follows_logind_and_records_only_with_a_notification() {
    let (mut device, corpus) = (Device::new(), generate_corpus());
    let (desktop, listener) = (
        MockDesktop::start(&mut device),
        bind_capture_socket(&mut device),
    );
    device.enrol_profile(&corpus.users[0].samples[..8]);
    let _agent = device.spawn_command(AGENT);
    let mut capture = accept_capture(&listener);
    device.wait_for_phase("watching");
    let notification_count = desktop.get_state().notifications.len();
    assert!(desktop.get_state().notifications[notification_count - 1].starts_with("Recording"));
    desktop.dismiss_notification();
    wait_until("a new notification", || {
        desktop.get_state().notifications.len() > notification_count
    });

    desktop.change_session(|state| state.session_owner_id += 1);
    device.wait_for_phase("inactive");
    desktop.change_session(|state| state.session_owner_id -= 1);
    device.wait_for_phase("watching");
    desktop.set_suspending(true);
    device.wait_for_phase("inactive");
    desktop.set_suspending(false);
    device.wait_for_phase("watching");
    assert!(device.list_events("unlocked").is_empty());

    send_keys(&mut capture, &corpus.users[1].samples[..2]);
    device.wait_for_locks(1);
    desktop.change_session(|state| state.is_locked = true);
    wait_until("a lock request", || {
        desktop.get_state().lock_request_count == 1
    });
    desktop.change_session(|state| state.is_locked = false);
    wait_until("the unlock", || device.list_events("unlocked").len() == 1);

    desktop.stop_notification_service();
    device.wait_for_locks(2);
    device.wait_for_phase("unavailable");
}

#[test]
#[ignore = "needs dbus-daemon"]
fn polkit_decides_enrolment_and_pause_and_a_pause_ends_the_capture() {
    let mut device = Device::new();
    let (desktop, listener) = (
        MockDesktop::start(&mut device),
        bind_capture_socket(&mut device),
    );
    let _agent = device.spawn_command(AGENT);
    let mut capture = accept_capture(&listener);
    wait_until("polkit's dialog", || {
        desktop.get_state().checked_actions.len() == 1
    });
    for request in ["agent enroll", "agent pause", "agent erase"] {
        assert_eq!(device.run_command(request).status.code(), Some(2));
        assert_eq!(device.get_status()["phase"], "awaiting_authentication");
    }
    assert_eq!(device.list_events("denied").len(), 3);
    let policy = include_str!("../../../../packaging/org.keystroke-federation.agent.policy");
    for action in &desktop.get_state().checked_actions {
        assert!(
            policy.contains(&format!("<action id=\"{action}\">")),
            "{action}"
        );
    }

    desktop.get_state().is_password_correct = true;
    assert!(device.run_command("agent enroll").status.success());
    send_keys(&mut capture, &generate_corpus().users[0].samples[..4]);
    wait_until("progress", || device.get_status()["enrolment_percent"] != 0);
    assert!(device.run_command("agent pause").status.success());
    wait_until("the end of the capture", || {
        writeln!(capture, r#""events_lost""#).is_err()
    });
    assert_eq!(device.count_locks(), 0);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring"]
fn the_key_is_in_the_keyring_and_typing_is_kept_while_that_is_unavailable() {
    let (mut device, corpus) = (Device::new(), generate_corpus());
    let desktop = MockDesktop::start(&mut device);
    let mut command = Command::new("gnome-keyring-daemon");
    command.args(["--foreground", "--unlock", "--components=secrets"]);
    command.env_clear().envs(device.environment.clone());
    command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, device.home.path())));
    let mut keyring = Process(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    write!(keyring.0.stdin.take().unwrap(), "password").unwrap();
    wait_until("the keyring", || {
        desktop.has_owner("org.freedesktop.secrets")
    });
    let run_agent = |samples: &[Sample]| {
        let mut agent = device.spawn_command("agent --source stdin --accept-recording");
        device.wait_for_phase("enrolling");
        let initial_key_count = device.get_status()["stored_key_count"].clone();
        agent.type_samples(samples);
        assert_eq!(agent.wait_for_exit(), Some(0));
        initial_key_count
    };
    assert_eq!(run_agent(&corpus.users[0].samples[..3]), 0);
    assert_ne!(run_agent(&[]), 0);

    drop(keyring);
    let sealed = std::fs::read(device.get_agent_path("typing.sealed")).unwrap();
    assert_eq!(run_agent(&corpus.users[0].samples[3..6]), 0);
    assert!(std::fs::read(device.get_agent_path("typing.sealed")).unwrap() == sealed);
    assert!(!device.get_agent_path("key").exists());
}
