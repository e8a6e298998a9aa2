//! `endpoint list`, `approve` and `revoke`.

use anyhow::anyhow;
use sqlfleet_core::value::Value;
use sqlfleet_engine::Service;
use sqlfleet_engine::private_endpoints::{EndpointError, EndpointStatus, HostKey};

use crate::context::Context;
use crate::endpoint_cli::EndpointCommand;
use crate::exit::{Error, Exit, Outcome};
use crate::listing::{self, Listing, optional};
use crate::prompt;
use crate::report::say;

pub fn run(context: &Context, command: EndpointCommand) -> Outcome {
    let service = context.service()?;
    match command {
        EndpointCommand::List => list(context, &service.private_endpoints()?)?,
        EndpointCommand::Approve { name, fingerprint } => {
            let fingerprint = fingerprint.map_or_else(|| ask(context, &service, &name), Ok)?;
            let approved = context.runtime.block_on(service.approve_endpoint(&name, &fingerprint)).map_err(sort)?;
            say(format_args!("Approved private endpoint {} with the host key {fingerprint}.", approved.name));
        }
        EndpointCommand::Revoke { name } => {
            say(format_args!("Private endpoint {} is pending.", service.revoke_endpoint(&name)?.name));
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

fn ask(context: &Context, service: &Service, name: &str) -> Result<String, Error> {
    if !prompt::is_possible() {
        let how = "`ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` prints it on the bastion";
        return Err(anyhow!("there is no terminal to ask at, so add --fingerprint SHA256:…; {how}").into());
    }
    let HostKey { algorithm, fingerprint } =
        context.runtime.block_on(service.endpoint_host_keys(name)).map_err(sort)?.swap_remove(0);
    let question = format!(
        "The bastion of {name} shows this {algorithm} host key:\n  {fingerprint}\n\
         Compare it with what `ssh-keygen -l` prints there. Approve it?"
    );
    prompt::confirm(&question, "nothing changed")?;
    Ok(fingerprint)
}

/// A bastion that can't be reached is not the input's fault.
fn sort(error: EndpointError) -> Error {
    if let EndpointError::Unreachable(..) = error { Error::after_start(error) } else { error.into() }
}
