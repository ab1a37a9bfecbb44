//! A real X server, `xdotool` replaying synthetic users in real time, and `i3lock`.

use std::process::{Command, Stdio};

use fed_keystrokes::{Key, KeyCodeSet, Sample};

use super::harness::{Device, Process, wait_until};
use crate::{create_events, generate_corpus, get_event_time};

struct Display {
    name: String,
    _server: Process,
}

impl Display {
    fn start() -> Self {
        let mut command = Command::new("Xvfb");
        command.args(["-displayfd", "1", "-nolisten", "tcp", "-noreset"]);
        let (server, number) = Process::spawn_and_read_line(&mut command);
        Self {
            name: format!(":{number}"),
            _server: server,
        }
    }

    fn create_xdotool(&self) -> Command {
        let mut command = Command::new("xdotool");
        command.env("DISPLAY", &self.name).stdout(Stdio::null());
        command
    }

    fn has_window(&self, title: &str) -> bool {
        let arguments = ["search", "--onlyvisible", "--name", title];
        let status = self.create_xdotool().args(arguments).status();
        status.unwrap().success()
    }

    fn spawn_replay(&self, samples: &[Sample], speed: f64) -> Process {
        let (mut command, mut time_ms) = (self.create_xdotool(), None);
        for event in create_events(samples, 0.0) {
            let key = Key(event["code"].as_u64().unwrap() as u8);
            let decode_key = |code| Key::from_code(KeyCodeSet::X11.decode_key(code).0);
            let code = (10..256).find(|&code| decode_key(code) == key).unwrap();
            let event_ms = get_event_time(&event);
            let delay_ms = (event_ms - time_ms.replace(event_ms).unwrap_or(event_ms)) / speed;
            let action = format!("key{}", event["type"].as_str().unwrap());
            command.args(["sleep", &(delay_ms / 1e3).to_string()]);
            command.args([&action, "--delay", "0", &code.to_string()]);
        }
        Process(command.spawn().unwrap())
    }
}

#[test]
#[ignore = "needs Xvfb, xdotool and i3lock"]
fn an_impostor_gets_i3lock_and_the_user_does_not() {
    let (display, mut device, corpus) = (Display::start(), Device::new(), generate_corpus());
    let [genuine, impostor] = [0, 1].map(|index| &corpus.users[index].samples);
    // Without the password, the test unlocks by ending i3lock.
    let locker = "i3lock --nofork & echo $! > locker.pid; wait";
    device
        .environment
        .push(("FED_AGENT_LOCK_COMMAND", locker.into()));
    device.environment.push(("DISPLAY", display.name.clone()));
    device.enrol_profile(&genuine[..12]);
    let agent =
        device.spawn_command("agent --source x11 --profile profile.json --accept-recording");
    device.wait_for_phase("watching");
    assert!(display.has_window("Keystroke agent"));
    let unlock_screen = || {
        let process_id = std::fs::read_to_string(device.get_path("locker.pid")).unwrap();
        let status = Command::new("sh")
            .args(["-c", &format!("kill {process_id}")])
            .status();
        assert!(status.unwrap().success());
        wait_until("the end of i3lock", || !display.has_window("i3lock"));
    };

    display.spawn_replay(&genuine[12..13], 1.0).wait_for_exit();
    let decisions = device.list_events("decision");
    assert!(decisions.iter().any(|event| event["state"] == "trusted"));
    assert!(device.list_events("takeover").is_empty());

    let replay = display.spawn_replay(&impostor[..3], 1.0);
    wait_until("i3lock", || display.has_window("i3lock"));
    drop(replay);
    // A shorter command does not count as a locker.
    std::thread::sleep(std::time::Duration::from_secs(2));
    unlock_screen();
    device.wait_for_phase("watching");
    assert_eq!(device.list_events("unlocked").len(), 1);

    // Nothing tells the agent of a lock that the user starts. The X server withholds those keys.
    let mut command = Command::new("i3lock");
    let manual_locker = Process(
        command
            .arg("--nofork")
            .env("DISPLAY", &display.name)
            .spawn()
            .unwrap(),
    );
    wait_until("i3lock", || display.has_window("i3lock"));
    // It grabs the keyboard just after it shows its window.
    std::thread::sleep(std::time::Duration::from_secs(1));
    display.spawn_replay(&impostor[3..4], 10.0).wait_for_exit();
    assert!(device.get_status()["trust"].is_null());
    drop(manual_locker);
    wait_until("the end of i3lock", || !display.has_window("i3lock"));

    drop(agent);
    wait_until("i3lock after the kill", || display.has_window("i3lock"));
    unlock_screen();
}
