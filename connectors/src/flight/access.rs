//! Which calls a client's token allows.

use subtle::ConstantTimeEq;
use tonic::{Request, Status};

/// The headers that allow requests and changes, where either needs one.
#[derive(Clone)]
pub(super) struct Tokens {
    read: Option<String>,
    write: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    reads: bool,
    writes: bool,
}

const NO_TOKEN: &str = "send the server's SORTILEGE_TOKEN in a header `authorization: Bearer TOKEN`";

impl Tokens {
    pub(super) fn new(read: Option<String>, write: Option<String>) -> Self {
        let [read, write] = [read, write]
            .map(|token| token.filter(|token| !token.is_empty()).map(|token| format!("Bearer {token}")));
        Self { read, write }
    }

    /// Notes on a call what it may do, or refuses it if that is nothing.
    pub(super) fn admit(&self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let given = request.metadata().get("authorization").map_or(&[][..], |value| value.as_bytes());
        let is_given = |expected: &String| bool::from(expected.as_bytes().ct_eq(given));
        let access = Access {
            reads: self.read.as_ref().is_none_or(is_given),
            writes: self.write.as_ref().map_or(self.read.is_none(), is_given),
        };
        request.extensions_mut().insert(access);
        if access.reads || access.writes { Ok(request) } else { Err(Status::unauthenticated(NO_TOKEN)) }
    }
}

impl Access {
    pub(super) fn to_read<T>(request: &Request<T>) -> Result<(), Status> {
        let access = request.extensions().get::<Self>();
        access.filter(|access| access.reads).map(drop).ok_or_else(|| Status::unauthenticated(NO_TOKEN))
    }

    pub(super) fn to_write<T>(request: &Request<T>) -> Result<(), Status> {
        let access = request.extensions().get::<Self>();
        let refusal = || {
            Status::permission_denied(
                "changes need the server's SORTILEGE_WRITE_TOKEN, in a header `authorization: Bearer TOKEN`",
            )
        };
        access.filter(|access| access.writes).map(drop).ok_or_else(refusal)
    }
}
