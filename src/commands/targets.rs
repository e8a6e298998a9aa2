//! `targets`, and the expansion that the other commands share.

use anyhow::Result;
use sqlfleet_core::target::Selector;
use sqlfleet_core::value::{TARGET_COLUMNS, Value};
use sqlfleet_engine::{Fleet, Plan, Selection, Service};

use crate::cli::TargetArgs;
use crate::context::{Context, may_name_a_group};
use crate::exit::{Exit, Outcome};
use crate::listing::{self, Listing};
use crate::prompt;
use crate::report::{count, say, some_of};

pub fn find_passwords(context: &Context, fleet: &Fleet, selectors: &[Selector]) -> Result<()> {
    fleet.take_passwords_from(selectors);
    prompt::for_passwords(context, fleet, selectors.iter().map(|selector| (&selector.address, &selector.databases)))
}

pub fn expand(context: &Context, fleet: &Fleet, selection: &Selection) -> Result<Plan> {
    find_passwords(context, fleet, &selection.selectors)?;
    context.catch_signals()?;
    Ok(context.runtime.block_on(fleet.expand(selection)))
}

/// For a command that records nothing, and so opens the job database only for a target group, or for the
/// private endpoint that a URL may need.
pub fn look_at<T>(
    context: &Context,
    targets: &[String],
    excludes: &[String],
    then: impl FnOnce(&Fleet, Plan) -> T,
) -> Result<T> {
    let may_have_route = context.job_database.may_exist() && targets.iter().any(|text| text.contains("://"));
    let service = (may_name_a_group(targets) || may_have_route).then(|| context.service()).transpose()?;
    let (selection, unsaved) =
        (context.selection(service.as_ref(), targets, excludes)?, Fleet::new(&context.job_database));
    let fleet = service.as_ref().map_or(&unsaved, Service::fleet);
    Ok(then(fleet, expand(context, fleet, &selection)?))
}

pub fn warn_of_idle_excludes(plan: &Plan) {
    plan.idle_excludes
        .iter()
        .for_each(|exclude| say(format_args!("warning: --exclude {exclude} matches none of the targets")));
    if !plan.idle_group_excludes.is_empty() {
        let names = some_of(plan.idle_group_excludes.iter().cloned(), plan.idle_group_excludes.len());
        say(format_args!("warning: the group excludes what it does not include: {names}"));
    }
}

/// Standard output holds only what would be hit, so that a script can use it as it is.
pub fn targets(context: &Context, args: &TargetArgs) -> Outcome {
    let mut plan = look_at(context, &args.targets, &args.exclude, |_, plan| plan)?;
    let rows = Listing::new(&TARGET_COLUMNS, |visit| {
        plan.servers.iter().try_for_each(|server| {
            let name = &server.place.name;
            server.databases.iter().try_for_each(|database| visit(&[Value::Text(name), Value::Text(database)]))
        })
    });
    listing::print(&rows, context.format)?;
    let servers = plan.servers.chunk_by(|a, b| a.place.name == b.place.name).count();
    say(format_args!("{} on {}.", count(plan.target_count(), "target"), count(servers, "server")));
    plan.left_out.sort_by(|a, b| a.reason.cmp(&b.reason));
    for group in plan.left_out.chunk_by(|a, b| a.reason == b.reason) {
        let name = |left_out: &sqlfleet_engine::LeftOut| match servers {
            0 | 1 => left_out.database.clone(),
            _ => format!("{}/{}", left_out.server, left_out.database),
        };
        let names = group.iter().map(name);
        let names = if group[0].is_excluded { Vec::from_iter(names).join(", ") } else { some_of(names, group.len()) };
        say(format_args!("Left out ({}): {names}", group[0].reason));
    }
    warn_of_idle_excludes(&plan);
    for unresolved in &plan.unresolved {
        say(format_args!("error: {}: {}", unresolved.what, unresolved.failure));
        unresolved.failure.hint.iter().for_each(|hint| say(format_args!("       hint: {hint}")));
    }
    Ok(Exit::success_if(plan.unresolved.is_empty() && plan.target_count() > 0))
}
