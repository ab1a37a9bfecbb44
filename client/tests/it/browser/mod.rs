//! Pages in Chromium, with key events that enter through the browser's own input path.

mod demo;
mod login;
mod recorder;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use fed_keystrokes::Key;

use super::demo::start_demo;
use super::service::generate_entries;
use super::*;

/// Speaks the DevTools protocol over a pipe.
struct Chromium {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    call_count: u64,
    /// The time of the last key event, in milliseconds since 1970.
    time_ms: f64,
}

impl Chromium {
    fn open(url: &str, home: &TempDir) -> Chromium {
        let script = "exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe \
                      --disable-background-networking --disable-component-update --no-proxy-server \
                      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
                      --window-size=1200,900 --user-data-dir=browser 3<&0 4>&1 >/dev/null 2>&1";
        let mut command = Command::new("sh");
        let command = command.args(["-c", script]).current_dir(home);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Chromium {
            replies: BufReader::new(process.stdout.take().unwrap()),
            process,
            session: None,
            call_count: 0,
            time_ms: 0.0,
        };
        let target =
            browser.call_method("Target.createTarget", json!({"url": url}))["targetId"].take();
        let attach = json!({"targetId": target, "flatten": true});
        browser.session =
            Some(browser.call_method("Target.attachToTarget", attach)["sessionId"].take());
        browser
    }

    fn call_method(&mut self, method: &str, params: Value) -> Value {
        self.send_command(method, params);
        self.read_last_reply()
    }

    fn send_command(&mut self, method: &str, params: Value) {
        self.call_count += 1;
        let mut message = json!({"id": self.call_count, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let mut pipe = self.process.stdin.as_ref().unwrap();
        let sent = pipe.write_all(format!("{message}\0").as_bytes());
        sent.expect("is chromium installed?");
    }

    fn read_last_reply(&mut self) -> Value {
        let replies = (&mut self.replies).split(0);
        let mut replies = replies.map(|r| serde_json::from_slice::<Value>(&r.unwrap()).unwrap());
        let reply = replies.find(|reply| reply["id"] == self.call_count);
        reply.expect("is chromium installed?")["result"].take()
    }

    fn evaluate_script(&mut self, expression: &str) -> Value {
        self.call_method("Runtime.evaluate", json!({"expression": expression}))["result"]["value"]
            .take()
    }

    fn wait_until(&mut self, condition: &str) {
        let started = Instant::now();
        while self.evaluate_script(condition) != true {
            let page = self.evaluate_script("document.body.innerText");
            assert!(started.elapsed().as_secs() < 60, "{condition} in {page}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn wait_for_text(&mut self, id: &str, text: &str) {
        self.wait_until(&format!(
            "document.getElementById('{id}')?.textContent === {text:?}"
        ));
    }

    fn focus_element(&mut self, selector: &str) {
        self.evaluate_script(&format!("document.querySelector('{selector}').focus()"));
        self.time_ms = self
            .time_ms
            .max(self.evaluate_script("Date.now()").as_f64().unwrap());
    }

    /// Presses and releases a key. `fields` are added to the parameters of its `keyDown`.
    fn press_key(&mut self, code: &str, fields: Value) {
        let key_code = Key::from_event_code(code).0;
        let mut params =
            json!({"type": "keyDown", "code": code, "windowsVirtualKeyCode": key_code});
        params
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        self.call_method("Input.dispatchKeyEvent", params);
        self.call_method(
            "Input.dispatchKeyEvent",
            json!({"type": "keyUp", "code": code}),
        );
    }

    /// Types `entry` into the password field, and submits its form with Enter.
    fn submit_password(&mut self, entry: &Sample) {
        self.focus_element("[type=password]");
        self.type_samples(std::slice::from_ref(entry));
        self.press_key("Enter", json!({"text": "\r"}));
    }

    /// Writes `NAME.png` to the directory in `FED_SCREENSHOTS`, if that is set.
    fn save_screenshot(&mut self, name: &str) {
        use base64::prelude::{BASE64_STANDARD, Engine};
        if let Some(directory) = std::env::var_os("FED_SCREENSHOTS") {
            let reply = self.call_method("Page.captureScreenshot", json!({}));
            let image = BASE64_STANDARD
                .decode(reply["data"].as_str().unwrap())
                .unwrap();
            std::fs::write(
                std::path::Path::new(&directory).join(format!("{name}.png")),
                image,
            )
            .unwrap();
        }
    }

    fn click_element(&mut self, id: &str) {
        self.evaluate_script(&format!("document.getElementById('{id}').click()"));
    }

    /// Each event carries its own time, so the typing takes less than it did.
    fn type_samples(&mut self, samples: &[Sample]) {
        for event in create_events(samples, self.time_ms) {
            let key = Key(event["code"].as_u64().unwrap() as u8);
            let kind = if event["type"] == "down" {
                "keyDown"
            } else {
                "keyUp"
            };
            self.time_ms = get_event_time(&event);
            let params = json!({
                "type": kind, "code": get_w3c_code(key), "windowsVirtualKeyCode": key.0,
                "text": key.to_character().map_or(String::new(), String::from),
                "timestamp": self.time_ms / 1e3,
            });
            self.send_command("Input.dispatchKeyEvent", params);
        }
        self.read_last_reply();
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // The browser ends, with all its processes, when its pipe does.
        drop(self.process.stdin.take());
        self.process.wait().ok();
    }
}

fn get_w3c_code(key: Key) -> String {
    let letters = ('A'..='Z').map(|letter| format!("Key{letter}"));
    let digits = (0..10).map(|digit| format!("Digit{digit}"));
    let others = "Space Backspace Enter ShiftLeft Comma Period Quote Slash ArrowLeft ArrowRight";
    let mut codes = letters
        .chain(digits)
        .chain(others.split(' ').map(String::from));
    let code = codes.find(|code| Key::from_name(code) == Some(key));
    code.unwrap_or_else(|| panic!("the test has no code for {key:?}"))
}
