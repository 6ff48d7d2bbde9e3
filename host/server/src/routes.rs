//! The routes, each with who may use it.
//!
//! A route can only be added together with its [`Access`], which the guard enforces, and its [`Operation`], from which
//! `GET /openapi.json` is made. `GET /osier/routes` lists them, and
//! `tests/server/test_user_routes.py` fails for any that it does not try as another user.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{self, MethodRouter};
use osier::Json;
use serde::Serialize;

use crate::api::ApiState;
use crate::openapi::{self, Arguments, Object, Operation, about};
use crate::wire::Reply;

const LIST_PATH: &str = "/osier/routes";
const OPENAPI_PATH: &str = "/openapi.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Without a key or a token. The handler is given no caller.
    Anyone,
    /// Any user, and the operator. The handler must keep to what its [`Caller`](crate::users::Caller) may see.
    Users,
    Operator,
}

#[derive(Default)]
pub struct Routes {
    router: Router<ApiState>,
    routes: Vec<Route>,
}

/// What a listener serves.
pub struct Endpoints {
    pub router: Router,
    pub table: RouteTable,
}

#[derive(Clone, Default, Serialize)]
pub struct RouteTable(Arc<[Route]>);

#[derive(Serialize)]
pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub access: Access,
    #[serde(skip)]
    pub operation: Operation,
}

macro_rules! methods {
    ($($name:ident $method:literal),*) => {
        impl Routes {$(
            pub fn $name<T: Arguments>(
                self,
                path: &'static str,
                access: Access,
                handler: impl Handler<T, ApiState>,
                operation: Operation,
            ) -> Self {
                let route = Route { method: $method, path, access, operation: T::describe(operation) };
                self.add(route, routing::$name(handler))
            }
        )*}
    };
}

methods!(get "GET", post "POST", put "PUT", patch "PATCH", delete "DELETE");

impl Routes {
    /// `complete` gives the router its state and fallbacks.
    pub fn finish(mut self, complete: impl FnOnce(Router<ApiState>) -> Router) -> Endpoints {
        let list = about("List the routes, with who may use each").reply::<Vec<Object>>();
        self.routes.push(Route { method: "GET", path: LIST_PATH, access: Access::Operator, operation: list });
        let describe = about("Get this document").reply::<Object>();
        self.routes.push(Route { method: "GET", path: OPENAPI_PATH, access: Access::Users, operation: describe });
        let table = RouteTable(self.routes.into());
        let listed = table.clone();
        let router = self.router.route(LIST_PATH, routing::get(async move || Reply(listed)));
        let described = table.clone();
        let document = Arc::new(LazyLock::new(move || openapi::document(&described.0).map(Json::from)));
        let router = router.route(OPENAPI_PATH, routing::get(async move || (*document).clone().map(Reply)));
        Endpoints { router: complete(router), table }
    }

    fn add(mut self, route: Route, handler: MethodRouter<ApiState>) -> Self {
        self.router = self.router.route(route.path, handler);
        self.routes.push(route);
        self
    }
}

impl RouteTable {
    /// Who may send a request that the router has matched to the pattern `path`, or to none.
    ///
    /// A request for what does not exist is a user's to make, and is told so. A route that is not listed is the operator's.
    pub fn access(&self, method: &Method, path: Option<&str>) -> Access {
        let Some(path) = path else { return Access::Users };
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let mut routes = self.0.iter().filter(|route| route.path == path);
        match routes.clone().find(|route| route.method == method) {
            Some(route) => route.access,
            None if routes.any(|route| route.access != Access::Operator) => Access::Users,
            None => Access::Operator,
        }
    }
}
