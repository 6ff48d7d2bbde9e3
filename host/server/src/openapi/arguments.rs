//! What a handler's arguments say of its request, so that the document cannot differ from what is parsed.

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Uri};
use schemars::JsonSchema;

use super::Operation;
use crate::request::{JsonBody, QueryParams, RawBody};
use crate::users::Caller;

/// A handler's arguments, as axum lists them: a tuple that begins with a marker of its own.
pub trait Arguments: 'static {
    fn describe(operation: Operation) -> Operation;
}

pub trait Argument: 'static {
    fn describe(operation: Operation) -> Operation {
        operation
    }
}

impl<T: JsonSchema + 'static> Argument for JsonBody<T> {
    fn describe(operation: Operation) -> Operation {
        operation.body::<T>()
    }
}

impl<T: JsonSchema + 'static> Argument for QueryParams<T> {
    fn describe(operation: Operation) -> Operation {
        operation.query::<T>()
    }
}

impl<T: 'static> Argument for State<T> {}
impl<T: 'static> Argument for Path<T> {}
impl<T: 'static> Argument for Option<Path<T>> {}
impl Argument for Caller {}
impl Argument for HeaderMap {}
impl Argument for RawBody {}
impl Argument for Request {}
impl Argument for Uri {}

macro_rules! tuples {
    () => {
        impl<Marker: 'static> Arguments for (Marker,) {
            fn describe(operation: Operation) -> Operation {
                operation
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<Marker: 'static, $first: Argument, $($rest: Argument),*> Arguments for (Marker, $first, $($rest),*) {
            fn describe(operation: Operation) -> Operation {
                <(Marker, $($rest),*) as Arguments>::describe($first::describe(operation))
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);
