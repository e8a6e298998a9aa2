//! `endpoint list`, `approve` and `revoke`.

use anyhow::anyhow;
use sqlfleet_core::value::Value;
use sqlfleet_engine::operations::{ApproveEndpoint, ListEndpoints, ListHostKeys, RevokeEndpoint};
use sqlfleet_engine::private_endpoints::{EndpointStatus, HostKey};

use crate::cli::endpoint::EndpointCommand;
use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::listing::{self, Listing, optional};
use crate::prompt;
use crate::report::say;

pub fn run(context: &Context, command: EndpointCommand) -> Outcome {
    let backend = context.backend()?;
    match command {
        EndpointCommand::List => list(context, &backend.perform(ListEndpoints {})?.items)?,
        EndpointCommand::Approve { name, fingerprint } => {
            let shown = || Ok(backend.perform(ListHostKeys { name: name.clone() })?.items);
            let fingerprint = fingerprint.map_or_else(|| ask(&name, shown), Ok)?;
            let approved = backend.perform(ApproveEndpoint { name, fingerprint: fingerprint.clone() })?;
            say(format_args!("Approved private endpoint {} with the host key {fingerprint}.", approved.name));
        }
        EndpointCommand::Revoke { name } => {
            say(format_args!("Private endpoint {} is pending.", backend.perform(RevokeEndpoint { name })?.name));
        }
    }
    Ok(Exit::Success)
}

fn list(context: &Context, endpoints: &[EndpointStatus]) -> Result<(), Error> {
    let rows = Listing::new(&["name", "state", "host", "port", "username", "fingerprint", "servers"], |visit| {
        endpoints.iter().try_for_each(|EndpointStatus { name, host, port, username, host_key, servers }| {
            visit(&[
                Value::Text(name),
                Value::Text(if host_key.is_some() { "approved" } else { "pending" }),
                Value::Text(host),
                Value::Int((*port).into()),
                Value::Text(username),
                optional(host_key.as_ref().map(|key| key.fingerprint.as_str()), context.format),
                Value::Text(&servers.join(", ")),
            ])
        })
    });
    listing::print(&rows, context.format)
}

fn ask(name: &str, shown: impl FnOnce() -> Result<Vec<HostKey>, Error>) -> Result<String, Error> {
    if !prompt::is_possible() {
        let how = "`ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` prints it on the bastion";
        return Err(anyhow!("there is no terminal to ask at, so add --fingerprint SHA256:…; {how}").into());
    }
    let HostKey { algorithm, fingerprint } =
        shown()?.into_iter().next().ok_or_else(|| anyhow!("it shows no host key"))?;
    let question = format!(
        "The bastion of {name} shows this {algorithm} host key:\n  {fingerprint}\n\
         Compare it with what `ssh-keygen -l` prints there. Approve it?"
    );
    prompt::confirm(&question, "nothing changed")?;
    Ok(fingerprint)
}
