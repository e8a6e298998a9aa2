//! Encrypts the passwords that a file gives.

use secrecy::ExposeSecret;
use sqlfleet_core::definitions::{Definitions, Password, Registry, StoredScript};

use super::read::{Draft, Place};
use super::{ApplyError, Kind};
use crate::keyring::check_of;
use crate::{KeyError, Keyring};

/// A secret that is stored already keeps its ciphertext, so that it is no change. Returns the key's check value, if
/// the key was needed.
pub fn seal(draft: &mut Draft, saved: &Definitions, keyring: &Keyring) -> Result<Option<String>, ApplyError> {
    if draft.secrets.is_empty() {
        return Ok(None);
    }
    let (check, source) = keyring.identity()?;
    for (place, secret) in std::mem::take(&mut draft.secrets) {
        let secret = secret.expose_secret();
        let is_same = |sealed: &&String| keyring.open(sealed).is_ok_and(|stored| stored.expose_secret() == secret);
        let same = stored_for(saved, &draft.definitions, &place).filter(is_same);
        let sealed = same.cloned().map_or_else(|| keyring.seal(secret), Ok)?;
        put(&mut draft.definitions, &place, sealed);
    }
    let of_another_key = |definitions| all_sealed(definitions).find(|(.., sealed)| check_of(sealed) != check);
    if let Some((kind, name, _)) = of_another_key(&draft.definitions) {
        return Err(ApplyError::TwoKeys(KeyError::Different(source.to_owned()), kind, name.clone()));
    }
    if of_another_key(saved).is_some() {
        draft.warnings.push(format!(
            "the key changes: the stored secrets were encrypted with another than the one in {source}, which every \
             agent needs from now on"
        ));
    }
    Ok(Some(check.to_owned()))
}

/// The saved secret that the one at `place` would replace. Steps are matched by name, as they may have moved.
fn stored_for<'a>(saved: &'a Definitions, draft: &Definitions, (kind, name, position): &Place) -> Option<&'a String> {
    if *kind != Kind::Job {
        return stored_in(&saved.registry, *kind, name);
    }
    let step_name = &draft.jobs.get(name)?.steps.get(*position)?.0.name;
    saved.jobs.get(name)?.steps.iter().find(|(step, _)| step.name == *step_name)?.1.sealed.as_ref()
}

fn put(definitions: &mut Definitions, (kind, name, position): &Place, sealed: String) {
    const READ: &str = "a file without errors has all its definitions in the draft";
    if *kind == Kind::Credential {
        definitions.registry.credentials.get_mut(name).expect(READ).password = Some(Password::Sealed(sealed));
    } else if *kind == Kind::PrivateEndpoint {
        definitions.registry.private_endpoints.get_mut(name).expect(READ).private_key = Password::Sealed(sealed);
    } else {
        definitions.jobs.get_mut(name).expect(READ).steps[*position].1.sealed = Some(sealed);
    }
}

fn all_sealed(definitions: &Definitions) -> impl Iterator<Item = (Kind, &String, &String)> {
    let registry = &definitions.registry;
    let credentials = registry.credentials.keys().map(|name| (Kind::Credential, name));
    let owners = credentials.chain(registry.private_endpoints.keys().map(|name| (Kind::PrivateEndpoint, name)));
    let passwords = owners.filter_map(|(kind, name)| Some((kind, name, stored_in(registry, kind, name)?)));
    let scripts = definitions.jobs.iter().flat_map(|(name, job)| {
        job.steps.iter().filter_map(move |(_, StoredScript { sealed, .. })| Some((Kind::Job, name, sealed.as_ref()?)))
    });
    passwords.chain(scripts)
}

/// The encrypted password of a credential, or key of a private endpoint.
pub fn stored_in<'a>(registry: &'a Registry, kind: Kind, name: &str) -> Option<&'a String> {
    let secret = match kind {
        Kind::PrivateEndpoint => &registry.private_endpoints.get(name)?.private_key,
        _ => registry.credentials.get(name)?.password.as_ref()?,
    };
    if let Password::Sealed(sealed) = secret { Some(sealed) } else { None }
}
