use super::*;

/// Replaces the demo's page with new fields, and attaches a recorder to the whole page.
const SETUP_SCRIPT: &str = "
    globalThis.recorder?.detach();
    document.body.innerHTML = '<textarea></textarea><input type=password><div></div>';
    var [text, secret, host] = document.body.children;
    var recorder = new KeystrokeRecorder(document);";

impl Chromium {
    fn reset_fields(&mut self, selector: &str) {
        self.evaluate_script(SETUP_SCRIPT);
        self.focus_element(selector);
    }

    fn type_letters(&mut self, letters: &str) {
        for letter in letters.chars() {
            let code = format!("Key{}", letter.to_ascii_uppercase());
            self.press_key(&code, json!({"text": letter}));
        }
    }

    fn read_json(&mut self, expression: &str) -> Value {
        let json = self.evaluate_script(&format!("JSON.stringify({expression})"));
        serde_json::from_str(json.as_str().unwrap()).unwrap()
    }

    /// The type and the code of each event of free text, and the problem.
    fn take_text(&mut self) -> Value {
        self.read_json(
            "(r => [r.events.map(e => e.type + ' ' + e.code), r.problem])(recorder.takeText())",
        )
    }

    fn paste_text(&mut self) {
        self.press_key("KeyV", json!({"commands": ["paste"]}));
    }

    fn compose_text(&mut self) {
        self.press_key(
            "KeyN",
            json!({"type": "rawKeyDown", "windowsVirtualKeyCode": 229}),
        );
        let composition = json!({"text": "ni", "selectionStart": 2, "selectionEnd": 2});
        self.call_method("Input.imeSetComposition", composition);
        self.call_method("Input.insertText", json!({"text": "你"}));
    }
}

#[test]
#[ignore = "needs chromium on the PATH"]
fn the_recorder_keeps_keys_out_of_passwords_and_reports_input_that_was_not_typed() {
    let home = TempDir::new().unwrap();
    let demo = start_demo(&home);
    let mut browser = Chromium::open(&demo.url, &home);
    browser.wait_for_text("state", "Enrolling");
    check_free_text(&mut browser);
    check_password_privacy(&mut browser);
    check_password_problems(&mut browser);
}

fn check_free_text(browser: &mut Chromium) {
    browser.reset_fields("textarea");
    browser.type_letters("a");
    browser.press_key("KeyA", json!({"text": "a", "autoRepeat": true}));
    browser.evaluate_script("text.dispatchEvent(new KeyboardEvent('keydown', {code: 'KeyB'}))");
    assert_eq!(browser.take_text(), json!([["down KeyA", "up KeyA"], null]));

    browser.press_key("KeyC", json!({"commands": ["selectAll", "copy"]}));
    browser.paste_text();
    assert_eq!(browser.take_text()[1], "paste");
    browser.compose_text();
    assert_eq!(
        browser.take_text(),
        json!([["down 229", "up 229"], "input-method"])
    );

    // Tab is released in the next field.
    browser.press_key("Tab", json!({"key": "Tab"}));
    assert_eq!(
        browser.evaluate_script("document.activeElement === secret"),
        true
    );
    assert_eq!(browser.take_text()[0], json!(["down Tab", "up Tab"]));

    browser.focus_element("textarea");
    browser.call_method(
        "Input.dispatchKeyEvent",
        json!({"type": "keyDown", "code": "KeyD"}),
    );
    assert_eq!(browser.read_json("recorder.takePresses(1)"), Value::Null);
    browser.evaluate_script("window.dispatchEvent(new Event('blur'))");
    assert_eq!(browser.read_json("recorder.takePresses(1).length"), 1);
}

fn check_password_privacy(browser: &mut Chromium) {
    let entry = &generate_entries(0, 1)[0];
    for script in [
        "secret.focus()",
        "secret.type = 'text'; secret.focus()",
        "host.attachShadow({mode: 'open'}).append(secret); secret.focus()",
    ] {
        browser.reset_fields("textarea");
        browser.evaluate_script(script);
        browser.press_key("ShiftLeft", json!({"key": "Shift"}));
        browser.type_samples(std::slice::from_ref(entry));
        let events = browser.read_json("recorder.takePassword(secret).events");
        let mut fields = events
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|e| e.as_object().unwrap().keys());
        assert!(fields.all(|name| ["type", "index", "time"].contains(&name.as_str())));
        let recording: fed_access::Recording = serde_json::from_value(events).unwrap();
        let recorded = recording.to_sample().presses;
        assert_eq!(recorded.len(), entry.presses.len(), "{script}");
        for (recorded, typed) in recorded.iter().zip(&entry.presses).skip(1) {
            assert_eq!((recorded.hold, recorded.flight), (typed.hold, typed.flight));
        }
        assert_eq!(browser.take_text(), json!([[], null]), "{script}");
    }
    browser.reset_fields("textarea");
    browser.evaluate_script("host.attachShadow({mode: 'closed'}).append(secret); secret.focus()");
    browser.type_letters("abc");
    assert_eq!(browser.take_text(), json!([[], null]));
}

fn check_password_problems(browser: &mut Chromium) {
    type Action = fn(&mut Chromium);
    let cases: [(Action, Option<&str>); 8] = [
        (|b| b.press_key("Backspace", json!({})), Some("correction")),
        (
            |b| b.press_key("ArrowLeft", json!({"key": "ArrowLeft"})),
            Some("correction"),
        ),
        (Chromium::paste_text, Some("paste")),
        (Chromium::compose_text, Some("input-method")),
        (
            |b| drop(b.evaluate_script("secret.dispatchEvent(new Event('input'))")),
            Some("autofill"),
        ),
        (
            |b| drop(b.evaluate_script("text.focus(); secret.focus()")),
            Some("lost-focus"),
        ),
        (
            |b| (0..2).for_each(|_| b.press_key("Backspace", json!({}))),
            None,
        ),
        (|b| drop(b.evaluate_script("secret.select()")), None),
    ];
    for (index, (action, problem)) in cases.into_iter().enumerate() {
        browser.reset_fields("input");
        browser.type_letters("ab");
        action(browser);
        browser.type_letters("cde");
        let entry =
            browser.read_json("(r => [r.events.length, r.problem])(recorder.takePassword(secret))");
        assert_eq!(
            entry,
            json!([problem.map_or(6, |_| 0), problem]),
            "case {index}"
        );
    }
    browser.evaluate_script("secret.value = 'filled in'");
    assert_eq!(
        browser.read_json("recorder.takePassword(secret).problem"),
        "autofill"
    );
}
