//! Every call of the API, once: the router and the OpenAPI description are both made from this list.

use std::sync::Arc;

use axum::{Router, extract::Request, response::IntoResponse};
use hyper::StatusCode;

use super::{
    App, alter,
    call::{Call, JSON_LINES, json},
    control, events, export, import, jobs,
    openapi::{self, Route, delete, get, post},
    output, plan, schedules, submit, tasks, wait,
};
use crate::{
    model::{Code, JobSpec, Operation, Plan, Refusal, TaskSpec},
    protocol::{api::*, export::Line, stream::AttachQuery},
};

pub fn router(app: Arc<App>) -> Router {
    let unknown = |request: Request| {
        let call = format!("{} {}", request.method(), request.uri().path());
        Refusal::new(Code::NotFound, format!("there is no call {call}; GET /v1/openapi.json lists them"))
    };
    let router = all().into_iter().fold(Router::new(), |router, route| router.route(&route.path, route.handler));
    router
        .fallback(async move |request: Request| unknown(request))
        .method_not_allowed_fallback(async move |request: Request| {
            (StatusCode::METHOD_NOT_ALLOWED, unknown(request)).into_response()
        })
        .with_state(app)
}

#[rustfmt::skip]
fn all() -> Vec<Route> {
    let mut routes = vec![
        post("/v1/tasks", submit::task, "Submit a task").query::<SubmitQuery>().takes::<TaskSpec>().creates::<TaskView>(),
        get("/v1/tasks", tasks::list, "List tasks").query::<ListQuery>().gives::<TaskPage>(),
        get("/v1/tasks/{id}", tasks::show, "Show a task").query::<TaskQuery>().gives::<TaskView>(),
        get("/v1/tasks/{id}/log", output::log, "Read a log").query::<LogQuery>().gives_as::<String>("application/octet-stream"),
        post("/v1/tasks/{id}/attach", output::attach, "Join an `attached` task's input and output").query::<AttachQuery>().upgrades(),
        post("/v1/tasks/{id}/edit", alter::edit_one, "Edit a task or a job").takes::<TaskSpec>().gives::<Altered>(),
        post("/v1/edit", alter::edit, "Edit tasks").takes::<Alteration>().gives::<Altered>(),
        post("/v1/wait", wait::wait, "Wait for tasks to end").takes::<Wait>().gives::<Waited>(),
        get("/v1/forecast", tasks::forecast, "What is expected to run, and when").gives::<Forecast>(),

        post("/v1/jobs", submit::job, "Submit a job").query::<SubmitQuery>().takes_job().creates::<Submitted>(),
        get("/v1/jobs", jobs::list, "List jobs").query::<PageQuery>().gives::<JobPage>(),
        get("/v1/jobs/{id}", jobs::show, "Show a job").gives::<JobView>(),
        get("/v1/jobs/{id}/plan", plan::of_job, "Plan a job that is here").query::<PlanQuery>().gives::<JobPlan>(),
        post("/v1/plan", plan::of_document, "Plan a job, and submit nothing").query::<PlanQuery>().takes_job().gives::<Plan>(),
        post("/v1/job-files/read", jobs::read_file, "Read a job file").takes_as::<String>("application/toml").gives::<JobSpec>(),
        post("/v1/job-files/write", jobs::write_file, "Write a job as TOML").takes::<JobSpec>().gives_as::<String>("application/toml"),

        get("/v1/schedules", schedules::list, "List schedules").query::<ScheduleQuery>().gives::<Schedules>(),
        post("/v1/schedules", schedules::create, "Create or replace a schedule").query::<ScheduleQuery>().takes_job().creates::<ScheduleView>(),
        get("/v1/schedules/{name}", schedules::show, "Show a schedule").query::<ScheduleQuery>().gives::<ScheduleView>(),
        delete("/v1/schedules/{name}", schedules::remove, "Remove a schedule").query::<ScheduleQuery>().gives::<Done>(),
        post("/v1/schedules/{name}/pause", |call| schedules::pause(call, true), "Pause a schedule").query::<ScheduleQuery>().gives::<ScheduleView>(),
        post("/v1/schedules/{name}/resume", |call| schedules::pause(call, false), "Resume a schedule").query::<ScheduleQuery>().gives::<ScheduleView>(),
        post("/v1/schedules/{name}/run", schedules::run, "Run a schedule now").query::<ScheduleQuery>().creates::<Submitted>(),

        get("/v1/status", control::status, "Budgets, use and counts").gives::<Status>(),
        get("/v1/events", events::list, "Read or follow events").query::<EventQuery>().gives_as::<Event>(JSON_LINES),
        post("/v1/drain", |call| control::drain(call, true), "Admit nothing new").query::<NodeQuery>().gives::<Status>(),
        post("/v1/resume", |call| control::drain(call, false), "Admit again").query::<NodeQuery>().gives::<Status>(),
        post("/v1/stop", control::stop, "Stop the daemon").gives::<Done>(),
        delete("/v1/nodes/{name}", control::change_nodes, "Forget a node that has stopped").query::<RemoveNodeQuery>().gives::<Done>(),
        post("/v1/nodes/{name}/invite", control::change_nodes, "Let a removed node join again").gives::<Done>(),
        get("/v1/export", export::export, "Export tasks and schedules").gives_as::<Line>(JSON_LINES),
        post("/v1/import", import::import, "Import an export").takes_as::<Line>(JSON_LINES).gives::<Imported>(),
        get("/metrics", |call: Call| control::scrape(call.app), "Metrics for Prometheus").gives_as::<String>("text/plain"),
        get("/v1/openapi.json", describe, "This description").gives::<serde_json::Value>(),
    ];
    for operation in Operation::ALL {
        let title = operation.name()[..1].to_uppercase() + &operation.name()[1..];
        let (many, one) = (move |call| alter::operate(call, operation), move |call| alter::operate_one(call, operation));
        routes.push(post(&format!("/v1/{operation}"), many, &format!("{title} tasks")).takes::<Alteration>().gives::<Altered>());
        routes.push(post(&format!("/v1/tasks/{{id}}/{operation}"), one, &format!("{title} a task or a job")).gives::<Altered>());
    }
    routes
}

async fn describe(call: Call) -> super::call::Answer {
    call.work(|_| Ok(json(&openapi::describe(all())))).await
}
