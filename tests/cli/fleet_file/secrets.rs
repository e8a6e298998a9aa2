//! Stored passwords, and their key.

use std::os::unix::fs::PermissionsExt;

use super::{apply, export, job, show};
use crate::harness::User;

const KEY_FILE: &str = ".local/share/sqlfleet/key";
const OTHER_KEY: &str = "MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=";

fn credential(password: &str) -> String {
    format!("credentials:\n  c: {{ username: u, password: {password} }}\n")
}

fn file(password: &str, in_script: &str) -> String {
    credential(password) + &job(&format!("alter role r password '{in_script}'"), "")
}

#[test]
fn passwords_are_stored_encrypted_and_never_shown() {
    let user = User::new();
    let dry = apply(&user, file("hunter2", "hunter3"), &["--dry-run"]).ok();
    assert!(!user.path(KEY_FILE).exists());
    let first = apply(&user, file("hunter2", "hunter3"), &[]).ok();
    apply(&user, file("hunter2", "hunter3"), &[]).ok().says("No changes");
    apply(&user, export(&user), &[]).ok().says("No changes");
    let changed = apply(&user, file("hunter4", "hunter5"), &[]).ok().says("2 changed");
    assert_eq!(changed.out.matches("a stored secret changes").count(), 2);
    for shown in [dry.out, first.out, changed.out, export(&user), show(&user, "j").to_string()] {
        assert!(!shown.contains("hunter"), "{shown}");
    }
    assert!(!user.history_holds("hunter"));
    assert_eq!(user.path(KEY_FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_edited_export_keeps_a_stored_script_only_while_its_text_is_the_same() {
    let user = User::new();
    apply(&user, file("a", "b"), &[]).ok();
    let exported = export(&user);
    apply(&user, exported.replace("name: s", "name: s, timeout: 1m"), &[]).ok().says("1 changed");
    apply(&user, file("a", "b").replace("name: s", "name: s, timeout: 1m"), &[]).ok().says("No changes");
    apply(&user, exported.replace("role r", "role q"), &[]).exits(2).says("a password here is masked");
    apply(&User::new(), &exported, &[]).exits(2).says("is masked").says("stores no password for c");
}

#[test]
fn no_error_repeats_a_password() {
    let user = User::new();
    for file in [
        credential("abc,hunter2"),
        credential("{hunter2}"),
        credential("[hunter2]"),
        credential("*hunter2"),
        credential("!hunter2 x"),
        credential("\"hunter2"),
        credential("{ env: A=hunter2 }"),
        "credentials: { c: { username: u, password:hunter2 } }".to_owned(),
        "servers: { s: { url: 'postgres://u:a/hunter2@h' } }".to_owned(),
        "servers: { s: { url: 'Server=h;Password=hunter2' } }".to_owned(),
        "servers: { s: { url: 'mysql://h', credential: 'u:hunter2' } }".to_owned(),
        job("alter role r password 'hunter2'; select '", ""),
        job("alter role r password 'hunter2'", "").replace("sql: ", "file: "),
        job("alter role r password $(p)", "").replace("name: s", "name: s, variables: { P: hunter2 }"),
        job("select dblink($(p))", "").replace("name: s", "name: s, variables: { p: password=hunter2 }"),
    ] {
        let ran = apply(&user, &file, &[]).exits(2);
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
    assert!(!user.path(KEY_FILE).exists());
}

#[test]
fn a_lost_key_is_not_replaced_until_every_secret_is_given_again() {
    let mut user = User::new();
    apply(&user, file("a", "b"), &[]).ok();
    std::fs::remove_file(user.path(KEY_FILE)).unwrap();
    apply(&user, file("a", "b"), &[]).exits(2).says("sqlfleet/key does not exist");
    assert!(!user.path(KEY_FILE).exists());
    apply(&user, export(&user), &[]).ok().says("No changes");
    user.environment.push(("SQLFLEET_KEY", OTHER_KEY.to_owned()));
    apply(&user, credential("a"), &[]).exits(2).says("than the one in SQLFLEET_KEY").says("the secret of job j");
    apply(&user, file("a", "b"), &[]).ok().says("the key changes");
    apply(&user, file("a", "b"), &[]).ok().says("No changes");
}

#[test]
fn a_key_must_be_whole_and_private() {
    let mut user = User::new();
    user.environment.push(("SQLFLEET_KEY_FILE", user.write("key", OTHER_KEY).to_owned()));
    let set_mode = |mode| std::fs::set_permissions(user.path("key"), PermissionsExt::from_mode(mode)).unwrap();
    set_mode(0o644);
    apply(&user, credential("a"), &[]).exits(2).says("chmod 600");
    set_mode(0o600);
    apply(&user, credential("a"), &[]).ok();
    user.write("key", "a passphrase");
    apply(&user, credential("a"), &[]).exits(2).says("holds no key");
}
