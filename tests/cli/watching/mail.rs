//! Alerts by e-mail.

use serde_json::{Value, json};
use sqlfleet_testkit::{PASSWORD, wait_until};

use super::Site;
use super::receivers::MailSink;
use crate::harness::{Ran, User};

fn email(smtp: String, mut more: Value) -> Value {
    (more["smtp"], more["from"]) = (smtp.into(), "sqlfleet <fleet@example.invalid>".into());
    more["to"] = json!(["a@example.invalid", "b@example.invalid"]);
    json!({"ops": {"email": more}})
}

fn try_out(user: &User, smtp: String, password: &str, more: Value) -> Ran {
    let credentials = json!({"mail": {"username": "mailer", "password": password}});
    user.apply(&json!({"credentials": credentials, "alerts": email(smtp, more)}));
    user.run(&["alert", "test", "OPS"])
}

#[test]
fn a_failure_is_mailed_and_a_tenant_can_add_no_header() {
    let site = Site::new();
    let sink = MailSink::start(&site.user, "plain");
    site.define(email(format!("smtp://127.0.0.1:{}", sink.port), json!({})), json!({}));
    let words = "東京\r\n.\r\nBcc: c@example.invalid";
    site.tenants.sql(0, &format!("create trigger t before insert on marks begin select raise(abort, '{words}'); end"));
    let _agent = site.user.agent(&[]);
    site.user.run_job("mark").exits(1);
    wait_until("it is sent", || site.listed("state") == ["sent"]);
    let [mail] = &sink.mails()[..] else { panic!("{:?}", sink.mails()) };
    assert_eq!(mail["to"], json!(["a@example.invalid", "b@example.invalid"]));
    assert_eq!(mail["headers"]["subject"], "[sqlfleet] Job mark failed: 2 of 3 targets succeeded");
    assert_eq!(mail["headers"]["message-id"], format!("<{}@sqlfleet>", site.listed("id")[0].as_str().unwrap()));
    let body = mail["body"].as_str().unwrap();
    assert!(
        mail["headers"]["bcc"].is_null() && body.lines().any(|it| it.contains("東京") && it.contains("Bcc")),
        "{mail}"
    );
}

#[test]
fn a_login_goes_only_over_verified_tls() {
    for scheme in ["smtp", "smtps"] {
        let user = User::new();
        let sink = MailSink::start(&user, scheme);
        let (at, login) =
            (|host| format!("{scheme}://{host}:{}", sink.port), json!({"credential": "mail", "ca_cert": "mail.pem"}));
        try_out(&user, at("127.0.0.1"), PASSWORD, login.clone()).exits(1).says("certificate verify failed");
        let refused = try_out(&user, at("localhost"), "a wrong one", login.clone()).exits(1).says("answered 535");
        assert!(!refused.err.contains("a wrong one") && sink.mails().is_empty());
        try_out(&user, at("localhost"), PASSWORD, login).ok();
        assert_eq!(sink.mails().len(), 1);
    }
}

#[test]
fn an_unknown_authority_or_a_server_without_tls_gets_no_message() {
    let user = User::new();
    let sink = MailSink::start(&user, "smtps");
    let smtp = format!("smtps://localhost:{}", sink.port);
    try_out(&user, smtp, PASSWORD, json!({"credential": "mail"})).exits(1).says("certificate verify failed");
    let webhook = json!({"url": format!("https://localhost:{}/", sink.port), "format": "text"});
    user.apply(&json!({"alerts": {"hook": {"webhook": webhook}}}));
    user.run(&["alert", "test", "hook"]).exits(1).says("certificate verify failed");
    let sink = MailSink::start(&user, "plain");
    let smtp = format!("smtp://localhost:{}", sink.port);
    try_out(&user, smtp, PASSWORD, json!({"ca_cert": "mail.pem"})).exits(1).says("STARTTLS");
    assert!(sink.mails().is_empty());
}
