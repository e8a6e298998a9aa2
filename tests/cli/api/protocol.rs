//! Paging, idempotent starts, events, and requests that are malformed, oversized or slow.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use sqlfleet_testkit::Sqlite;

use super::Api;
use crate::agents::job;
use crate::harness::{Tenants, User};

const COUNT: &str = "insert into marks select count(*) from marks";

fn with_job(server: &Sqlite, count: usize) -> (User, Tenants<'_>) {
    let (owner, tenants) = (User::new(), Tenants::new(server, count));
    owner.apply(
        &tenants.fleet(
            json!({"a": job(COUNT, json!({})), "B": job("select 1", json!({})), "c": job("select 1", json!({}))}),
        ),
    );
    (owner, tenants)
}

fn socket(api: &Api, sends: &str) -> TcpStream {
    let mut socket = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    socket.write_all(sends.as_bytes()).unwrap();
    socket
}

fn status_line(socket: TcpStream) -> String {
    BufReader::new(socket).lines().next().and_then(Result::ok).unwrap_or_default()
}

#[test]
fn pages_hold_each_item_once() {
    let server = Sqlite::own();
    let (owner, tenants) = with_job(&server, 5);
    ["B", "c", "a"].iter().for_each(|name| drop(owner.run_job(name).ok()));
    let api = Api::start(&owner, &[]);
    let token = api.token("reader");
    let all = |path: &str, field: &str| {
        let (mut found, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = api.get(&token, &format!("{path}?limit=2{cursor}")).is(200).json();
            assert!(page["items"].as_array().unwrap().len() <= 2);
            found.extend(page["items"].as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()));
            let Some(next) = page["next"].as_str() else { return found };
            cursor = format!("&cursor={next}");
        }
    };
    assert_eq!(all("/v1/jobs", "name"), ["a", "B", "c"]);
    assert_eq!(all("/v1/executions", "job"), ["a", "c", "B"]);
    assert_eq!(all("/v1/executions/last/targets", "database"), tenants.names);
}

#[test]
fn a_start_that_is_sent_again_starts_nothing() {
    let server = Sqlite::own();
    let (owner, tenants) = with_job(&server, 1);
    let api = Api::start(&owner, &[]);
    let token = api.token("editor");
    let script = json!({"targets": ["tenants"], "sql": COUNT, "mode": "as-is"}).to_string();
    for (path, key, body) in [("/v1/jobs/a/start", "one", "{}"), ("/v1/executions", "two", script.as_str())] {
        let start = || {
            api.send(&token, "POST", path, &["-H", &format!("Idempotency-Key: {key}"), "-d", body]).is(200).json()["id"]
                .clone()
        };
        let ids: Vec<Value> =
            std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(start)).map(|it| it.join().unwrap()).to_vec());
        assert_eq!(owner.ended(ids[0].as_str().unwrap())["lifecycle"], "Succeeded");
        assert_eq!(ids, vec![start(); 4]);
    }
    assert_eq!(tenants.marks(), ["0,1"]);
    api.send(&token, "POST", "/v1/jobs/c/start", &["-H", "Idempotency-Key: one"]).is(409);
    api.send(&token, "POST", "/v1/jobs/a/start", &["-H", "Idempotency-Key: one", "-d", r#"{"version": 9}"#]).is(409);
    let other = json!({"targets": ["tenants"], "sql": "delete from marks", "mode": "as-is"}).to_string();
    api.send(&token, "POST", "/v1/executions", &["-H", "Idempotency-Key: two", "-d", &other]).is(409);
    api.send(&token, "POST", "/v1/jobs/a/start", &["-H", "Idempotency-Key;"]).is(400);
}

#[test]
fn events_tell_of_an_execution_until_the_token_is_revoked() {
    let server = Sqlite::own();
    let (owner, _tenants) = with_job(&server, 2);
    let api = Api::start(&owner, &[]);
    let request = format!("GET /v1/events HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", api.token("reader"));
    let mut lines = BufReader::new(socket(&api, &request)).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == ":"));
    let id = owner.start_job("a");
    let mut events = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let ended = events.find(|event| event["lifecycle"] == "Succeeded").unwrap();
    assert_eq!((&ended["id"], &ended["steps"][0]["tally"]["succeeded"]), (&json!(id), &json!(2)));
    owner.run(&["token", "revoke", "reader"]).ok();
    owner.start_job("a");
    assert_eq!(events.next(), None);
}

#[test]
fn bad_requests_get_a_problem_that_names_the_cause() {
    let owner = User::new();
    let api = Api::start(&owner, &[]);
    let token = api.token("admin");
    let deep = format!("{{\"targets\": {}", "[".repeat(50_000));
    for (method, path, body, status, cause) in [
        ("POST", "/v1/targets", "{", 400, "EOF"),
        ("POST", "/v1/targets", "[]", 400, "expected a map"),
        ("POST", "/v1/targets", &deep, 400, "recursion limit"),
        ("POST", "/v1/targets", r#"{"targets": [], "excludes": ["a"]}"#, 400, "unknown field `excludes`"),
        ("POST", "/v1/targets", r#"{"targets": ["\u0000"]}"#, 400, "NUL"),
        ("POST", "/v1/fleet?dry_run=true", "{}", 400, "in the body"),
        ("POST", "/v1/jobs/a/start", r#"{"name": "b"}"#, 400, "given twice"),
        ("GET", "/v1/jobs/%00", "", 400, "NUL"),
        ("GET", "/v1/jobs/%ff", "", 400, "UTF-8"),
        ("GET", "/v1/jobs?limit=0", "", 400, "from 1 to 10000"),
        ("GET", "/v1/executions?cursor=x", "", 400, "cursor"),
        ("GET", "/v2/jobs", "", 404, "no such route"),
        ("PUT", "/v1/jobs", "", 405, "method"),
    ] {
        let answer = api.send(&token, method, path, &["--data-binary", body]).is(status);
        assert!(answer.head.contains("application/problem+json"));
        assert!(answer.json()["detail"].as_str().unwrap().contains(cause), "{path}: {}", answer.body);
    }
    let head = |path: &str, length: u64| {
        format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n")
    };
    for (request, status) in [
        (head("/v1/targets", 2 << 20), "413"),
        (head("/v1/fleet", 1 << 40), "413"),
        (format!("GET /v1/jobs HTTP/1.1\r\nX: {}", "x".repeat(33_000)), "431"),
        ("\u{16}\u{3}\u{1}nonsense\r\n\r\n".to_owned(), "400"),
    ] {
        assert!(status_line(socket(&api, &request)).contains(status), "{status}");
    }
}

#[test]
fn slow_clients_are_dropped_and_hold_up_nothing() {
    let server = Sqlite::own();
    let (owner, _tenants) = with_job(&server, 2);
    let api = Api::start(&owner, &[]);
    let token = api.token("admin");
    let silent = Vec::from_iter((0..200).map(|_| socket(&api, "GET /v1/jo")));
    let no_body = socket(
        &api,
        &format!("POST /v1/targets HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\n\r\n{{"),
    );
    api.remote_user(&token).run_job("a").ok();
    assert!(status_line(no_body).contains("408"));
    assert!(silent.into_iter().all(|mut socket| socket.read_to_end(&mut Vec::new()).is_ok()));
}
