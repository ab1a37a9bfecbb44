use super::*;

/// Runs `call` for each index at once, alternating between the replicas.
fn call_concurrently(
    replicas: &[Server; 2],
    count: usize,
    call: impl Fn(&Server, usize) -> Value + Sync,
) -> Vec<Value> {
    std::thread::scope(|scope| {
        let call = &call;
        let threads =
            (0..count).map(|index| scope.spawn(move || call(&replicas[index % 2], index)));
        let threads = Vec::from_iter(threads);
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

#[test]
fn concurrent_enrolments_all_count_and_survive_sigkill() {
    let site = Site::create();
    let replicas = [site.start_replica(""), site.start_replica("")];
    let samples = &USERS[0].samples;
    let replies = call_concurrently(&replicas, 8, |server, index| {
        server.post_sample("ana/enrollments", &samples[index])
    });
    assert!(
        replies.iter().all(|reply| reply["keys"].is_u64()),
        "{replies:?}"
    );
    let sequential = samples[..8]
        .iter()
        .map(|s| replicas[0].post_sample("ben/enrollments", s));
    let expected = Vec::from_iter(sequential).remove(7);
    drop(replicas);

    let server = site.start_replica("");
    assert_eq!(
        server.call_api("GET", "ana", None)["keys"],
        expected["keys"]
    );
    assert_eq!(
        server.post_sample("ana/verifications", &samples[8])["accepted"],
        true
    );
}

#[test]
fn a_sample_is_accepted_once_and_failures_are_limited_across_replicas() {
    let site = Site::create();
    let replicas = [(); 2].map(|()| site.start_replica("--max-failures 7"));
    replicas[0].enrol_ana();
    let (genuine, impostor) = (&USERS[0].samples, &USERS[1].samples);
    // Too short to refresh the profile, so only the service remembers it.
    let presses = genuine[8].presses[..45].to_vec();
    let mut sample = Sample { presses };
    let replies = call_concurrently(&replicas, 6, |server, _| {
        server.post_sample("ana/verifications", &sample)
    });
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply["accepted"] == true)
            .count(),
        1
    );
    for (index, press) in sample.presses.iter_mut().enumerate() {
        let jitter_ms = (index % 3) as f64;
        press.hold = press
            .hold
            .and_then(|ms| Millis::new(f64::from(ms.get()) + jitter_ms));
    }
    assert_eq!(
        replicas[1].post_sample("ana/verifications", &sample)["score"],
        -1000.0
    );
    assert_eq!(
        replicas[0].post_sample("ana/verifications", &genuine[9])["accepted"],
        true
    );

    let replies = call_concurrently(&replicas, 12, |server, index| {
        server.post_sample("ana/verifications", &impostor[index])
    });
    let count_replies = |field, value: Value| replies.iter().filter(|r| r[field] == value).count();
    assert_eq!(count_replies("accepted", json!(false)), 7);
    assert_eq!(count_replies("code", json!("too_many_failures")), 5);
    let refused = replicas[0].post_sample("ana/verifications", &genuine[10]);
    assert!((1..=30).contains(&refused["retry_after"].as_u64().unwrap()));

    replicas[1].post_sample("ana/enrollments", &genuine[11]);
    assert_eq!(
        replicas[0].post_sample("ana/verifications", &genuine[10])["accepted"],
        true
    );
}

#[test]
fn an_exact_replay_is_rejected_after_the_replay_log_has_evicted_it() {
    let site = Site::create();
    let server = site.start_replica("");
    let entries = generate_entries(0, 70);
    let post_entry = |path, entry| server.post_events(path, &create_indexed_events(entry));
    let enrol_password = || {
        entries[..10]
            .iter()
            .for_each(|e| drop(post_entry("ana/enrollments", e)))
    };
    enrol_password();
    assert_eq!(
        post_entry("ana/verifications", &entries[10])["accepted"],
        true
    );
    server.call_api("DELETE", "ana/profiles/password", None);
    enrol_password();
    for entry in &entries[11..] {
        post_entry("ana/enrollments", entry);
    }
    let corpus = Synthetic {
        users: 1,
        samples_per_user: 65..=65,
        ..Synthetic::default()
    };
    server.post_events(
        "ana/enrollments",
        &create_events(&corpus.generate().users[0].samples, 0.0),
    );
    assert_eq!(
        post_entry("ana/verifications", &entries[10])["score"],
        -1000.0
    );
}

#[test]
fn a_replica_loads_a_profiles_model_from_the_database() {
    let site = Site::create();
    let model = fed_model::Model::load_or_pretrained(None).unwrap();
    let presses = Vec::from_iter(USERS[0].samples.iter().map(|sample| sample.presses.clone()));
    let model = model.with_new_timing_head(&presses, 0).unwrap();
    model.save(&site.home.path().join("other")).unwrap();
    site.start_replica("--model other").enrol_ana();
    fs::remove_dir_all(site.home.path().join("other")).unwrap();

    let server = site.start_replica("");
    assert_eq!(
        server.call_api("GET", "ana", None)["model"],
        model.compute_digest().unwrap()
    );
    let reply = server.post_sample("ana/verifications", &USERS[0].samples[8]);
    assert!(reply["score"].as_f64() > Some(-1000.0), "{reply}");
}
