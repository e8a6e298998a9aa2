//! From a target group's rules to its databases.
//!
//! A server is resolved whole or not at all, so an exclude that can't be resolved keeps everything off its server.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures_util::{StreamExt, stream};
use sqlfleet_core::definitions::{Databases, Member, Registry, TargetGroup, folded};
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::{GroupPart, Pattern, Unlisted};
use sqlfleet_store::Unresolved;

use super::members::{Resolver, Rule};
use super::search::SERVERS_LISTED_AT_ONCE;
use super::{LeftOut, Selection, gone};
use crate::Fleet;

#[derive(Default)]
pub struct Expansion {
    pub parts: Vec<GroupPart>,
    pub left_out: Vec<LeftOut>,
    pub unresolved: Vec<Unresolved>,
    /// The excludes that took nothing out.
    pub idle_excludes: Vec<String>,
}

/// The rules for one server, under all its names.
#[derive(Default)]
pub struct Rules {
    pub include: Vec<Rule>,
    pub exclude: Vec<Rule>,
}

pub async fn expand(fleet: &Fleet, registry: &Registry, name: &str, selection: &Selection) -> Expansion {
    let only = selection.only_servers.get(name);
    if let (Some(parts), None) = (selection.known.get(name), only) {
        return Expansion { parts: parts.clone(), ..Expansion::default() };
    }
    let whole = |failure| Unresolved::new(Unlisted::Group(name.to_owned()), failure);
    let resolver = || Resolver::new(fleet, registry, name, selection);
    let group = registry.target_groups.get(name).ok_or_else(|| gone("target group", name));
    let mut servers = match async { by_server(fleet, registry, &mut resolver(), group?).await }.await {
        Ok(servers) => servers,
        Err(failure) => {
            let of_server = |server: &String| Unlisted::Server { group: name.to_owned(), server: server.clone() };
            let each = |only: &HashSet<String>| {
                only.iter().map(|at| Unresolved::new(of_server(at), failure.clone())).collect()
            };
            return Expansion {
                unresolved: only.map_or_else(|| vec![whole(failure.clone())], each),
                ..Expansion::default()
            };
        }
    };
    let elsewhere = servers.iter().filter(|rules| rules.include.is_empty()).flat_map(|rules| &rules.exclude);
    let idle_excludes = elsewhere.filter(|rule| !rule.is_from_catalogue).map(Rule::to_string).collect();
    servers.retain(|rules| rules.include.iter().any(|rule| only.is_none_or(|only| only.contains(&rule.server))));
    let resolve = |rules: Rules| async move {
        resolver().resolve(&rules).await.unwrap_or_else(|failure| {
            let what = Unlisted::Server { group: name.to_owned(), server: rules.include[0].server.clone() };
            Expansion { unresolved: vec![Unresolved::new(what, failure)], ..Expansion::default() }
        })
    };
    let mut all = Expansion { idle_excludes, ..Expansion::default() };
    for one in stream::iter(servers).map(resolve).buffered(SERVERS_LISTED_AT_ONCE).collect::<Vec<_>>().await {
        all.parts.extend(one.parts);
        all.left_out.extend(one.left_out);
        all.unresolved.extend(one.unresolved);
        all.idle_excludes.extend(one.idle_excludes);
    }
    if all.parts.is_empty() && all.unresolved.is_empty() && only.is_none() {
        let failure = Failure::new(Cause::NoMatch, format!("the target group {name} matches no database"));
        all.unresolved.push(whole(failure.with_hint(format!("`sqlfleet targets {name}` shows what is left out"))));
    }
    all
}

async fn by_server(
    fleet: &Fleet,
    registry: &Registry,
    resolver: &mut Resolver<'_>,
    group: &TargetGroup,
) -> Result<Vec<Rules>, Failure> {
    let identity = |(name, server): (&String, &sqlfleet_core::definitions::Server)| {
        (folded(name), (name.clone(), server.address.identity(fleet.machine())))
    };
    let known: HashMap<String, (String, String)> = registry.servers.iter().map(identity).collect();
    let mut servers: BTreeMap<String, Rules> = BTreeMap::new();
    for (members, is_exclude) in [(&group.include, false), (&group.exclude, true)] {
        for member in members {
            for mut rule in rules(resolver, member).await? {
                // An include on an unknown server fails by itself. An exclude there may be meant for any other.
                let key = match known.get(&folded(&rule.server)) {
                    Some((name, identity)) => {
                        rule.server.clone_from(name);
                        identity.clone()
                    }
                    None if is_exclude => return Err(gone("server", &rule.server)),
                    None => rule.server.clone(),
                };
                let rules = servers.entry(key).or_default();
                if is_exclude { &mut rules.exclude } else { &mut rules.include }.push(rule);
            }
        }
    }
    Ok(servers.into_values().collect())
}

/// A catalogue stands for a rule per row.
async fn rules(resolver: &mut Resolver<'_>, member: &Member) -> Result<Vec<Rule>, Failure> {
    let Member { server, databases, schemas, refresh_credential } = member.clone();
    let rule = Rule {
        server,
        databases,
        schemas: schemas.as_deref().map(Pattern::new),
        refresh_credential,
        is_from_catalogue: false,
    };
    let Databases::Catalogue(catalogue) = &member.databases else { return Ok(vec![rule]) };
    let explain = |failure: Failure| Failure {
        message: format!("the catalogue query on {}/{} failed: {}", member.server, catalogue.database, failure.message),
        ..failure
    };
    let answer = resolver.ask(&rule, &catalogue.database, &catalogue.sql).await.map_err(explain)?;
    let refuse = |why: &str| explain(Failure::new(Cause::Refused, why));
    // A column that is spelt wrong would send every row to the wrong server, or to a whole database.
    if let Some(stray) = answer.columns.iter().find(|name| !["server", "database", "schema"].contains(&name.as_str())) {
        return Err(refuse(&format!("it has a column {stray:?}; name its columns database, server and schema")));
    }
    let column = |name: &str| answer.columns.iter().position(|column| column == name);
    let database = column("database").ok_or_else(|| refuse("it has no column named database"))?;
    let (server, schema) = (column("server"), column("schema"));
    let of_row = |row: &Vec<Option<String>>| {
        let name = |at: usize| row[at].clone().ok_or_else(|| refuse(&format!("a row has no {}", answer.columns[at])));
        Ok(Rule {
            server: server.map_or(Ok(member.server.clone()), name)?,
            databases: Databases::Named(name(database)?),
            schemas: match schema {
                // Without one, a script for a schema would run on the whole database.
                Some(at) if row[at].is_some() || rule.schemas.is_none() => Some(Pattern::exactly(&name(at)?)),
                _ => rule.schemas.clone(),
            },
            refresh_credential: None,
            is_from_catalogue: true,
        })
    };
    answer.rows.iter().map(of_row).collect()
}
