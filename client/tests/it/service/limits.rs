use super::*;

fn assert_problem(response: &Response<String>, status: u16, code: &str) {
    let problem: Value = serde_json::from_str(response.body()).unwrap();
    assert_eq!(
        (response.status().as_u16(), &problem["code"]),
        (status, &json!(code)),
        "{problem}"
    );
    assert_eq!(
        response.headers()["content-type"],
        "application/problem+json"
    );
    assert!(problem["status"] == status && problem["detail"].is_string());
    assert!(!response.body().contains("KeyQ"), "{problem}");
}

#[test]
fn every_documented_call_of_v1_needs_the_api_key_and_no_other_does() {
    let site = Site::create();
    let server = site.start_replica("");
    let document: Value = serde_json::from_str(&server.get_text("openapi.json")).unwrap();
    let mut protected_count = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let Some(user_path) = path.strip_prefix("/v1/users/") else {
            assert!(!server.get_text(&path[1..]).is_empty());
            continue;
        };
        for method in operations.as_object().unwrap().keys() {
            protected_count += 1;
            for credentials in [None, Some("Bearer "), Some("Bearer other"), Some(API_KEY)] {
                let user_path = user_path.replace(['{', '}'], "");
                let mut request =
                    server.build_call(&method.to_uppercase(), &user_path, String::new());
                request.headers_mut().remove("authorization");
                let header = credentials
                    .map(|value| (ureq::http::header::AUTHORIZATION, value.parse().unwrap()));
                request.headers_mut().extend(header);
                assert_problem(&server.send_request(request), 401, "unauthorized");
            }
        }
    }
    assert_eq!(protected_count, 7);
}

#[test]
fn an_invalid_or_oversized_call_gets_problem_details_that_quote_no_key() {
    let site = Site::create();
    let server = site.start_replica("");
    let event = json!({"type": "down", "code": "KeyQ", "time": 1});
    let to_body = |events: Value| json!({"events": events}).to_string();
    let (path, long_id) = ("ana/verifications", "a".repeat(257) + "/enrollments");
    let indexed = to_body(json!([{"type": "down", "index": 0, "time": 1}]));
    let nested = format!(r#"{{"events": [{{"code": {}"#, "[".repeat(100_000));
    for (method, path, body, status, code) in [
        ("POST", path, "{KeyQ".into(), 400, "malformed_request"),
        (
            "POST",
            path,
            json!([event]).to_string(),
            400,
            "malformed_request",
        ),
        (
            "POST",
            &long_id,
            to_body(json!([event])),
            400,
            "malformed_request",
        ),
        (
            "POST",
            "%FF/enrollments",
            to_body(json!([event])),
            400,
            "malformed_request",
        ),
        ("GET", "ana/other", String::new(), 404, "unknown_path"),
        ("PUT", "ana", String::new(), 405, "method_not_allowed"),
        ("POST", path, " ".repeat(8 << 20), 413, "too_large"),
        (
            "POST",
            path,
            to_body(json!(vec![&event; 20_001])),
            413,
            "too_large",
        ),
        ("POST", path, "{}".into(), 422, "invalid_request"),
        ("POST", path, nested, 422, "invalid_request"),
        ("POST", path, to_body(json!([])), 422, "invalid_request"),
        ("POST", path, to_body(json!("KeyQ")), 422, "invalid_request"),
        (
            "POST",
            path,
            to_body(json!(["KeyQ"])),
            422,
            "invalid_request",
        ),
        (
            "POST",
            path,
            json!({"events": [event], "far": 0.6}).to_string(),
            422,
            "invalid_request",
        ),
        (
            "POST",
            path,
            json!({"events": [event], "KeyQ": 0.1}).to_string(),
            422,
            "invalid_request",
        ),
        (
            "POST",
            "ana/streams/a/events",
            indexed,
            422,
            "invalid_request",
        ),
    ] {
        assert_problem(
            &server.send_request(server.build_call(method, path, body)),
            status,
            code,
        );
    }
    let mut request = server.build_call("POST", path, to_body(json!([event])));
    request.headers_mut().remove("content-type");
    assert_problem(&server.send_request(request), 415, "unsupported_media_type");
    assert_eq!(site.read_user_rows().len(), 0);
}

#[test]
fn users_and_streams_are_limited_until_one_is_deleted() {
    let site = Site::create();
    let server = site.start_replica("--max-users 1");
    server.enrol_ana();
    let events = [json!({"type": "down", "code": "KeyA", "time": 1e308})];
    let open_stream = |index| server.post_events(&format!("ana/streams/{index}/events"), &events);
    (0..64).for_each(|index| assert_eq!(open_stream(index)["state"], "unsure"));
    assert_eq!(open_stream(64)["code"], "too_many_streams");
    assert_eq!(open_stream(0)["state"], "unsure");
    server.call_api("DELETE", "ana/streams/0", None);
    assert_eq!(open_stream(64)["state"], "unsure");

    let enrol_ben = || server.post_sample("ben/enrollments", &USERS[1].samples[0]);
    assert_eq!(enrol_ben()["code"], "too_many_users");
    assert_eq!(server.call_api("GET", "ben", None)["code"], "unknown_user");
    server.call_api("DELETE", "ana", None);
    assert_eq!(enrol_ben()["enrolled"], false);
}
