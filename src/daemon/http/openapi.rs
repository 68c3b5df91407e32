//! A call of the API with the types that it takes and gives, and the OpenAPI description made of them.

use std::sync::Arc;

use axum::routing::{MethodFilter, MethodRouter, on};
use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    App,
    call::{Answer, Call, JSON},
};
use crate::{model::JobSpec, protocol::api::Failure};

/// Schemas are made only when the description is asked for.
type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub path: String,
    pub handler: MethodRouter<Arc<App>>,
    method: Method,
    summary: String,
    query: Option<Describe>,
    requests: Vec<(&'static str, Describe)>,
    response: Option<(&'static str, Describe)>,
    statuses: &'static [(&'static str, &'static str)],
}

pub trait Handler<F>: FnOnce(Call) -> F + Clone + Send + Sync + 'static {}
impl<F, H: FnOnce(Call) -> F + Clone + Send + Sync + 'static> Handler<F> for H {}

macro_rules! methods {
    ($($name:ident: $method:ident),*) => {$(
        pub fn $name<F: Future<Output = Answer> + Send>(path: &str, handler: impl Handler<F>, summary: &str) -> Route {
            Route {
                path: path.into(),
                handler: on(MethodFilter::$method, handler),
                method: Method::$method,
                summary: summary.into(),
                query: None,
                requests: Vec::new(),
                response: None,
                statuses: &[("200", "Done")],
            }
        }
    )*};
}
methods!(get: GET, post: POST, delete: DELETE);

impl Route {
    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        self.takes_as::<T>(JSON)
    }

    pub fn takes_as<T: JsonSchema>(mut self, content_type: &'static str) -> Self {
        self.requests.push((content_type, SchemaGenerator::subschema_for::<T>));
        self
    }

    /// As JSON, or as a job file.
    pub fn takes_job(self) -> Self {
        self.takes::<JobSpec>().takes_as::<String>("application/toml")
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        self.gives_as::<T>(JSON)
    }

    pub fn gives_as<T: JsonSchema>(self, content_type: &'static str) -> Self {
        Self { response: Some((content_type, SchemaGenerator::subschema_for::<T>)), ..self }
    }

    pub fn creates<T: JsonSchema>(self) -> Self {
        Self { statuses: &[("201", "Created"), ("200", "It was there already")], ..self.gives::<T>() }
    }

    pub fn upgrades(self) -> Self {
        Self { statuses: &[("101", "The connection now carries frames")], ..self }
    }

    /// Such as `post_tasks_by_id_cancel`. Generated clients name their functions by it, so it rests on nothing that may
    /// be reworded.
    fn operation_id(&self) -> String {
        let path = self.path.trim_start_matches("/v1").replace('{', "by_").replace('}', "");
        self.method.as_str().to_lowercase() + &path.replace(['/', '-', '.'], "_")
    }

    fn operation(&self, schemas: &mut SchemaGenerator) -> Value {
        let in_path = [("id", "integer"), ("name", "string")].into_iter();
        let in_path = in_path.filter(|(name, _)| self.path.contains(&format!("{{{name}}}")));
        let mut parameters: Vec<_> = in_path
            .map(|(name, kind)| json!({ "name": name, "in": "path", "required": true, "schema": { "type": kind } }))
            .collect();
        let query = self.query.map(|query| query(schemas));
        let fields = query.iter().filter_map(|query| query.get("properties")?.as_object()).flatten();
        parameters.extend(fields.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema })));

        let mut content =
            |(content_type, describe): (&str, Describe)| json!({ content_type: { "schema": describe(schemas) } });
        let refusal =
            json!({ "description": "Refused", "content": content((JSON, SchemaGenerator::subschema_for::<Failure>)) });
        let mut operation = json!({
            "operationId": self.operation_id(),
            "summary": self.summary,
            "parameters": parameters,
            "responses": { "default": refusal },
        });
        for (status, description) in self.statuses {
            operation["responses"][status] =
                json!({ "description": description, "content": self.response.map_or(json!({}), &mut content) });
        }
        for (content_type, describe) in &self.requests {
            operation["requestBody"]["required"] = true.into();
            operation["requestBody"]["content"][content_type] = json!({ "schema": describe(schemas) });
        }
        operation
    }
}

pub fn describe(routes: Vec<Route>) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] = route.operation(&mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "duly",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "HTTP/1.1 on the daemon's Unix socket. The peer's uid is the owner.",
        },
        "paths": paths,
        "components": { "schemas": schemas.take_definitions(true) },
    })
}
