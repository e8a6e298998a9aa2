//! Passwords, and the driver that has each.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use sqlfleet_core::definitions::Password;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::{Address, Endpoint, Pattern, Selector};
use sqlfleet_drivers::{Access, Driver, driver_for};

use super::{Fleet, locked};
use crate::expand::gone;

pub(super) struct Login {
    password: Option<SecretString>,
    driver: Arc<dyn Driver>,
}

impl Fleet {
    /// The password goes only to this address, and stays in this process.
    pub fn set_password(&self, address: &Address, password: SecretString) {
        locked(&self.logins).insert(address.clone(), self.login(address, Some(password)));
    }

    pub fn take_passwords_from(&self, selectors: &[Selector]) {
        for selector in selectors {
            if let Some(password) = &selector.password {
                self.set_password(&selector.address, password.clone());
            }
        }
    }

    /// Whether the server asks for a password that can't be found. It costs a login to know.
    pub async fn lacks_password(&self, address: &Address, databases: &Pattern) -> bool {
        let (Address::Network(Endpoint { credential: None, .. }), Ok(driver)) = (address, self.driver(address)) else {
            return false;
        };
        let failure = match databases.as_name() {
            Some(database) => driver.inspect(database).await.err(),
            None => driver.list().await.err(),
        };
        failure.is_some_and(|failure| failure.cause == Cause::NoPassword)
    }

    /// The saved credentials whose password this process can't get, and why.
    pub fn unusable_credentials(&self) -> Vec<Failure> {
        self.registry().credentials.keys().filter_map(|name| self.password_of(name).err()).collect()
    }

    /// A saved credential's password is read each time, so that a file that was rotated takes effect.
    pub(crate) fn driver(&self, address: &Address) -> Result<Arc<dyn Driver>, Failure> {
        let saved = match address {
            Address::Network(Endpoint { credential: Some(name), .. }) => Some(self.password_of(name)?),
            Address::Network(endpoint) if endpoint.user.is_empty() => {
                return Err(Failure::new(Cause::Login, format!("no user is named for {}", endpoint.name()))
                    .with_hint("give the server a credential in the fleet file"));
            }
            _ => None,
        };
        let mut logins = locked(&self.logins);
        let login = logins.entry(address.clone()).or_insert_with(|| self.login(address, None));
        if let Some(password) = saved
            && password.as_ref().map(ExposeSecret::expose_secret)
                != login.password.as_ref().map(ExposeSecret::expose_secret)
        {
            *login = self.login(address, password);
        }
        Ok(login.driver.clone())
    }

    pub(crate) fn unseal(&self, sealed: &str) -> Result<SecretString, Failure> {
        let keyring = self.keyring.as_ref().expect("only a fleet with a job database knows of stored secrets");
        keyring.open(sealed).map_err(|error| Failure::new(Cause::NoPassword, error.to_string()))
    }

    fn login(&self, address: &Address, password: Option<SecretString>) -> Login {
        Login { driver: driver_for(address, Access { password: password.clone(), ..self.access.clone() }), password }
    }

    pub(crate) fn password_of(&self, name: &str) -> Result<Option<SecretString>, Failure> {
        let registry = self.registry();
        let missing = |place: &str, why: &dyn std::fmt::Display| {
            Failure::new(Cause::NoPassword, format!("the password of credential {name} is in {place}: {why}"))
                .with_hint(format!("provide it to the process that runs the job, on {}", self.machine))
        };
        let read = |password: &Password| match password {
            Password::Env(variable) => {
                std::env::var(variable).map(Into::into).map_err(|error| missing(&format!("${variable}"), &error))
            }
            // Editors and `echo` end the file with a line break.
            Password::File(path) => std::fs::read_to_string(path)
                .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
                .map_err(|error| missing(path, &error)),
            Password::Sealed(sealed) => self.unseal(sealed),
        };
        registry.credentials.get(name).ok_or_else(|| gone("credential", name))?.password.as_ref().map(read).transpose()
    }
}
