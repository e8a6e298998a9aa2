//! Keeps an edit from deleting what another definition names. A fleet file that prunes has to name it to use it.

use sqlfleet_core::definitions::{Definitions, JobStep, Receiver, Registry};

use super::Kind;

/// Returns why not.
pub fn check(before: &Registry, after: &Definitions) -> Result<(), String> {
    let refuse = |kind: Kind, name: &String, user: Option<(Kind, &String)>| match user {
        Some((user_kind, user)) => Err(format!("{kind} {name} can't be deleted, as {user_kind} {user} uses it")),
        None => Ok(()),
    };
    for name in before.credentials.keys().filter(|name| !after.registry.credentials.contains_key(*name)) {
        refuse(Kind::Credential, name, user_of_credential(after, name))?;
    }
    for name in before.private_endpoints.keys().filter(|name| !after.registry.private_endpoints.contains_key(*name)) {
        let behind = after.registry.servers.iter().find(|(_, it)| it.address.private_endpoint() == Some(name));
        refuse(Kind::PrivateEndpoint, name, behind.map(|(server, _)| (Kind::Server, server)))?;
    }
    for name in before.target_groups.keys().filter(|name| !after.registry.target_groups.contains_key(*name)) {
        refuse(Kind::TargetGroup, name, job_with(after, |step| step.target_groups.contains(name)))?;
    }
    Ok(())
}

fn user_of_credential<'a>(definitions: &'a Definitions, name: &String) -> Option<(Kind, &'a String)> {
    let (Registry { servers, target_groups, alerts, .. }, is_it) =
        (&definitions.registry, |credential: &Option<String>| credential.as_ref() == Some(name));
    let servers = servers.iter().filter(|(_, it)| is_it(&it.credential) || is_it(&it.refresh_credential));
    let groups = target_groups.iter().filter(|(_, it)| it.members().any(|(_, it)| is_it(&it.refresh_credential)));
    let alerts = alerts.iter().filter(|(_, it)| matches!(&it.receiver, Receiver::Email(it) if is_it(&it.credential)));
    let in_step = |step: &JobStep| {
        is_it(&step.credential)
            || step.output.as_ref().is_some_and(|output| is_it(&output.credential))
            || step.secret_variables.values().any(|credential| credential == name)
    };
    (servers.map(|(name, _)| (Kind::Server, name)))
        .chain(groups.map(|(name, _)| (Kind::TargetGroup, name)))
        .chain(alerts.map(|(name, _)| (Kind::Alert, name)))
        .next()
        .or_else(|| job_with(definitions, in_step))
}

fn job_with(definitions: &Definitions, is_meant: impl Fn(&JobStep) -> bool) -> Option<(Kind, &String)> {
    let found = definitions.jobs.iter().find(|(_, job)| job.steps.iter().any(|(step, _)| is_meant(step)));
    found.map(|(name, _)| (Kind::Job, name))
}
