use std::fs::{self, File};

use super::*;
use crate::service::{API_KEY, Server, Site};

fn log_in(browser: &mut Chromium, url: &str, entry: &Sample) {
    browser.call_method("Page.navigate", json!({"url": url}));
    browser.wait_until("typeof recorder === 'object' && document.readyState === 'complete'");
    browser.evaluate_script("document.querySelector('[name=name]').value = 'ana'");
    browser.submit_password(entry);
}

#[test]
#[ignore = "needs chromium and python3 on the PATH"]
fn the_example_application_replaces_its_code_with_typing_on_two_replicas() {
    let site = Site::create();
    let [first, second] = [site.start_replica(""), site.start_replica("")];
    let log_path = site.home.path().join("application.log");
    let application = Server::start(
        Command::new("python3")
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../examples/login/app.py"
            ))
            .args(["--port", "0", &first.url, &second.url])
            .env("FED_API_KEY", API_KEY)
            .stderr(File::create(&log_path).unwrap()),
    );
    let (url, entries) = (&application.url, generate_entries(0, 13));
    let mut browser = Chromium::open(url, &site.home);
    browser.wait_for_text("title", "Log in");
    browser.save_screenshot("login");
    for entry in &entries[..10] {
        log_in(&mut browser, url, entry);
        browser.wait_until("document.forms[0]?.code !== undefined");
        let log = fs::read_to_string(&log_path).unwrap();
        let code = log.split_whitespace().last().unwrap();
        browser.evaluate_script(&format!(
            "document.forms[0].code.value = '{code}'; document.forms[0].submit()"
        ));
        browser.wait_for_text("title", "Welcome");
    }
    log_in(&mut browser, url, &entries[10]);
    browser.wait_for_text("message", "Your typing was recognised.");
    // 21 calls go to random replicas.
    assert!(
        [&first, &second]
            .iter()
            .all(|replica| replica.get_text("metrics").contains("/v1/users"))
    );

    drop(first);
    for entry in [&generate_entries(1, 1)[0], &entries[10]] {
        log_in(&mut browser, url, entry);
        browser.wait_for_text("title", "Confirm");
    }
    log_in(&mut browser, url, &entries[11]);
    browser.wait_for_text("message", "Your typing was recognised.");
}
