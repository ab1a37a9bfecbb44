use fed_client::service::Store;
use fed_storage::StorageKey;

use super::*;

#[test]
fn a_stream_continues_across_replicas_locks_on_a_takeover_and_resets() {
    let site = Site::create();
    let replicas = [site.start_replica(""), site.start_replica("")];
    replicas[0].enrol_ana();
    let send_events = |path, events: &[Value]| {
        // An odd size splits presses between calls.
        let batches = events.chunks(37).zip(replicas.iter().cycle());
        let replies =
            Vec::from_iter(batches.map(|(batch, server)| server.post_events(path, batch)));
        replies.last().unwrap().clone()
    };
    let genuine = create_events(&USERS[0].samples[8..11], 0.0);
    let decision = send_events("ana/streams/a/events", &genuine);
    assert_eq!(decision["state"], "trusted");
    assert!(
        (295..=300).contains(&decision["keys"].as_u64().unwrap()),
        "{decision}"
    );
    assert_eq!(
        replicas[1].post_events("ana/streams/a/events", &[]),
        decision
    );
    assert!(replicas[0].call_api("GET", "ana", None)["text"]["refreshes"].as_u64() > Some(0));

    assert_eq!(
        send_events("ana/streams/b/events", &genuine[420..])["state"],
        "locked"
    );
    let replay = replicas[0].post_sample("ana/verifications", &USERS[0].samples[10]);
    assert_eq!(replay["score"], -1000.0);

    let start_ms = get_event_time(genuine.last().unwrap());
    let impostor = create_events(&USERS[1].samples[..2], start_ms);
    assert_eq!(
        send_events("ana/streams/a/events", &impostor)["state"],
        "locked"
    );
    assert_eq!(
        send_events("ana/streams/a/events", &[json!({"type": "reset"})])["state"],
        "unsure"
    );
    replicas[0].call_api("DELETE", "ana/streams/b", None);
    assert_eq!(replicas[1].call_api("GET", "ana", None)["streams"], 1);
}

#[test]
fn locks_are_failed_attempts_and_outlast_the_streams_keys() {
    let site = Site::create();
    let server = site.start_replica("--max-failures 1");
    server.enrol_ana();
    let reset = [json!({"type": "reset"})];
    let events = [&create_events(&USERS[1].samples[..2], 0.0)[..], &reset].concat();
    assert_eq!(
        server.post_events("ana/streams/a/events", &events)["state"],
        "locked"
    );
    assert_eq!(
        server.post_events("ana/streams/a/events", &reset)["code"],
        "too_many_failures"
    );
    assert_eq!(
        server.post_events("ana/streams/b/events", &events[..2])["code"],
        "too_many_failures"
    );

    let (row_count, database) = (site.read_user_rows().len(), site.connect_database());
    site.runtime.block_on(async {
        let get_key = |_| Ok(StorageKey::parse(STORAGE_KEY)?);
        let store = Store::open(database, 1, get_key).await.unwrap();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        store.delete_expired_records(now + 120).await.unwrap();
        store.get_database().close().await;
    });
    assert_eq!(site.read_user_rows().len(), row_count - 1);
    assert_eq!(
        server.post_events("ana/streams/a/events", &events[..20])["state"],
        "locked"
    );
}
