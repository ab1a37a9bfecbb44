use super::*;

#[test]
fn free_text_enrols_in_steps_verifies_and_refreshes() {
    let site = Site::create();
    let server = site.start_replica("");
    let (genuine, impostor) = (&USERS[0].samples, &USERS[1].samples);
    assert_eq!(
        server.post_sample("ana/verifications", &genuine[9])["code"],
        "unknown_user"
    );

    let first = server.post_sample("ana/enrollments", &genuine[0]);
    let key_count = first["keys"].as_u64().unwrap();
    assert!((80..=100).contains(&key_count), "{first}");
    let mut expected = json!({"enrolled": false, "keys": key_count, "keys_needed": 200 - key_count, "reason": null});
    assert_eq!(first, expected);
    let repeated = server.post_sample("ana/enrollments", &genuine[0]);
    assert!(repeated["reason"].is_string());
    expected["reason"] = repeated["reason"].clone();
    assert_eq!(repeated, expected);
    assert_eq!(
        server.post_sample("ana/verifications", &genuine[9])["code"],
        "not_enrolled"
    );
    for sample in &genuine[1..8] {
        assert_eq!(
            server.post_sample("ana/enrollments", sample)["reason"],
            Value::Null
        );
    }

    for sample in &genuine[8..12] {
        let reply = server.post_sample("ana/verifications", sample);
        assert!(
            reply["accepted"] == true && reply["reason"].is_null(),
            "{reply}"
        );
    }
    for sample in &impostor[..4] {
        let reply = server.post_sample("ana/verifications", sample);
        assert_eq!(reply["accepted"], false);
        assert!(reply["score"] == -1.0 || reply["score"] == -2.0, "{reply}");
    }
    let strict = json!({"events": create_events(&genuine[12..13], 0.0), "far": 1e-300});
    assert_eq!(
        server.call_api("POST", "ana/verifications", Some(strict))["accepted"],
        false
    );
    assert_eq!(
        server.post_sample("ana/verifications", &genuine[3])["score"],
        -1000.0
    );

    let user = server.call_api("GET", "ana", None);
    assert!(
        user["enrolled"] == true && user["keys_needed"] == 0,
        "{user}"
    );
    assert!(user["text"]["refreshes"].as_u64() > Some(0), "{user}");
    assert_eq!(
        (&user["failures"], &user["retained_keys"]),
        (&json!(6), &json!(0))
    );
}

#[test]
fn a_password_has_its_own_profile_which_a_change_of_password_deletes() {
    let site = Site::create();
    let server = site.start_replica("");
    server.enrol_ana();
    let post_entry = |path, entry| server.post_events(path, &create_indexed_events(entry));
    let (genuine, impostor) = (generate_entries(0, 14), generate_entries(1, 3));
    for (entry, count) in genuine[..10].iter().zip(1..) {
        let expected = json!({
            "enrolled": count == 10, "keys": 11 * count, "keys_needed": 110 - 11 * count, "reason": null,
        });
        assert_eq!(post_entry("ana/enrollments", entry), expected);
    }
    for entry in &genuine[10..13] {
        assert_eq!(post_entry("ana/verifications", entry)["accepted"], true);
        assert_eq!(post_entry("ana/verifications", entry)["score"], -1000.0);
    }
    for entry in &impostor {
        assert_eq!(post_entry("ana/verifications", entry)["accepted"], false);
    }
    assert_eq!(
        server.call_api("GET", "ana", None)["password"]["refreshes"],
        3
    );

    server.call_api("DELETE", "ana/profiles/password", None);
    assert_eq!(
        post_entry("ana/verifications", &genuine[13])["code"],
        "not_enrolled"
    );
    assert_eq!(
        server.post_sample("ana/verifications", &USERS[0].samples[9])["accepted"],
        true
    );
}

#[test]
fn a_repeated_phrase_with_codes_becomes_a_phrase_profile() {
    let site = Site::create();
    let server = site.start_replica("");
    let entries = generate_entries(0, 11);
    for (entry, count) in entries[..10].iter().zip(1..) {
        assert_eq!(
            server.post_sample("ana/enrollments", entry)["enrolled"],
            count == 10
        );
    }
    assert_eq!(
        server.post_sample("ana/verifications", &entries[10])["accepted"],
        true
    );
    assert_eq!(server.call_api("GET", "ana", None)["text"]["phrase"], true);
    assert_eq!(
        server.post_events("ana/streams/1/events", &[])["code"],
        "not_enrolled"
    );
}

#[test]
fn a_user_is_stored_encrypted_logged_by_pseudonym_and_deleted_completely() {
    let site = Site::create();
    let server = site.start_replica("--log-level debug");
    let (user_id, samples) = ("ana%2F%C3%B1@example.test", &USERS[0].samples);
    let post_events =
        |path, events: Vec<Value>| server.post_events(&format!("{user_id}/{path}"), &events);
    post_events("enrollments", create_events(&samples[..8], 0.0));
    post_events(
        "enrollments",
        create_indexed_events(&generate_entries(0, 1)[0]),
    );
    post_events("verifications", create_events(&samples[8..9], 0.0));
    post_events(
        "streams/private-session/events",
        create_events(&samples[9..10], 0.0),
    );
    let audit_id = server.call_api("GET", user_id, None)["audit_id"].take();

    let contains = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|run| run == part);
    let rows = site.read_user_rows();
    // The state, a profile, a pending enrolment, a stream's typing, and three samples' digests.
    assert_eq!(rows.len(), 7);
    for field_name in ["windows", "flight", "audit_id"] {
        assert!(!rows.iter().any(|row| contains(row, field_name.as_bytes())));
    }

    assert_eq!(server.call_api("DELETE", user_id, None), Value::Null);
    assert_eq!(
        server.call_api("GET", user_id, None)["code"],
        "unknown_user"
    );
    assert_eq!(site.read_user_rows().len(), 0);
    if let Some(path) = site.database_url.get_file() {
        let paths = [path.into(), path.with_extension("sqlite-wal")];
        let bytes = paths.map(|path| fs::read(path).unwrap()).concat();
        let prefixes: std::collections::HashSet<_> = rows.iter().map(|row| &row[..32]).collect();
        assert!(!bytes.windows(32).any(|run| prefixes.contains(run)));
    }

    let (log, metrics) = (site.read_log(), server.get_text("metrics"));
    let entries = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let actions = entries.filter(|entry| entry["audit_id"] == audit_id);
    assert_eq!(
        Vec::from_iter(actions.map(|entry| entry["action"].clone())),
        [
            "enrolment",
            "enrolment",
            "verification",
            "stream",
            "deletion"
        ]
    );
    assert!(metrics.contains(r#"outcomes_total{action="verification",outcome="accepted"} 1"#));
    for secret in ["example.test", "private-session", API_KEY, STORAGE_KEY] {
        assert!(
            !log.contains(secret) && !metrics.contains(secret),
            "{secret}"
        );
    }
}
