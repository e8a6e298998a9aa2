//! A credential is a user name and a password.

use sqlfleet_core::definitions::{Password, spelling};
use sqlfleet_engine::fleet_file::Edit;

/// Makes or changes it, and returns its name as it is saved. A password that is only referred to stays, if none is given.
pub fn put(edit: &mut Edit<'_>, name: &str, username: &str, password: Option<&str>) -> String {
    let credentials = &mut edit.registry().credentials;
    let name = spelling(credentials, name).map_or(name, String::as_str).to_owned();
    let credential = credentials.entry(name.clone()).or_default();
    username.clone_into(&mut credential.username);
    match password {
        Some(password) => edit.set_password(&name, password.into()),
        None => drop(credential.password.take_if(|password| matches!(password, Password::Sealed(_)))),
    }
    name
}
