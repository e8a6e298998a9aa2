//! Encrypts the passwords that a file gives.

use secrecy::ExposeSecret;
use sqlfleet_core::definitions::{Definitions, Password, Receiver, Registry, StoredScript, Webhook};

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
fn stored_for<'a>(saved: &'a Definitions, draft: &Definitions, place: &Place) -> Option<&'a String> {
    let (kind, name, position) = place;
    if *kind != Kind::Job {
        return stored_in(&saved.registry, place);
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
    } else if *kind == Kind::Alert {
        let receiver = &mut definitions.registry.alerts.get_mut(name).expect(READ).receiver;
        let Receiver::Webhook(webhook) = receiver else { unreachable!("only a webhook has secrets of its own") };
        match *position {
            Webhook::URL => webhook.url = Password::Sealed(sealed),
            _ => webhook.signing_key = Some(Password::Sealed(sealed)),
        }
    } else {
        definitions.jobs.get_mut(name).expect(READ).steps[*position].1.sealed = Some(sealed);
    }
}

fn all_sealed(definitions: &Definitions) -> impl Iterator<Item = (Kind, &String, &String)> {
    let registry = &definitions.registry;
    let credentials = registry.credentials.keys().map(|name| (Kind::Credential, name, 0));
    let endpoints = registry.private_endpoints.keys().map(|name| (Kind::PrivateEndpoint, name, 0));
    let webhooks =
        registry.alerts.keys().flat_map(|name| [Webhook::URL, Webhook::SIGNING_KEY].map(|at| (Kind::Alert, name, at)));
    let places = credentials.chain(endpoints).chain(webhooks);
    let passwords =
        places.filter_map(|(kind, name, at)| Some((kind, name, stored_in(registry, &(kind, name.clone(), at))?)));
    let scripts = definitions.jobs.iter().flat_map(|(name, job)| {
        job.steps.iter().filter_map(move |(_, StoredScript { sealed, .. })| Some((Kind::Job, name, sealed.as_ref()?)))
    });
    passwords.chain(scripts)
}

/// The encrypted password of a credential, key of a private endpoint, or URL or key of a webhook.
pub fn stored_in<'a>(registry: &'a Registry, (kind, name, position): &Place) -> Option<&'a String> {
    let secret = match kind {
        Kind::PrivateEndpoint => &registry.private_endpoints.get(name)?.private_key,
        Kind::Alert => match &registry.alerts.get(name)?.receiver {
            Receiver::Webhook(webhook) if *position == Webhook::URL => &webhook.url,
            Receiver::Webhook(webhook) => webhook.signing_key.as_ref()?,
            Receiver::Email(_) => return None,
        },
        _ => registry.credentials.get(name)?.password.as_ref()?,
    };
    if let Password::Sealed(sealed) = secret { Some(sealed) } else { None }
}
