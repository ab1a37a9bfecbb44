use fed_datasets::{ReadOptions, Shard};

use super::*;

#[test]
#[ignore = "needs chromium on the PATH"]
fn the_page_enrols_locks_on_a_takeover_and_saves_a_shard() {
    let home = TempDir::new().unwrap();
    let demo = start_demo(&home);
    let users = generate_corpus().users;
    let (genuine, impostor) = (&users[0].samples, &users[1].samples);
    let mut browser = Chromium::open(&demo.url, &home);
    browser.wait_for_text("state", "Enrolling");
    browser.focus_element("#input");

    browser.type_samples(&genuine[..6]);
    browser.wait_for_text("state", "Trusted");
    browser.type_samples(&impostor[..2]);
    browser.wait_for_text("state", "Locked");
    browser.click_element("unlock");
    browser.wait_for_text("state", "Unsure");
    browser.click_element("save");
    browser.wait_for_text("directory", "shard");

    // The shard has the user's enrolment, as it was typed, and nothing of the impostor's.
    let shard = Shard::read_path(&home.path().join("shard"), &ReadOptions::default()).unwrap();
    let saved = shard
        .train
        .iter_samples()
        .chain(shard.held_out.iter_samples());
    let saved: Vec<_> = saved.flat_map(|sample| &sample.presses).collect();
    let typed = genuine[..5].iter().flat_map(|sample| &sample.presses);
    let same = saved
        .iter()
        .zip(typed)
        .filter(|(saved, typed)| **saved == *typed)
        .count();
    // A key that is pressed again before its release reads as auto-repeat.
    assert!(
        saved.len() == 500 && same >= 490,
        "{same} of {}",
        saved.len()
    );
}

#[test]
#[ignore = "needs chromium on the PATH"]
fn the_login_form_enrols_on_ten_entries_and_rejects_another_user() {
    let home = TempDir::new().unwrap();
    let demo = start_demo(&home);
    let mut browser = Chromium::open(&demo.url, &home);
    browser.wait_for_text("login-state", "Enrolling");
    let entries = generate_entries(0, 11);
    entries[..9]
        .iter()
        .for_each(|entry| browser.submit_password(entry));
    browser.wait_for_text("login-amount", "1 more");
    browser.submit_password(&entries[9]);
    browser.wait_for_text("login-state", "Enrolled");
    browser.submit_password(&generate_entries(1, 1)[0]);
    browser.wait_for_text("login-state", "Rejected");
    browser.save_screenshot("demo");
    browser.submit_password(&entries[10]);
    browser.wait_for_text("login-state", "Accepted");
    browser.click_element("restart");
    browser.wait_for_text("login-state", "Enrolling");
}
