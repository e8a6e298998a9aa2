//! Azure's REST API, apart from HTTP itself.
//!
//! A job database is one job agent, whatever subscription, resource group, server and agent a path names. A `PUT`
//! replaces what Azure has words for, and what is sent back as it was shown changes nothing.

mod agents;
mod credentials;
mod endpoints;
mod executions;
mod groups;
mod jobs;
mod paging;
mod request;
mod routes;
mod steps;
mod targets;
mod time;

use serde_json::{Value, json};
use sqlfleet_engine::operations::Problem;

pub use request::Incoming;
pub use routes::{Matched, ROUTES, Route, SCOPE};

type Answer = Result<Response, Problem>;

pub struct Response {
    pub status: u16,
    pub body: Option<Value>,
    pub location: Option<String>,
}

impl Response {
    pub fn of_problem(problem: &Problem) -> Self {
        let (status, code) = match problem.status {
            400 | 409 => (400, "ElasticJobsOperationFailed"),
            401 => (401, "AuthenticationFailed"),
            403 => (403, "AuthorizationFailed"),
            404 => (404, "ResourceNotFound"),
            status => (status, problem.code.as_str()),
        };
        Self { status, ..Self::ok(json!({"error": {"code": code, "message": problem.detail}})) }
    }

    fn ok(body: Value) -> Self {
        Self { status: 200, body: Some(body), location: None }
    }

    fn saved(is_new: bool, resource: Value) -> Self {
        Self { status: if is_new { 201 } else { 200 }, ..Self::ok(resource) }
    }

    fn empty() -> Self {
        Self { status: 200, body: None, location: None }
    }

    fn deleted(was_there: bool) -> Self {
        Self { status: if was_there { 200 } else { 204 }, ..Self::empty() }
    }
}
