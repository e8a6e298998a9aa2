//! The `credentials` section.

use sqlfleet_core::definitions::{Credential, Password};

use super::Reader;
use crate::fleet_file::Kind;
use crate::fleet_file::field::Field;

const KEYS: &[&str] = &["username", "password"];
const PASSWORD_KEYS: &[&str] = &["env", "file", "stored"];

impl Reader<'_> {
    pub(super) fn credential(&mut self, name: &str, field: Field<'_>) -> Option<Credential> {
        let fields = field.secret().fields(KEYS)?;
        let password = fields.get("password").and_then(|password| self.password(name, password));
        Some(Credential { username: fields.require("username")?.text()?.to_owned(), password })
    }

    fn password(&mut self, credential: &str, field: Field<'_>) -> Option<Password> {
        if !field.is_mapping() {
            let text = field.any_text()?;
            if text.starts_with("${") && text.ends_with('}') {
                let mend = "a variable is written { env: NAME }";
                self.draft.warnings.push(format!("the password of {credential} is taken letter for letter; {mend}"));
            }
            self.draft.secrets.insert((Kind::Credential, credential.to_owned(), 0), text.into());
            return Some(Password::Sealed(String::new()));
        }
        let source = field.fields(PASSWORD_KEYS)?.one_of(PASSWORD_KEYS)?;
        match source.key {
            "env" => match source.text()? {
                name if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => Some(Password::Env(name.into())),
                _ => source.refuse("give the variable's name alone, in letters, digits and underscores"),
            },
            "file" => Some(Password::File(self.folder.join(source.text()?).display().to_string())),
            _ => self.stored_password(credential, source),
        }
    }

    fn stored_password(&self, credential: &str, stored: Field<'_>) -> Option<Password> {
        let saved =
            self.saved.definitions.registry.credentials.get(credential).and_then(|saved| saved.password.clone());
        match (stored.flag()?, saved) {
            (true, Some(sealed @ Password::Sealed(_))) => Some(sealed),
            (true, _) => stored.refuse(format_args!("this job database stores no password for {credential}; give one")),
            (false, _) => stored.refuse("it can only be true; leave `password` out to have none"),
        }
    }
}
